"""A listening socket, and uvicorn on it: what `web` and `serve` share."""

import errno
import logging
import signal
import socket
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from gitbus.api.errors import Refused

_SHUTDOWN_PATIENCE_S = 5


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except UnicodeError:
        raise Refused("cannot_listen", f"{host[:80]!r} is not a host's name or address.") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Refused("port_in_use", f"Port {port} is in use. Choose another, or leave out --port.") from None
        raise Refused("cannot_listen", f"Cannot listen on port {port} of {host[:80]!r}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server_for(app: ASGIApp, **settings: Any) -> uvicorn.Server:
    """Return a server that logs no requests, and that SIGINT and SIGTERM stop from now on."""
    config = uvicorn.Config(
        app,
        log_level="error",
        access_log=False,  # a URL may hold a token
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_PATIENCE_S,
        **settings,
    )
    server = uvicorn.Server(config)
    # A request that is cut off by stopping is no error.
    logging.getLogger("uvicorn.error").addFilter(lambda _: not server.should_exit)
    # uvicorn raises the signal again once it has stopped, and one may come before it has started.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    return server
