"""The JSON lines between a client and the committer. docs/architecture.md describes them."""

from __future__ import annotations

import _socket  # `socket` would double the cost of starting a command
import sys

from . import quick_json
from .errors import BY_EXIT_CODE, Error
from .operation import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    Json = dict[str, Any]
else:
    Json = dict[str, object]

PROTOCOL = 1
MAX_LINE_BYTES = 64 * 1024 * 1024
# A client that names this feature in its greeting gets a space every second while it is owed an answer.
# So it can tell a committer that is busy from one that has stopped. JSON ignores the spaces.
HEARTBEAT = "heartbeat"
HEARTBEAT_S = 1.0
# An answer with this field asks for an `OfferEnvironment`, and holds that request's other arguments.
WANTS_ENVIRONMENT = "wants_environment"
# A send with this field true has keys that were made for it and never sent before, so history cannot hold them.
NEW_KEYS = "new_keys"
# The socket option whose value starts with the other end's process id. macOS calls it SOL_LOCAL, LOCAL_PEERPID.
PEER_PID = (0, 2) if sys.platform == "darwin" else (_socket.SOL_SOCKET, _socket.SO_PEERCRED)
# As in gitbus_registry.runtimes, which is too slow to import for every command.
SESSION_SUFFIXES = ("SESSION_ID", "THREAD_ID", "CONVERSATION_ID")


def _fields(record: object) -> Json:
    if not isinstance(record, Record):
        raise TypeError(f"{type(record).__name__} is not JSON")
    return vars(record)


def to_line(document: Mapping[str, Any]) -> bytes:
    return quick_json.dumps(document, (",", ":"), _fields).encode() + b"\n"


def session_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that may be a runtime's id for its session. Manifests may name no others."""
    return {name: environment[name] for name in environment if name.endswith(SESSION_SUFFIXES) and environment[name]}


def failure(error: Error) -> Json:
    """The response that reports an error."""
    return {"error": error.to_json(), "exit": error.exit_code}


def error_from(response: Json) -> Error:
    """The error that a response reports."""
    return BY_EXIT_CODE.get(response["exit"], Error)(**response["error"])
