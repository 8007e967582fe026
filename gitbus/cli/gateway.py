"""serve and token: the bus over HTTP, for agents that cannot push."""

import os

import click

from gitbus.api.tokens import TokenCreate, TokenList, TokenRevoke
from gitbus.format import bearer

from . import output
from .options import Duration, command, session


@command()
@click.option("--host", default="127.0.0.1", show_default=True, metavar="H", help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="0 for any. Default: 8737, or any if that is in use."
)
@click.option("--allow-host", multiple=True, metavar="NAME", help="A name that clients use for it, such as a proxy's.")
@click.option(
    "--rate",
    type=click.IntRange(1, 10**6),
    default=200,
    show_default=True,
    metavar="N",
    help="Requests a second for each token.",
)
def serve(host: str, port: int | None, allow_host: tuple[str, ...], rate: int) -> None:
    """Serve mail and tasks over HTTP, to agents that have a token.

    MCP is at /mcp, and each tool is also POST /v1/TOOL, in plain JSON. This machine signs what those agents send. It
    speaks no TLS: put a proxy in front of it for anything but loopback.

    \b
    Examples:
      gitbus token create cloud
      gitbus serve --port 8737 --allow-host bus.example.com
    """
    from gitbus.gateway import server

    def announce(url: str, is_loopback: bool, has_tokens: bool) -> None:
        output.result({"url": url}, url)
        if not is_loopback:
            output.warn("gitbus: warning: tokens and mail cross the network in plain text. Use a TLS proxy.")
        first = "" if has_tokens else " No token works yet. Run: gitbus token create AGENT"
        output.warn(f"MCP is at /mcp, and JSON at /v1/TOOL. Ctrl-C stops it.{first}")

    server.serve(host, port, allow_host, rate, announce)


@click.group()
def token() -> None:
    """Manage the tokens that let agents use `gitbus serve`.

    \b
    Examples:
      gitbus token create cloud --expires 30d
    """


@command(under=token)
@click.argument("agent")
@click.option(
    "--expires", type=Duration(zero_allowed=False, never_allowed=True), default="never", help="Default: never."
)
def create(agent: str, expires: float) -> None:
    """Print a new token that acts as an agent of this machine.

    Only its hash is stored, so it cannot be shown again.

    \b
    Examples:
      gitbus token create cloud --expires 30d
    """
    secret = bearer.encode(os.urandom(bearer.RANDOM_BYTES))
    made = session().call(TokenCreate(agent=agent, digest=bearer.digest(secret), lifetime_s=expires))
    output.result({**made, "token": secret}, secret)
    until = f" until {made['expires_at']}" if made["expires_at"] else ""
    output.warn(
        f"It acts as {made['agent']}{until}, and is not shown again. To end it: gitbus token revoke {made['id']}"
    )


@command("list", under=token)
def list_tokens() -> None:
    """List this machine's tokens, by id.

    \b
    Examples:
      gitbus token list
    """
    found = session().call(TokenList())
    rows = [(t["id"], t["agent"], t["state"], t["created_at"], t["expires_at"] or "never") for t in found]
    heading = ("ID", "AGENT", "STATE", "CREATED", "EXPIRES")
    output.table_result(found, heading, rows, "No tokens. Run: gitbus token create AGENT")


@command(under=token)
@click.argument("id")
def revoke(id: str) -> None:
    """End a token at once, and its calls in progress.

    ID is from `token list`, or is the token itself.

    \b
    Examples:
      gitbus token revoke 9b41e07c53d4
    """
    typed = id.strip()
    id = bearer.id_of(bearer.digest(typed)) if typed.startswith(bearer.PREFIX) else typed.lower()
    ended = session().call(TokenRevoke(id=id))
    output.result({**ended, "state": "revoked"}, f"Revoked {ended['id']}, a token of {ended['agent']}.")
