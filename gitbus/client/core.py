"""Calls to the committer as one caller: their deadlines, their errors, and waits that take several calls."""

from __future__ import annotations

import os
import time

from gitbus.api import protocol
from gitbus.api.errors import Error, NeedsAttention, NotStored, Refused, TimedOut, UsageError
from gitbus.api.everyday import Answer, Draft, Inbox, Progress, Send
from gitbus.api.operation import Caller, Request
from gitbus.api.protocol import Json
from gitbus.home import Home

from .connection import Connection, Denied, Limits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, TypeVar

    from gitbus.api.views import InboxPage, MessageView

    from .files import FileTransport
    from .waiting import IO

    R = TypeVar("R")

# A long wait is made of calls of this length, so that a thread of the committer does not long outlive its client.
_LONGEST_WAIT_S = 15.0
# A wait whose committer shows no sign of life fails this long after its time-out.
_WAIT_GRACE_S = 4.0
_SLOW_CALL_S = 4 * 3600
_POLL_S = 0.5
_BETWEEN_OFFERS_S = 1.0


def new_key() -> str:
    """A key for one message. Keys sort by time, which keeps the index's writes on one page."""
    return f"{time.time_ns() // 1_000_000:011x}{os.urandom(6).hex()}"


def key_or_new(given: str | None) -> str:
    return new_key() if given is None else given


def absolute(path: str | os.PathLike[str] | None) -> str | None:
    """An optional path as the committer needs it. None and "", which mean "keep" and "remove", stay as they are."""
    return None if path is None else os.fspath(path) and os.path.abspath(os.path.expanduser(path))


def split_addresses(typed: str) -> list[str]:
    return [address for address in typed.split(",") if address.strip()]


class Core:
    """Makes one call at a time, over one connection."""

    def __init__(self, io: IO, agent: str | None = None, home: str | os.PathLike[str] | None = None) -> None:
        self.connection = Connection(Home(home), io)
        self.caller = Caller(
            name=agent,
            environment=os.environ.get("GITBUS_AGENT") or None,
            cwd=_cwd(),
            sessions=protocol.session_variables(os.environ),
            terminal=os.isatty(0) or os.isatty(2),
        )
        self.confinement: Json = {}  # added to each request of a client that asks for fewer rights
        # What the last call left undone although it succeeded, such as a fetch that failed.
        self.warning: Error | None = None
        self._io = io
        self._files: FileTransport | None = None  # set while the socket is denied
        self._offered_at = float("-inf")

    def close(self) -> None:
        self.connection.close()

    async def call(self, request: Request[R], waited_s: float = 0, new_keys: bool = False) -> R:
        """`waited_s` is how long this request has been repeated for. Without a daemon, that spaces out its fetches."""
        response = await self._deliver(request, waited_s, new_keys)
        if protocol.WANTS_ENVIRONMENT in response and await self._offer(response[protocol.WANTS_ENVIRONMENT]):
            response = await self._deliver(request)
        if "error" in response:
            raise protocol.error_from(response)
        self.warning = protocol.error_from(response["warning"]) if "warning" in response else None
        result: R = response["result"]
        return result

    async def call_with_key(self, request: Request[R]) -> R:
        """Call a request that has a `key`. If its outcome is unknown, the error carries that key for a retry."""
        try:
            return await self.call(request)
        except NotStored as error:
            error.details["key"] = vars(request)["key"]
            raise

    async def send(self, drafts: Sequence[Draft], new_keys: bool = False) -> list[MessageView]:
        """Store the drafts. After NotStored or Refused, the same drafts are safe to send again.

        `new_keys` says that every key was made for this call, so that it need not wait for an index to be rebuilt.
        """
        try:
            stored = await self.call(Send(messages=drafts), new_keys=new_keys)
        except NotStored as error:
            error.details.update(_keys(drafts))
            raise
        except Refused as error:
            if not self.connection.repeated:
                raise
            message = f"The committer stopped, perhaps after storing this, and now refuses it: {error.message}"
            raise NotStored("outcome_unknown", message, **_keys(drafts)) from None
        if self.warning:
            self.warning.details["messages"] = stored
            raise self.warning
        return stored

    async def poll(self, request: Request[R], timeout: float | None, is_done: Callable[[R], object]) -> R:
        """Repeat a request that has a `timeout` field, until its result is done or the time is up."""
        started, waited_s = time.monotonic(), 0.0
        deadline = started + (float("inf") if timeout is None else timeout)
        while True:
            left = max(0, deadline - time.monotonic())
            # Without a background process, each call is what fetches, so none may block.
            blocking_s = 0 if self.connection.no_daemon else min(left, _LONGEST_WAIT_S)
            result = await self.call(request.replace(timeout=blocking_s), waited_s if left > _POLL_S else 0)
            if is_done(result) or time.monotonic() >= deadline:
                return result
            if self.connection.no_daemon:
                await self._io.sleep(min(left, _POLL_S))
                waited_s = time.monotonic() - started

    async def wait(self, timeout: float | None, limit: int | None = None) -> InboxPage:
        """The inbox, as soon as it has mail or the time is up."""
        return await self.poll(Inbox(limit=limit), timeout, lambda inbox: inbox["total"])

    async def wait_for_state(self, ids: list[str], state: str, timeout: float | None) -> list[MessageView]:
        found = await self.poll(Progress(ids=ids, state=state), timeout, lambda p: p["outcome"] != "waiting")
        messages = found["messages"]
        if found["outcome"] == "waiting":
            message = f"Stored, but not {state} after {timeout:g} s. Do not resend."
            raise TimedOut("timed_out", message, messages=messages)
        if lost := [message for message in messages if "reason" in message and state != "stored"]:
            raise _undeliverable(lost[0], messages)
        if found["outcome"] == "failed":
            why = "Delivered, not yet surfaced: the wake failed or none is set up" if state == "notified" else None
            message = f"{why or f'Stored, but it cannot be {state}'}. Do not resend. See: gitbus status"
            raise NeedsAttention(f"not_{state}", message, messages=messages)
        return messages

    async def wait_for_answer(self, id: str, timeout: float | None) -> MessageView:
        found = await self.poll(Answer(id=id), timeout, lambda found: found["answer"] or "abandoned" in found)
        if answer := found["answer"]:
            return answer
        if request := found.get("abandoned"):
            if "reason" in request:
                raise _undeliverable(request, [request])
            message = f"It was read, but whoever could answer for {request['to']} has been retired. See: gitbus agents"
            raise NeedsAttention("not_answered", message, messages=[request])
        asked = await self.wait_for_state([id], "stored", 0)
        message = f"No answer after {timeout:g} s. Do not resend. It will come to: gitbus inbox --as {asked[0]['from']}"
        raise TimedOut("timed_out", message, messages=asked)

    async def _offer(self, terms: Json) -> bool:
        """Offer this environment to a committer that cannot sync. Returns whether to repeat the last request."""
        from gitbus.api.health import OfferEnvironment

        if not terms and time.monotonic() < self._offered_at + _BETWEEN_OFFERS_S:
            return False
        self._offered_at, repeated = time.monotonic(), self.connection.repeated
        offer = OfferEnvironment(environment=dict(os.environ), **terms)
        try:  # never through a mailbox, which would put secrets on disk
            response = await self.connection.request(self._encode(offer), self._limits(offer), repeatable=True)
        except Error:  # the request has had its answer
            return False
        finally:
            self.connection.repeated = repeated
        return bool(response.get("result"))

    def _encode(self, request: Request[Any], waited_s: float = 0) -> bytes:
        document = {**self.confinement, "op": request.operation.name, "caller": self.caller, "args": request}
        if self.connection.no_daemon:
            document |= {"exchange": True, "waited_s": waited_s}
        try:
            line = protocol.to_line(document)
        except TypeError as error:
            raise UsageError("bad_request", f"An argument has the wrong type: {error}.") from None
        if len(line) > protocol.MAX_LINE_BYTES:
            raise Refused("too_large", f"One call carries up to {protocol.MAX_LINE_BYTES} bytes. Send less at once.")
        return line

    def _limits(self, request: Request[Any]) -> Limits:
        limits = Limits(total_s=_SLOW_CALL_S) if request.operation.slow or self.connection.no_daemon else Limits()
        if isinstance(wait_s := vars(request).get("timeout"), int | float) and wait_s > 0:
            limits.silence_s = min(wait_s, _LONGEST_WAIT_S) + _WAIT_GRACE_S
        return limits

    async def _deliver(self, request: Request[Any], waited_s: float = 0, new_keys: bool = False) -> Json:
        """Use the socket, or a mailbox where a sandbox denies the socket."""
        connection, line, limits = self.connection, self._encode(request, waited_s), self._limits(request)
        if files := self._files:
            connection.repeated = False
        else:
            try:
                return await connection.request(line, limits, request.operation.repeatable, new_keys)
            except Denied:
                from .files import FileTransport

                files = FileTransport(connection.home, connection.bus_id, self._io)
        self._files = None  # after a failure, the socket gets another try
        if "environment" in vars(request):  # it holds secrets, and a mailbox would refuse the request anyway
            line = self._encode(request.replace(environment={}))
        try:
            response = await files.request(line, self.caller, limits)
        finally:
            connection.repeated |= files.repeated
        self._files, connection.greeting = files, response.pop("committer", {})
        return response


def _undeliverable(lost: MessageView, messages: list[MessageView]) -> Error:
    problem = f"{lost['id'][:12]} is undeliverable: {lost['reason']}. See who is there: gitbus agents"
    return NeedsAttention("undeliverable", problem, messages=messages)


def _keys(drafts: Sequence[Draft]) -> Json:
    return {"key": drafts[0].key} if len(drafts) == 1 else {"keys": [draft.key for draft in drafts]}


def _cwd() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None
