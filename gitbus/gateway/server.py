"""The process: its socket, its log, and how it starts and stops."""

import asyncio
import contextlib
import ipaddress
import logging
import re
import socket
from collections.abc import Callable, Sequence

import uvicorn

from gitbus import listening
from gitbus.api.errors import NotStored, Refused, UsageError
from gitbus.format import bearer
from gitbus.home import Home

from .calls import RemoteCalls
from .connections import STALL_S, Connection
from .guard import Guard, host_name
from .holders import Holders
from .routes import Routes
from .tools import RemoteTools

USUAL_PORT = 8737
_TICK_S = 0.2
# At a stop, calls get this long to finish. Those that remain are mostly waits.
_LAST_CALLS_S = 1.0
# asyncio accepts as many connections at once as its backlog holds, before idle ones can be dropped to make room. So it
# is given a short backlog, and the socket's own is raised afterwards.
_ACCEPTED_AT_ONCE, _BACKLOG = 16, 2048
Announce = Callable[[str, bool, bool], None]


class _TokenHidingFormatter(logging.Formatter):
    """Replaces tokens in log lines. The gateway logs none, but a library's error may quote a request."""

    def format(self, record: logging.LogRecord) -> str:
        return re.sub(rf"{bearer.PREFIX}[\w-]*", "[token]", super().format(record))


def serve(host: str, port: int | None, allowed_hosts: Sequence[str], rate: int, announce: Announce) -> None:
    """Run the gateway until SIGINT or SIGTERM.

    Once it listens, `announce` is called with the URL, whether that is a loopback address, and whether any token works.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(_TokenHidingFormatter("gitbus: %(message)s"))
    logging.basicConfig(level=logging.ERROR, handlers=[handler])
    host = host.strip().strip("[]")
    names = [host.lower(), *map(_allowed_name, allowed_hosts)]
    with _listen(host, port) as listener:
        asyncio.run(_serve(listener, names, rate, announce))


def _allowed_name(typed: str) -> str:
    """The host in a name or a URL."""
    name = host_name(re.sub("^https?://", "", typed.strip().lower()).partition("/")[0])
    if not name or not re.fullmatch(r"[a-z0-9._:-]+", name):
        raise UsageError("bad_request", f"--allow-host takes one name, such as bus.example.com, not {typed[:80]!r}.")
    return name


def _listen(host: str, port: int | None) -> socket.socket:
    """Listen on `port`. Without one, use USUAL_PORT, or any free port if that is taken."""
    if port is None:
        with contextlib.suppress(Refused):
            return listening.listen(host, USUAL_PORT)
    return listening.listen(host, port or 0)


async def _serve(listener: socket.socket, host_names: list[str], rate: int, announce: Announce) -> None:
    home = Home()
    holders, routes = Holders(home, rate), Routes(RemoteTools(RemoteCalls(home)))
    await holders.load()
    guard = Guard(routes, holders, host_names)
    server = listening.server_for(
        guard, http=Connection, timeout_keep_alive=STALL_S, log_config=None, backlog=_ACCEPTED_AT_ONCE
    )
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    url = f"http://{host}:{port}" if address.version == 4 else f"http://[{host}]:{port}"
    async with routes.mcp.run():
        serving = asyncio.create_task(server.serve([listener]))
        while not (server.started or serving.done()):
            await asyncio.sleep(0)
        listener.listen(_BACKLOG)
        announce(url, address.is_loopback, bool(holders))
        ending = asyncio.create_task(_end_calls(server, holders))
        await serving
        ending.cancel()


async def _end_calls(server: uvicorn.Server, holders: Holders) -> None:
    """End calls as their tokens lapse, and all of them when the server stops."""
    while not server.should_exit:
        await asyncio.sleep(_TICK_S)
        await holders.end_lapsed_calls()
    await asyncio.sleep(_LAST_CALLS_S)
    holders.end_calls(NotStored("stopping", "The gateway is stopping. Try again, and send with the same key."))
