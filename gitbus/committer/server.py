"""The committer as a background process: a Unix socket, one thread per client, and the background work."""

import contextlib
import json
import logging
import os
import select
import socket
import time
from functools import partial

import gitbus_process as process
from gitbus import version
from gitbus.api import protocol
from gitbus.api.errors import Refused, UsageError
from gitbus.api.protocol import Json
from gitbus.api.table import OPERATIONS
from gitbus.store import durable
from gitbus.sync.loop import SyncLoop
from gitbus_registry.errors import RegistryError

from .batcher import SendBatcher, is_plain_send
from .core import Committer
from .peer import Peer

logger = logging.getLogger(__name__)
_TICK_S = 0.5
_TIDY_EVERY_S = 2.0
_PRESENCE_EVERY_S = 5.0
_ROSTER_EVERY_S = 2.0
_AFTER_FAILURE_S = 60.0
# An installer needs a moment to put all of its files in place.
_INSTALL_SETTLE_TICKS = 10
_NOT_AN_OBJECT = protocol.failure(UsageError("bad_request", "Each line must be one JSON object."))


class Server:
    def __init__(self, committer: Committer, lock: int) -> None:
        self._committer = committer
        self._home = committer.bus.home
        self._lock = lock
        self._mode = committer.mode
        self._alarm, self._ring_alarm = os.pipe()
        self._sync = SyncLoop(committer.syncer, committer.chores.run)
        self._batcher = SendBatcher(committer.bus, committer.dispatcher, committer.post)
        self._wanting_heartbeats: set[Peer] = set()
        self._path = self._home.socket_path()
        durable.remove(self._path)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self._path)
        self._listener.listen(1024)
        self._socket_file = os.stat(self._path)

    def stop(self) -> None:
        self._mode.stop()
        os.write(self._ring_alarm, b".")

    def serve(self) -> bool:
        """Run until stopped. Returns whether another version of gitbus should take over."""
        with contextlib.suppress(RegistryError):  # every request reports it
            self._committer.bus.config.refresh()
        self._mode.spawn("heartbeat", self._beat)
        if self._committer.gate.is_open:
            self._start_background_work()
        else:
            self._mode.spawn("index", self._catch_up)
        installed, replaced_ticks, next_tick = durable.stamp(version.__file__), 0, 0.0
        try:
            while self._mode.running and replaced_ticks < _INSTALL_SETTLE_TICKS:
                if self._listener.fileno() in select.select([self._listener.fileno(), self._alarm], [], [], _TICK_S)[0]:
                    self._accept()
                if time.monotonic() >= next_tick:
                    next_tick = time.monotonic() + _TICK_S
                    if not self._still_at_home():
                        return False
                    self._committer.dispatcher.environments.offer_earlier()
                    replaced_ticks += durable.stamp(version.__file__) not in (installed, None)
            return self._mode.running
        finally:
            self._shut_down()

    def _catch_up(self) -> None:
        """Finish the index, while sends are served. Background work, like most requests, needs all of it."""
        self._committer.gate.catch_up()
        try:
            if self._mode.running:
                self._start_background_work()
        except BaseException:
            self.stop()
            raise
        self._committer.gate.open()

    def _start_background_work(self) -> None:
        self._sync.start()
        self._committer.notifier.start()
        self._committer.mailboxes.start()
        self._mode.spawn("batcher", self._batcher.run)
        self._mode.spawn("upkeep", self._tidy)
        self._mode.spawn("presence", self._report_presence)
        self._mode.spawn("usage", lambda: self._committer.meter.run(lambda: self._mode.running))
        self._mode.spawn("roster", self._tend_roster)

    def _still_at_home(self) -> bool:
        """False once the socket or the lock has been removed or replaced, as when the home is deleted."""
        try:
            same_socket = os.path.samestat(os.stat(self._path), self._socket_file)
            return same_socket and os.path.samestat(os.stat(self._home.lock), os.fstat(self._lock))
        except OSError:
            return False

    def _shut_down(self) -> None:
        self._mode.stop()
        at_home = self._still_at_home()
        if durable.stamp(self._path) == (self._socket_file.st_ino, self._socket_file.st_mtime_ns):
            durable.remove(self._path)
        self._listener.close()
        self._sync.stop()
        self._committer.mailboxes.stop()
        # The batch in progress finishes, and no other starts. Clients left waiting retry under their keys.
        self._committer.bus.lock.acquire()
        if at_home:
            self._committer.syncer.health.save()
            self._committer.close()
        process.end_all()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError as error:  # out of descriptors: the client waits in the backlog
            logger.warning("cannot accept a client: %s", error)
            time.sleep(0.1)
            return
        self._mode.spawn("client", partial(self._talk, connection))

    def _talk(self, connection: socket.socket) -> None:
        """One client's thread: a greeting, and then its requests, one at a time."""
        peer, greeted, gate = Peer(connection), False, self._committer.gate
        with contextlib.suppress(OSError), connection:
            while (line := peer.read_line()) and self._mode.running:
                if not line.endswith(b"\n"):
                    too_large = Refused("too_large", f"A request is one line of up to {protocol.MAX_LINE_BYTES} bytes.")
                    peer.answer(protocol.to_line(protocol.failure(too_large)))
                    break
                if (request := _parse(line)) is None:
                    peer.answer(protocol.to_line(_NOT_AN_OBJECT))
                    continue
                response = self._respond(peer, request) if greeted else self._greet(peer, request)
                peer.answer(protocol.to_line(response))
                greeted |= "protocol" in response
                if is_plain_send(request) and "result" in response and not peer.received and gate.is_open:
                    self._batcher.lend(peer)
        self._wanting_heartbeats.discard(peer)

    def _greet(self, peer: Peer, hello: Json) -> Json:
        if type(hello.get("protocol")) is not int or type(features := hello.get("features", [])) is not list:
            return protocol.failure(UsageError("bad_request", 'Open with {"protocol", "features", "bus"}.'))
        if hello["protocol"] != protocol.PROTOCOL:
            ours = f"This committer is gitbus {version.__version__}, and speaks only protocol {protocol.PROTOCOL}."
            message = f"{ours} To let a newer gitbus start its own, end process {os.getpid()}."
            return protocol.failure(Refused("unsupported_protocol", message, protocol=protocol.PROTOCOL))
        if hello.get("bus") != self._committer.bus.id:
            return protocol.failure(Refused("wrong_bus", "This committer serves another bus. Check GITBUS_HOME."))
        if protocol.HEARTBEAT in features:
            self._wanting_heartbeats.add(peer)
        return {
            "protocol": protocol.PROTOCOL,
            "features": sorted(OPERATIONS),
            "bus": self._committer.bus.id,
            "version": version.__version__,
            "pid": os.getpid(),
        }

    def _respond(self, peer: Peer, request: Json) -> Json:
        if request.get("op") == "stop":
            self.stop()
            return {"result": None}
        return self._committer.dispatcher.handle(request, peer.pid)

    def _beat(self) -> None:
        """Goes on during the shut-down too, while the last batch is being finished."""
        while True:
            time.sleep(protocol.HEARTBEAT_S)
            for peer in self._wanting_heartbeats.copy():
                peer.beat()

    def _report_presence(self) -> None:
        while self._mode.running:
            time.sleep(_PRESENCE_EVERY_S)
            if self._committer.syncer.remote:
                self._committer.presence.publish()

    def _tend_roster(self) -> None:
        while self._mode.running:
            time.sleep(_ROSTER_EVERY_S)
            if not self._committer.tend_roster():
                time.sleep(_AFTER_FAILURE_S)

    def _tidy(self) -> None:
        pause = _TIDY_EVERY_S
        while self._mode.running:
            time.sleep(pause)
            started = time.monotonic()
            try:
                self._committer.tidy()
                # Leave most of the machine to the mail.
                pause = max(_TIDY_EVERY_S, 2 * (time.monotonic() - started))
            except Exception as error:
                logger.warning("could not repack: %s", error)
                pause = _AFTER_FAILURE_S


def _parse(line: bytes) -> Json | None:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(request := json.loads(line), dict):
            return request
    return None
