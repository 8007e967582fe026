"""`gitbus mcp` on standard input and output."""

import os

import anyio
from mcp.server.stdio import stdio_server

from .local import LocalCalls
from .output import Output
from .tools import ToolServer


def serve(agent: str | None) -> None:
    stdout = os.dup(1)
    os.dup2(2, 1)  # stray output must not reach the client
    anyio.run(_serve, agent, Output(stdout))


async def _serve(agent: str | None, output: Output) -> None:
    server = ToolServer(LocalCalls(agent, output))
    # As `run_stdio_async`, which cannot be given an output. pyproject.toml bounds the SDK for this.
    async with stdio_server(stdout=output) as (requests, answers):
        await server._lowlevel_server.run(requests, answers, server._lowlevel_server.create_initialization_options())
