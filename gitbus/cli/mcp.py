"""mcp: the tools for a model."""

import click


@click.command()
@click.option("--as", "agent", metavar="NAME", help="Act as this agent.")
def mcp(agent: str | None) -> None:
    """Serve the caller's mail and tasks as MCP tools.

    It speaks on stdin and stdout. `gitbus install RUNTIME` adds it to a runtime's settings.
    """
    from gitbus.mcp import server

    server.serve(agent)
