"""The checks that a request must pass before a tool sees it: Host and Origin, token, rate limits, and size."""

import asyncio
import contextlib
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gitbus.api.errors import Error, NotStored, Refused
from gitbus.api.tokens import BAD_TOKEN

from .calls import current_call
from .connections import descriptors
from .exchange import Exchange
from .holders import Call, Holders
from .refusals import unauthorized


def host_name(authority: str) -> str | None:
    """The name in `NAME[:PORT]`, in lower case. None if it is anything else."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{authority}")
        if parts.netloc == authority and "@" not in authority and parts.port != 0 and parts.hostname:
            return parts.hostname.removesuffix(".")
    return None


class Guard:
    """ASGI middleware that applies those checks, and turns any Error into an HTTP response."""

    def __init__(self, app: ASGIApp, holders: Holders, host_names: Collection[str]) -> None:
        self._app = app
        self._holders = holders
        # Refusing other names stops DNS rebinding. The port is not checked, since tunnels change it.
        self._host_names = {"localhost", "127.0.0.1", "::1", *host_names}
        self._open_calls, self._most_open_calls = 0, min(1000, descriptors() // 3)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, headers = Exchange(receive, send), Headers(scope=scope)
        try:
            self._check_site(headers, own_address=scope["server"][0])
            holder = await self._holders.find(_token_in(headers))
            if self._open_calls >= self._most_open_calls:
                raise NotStored("busy", f"The gateway has {self._open_calls} requests open. Try again.")
            with holder.call() as call, call.scope:
                self._open_calls += 1
                try:
                    await self._serve(call, scope, exchange, int(headers.get("content-length", 0)))
                finally:
                    self._open_calls -= 1
            if call.ended_by:
                raise call.ended_by
        except ConnectionResetError:
            pass
        except Error as error:
            await exchange.refuse(unauthorized() if error.code == BAD_TOKEN else error)

    def _check_site(self, headers: Headers, own_address: str) -> None:
        host = headers.get("host", "").lower()
        if host_name(host) not in (own_address, *self._host_names):
            raise Refused("wrong_host", "This Host is not served. The gateway's operator can add it with --allow-host.")
        if any(origin.lower() not in (f"http://{host}", f"https://{host}") for origin in headers.getlist("origin")):
            raise Refused("wrong_origin", "Pages of other sites may not call the gateway.")

    async def _serve(self, call: Call, scope: Scope, exchange: Exchange, declared_bytes: int) -> None:
        """Run the application on the whole body, and cancel it if the client leaves."""
        unread = [await exchange.read_body(declared_bytes)]
        leaving = asyncio.ensure_future(exchange.receive())
        leaving.add_done_callback(lambda _: call.end())

        async def receive() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await asyncio.shield(leaving)

        async def send(message: Message) -> None:
            if not call.ended_by:  # or else the refusal takes its place
                await exchange.send(message)

        current_call.set(call)
        try:
            await self._app(scope, receive, send)
        finally:
            leaving.cancel()


def _token_in(headers: Headers) -> str:
    match [value.split() for value in headers.getlist("authorization")]:
        case [[scheme, token]] if scheme.lower() == "bearer":
            return token
    raise unauthorized()
