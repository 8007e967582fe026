"""What the client's coroutines need of whatever runs them."""

import _socket
from collections.abc import Callable
from typing import Protocol, TypeVar

T = TypeVar("T")


class IO(Protocol):
    """Every way in which a client waits. A time-out raises TimeoutError."""

    async def send(self, connection: _socket.socket, data: bytes, timeout_s: float) -> None: ...

    async def receive(self, connection: _socket.socket, timeout_s: float) -> bytes: ...

    async def sleep(self, seconds: float) -> None: ...

    async def run(self, work: Callable[[], T]) -> T:
        """Run a function that blocks. It runs to its end even if the call is cancelled."""
