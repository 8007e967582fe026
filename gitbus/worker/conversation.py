"""One turn of the Agent Client Protocol."""

import asyncio
import json
import sys
from typing import Any, cast

import acp
from acp import schema

from gitbus.api.usage import RunUsage
from gitbus.version import __version__
from gitbus_registry.names import UNKNOWN_MODEL

from . import prompt
from .asking import Asker
from .job import Ending, Job, brief

_LOGIN_REQUIRED = -32000
# ACP's kinds, in the roster's words.
_TOOL_KINDS = {"read": "read", "search": "search", "execute": "shell", "fetch": "web", "think": "plan"}
_TOOL_KINDS |= dict.fromkeys(("edit", "delete", "move"), "edit")
# Some runtimes give an MCP server no variables but those listed.
_FOR_MCP = ("GITBUS_", "XDG_")


class Conversation:
    """The client's side of the protocol. It offers the runtime no files and no terminal."""

    def __init__(self, job: Job, asker: Asker, process: asyncio.subprocess.Process) -> None:
        self._job = job
        self._asker = asker
        self._session: str | None = None
        self._cancelled = False
        self._answer_is_old = False
        self._tools: dict[str, schema.ToolCallStart] = {}
        self._connection = acp.connect_to_agent(cast(acp.Client, self), process.stdin, process.stdout)

    async def turn(self) -> Ending:
        """Open a session, send the task's prompt, and return how the turn ended."""
        job, connection = self._job, self._connection
        try:
            us = schema.Implementation(name="gitbus", version=__version__)
            await connection.initialize(protocol_version=acp.PROTOCOL_VERSION, client_info=us)
            session = await connection.new_session(cwd=job.directory, mcp_servers=[self._mcp_server()])
            offered = [each.id for each in session.modes.available_modes] if session.modes else []
            if (mode := job.program.manifest.acp_mode) and mode in offered:
                await connection.set_session_mode(session_id=session.session_id, mode_id=mode)
            self._session, job.prompted = session.session_id, True
            text, job.answer = schema.TextContentBlock(type="text", text=prompt.for_job(job)), ""
            return Ending((await connection.prompt(session_id=self._session, prompt=[text])).stop_reason)
        except acp.RequestError as error:
            said = f"{error} {json.dumps(error.data, default=str) if error.data else ''}".strip()
            if error.code == _LOGIN_REQUIRED:
                return Ending("login_required", f"wants a login. Log in on the worker's machine. It said: {said}")
            return Ending("error", f"reported an error: {said}")
        except ValueError as error:
            return Ending("error", f"gave an answer that is not ACP: {error}")

    async def cancel(self) -> None:
        self._cancelled = True
        if self._session:
            await self._connection.cancel(session_id=self._session)

    async def close(self) -> None:
        await self._connection.close()

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        """Record the runtime's tool calls, usage and answer in the job. The SDK calls this."""
        job = self._job
        if session_id != self._session:
            return
        if isinstance(update, schema.ToolCallStart):
            self._tools[update.tool_call_id], self._answer_is_old = update, True
            job.news = f"Tool call {len(self._tools)}: {brief(update.title)}"
            job.tool = _TOOL_KINDS.get(update.kind or "", "other")
        elif isinstance(update, schema.UsageUpdate):
            job.context = update.used / update.size if update.size else None
            job.used = _usage(update) or job.used
        elif isinstance(update, schema.AgentMessageChunk) and isinstance(update.content, schema.TextContentBlock):
            # What it said before its last tool call was commentary, unless nothing follows.
            if self._answer_is_old and update.content.text.strip():
                job.answer, self._answer_is_old = "", False
            job.answer += update.content.text

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        """Allow a tool call if the settings or a human do, and otherwise deny it. The SDK calls this."""
        job, started = self._job, self._tools.get(tool_call.tool_call_id)
        kind = tool_call.kind or (started.kind if started else None) or "other"
        title = tool_call.title or (started.title if started else "")
        # Never "always", which the runtime would save in the user's settings.
        choices = {option.kind: option.option_id for option in options}
        chosen, why_not = choices.get("allow_once"), None
        if chosen and not job.settings.permits(kind):
            if job.settings.asks and not self._cancelled:
                why_not = await self._asker.why_not(kind, title, _details(tool_call, started), lambda: self._cancelled)
            chosen = chosen if job.settings.asks and not why_not else None
        self._answer_is_old = True
        if chosen is None and not self._cancelled:
            chosen, job.answer = choices.get("reject_once"), ""
            job.deny(kind, brief(title) + (f" ({why_not})" if why_not else ""))
        if chosen is None or self._cancelled:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen))

    def _mcp_server(self) -> schema.McpServerStdio:
        given = self._job.environment.items()
        return schema.McpServerStdio(
            name="gitbus",
            command=sys.executable,
            args=["-P", "-m", "gitbus", "mcp", "--as", self._job.agent],
            env=[schema.EnvVariable(name=name, value=value) for name, value in given if name.startswith(_FOR_MCP)],
        )


def _usage(update: schema.UsageUpdate) -> list[RunUsage]:
    """Return the session's totals, if it gives any. ACP names no model, so only the runtime can price them."""
    cost = update.cost.amount if update.cost and update.cost.currency == "USD" else None
    if not (tokens := getattr(update, "cumulative_usage", None)):
        return [] if cost is None else [RunUsage(model=UNKNOWN_MODEL, cost_usd=cost)]
    # Runtimes differ in what the parts include, but not in their total.
    output, cached = tokens.output_tokens, tokens.cached_read_tokens
    return [
        RunUsage(model=UNKNOWN_MODEL, input=tokens.total_tokens - output, cached=cached, output=output, cost_usd=cost)
    ]


def _details(request: schema.ToolCallUpdate, started: schema.ToolCallStart | None) -> Any:
    """Return all that the runtime has said of a tool call beyond its title: its arguments, or else what it shows."""
    calls = [call for call in (request, started) if call]
    shown = ([item.model_dump(mode="json", exclude_none=True) for item in call.content or ()] for call in calls)
    return next(filter(None, (*(call.raw_input for call in calls), *shown)), None)
