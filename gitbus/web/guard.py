"""What every request must pass, and what every response carries.

The token travels in the URL and never in a cookie, which a browser would send to every port of this host.
"""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .tabs import Tabs

MAX_BODY_BYTES = 2 * 1024 * 1024
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """ASGI middleware that checks Host, Origin, token and size, and adds the security headers."""

    def __init__(self, app: ASGIApp, token: str, port: int, tabs: Tabs) -> None:
        self._app = app
        self._token = token
        self._tabs = tabs
        # Refusing other names stops DNS rebinding. Browsers leave out port 80.
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._own_answer(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _own_answer(self, request: Request) -> Response | None:
        """Return a refusal, or the token for a tab of an earlier run. None lets the request through."""
        headers, query = request.headers, request.query_params
        if (host := headers.get("host", "").lower()) not in self._hosts:
            return PlainTextResponse(f"Wrong Host. Use {' or '.join(sorted(self._hosts))}.\n", 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("Wrong Origin. Only the page itself may call this server.\n", 403)
        is_resuming = (request.method, request.url.path) == ("POST", "/resume")
        if is_resuming and self._tabs.has_signed(query.get("tab", ""), query.get("signature", ""), host):
            return JSONResponse({"token": self._token})
        if not secrets.compare_digest(query.get("token", "").encode(), self._token.encode()):
            text = "Wrong or missing token. Open the URL that `gitbus web` printed.\n"
            return PlainTextResponse(text, 403, {"Gitbus-Challenge": self._tabs.challenge})
        if "transfer-encoding" in headers:
            return PlainTextResponse("A request body needs a Content-Length.\n", 411)
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return PlainTextResponse(f"The page sends up to {MAX_BODY_BYTES} bytes. Shorten it.\n", 413)
        return None
