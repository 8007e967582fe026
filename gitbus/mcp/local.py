"""Tool calls from a process on this machine. The caller is worked out anew for each call."""

import logging
from collections.abc import Sequence

from gitbus.api.errors import Error
from gitbus.api.mail import Ack, InboxPage, MessageView
from gitbus.api.tasks import TaskView
from gitbus.client.core import Core
from gitbus.home import Home

from .calls import Ctx, T, ToolCalls, ToolClient, Work
from .output import Output

logger = logging.getLogger(__name__)


class _ConfinedClient(ToolClient):
    """A client that has only the rights of the one agent that is calling."""

    def __init__(self, agent: str | None, sessions: dict[str, str]) -> None:
        """`sessions` is what the call says of its session. Without it, the server's own variables must do."""
        self._sessions = sessions
        super().__init__(agent)

    def _connect(self) -> Core:
        core = super()._connect()
        core.caller.sessions = self._sessions or core.caller.sessions
        core.confinement = {"confined": True, "inherited": not self._sessions}
        return core


class LocalCalls(ToolCalls):
    """Tool calls over standard input and output. Mail is marked read once the result that shows it is written."""

    def __init__(self, agent: str | None, output: Output) -> None:
        super().__init__()
        self._agent = agent
        self._output = output
        self._handovers = 0
        self._claims: set[str | None] = set()  # those made here. A worker of the same name may hold others.

    async def inbox(self, ctx: Ctx, read: Work[InboxPage]) -> InboxPage:
        """Read unread mail that no concurrent call has handed over.

        The caller must call `hand_over` before it next awaits, or another call could get the same mail.
        """
        while True:
            await self._output.settle()
            before = self._handovers
            found = await self.run(ctx, read)
            if self._handovers == before or not found["total"]:
                return found

    def hand_over(self, ctx: Ctx, agent: str, messages: Sequence[MessageView]) -> str:
        """Mark these messages read after the result that shows them has been written."""

        async def mark() -> None:
            try:
                async with self._client(ctx, agent) as client:
                    await client.request(Ack(ids=[message["id"] for message in messages]))
            except Error as error:  # the mail stays unread, and is handed over again
                logger.warning("could not mark mail read: %s", error)

        if messages:
            self._handovers += 1
            self._output.after_answering(ctx.request_id, mark)
        return ""

    def note_claim(self, task: TaskView) -> None:
        self._claims.add(task["claim"])

    def is_own_claim(self, task: TaskView) -> bool:
        return task["claim"] in self._claims

    def bus_label(self) -> str | None:
        return Home().label()

    async def _run(self, ctx: Ctx, work: Work[T]) -> T:
        await self._output.settle()
        async with self._client(ctx, self._agent) as client:
            return await client.run(work)

    def _client(self, ctx: Ctx, agent: str | None) -> _ConfinedClient:
        """Return a client for the session that this call's `_meta` names, if it names one."""
        meta = dict(ctx.request_context.meta or {})
        sessions = {
            variable: value
            for manifest in self._manifests
            if isinstance(value := meta.get(manifest.session.mcp_field or ""), str)
            for variable in manifest.session.variables[:1]
        }
        return _ConfinedClient(agent, sessions)
