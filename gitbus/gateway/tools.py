"""The tools as HTTP offers them: with `ack`, and without the arguments that name files."""

import re
from typing import Any

from mcp_types import CallToolResult, Tool

from gitbus.api.errors import Refused
from gitbus.api.mail import Ack
from gitbus.mcp.calls import Ctx, Failure, ToolCalls
from gitbus.mcp.tools import ToolServer

_PATH_ARGUMENTS = ("attach", "save_to")
_ABOUT_A_PATH = re.compile(rf" (?:{'|'.join(_PATH_ARGUMENTS)}): [^.]*\.")
_DESCRIPTIONS = {"read_inbox": "Unread mail. It stays unread until ack or reply. open: unanswered requests."}


class RemoteTools(ToolServer):
    def __init__(self, calls: ToolCalls) -> None:
        super().__init__(calls)

        async def ack(ctx: Ctx, ids: list[str]) -> CallToolResult:
            """Mark mail read once you have it. It sends no message."""
            marked = await calls.call(ctx, Ack(ids=ids))
            return calls.result(ctx, f"Marked {len(marked)} read.", {"ids": marked})

        self.offer(ack)
        for tool, names in self.parameters.items():
            self.parameters[tool] = [name for name in names if name not in _PATH_ARGUMENTS]

    async def list_tools(self) -> list[Tool]:
        tools = await super().list_tools()
        for tool in tools:
            offered = {name: tool.input_schema["properties"][name] for name in self.parameters[tool.name]}
            tool.input_schema = {**tool.input_schema, "properties": offered}
            tool.description = _DESCRIPTIONS.get(tool.name) or _ABOUT_A_PATH.sub("", tool.description or "")
        return tools

    async def call_tool(self, name: str, arguments: dict[str, Any], *more: Any, **options: Any) -> Any:
        if path := next(filter(arguments.get, _PATH_ARGUMENTS), None):
            why = f"{path!r} names a path on the server, and a token reaches no files. Leave it out."
            raise Failure(Refused("not_allowed", why))
        arguments = {argument: value for argument, value in arguments.items() if argument not in _PATH_ARGUMENTS}
        return await super().call_tool(name, arguments, *more, **options)
