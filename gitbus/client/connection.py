"""A connection that outlives committers: it starts one when there is none, and repeats what is safe to repeat."""

from __future__ import annotations

import _socket  # `socket` would double the cost of starting a command
import errno
import os
import time

from gitbus.api import protocol, quick_json
from gitbus.api.errors import NotStored, Refused
from gitbus.api.protocol import Json
from gitbus.home import Home
from gitbus.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .waiting import IO

_ATTEMPTS = 8
_DENIALS = (errno.EPERM, errno.EACCES, errno.EROFS, errno.EAFNOSUPPORT)
# A command that runs without a committer may have an index to rebuild, or be waiting on the remote.
_START_TIMEOUT_S = 120.0
# Replaces a request's opening brace, which saves encoding it twice.
_NEW_KEYS = f'{{"{protocol.NEW_KEYS}":true,'.encode()


class Limits:
    """How long a call may take."""

    def __init__(self, silence_s: float = 10, total_s: float = 300) -> None:
        self.silence_s = silence_s  # with no sign of life from the committer
        self.total_s = total_s


class Denied(Refused):
    """A sandbox keeps this process from the socket or from the lock."""

    def __init__(self, error: OSError) -> None:
        message = f"Cannot reach the committer ({error.strerror}). If this is a sandbox, run the command outside it."
        super().__init__("not_allowed", message)


class Connection:
    def __init__(self, home: Home, io: IO) -> None:
        self.home = home
        self.bus_id = home.bus_id()
        self.no_daemon = os.environ.get("GITBUS_NO_DAEMON", "").lower() not in ("", "0", "false", "no")
        self.greeting: Json = {}  # what the committer has said of itself
        self.pid: int | None = None  # the committer's number in this pid namespace, if it has one here
        self.repeated = False  # an earlier try of the last request may have been served
        self._io = io
        self._socket: _socket.socket | None = None
        self._unanswered = False  # the last line went out whole, so it may have been served

    @property
    def shares_pids(self) -> bool:
        """Whether a process id in the last answer means the same process here, as it may not across a container."""
        return not self._socket or self.pid == self.greeting["pid"]

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    async def request(self, line: bytes, limits: Limits, repeatable: bool, new_keys: bool = False) -> Json:
        """Return the committer's response. If it dies first, a `repeatable` request goes to the next one.

        `new_keys` says that the request's keys were made for it. A try that may be a repeat does not say so.
        """
        self.repeated, failure = False, None
        for _ in range(_ATTEMPTS):
            try:
                if not self._socket and (lock := await self._connect_or_lock(limits)) is not None:
                    return await self._serve_in_this_process(lock, line)
                sent = _NEW_KEYS + line[1:] if new_keys and not self.repeated else line
                try:
                    return await self._exchange(sent, limits)
                finally:
                    self.repeated |= self._unanswered
            except OSError as error:
                failure = error
            if self.repeated and not repeatable:
                message = "The committer stopped before it answered, so this may have been done. Check first."
                raise NotStored("outcome_unknown", message)
        raise NotStored("no_answer", f"No answer from the committer ({failure}). See {self.home.log}")

    async def attach(self, limits: Limits) -> bool:
        """Connect and exchange greetings, if a committer is running."""
        self.close()
        hello = {"protocol": protocol.PROTOCOL, "features": [protocol.HEARTBEAT], "bus": self.bus_id}
        try:
            self._socket = _socket.socket(_socket.AF_UNIX)
            self._socket.setblocking(False)
            self._socket.connect(self.home.socket_path())
            self.greeting = await self._exchange(protocol.to_line({**hello, "version": __version__}), limits)
            self.pid = self._socket.getsockopt(*protocol.PEER_PID) or None
        except (FileNotFoundError, ConnectionError, BlockingIOError):
            self.close()
            return False
        except OSError as error:
            self.close()
            raise Denied(error) if error.errno in _DENIALS else error from None
        if "error" in self.greeting:
            self.close()
            raise protocol.error_from(self.greeting)
        return True

    def try_lock(self) -> int | None:
        try:
            return self.home.try_lock()
        except OSError as error:
            raise Denied(error) if error.errno in _DENIALS else error from None

    async def ask_to_stop(self) -> None:
        try:
            await self._exchange(protocol.to_line({"op": "stop"}), Limits())
        except ConnectionError:  # it was stopping already
            pass
        finally:
            self.close()

    async def _exchange(self, line: bytes, limits: Limits) -> Json:
        """Send one line and read one. Any failure closes the socket, or its answer would pass for the next one's."""
        assert self._socket
        self._unanswered, chunks, deadline = False, [b""], time.monotonic() + limits.total_s
        try:
            await self._io.send(self._socket, line, limits.silence_s)
            self._unanswered = True
            while not chunks[-1].endswith(b"\n"):
                if time.monotonic() > deadline:
                    message = f"The committer is running, but has not answered in {limits.total_s:.0f} s."
                    raise NotStored("no_answer", f"{message} See {self.home.log}")
                chunks.append(await self._io.receive(self._socket, limits.silence_s))
                if not chunks[-1]:
                    raise ConnectionResetError("the committer closed the connection")
            self._unanswered = False
        except TimeoutError:
            from .process import explain_silence

            raise explain_silence(self.home, self._socket.getsockopt(*protocol.PEER_PID), limits.silence_s) from None
        finally:
            if not chunks[-1].endswith(b"\n"):
                self.close()
        response: Json = quick_json.loads(b"".join(chunks))
        return response

    async def _serve_in_this_process(self, lock: int, line: bytes) -> Json:
        def serve() -> Json:
            from gitbus.committer import in_command

            return in_command.handle(self.home, lock, quick_json.loads(line))

        return await self._io.run(serve)

    async def _connect_or_lock(self, limits: Limits) -> int | None:
        """Connect, or return the lock if the committer is to run inside this process."""
        deadline, pause = time.monotonic() + _START_TIMEOUT_S, 0.005
        while time.monotonic() < deadline:
            try:
                attached = await self.attach(limits)
            except Denied:
                if self.no_daemon and (lock := self.try_lock()) is not None:
                    return lock
                raise
            if attached:
                if _release(self.greeting["version"]) >= _release(__version__):
                    return None
                await self.ask_to_stop()
            self.home.bus_id()  # refuses if the home has been deleted
            if (lock := self.try_lock()) is None:
                await self._io.sleep(pause)
                pause = min(2 * pause, 0.05)
            elif self.no_daemon:
                return lock
            else:
                from functools import partial

                from . import process

                await self._io.run(partial(process.spawn, self.home, lock))
                if not await self.attach(limits):
                    raise ConnectionResetError("it stopped while starting")
                return None
        raise NotStored("no_answer", f"Another process holds {self.home.lock} and does not answer. See {self.home.log}")


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:3] if part.isdecimal()]
