"""The two ways to call a tool: MCP at /mcp, and plain JSON at /v1/TOOL."""

import json
import logging
from typing import Any, NoReturn

from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.transport_security import TransportSecuritySettings
from pydantic import ValidationError
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from gitbus.api.errors import Error, Refused, UsageError
from gitbus.mcp.calls import Failure
from gitbus_registry.names import suggestion

from .calls import current_call
from .refusals import json_response
from .tools import RemoteTools

logger = logging.getLogger(__name__)


class Routes:
    """An ASGI application that raises its refusals, for the guard to send."""

    def __init__(self, tools: RemoteTools) -> None:
        self._tools = tools
        # With no sessions, each request stands on its own token, and clients carry on after a restart.
        guard_does_it = TransportSecuritySettings(enable_dns_rebinding_protection=False)
        tools.streamable_http_app(json_response=True, stateless_http=True, transport_security=guard_does_it)
        self.mcp = tools.session_manager

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].rstrip("/")
        if path != "/mcp" and not path.startswith("/v1/"):
            raise Refused("unknown_path", "MCP is at /mcp, and each tool at POST /v1/TOOL.")
        if scope["method"] != "POST":
            raise Refused("wrong_method", "Use POST.")
        if path == "/mcp":
            await self.mcp.handle_request(scope, receive, send)
        else:
            result = await self._call(path.removeprefix("/v1/"), await Request(scope, receive).body())
            await json_response(result)(scope, receive, send)

    async def _call(self, tool: str, body: bytes) -> object:
        if tool not in (known := self._tools.parameters):
            raise Refused("unknown_tool", f"No such tool.{suggestion(tool[:40], known)} There are: {', '.join(known)}.")
        current_call.get().is_plain_json = True
        try:
            return (await self._tools.call_tool(tool, _arguments(body))).structured_content
        except ToolError as failure:
            raise _error_behind(failure) from None


def _arguments(body: bytes) -> dict[str, Any]:
    """Parse a body whatever its Content-Type, since `curl -d` calls everything a form."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a number")

    try:
        arguments = json.loads(body if body.strip() else b"{}", parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise UsageError("bad_request", f"The body is not JSON in UTF-8: {error}.") from None
    if not isinstance(arguments, dict):
        raise UsageError("bad_request", "The body must be one JSON object, of the tool's arguments.")
    return {name: value for name, value in arguments.items() if value is not None}  # as many languages omit a field


def _error_behind(failure: ToolError) -> Error:
    """Return the gitbus error behind a tool's failure, which the SDK has wrapped."""
    cause = failure if isinstance(failure, Failure) else failure.__cause__
    if isinstance(cause, Failure):
        return cause.error
    if isinstance(cause, ValidationError):
        problems = (f"{problem['loc'][0]!r}: {problem['msg']}." for problem in cause.errors()[:5])
        return UsageError("bad_request", " ".join(problems))
    logger.error("a tool failed", exc_info=failure)
    return Error("internal", "The gateway failed. Its operator can see why.")
