"""Tool calls over HTTP. The token says who is calling, and mail is read only when the caller says so."""

import json
from collections.abc import Sequence
from contextvars import ContextVar

from gitbus import plain
from gitbus.api.errors import Error
from gitbus.api.mail import MessageView
from gitbus.api.operation import Caller, R, Request
from gitbus.api.tasks import TaskView
from gitbus.api.tokens import BAD_TOKEN
from gitbus.client.asynchronous import AsyncIO
from gitbus.client.core import Core
from gitbus.home import Home
from gitbus.mcp.calls import Ctx, T, ToolCalls, ToolClient, Work

from .holders import Call
from .refusals import unauthorized

# The guard sets this. Each request is served in tasks of its own, which inherit it.
current_call: ContextVar[Call] = ContextVar("current_call")
# A wait whose client has gone keeps a thread of the committer for this long at most.
_LONGEST_WAIT_S = 5.0


class _TokenCore(Core):
    """A connection that all holders share, one request at a time. Each request carries its own token's digest."""

    async def call(self, request: Request[R], waited_s: float = 0, new_keys: bool = False) -> R:
        call = current_call.get()
        self.caller = Caller()
        self.confinement = {"confined": True, "token": call.holder.digest, "model": not call.is_plain_json}
        if wait_s := vars(request).get("timeout"):
            return await super().call(request.replace(timeout=min(wait_s, _LONGEST_WAIT_S)), waited_s)
        async with call.holder.working:
            return await super().call(request, waited_s, new_keys)


class _TokenClient(ToolClient):
    def _connect(self) -> Core:
        return _TokenCore(AsyncIO(), home=self._home)


class RemoteCalls(ToolCalls):
    """Tool calls for the holder of the current request's token. It keeps nothing between calls."""

    def __init__(self, home: Home) -> None:
        super().__init__()
        self._home = home
        self._client = _TokenClient(home=home.path)

    def hand_over(self, ctx: Ctx, agent: str, messages: Sequence[MessageView]) -> str:
        """Return a line that tells the caller to `ack` the messages, and mark none of them read.

        A response can be lost after it has been written, so only the caller knows that it arrived.
        """
        ids = json.dumps(list(map(plain.short, messages)), separators=(",", ":"))
        return f"\ngitbus: this mail stays unread, and comes again, until you call ack with ids={ids}" * bool(messages)

    def note_claim(self, task: TaskView) -> None:
        """Keep nothing, so that a claim can be renewed after a restart, or after its response was lost."""

    def is_own_claim(self, task: TaskView) -> bool:
        return task["holder"] == current_call.get().holder.agent

    def bus_label(self) -> str | None:
        return None

    async def _run(self, ctx: Ctx, work: Work[T]) -> T:
        try:
            return await self._client.run(work)
        except Error as error:
            if error.code == BAD_TOKEN:
                current_call.get().end(unauthorized())
            error.message = error.message.replace(self._home.path, "$GITBUS_HOME")
            raise

    def _client_name(self, ctx: Ctx) -> str:
        """Return the name that an MCP client gives, or else the product in its User-Agent.

        Older versions of MCP give the name only when a session starts, and the gateway keeps no sessions.
        """
        if current_call.get().is_plain_json:
            return ""
        return super()._client_name(ctx) or (ctx.headers or {}).get("user-agent", "").partition("/")[0]
