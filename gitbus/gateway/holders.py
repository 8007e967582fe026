"""The gateway's copy of the list of valid tokens, with each token's open requests and rate limit.

The committer checks the token of every request itself. This copy lets the gateway refuse a stranger without asking the
committer, and end the calls of a token that has stopped working.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import Iterator

import anyio

from gitbus.api.errors import Error, NotStored, Refused
from gitbus.api.tokens import TOKENS_FILE, ActiveTokens
from gitbus.client.asynchronous import AsyncClient
from gitbus.format import bearer
from gitbus.home import Home
from gitbus.store import durable
from gitbus.store.clock import uptime

from .refusals import unauthorized

logger = logging.getLogger(__name__)
MOST_OPEN_CALLS = 256
# Of a token's open calls, this many are with the committer at a time, not counting waits.
_MOST_WORKING = 8
# A token that has been quiet may use this many seconds' worth of requests at once.
_BURST_S = 5
# How soon the gateway hears that an agent has left. Changes to the file of tokens are seen at once.
_FRESH_S = 1.0


class Call:
    """One open request."""

    def __init__(self, holder: "Holder") -> None:
        self.holder = holder
        self.scope = anyio.CancelScope()
        self.ended_by: Error | None = None
        self.is_plain_json = False  # it came to /v1, not to /mcp

    def end(self, reason: Error | None = None) -> None:
        """Cancel the request, and refuse it for this reason. There is none if its client has gone."""
        self.ended_by = self.ended_by or reason
        self.scope.cancel()


class Holder:
    """The client or clients that use one token."""

    def __init__(self, digest: str, agent: str, rate: int) -> None:
        self.digest = digest
        self.agent = agent
        self.deadline = math.inf
        self.calls: set[Call] = set()
        self.working = asyncio.Semaphore(_MOST_WORKING)
        self._rate = rate
        self._allowance, self._counted_at = float(rate * _BURST_S), uptime()

    @contextlib.contextmanager
    def call(self) -> Iterator[Call]:
        """Count a request as open for the length of the block. Raises Refused if the token is over a limit."""
        now = uptime()
        self._allowance = min(self._rate * _BURST_S, self._allowance + (now - self._counted_at) * self._rate)
        self._counted_at = now
        if self._allowance < 1:
            raise Refused("rate_limited", f"A token makes up to {self._rate} requests a second. Slow down.")
        if len(self.calls) >= MOST_OPEN_CALLS:
            raise Refused("rate_limited", f"A token has up to {MOST_OPEN_CALLS} requests open. Let some finish.")
        self._allowance -= 1
        self.calls.add(call := Call(self))
        try:
            yield call
        finally:
            self.calls.remove(call)

    def end_calls(self, reason: Error) -> None:
        for call in self.calls:
            call.end(reason)


class Holders:
    """The holder of each valid token, by the token's digest."""

    def __init__(self, home: Home, rate: int) -> None:
        self._path = home.file(TOKENS_FILE)
        self._client = AsyncClient(home=home.path)
        self._rate = rate
        self._by_digest: dict[str, Holder] = {}
        self._loading = asyncio.Lock()
        self._stamp: tuple[int, int] | None = None
        self._loaded_at = -math.inf
        self._problem: str | None = None  # why the last load failed

    def __len__(self) -> int:
        return len(self._by_digest)

    @property
    def open_calls(self) -> int:
        return sum(len(holder.calls) for holder in self._by_digest.values())

    async def find(self, token: str) -> Holder:
        """Return the holder of a token. An unknown, expired or revoked token gets the same refusal."""
        digest = bearer.digest(token)
        await self._refresh(also_if_old=digest in self._by_digest or bool(self._problem))
        holder = self._by_digest.get(digest)
        if not holder or holder.deadline <= uptime():
            raise unauthorized()
        if self._problem:
            raise NotStored("unavailable", "The gateway cannot check tokens now. Its operator can see why.")
        return holder

    async def end_lapsed_calls(self) -> None:
        """End the open calls of each token that has been revoked or has expired, or whose agent has left."""
        if self.open_calls:
            await self._refresh(also_if_old=True)

    def end_calls(self, reason: Error) -> None:
        for holder in self._by_digest.values():
            holder.end_calls(reason)

    async def load(self) -> None:
        """Fetch the valid tokens from the committer, and end the calls of those that are no longer among them."""
        stamp, asked_at = durable.stamp(self._path), uptime()
        try:
            active = await self._client.request(ActiveTokens())
        finally:
            self._stamp, self._loaded_at = stamp, uptime()
        for digest in self._by_digest.keys() - active.keys():
            self._by_digest.pop(digest).end_calls(unauthorized())
        for digest, token in active.items():
            holder = self._by_digest[digest] = self._by_digest.get(digest) or Holder(digest, token["agent"], self._rate)
            holder.deadline = math.inf if token["left_s"] is None else asked_at + token["left_s"]

    async def _refresh(self, also_if_old: bool) -> None:
        """Load again if the file of tokens has changed, or with `also_if_old`, if the copy is over _FRESH_S old."""

        def is_due() -> bool:
            return durable.stamp(self._path) != self._stamp or (also_if_old and uptime() > self._loaded_at + _FRESH_S)

        if not is_due():
            return
        async with self._loading:
            try:
                if is_due():  # unless another request has just done it
                    await self.load()
                    self._problem = None
            except Error as error:
                if error.message != self._problem:
                    logger.error("cannot check tokens: %s", error.message)
                self._problem = error.message
