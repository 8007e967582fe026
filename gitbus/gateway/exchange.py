"""One request's body and its response, within limits of size and time."""

import asyncio
import contextlib

from starlette.types import Message, Receive, Send

from gitbus.api.errors import Error, Refused

from .connections import STALL_S
from .refusals import response_for

MAX_BODY_BYTES = 2 * 1024 * 1024
_WHOLE_BODY_S = 30.0
_DISCARD_S = 1.0
_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class Exchange:
    """Wraps one request's ASGI `receive` and `send`, and tracks how far the body and the response have got."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self.receive = receive
        self._send = send
        self._has_whole_body = False
        self._has_started = self._has_ended = False  # the response

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._has_started = True
            message = {**message, "headers": [*message.get("headers", ()), *_HEADERS]}
        else:
            self._has_ended = not message.get("more_body")
        await self._send(message)

    async def _next_chunk(self) -> bytes:
        message = await self.receive()
        if message["type"] == "http.disconnect":
            raise ConnectionResetError
        self._has_whole_body = not message.get("more_body")
        return bytes(message.get("body", b""))

    async def read_body(self, declared_bytes: int) -> bytes:
        """Return the whole body. Raises Refused if it is too large or too slow."""
        body = bytearray()
        try:
            async with asyncio.timeout(_WHOLE_BODY_S):
                while max(declared_bytes, len(body)) <= MAX_BODY_BYTES:
                    if self._has_whole_body:
                        return bytes(body)
                    async with asyncio.timeout(STALL_S):
                        body += await self._next_chunk()
        except TimeoutError:
            limits = f"within {_WHOLE_BODY_S:g} s, with no pause of {STALL_S:g} s"
            raise Refused("too_slow", f"The body must arrive {limits}.") from None
        raise Refused("too_large", f"A request's body has up to {MAX_BODY_BYTES} bytes. Send less.")

    async def refuse(self, error: Error) -> None:
        """Send an error as the response, and then discard the rest of the body for up to _DISCARD_S.

        Closing a socket that has unread input resets it, and the client might never see the error.
        """
        if not self._has_started:  # a response that has begun can only be ended
            response = response_for(error)
            status, headers = response.status_code, response.raw_headers
            await self.send({"type": "http.response.start", "status": status, "headers": headers})
            await self.send({"type": "http.response.body", "body": response.body, "more_body": True})
        with contextlib.suppress(TimeoutError, ConnectionResetError):
            async with asyncio.timeout(_DISCARD_S):
                while not self._has_whole_body:
                    await self._next_chunk()
        if not self._has_ended:
            await self.send({"type": "http.response.body"})
