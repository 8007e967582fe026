"""The process: a loopback socket, a token, and uvicorn."""

import secrets
import socket
from collections.abc import Callable
from contextlib import suppress

from gitbus import listening
from gitbus.api.errors import Refused
from gitbus.api.overview import OverviewViewer

from . import tabs
from .app import make_app
from .backend import Backend
from .guard import Guard

_HOST = "127.0.0.1"


def serve(
    port: int, human: str | None, announce: Callable[[str, int, str | None, str | None], None], sign_out: bool = False
) -> None:
    """Serve the page until SIGINT or SIGTERM.

    Once it listens, `announce` is called with the URL, the port, the human's name, and why there is no human.
    """
    backend, token = Backend(human), secrets.token_urlsafe(24)
    viewer = backend.call(OverviewViewer())
    if sign_out:
        tabs.sign_out(backend.home, viewer["name"])
    # The page may have been read-only at its start, until its human joined.
    earlier = [*tabs.earlier_ports(backend.home, viewer["name"]), *tabs.earlier_ports(backend.home, None)]
    with listening.listen(_HOST, port) if port else _listen_again(earlier) as listener:
        port = listener.getsockname()[1]
        known = tabs.Tabs(backend.home, viewer["name"], port)
        server = listening.server_for(Guard(make_app(backend, token, known), token, port, known))
        announce(f"http://{_HOST}:{port}/?token={token}", port, viewer["name"], viewer["hint"])
        server.run([listener])


def _listen_again(earlier: list[int]) -> socket.socket:
    """Listen on the first free one of the earlier ports, or else on any.

    Open tabs keep polling their old port, and a browser keeps drafts by port.
    """
    for port in earlier:
        with suppress(Refused):
            return listening.listen(_HOST, port)
    return listening.listen(_HOST, 0)
