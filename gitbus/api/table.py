"""Every operation, by the name that it has on the socket. A command imports only the module that it needs."""

from typing import Any

from . import (
    health,
    importing,
    knowledge,
    mail,
    overview,
    roster,
    sessions,
    tasks,
    tokens,
    triage,
    usage,
    volumes,
    waking,
)
from .operation import Request

_FOR_AGENTS = (mail, tasks, knowledge, sessions, usage, waking)
_FOR_PEOPLE = (roster, tokens, volumes, importing, health, overview, triage)
OPERATIONS: dict[str, type[Request[Any]]] = {
    kind.operation.name: kind
    for module in (*_FOR_AGENTS, *_FOR_PEOPLE)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Request) and "operation" in vars(kind)
}


def by_name(name: str, arguments: dict[str, Any]) -> Request[Any]:
    """Build a request from untyped parts. The committer checks them, and may know a name that this table lacks."""
    kind: type[Request[Any]] = OPERATIONS.get(name) or type("Unknown", (Request,), {}, name=name, slow=True)
    return kind(**arguments)
