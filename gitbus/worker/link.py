"""The worker's connection to the bus. It retries after transient errors, such as a remote that is down."""

import threading
from collections.abc import Callable
from typing import TypeVar

from gitbus.api.errors import Error, NotStored
from gitbus.api.operation import Request
from gitbus.client.library import Client

from .job import Emit

T = TypeVar("T")
# The last two need a person, who can put them right while the worker waits.
_TRANSIENT = ("remote_unreachable", "rate_limited", "ledger_forked", "bad_document")
_FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 15.0


class Stopped(Exception):
    """The worker was told to stop while it waited."""


def is_transient(error: Error) -> bool:
    return isinstance(error, NotStored) or error.code in _TRANSIENT


class Link:
    def __init__(self, client: Client, stop: threading.Event, emit: Emit) -> None:
        self.client = client
        self._stop = stop
        self._emit = emit

    def call(self, request: Request[T]) -> T:
        return self.retrying(lambda: self.client.request(request))

    def retrying(self, attempt: Callable[[], T]) -> T:
        """Call `attempt` until it succeeds, or fails for good.

        Raises Stopped if the worker is told to stop meanwhile.
        """
        pause_s, told = _FIRST_PAUSE_S, None
        while True:
            try:
                return attempt()
            except Error as error:
                if not is_transient(error):
                    raise
                if error.code != told:
                    self._emit("retrying", f"{error.code}: {error.message}", code=error.code)
                told = error.code
            if self._stop.wait(pause_s):
                raise Stopped
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
