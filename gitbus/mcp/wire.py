"""The server's output. Mail counts as handed over once the answer that holds it has been written out."""

import io
import json
import os
import threading
from collections.abc import Callable


class Wire(io.TextIOBase):
    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "w", encoding="utf-8", newline="\n")
        self._after: dict[str, Callable[[], None]] = {}
        self._writing = threading.Lock()

    def after_answering(self, request: str, action: Callable[[], None]) -> None:
        """If the request is cancelled or fails, or the client has gone, the action never runs."""
        self._after[request] = action

    def settle(self) -> None:
        """Wait for the last answer's action, so that the next call sees its effect."""
        with self._writing:
            pass

    def write(self, line: str) -> int:
        with self._writing:
            try:
                self._file.write(line)
                self._file.flush()
            except BrokenPipeError:  # an orderly exit would wait for input that may never end
                os._exit(0)
            message = json.loads(line) if self._after else {}
            action = None if "method" in message else self._after.pop(str(message.get("id")), None)
            if action and "result" in message and not message["result"].get("isError"):
                action()
        return len(line)
