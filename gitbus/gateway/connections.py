"""Drops connections that stall. uvicorn itself waits for ever for a request's headers, or for a client to read."""

import asyncio
import resource
from functools import cache
from typing import Any, ClassVar

from uvicorn.protocols.http.h11_impl import H11Protocol

from gitbus.api.errors import Refused

from .refusals import response_for

STALL_S = 5
# Enough for 1,000 open calls, which take two each, and for 1,000 connections that have no request yet.
_DESCRIPTORS = 8000
_TOO_SLOW = bytes(response_for(Refused("too_slow", f"A request's headers must arrive within {STALL_S} s.")).body)
_TOO_SLOW_HEAD = b"HTTP/1.1 408 Request Timeout\r\nContent-Type: application/json\r\nConnection: close\r\n"


@cache
def descriptors() -> int:
    """Raise this process's limit on open files as far as is needed and allowed, and return how many it may use."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    usable = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
    if 0 <= soft < usable:
        resource.setrlimit(resource.RLIMIT_NOFILE, (usable, hard))
    return usable


class Connection(H11Protocol):
    """uvicorn's HTTP/1.1 connection, with a timer that drops it if the client stalls for STALL_S."""

    # Those that may be waiting for a request, oldest first, each with its timer.
    _unused: ClassVar[dict["Connection", asyncio.TimerHandle]] = {}

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_timer()
        # The oldest makes room. Refusing the newest would let idle connections lock everyone out.
        if len(self._unused) > descriptors() // 8:
            next(iter(self._unused))._drop_if_stalled()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._start_timer()
        super().on_response_complete()

    def _start_timer(self) -> None:
        self._stop_timer()
        self._unused[self] = self.loop.call_later(STALL_S, self._drop_if_stalled)

    def _stop_timer(self) -> None:
        if timer := self._unused.pop(self, None):
            timer.cancel()

    def _drop_if_stalled(self) -> None:
        """Close the connection, unless a request is being served and its client reads what is written.

        A client that has sent only part of its headers gets a 408 first.
        """
        self._stop_timer()
        is_served = self.cycle and not self.cycle.response_complete
        if is_served and not self.transport.get_write_buffer_size():
            return  # the guard limits the body's time, and the response starts the timer again
        if not is_served and self.conn.trailing_data[0]:
            self.transport.write(b"%sContent-Length: %d\r\n\r\n%s" % (_TOO_SLOW_HEAD, len(_TOO_SLOW), _TOO_SLOW))
        self.transport.abort()
