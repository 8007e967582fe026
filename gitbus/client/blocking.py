"""Runs the client's coroutines on the calling thread, with no event loop. The commands use this."""

from __future__ import annotations

import _socket
import os
import time

from gitbus.api.operation import Request

from .core import Core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine
    from typing import Any, TypeVar

    T = TypeVar("T")


class BlockingIO:
    """Each method blocks where asyncio's would suspend."""

    async def send(self, connection: _socket.socket, data: bytes, timeout_s: float) -> None:
        if connection.gettimeout() != timeout_s:
            connection.settimeout(timeout_s)
        connection.sendall(data)

    async def receive(self, connection: _socket.socket, timeout_s: float) -> bytes:
        return connection.recv(65536)  # under the time-out that `send` has set

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run(self, work: Callable[[], T]) -> T:
        return work()


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Return the result of a coroutine that waits only through BlockingIO, and so ends in its first step."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("a blocking call was suspended")


class Session:
    """One caller's blocking connection. For a wait or a send, pass a coroutine of `core` to `complete`."""

    def __init__(self, agent: str | None = None, home: str | os.PathLike[str] | None = None) -> None:
        self.core = Core(BlockingIO(), agent, home)
        self.home = self.core.connection.home

    def close(self) -> None:
        self.core.close()

    def call(self, request: Request[T]) -> T:
        return complete(self.core.call(request))
