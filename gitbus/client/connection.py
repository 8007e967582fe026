"""A connection that outlives committers: it starts one when there is none, and repeats an unanswered request.

Repeating is safe because every send carries its key from the start.
"""

import _socket  # `socket` would double the cost of starting a command
import json
import os
import time
from typing import Any

from gitbus import protocol
from gitbus.errors import NotStored, Refused, UsageError
from gitbus.home import Home
from gitbus.protocol import Json
from gitbus.version import __version__

_ATTEMPTS = 8
# A new committer may have an index to rebuild, and a command without one may be waiting on the remote.
_START_PATIENCE_S = 120.0


class Line:
    """One open socket to a committer."""

    def __init__(self, path: str) -> None:
        self._socket = _socket.socket(_socket.AF_UNIX)
        self._timeout: float | None = None
        self.unanswered = False  # the last request went out whole, so it may have been served
        try:
            self._socket.connect(path)
        except OSError:
            self.close()
            raise

    def exchange(self, request: bytes, timeout: float | None) -> Json:
        self.unanswered = False
        if timeout != self._timeout:
            self._socket.settimeout(timeout)
            self._timeout = timeout
        self._socket.sendall(request)
        self.unanswered, chunks = True, [b""]
        while not chunks[-1].endswith(b"\n"):
            chunks.append(self._socket.recv(65536))
            if not chunks[-1]:
                raise ConnectionResetError("the committer closed the connection")
        self.unanswered = False
        response: Json = json.loads(b"".join(chunks))
        return response

    def close(self) -> None:
        self._socket.close()


class Connection:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.no_daemon = os.environ.get("GITBUS_NO_DAEMON", "").lower() not in ("", "0", "false", "no")
        self.greeting: Json = {}
        self.repeated = False  # an earlier try of the last request may have been served
        self._bus_id = home.bus_id()
        self._line: Line | None = None

    def close(self) -> None:
        if self._line:
            self._line.close()
        self._line = None

    def request(self, request: Json, timeout: float | None) -> Json:
        if self.no_daemon:
            request = {**request, "exchange": True}
        try:
            encoded = protocol.to_line(request)
        except TypeError as error:
            raise UsageError("bad_request", f"An argument has the wrong type: {error}.") from None
        if len(encoded) > protocol.MAX_LINE_BYTES:
            raise Refused("too_large", f"One call carries up to {protocol.MAX_LINE_BYTES} bytes. Send less at once.")
        failure: Any = None
        self.repeated = False
        for _ in range(_ATTEMPTS):
            try:
                lock = None if self._line else self._connect_or_lock()
                if lock is not None:
                    from gitbus.committer import inline

                    return inline.handle(self.home, lock, json.loads(encoded))
                assert self._line
                return self._line.exchange(encoded, timeout)
            except BaseException as error:
                self.repeated |= bool(self._line and self._line.unanswered)
                self.close()  # its answer must not be taken for the next request's
                if not isinstance(error, OSError):
                    raise
                failure = error
                if isinstance(error, TimeoutError | PermissionError):
                    break
        raise NotStored("no_answer", f"No answer from the committer ({failure}). See {self.home.log}")

    def attach(self) -> bool:
        """Connect if a committer is running."""
        self.close()
        try:
            self._line = Line(self.home.socket_path())
            hello = {"protocol": protocol.PROTOCOL, "features": [], "bus": self._bus_id, "version": __version__}
            self.greeting = self._line.exchange(protocol.to_line(hello), protocol.PATIENCE_S)
        except (FileNotFoundError, ConnectionError):
            self.close()
            return False
        if "error" in self.greeting:
            self.close()
            raise protocol.error_from(self.greeting)
        return True

    def ask_to_stop(self) -> None:
        assert self._line
        try:
            self._line.exchange(protocol.to_line({"op": "stop"}), protocol.PATIENCE_S)
        except ConnectionError:  # it was stopping already
            pass
        finally:
            self.close()

    def _connect_or_lock(self) -> int | None:
        """Connect, or return the lock if the committer is to run inside this process."""
        deadline, pause = time.monotonic() + _START_PATIENCE_S, 0.005
        while time.monotonic() < deadline:
            if self.attach():
                if _release(self.greeting["version"]) >= _release(__version__):
                    return None
                self.ask_to_stop()
            self.home.bus_id()  # refuses if the home has been deleted
            if (lock := self.home.try_lock()) is None:
                time.sleep(pause)
                pause = min(2 * pause, 0.05)
            elif self.no_daemon:
                return lock
            else:
                from . import lifecycle

                lifecycle.spawn(self.home, lock)
                if self.attach():
                    return None
                raise ConnectionResetError("it stopped while starting")
        raise TimeoutError("another process holds its lock and does not answer")


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:3] if part.isdecimal()]
