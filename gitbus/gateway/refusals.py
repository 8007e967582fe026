"""Errors as HTTP responses: a status, and `{"error": {"code", "message"}}`."""

import json
from collections.abc import Mapping

from starlette.responses import Response

from gitbus.api.errors import Error, NeedsAttention, NotStored, Refused, UsageError
from gitbus.api.tokens import BAD_TOKEN

_STATUS_BY_CODE = {
    BAD_TOKEN: 401,
    **dict.fromkeys(("wrong_host", "wrong_origin", "not_allowed", "not_member", "not_recipient", "sealed"), 403),
    "wrong_method": 405,
    "too_slow": 408,
    "too_large": 413,
    "rate_limited": 429,
}
_STATUS_BY_KIND = {UsageError: 400, Refused: 409, NeedsAttention: 502, NotStored: 503}
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    405: {"Allow": "POST"},
    408: {"Connection": "close"},
}


def unauthorized() -> Error:
    """The one refusal for a token that is missing, wrong, expired or revoked."""
    return Refused(BAD_TOKEN, "Send a valid token in the header: Authorization: Bearer TOKEN")


def json_response(document: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Return a JSON response. It is escaped to ASCII, since a client's text may not be valid Unicode."""
    return Response(json.dumps(document) + "\n", status, headers, "application/json")


def response_for(error: Error) -> Response:
    """Return the response for an error. Its code chooses the status, or failing that its class."""
    usual = 404 if error.code.startswith("unknown_") else _STATUS_BY_KIND.get(type(error), 500)
    status = _STATUS_BY_CODE.get(error.code, usual)
    retry = {"Retry-After": str(error.details.get("retry_after", 1))} if status in (429, 503) else None
    return json_response({"error": error.to_json()}, status, _HEADERS_BY_STATUS.get(status, retry))
