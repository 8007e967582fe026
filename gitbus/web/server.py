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
    """Returns after SIGINT or SIGTERM. `announce` gets the URL, the port, and the human or why there is none."""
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
    """Prefer a port that was used before, where open tabs are still asking and the browser has its drafts."""
    for port in earlier:
        with suppress(Refused):
            return listening.listen(_HOST, port)
    return listening.listen(_HOST, 0)
