"""From a tool call to the committer and back. Each transport says who is calling, and when mail counts as read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import CallToolResult, TextContent

from gitbus import plain
from gitbus.api.errors import Error, NotStored
from gitbus.api.mail import InboxPage, MessageView
from gitbus.api.operation import Request
from gitbus.api.tasks import TaskView
from gitbus.client.asynchronous import AsyncClient
from gitbus.client.core import Core
from gitbus.sessions import processes

T = TypeVar("T")
Ctx = Context[Any, Any]
Work = Callable[[Core], Coroutine[Any, Any, T]]
# Codex cuts the middle out of a result of 10,000 bytes.
MOST_BYTES = 9000
# Without a background process, a call can succeed although its fetch failed.
_warning: ContextVar[Error | None] = ContextVar("warning", default=None)


class Failure(ToolError):
    """An error as a model sees it, with whether to try again."""

    def __init__(self, error: Error) -> None:
        retry = f" Retry safely with key={error.key!r}." if isinstance(error, NotStored) and error.key else ""
        stored = ", ".join(map(plain.short, error.details.get("messages", ())))
        outcome = retry or (stored and f" Stored as {stored}, so do not resend.")
        super().__init__(plain.safe(f"{error.code}: {error.message}{outcome}")[:2000])
        self.error = error


class ToolClient(AsyncClient):
    """A client whose warnings go into the tool's result."""

    async def run(self, work: Work[T]) -> T:
        return await self._run(lambda methods: work(methods.core))

    def _warn(self, problem: Error) -> None:
        _warning.set(problem)


class ToolCalls(ABC):
    """What every tool uses to reach the bus, and to shape its result."""

    def __init__(self) -> None:
        self._manifests = processes.manifests()

    async def run(self, ctx: Ctx, work: Work[T]) -> T:
        """Do some work as this call's agent. An error becomes a tool error."""
        try:
            return await self._run(ctx, work)
        except Error as error:
            raise Failure(error) from None

    async def call(self, ctx: Ctx, request: Request[T]) -> T:
        return await self.run(ctx, lambda core: core.call(request))

    async def inbox(self, ctx: Ctx, read: Work[InboxPage]) -> InboxPage:
        """Read unread mail that the caller will then pass to `hand_over`."""
        return await self.run(ctx, read)

    def result(self, ctx: Ctx, text: str, document: Mapping[str, Any]) -> CallToolResult:
        """Return a tool's result, as text and as JSON.

        A known runtime gets only the text. Given both it would show its model the JSON, in which mail has no envelope.
        """
        name = f"{self._client_name(ctx).lower()}-"
        for_model = any(name.startswith(f"{manifest.name}-") for manifest in self._manifests)
        if warning := _warning.get():
            text += f"\ngitbus: warning: {warning.message[:300]}"
        content = TextContent(type="text", text=plain.safe(text))
        return CallToolResult(content=[content], structured_content=None if for_model else document)

    @abstractmethod
    def hand_over(self, ctx: Ctx, agent: str, messages: Sequence[MessageView]) -> str:
        """See to it that messages are marked read once the caller has them. Returns text to add to the result."""

    @abstractmethod
    def note_claim(self, task: TaskView) -> None:
        """Record that the caller has claimed a task, for `is_own_claim`."""

    @abstractmethod
    def is_own_claim(self, task: TaskView) -> bool:
        """Whether the claim on a task is the caller's to renew."""

    @abstractmethod
    def bus_label(self) -> str | None:
        """The bus's name, if the caller could mistake it for another."""

    @abstractmethod
    async def _run(self, ctx: Ctx, work: Work[T]) -> T: ...

    def _client_name(self, ctx: Ctx) -> str:
        client = ctx.session.client_params
        return client.client_info.name if client else ""
