"""The server's output. Mail counts as handed over once the answer that holds it has been written out."""

import io
import json
import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

# A finished answer is written at once, unless its request was cancelled at the last moment. Then it never is.
_ANSWER_PATIENCE_S = 10.0


class _Pending(NamedTuple):
    action: Callable[[], None]
    awaited_until: float


class Wire(io.TextIOBase):
    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "w", encoding="utf-8", newline="\n")
        self._pending: dict[str, _Pending] = {}
        self._written = threading.Condition()

    def after_answering(self, request: str, action: Callable[[], None]) -> None:
        """If the request is cancelled or fails, or the client has gone, the action never runs."""
        # Without the lock, which a client that reads slowly keeps held: this runs on the event loop.
        self._pending[request] = _Pending(action, time.monotonic() + _ANSWER_PATIENCE_S)

    def settle(self) -> None:
        """Wait for the finished answers and their actions, so that the next call sees their effect."""
        with self._written:
            while (left_s := self._awaited_until() - time.monotonic()) > 0:
                self._written.wait(left_s)

    def write(self, line: str) -> int:
        with self._written:
            try:
                self._file.write(line)
                self._file.flush()
            except BrokenPipeError:  # an orderly exit would wait for input that may never end
                os._exit(0)
            message = json.loads(line) if self._pending else {}
            pending = None if "method" in message else self._pending.pop(str(message.get("id")), None)
            if pending and "result" in message and not message["result"].get("isError"):
                pending.action()
            self._written.notify_all()
        return len(line)

    def _awaited_until(self) -> float:
        return max((pending.awaited_until for pending in self._pending.copy().values()), default=0)
