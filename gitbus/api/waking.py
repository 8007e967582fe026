"""Getting mail in front of an agent: what hooks ask for, and wakes."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from .operation import Record, Request

# Set by the hooks of a plugin or an extension, which may run beside those that `install` wrote.
PACKAGE_VARIABLE = "GITBUS_PACKAGE"


class HookCall(Record):
    runtime: str
    event: str  # the hook's standard input
    environment: dict[str, str]


class HookOutput(TypedDict):
    print: dict[str, Any] | str  # in the runtime's own dialect: JSON, or plain text
    read: list[str]  # the messages that it holds whole, to mark once it is printed
    agent: NotRequired[str]


class Hook(HookCall, Request[HookOutput | None], name="hook", repeatable=True):
    """What a hook should print, or None if there is nothing to say."""


class WaiterPlace(TypedDict):
    fifo: str
    pid: int | None  # the waiter ends with this process


class HookWait(HookCall, Request[WaiterPlace | None], name="hook_wait", repeatable=True):
    """Where a waiting hook should listen, or None if it should not."""

    first: bool = True


class WakeView(TypedDict):
    agent: str
    unread: int
    notify: str
    error: str | None


class Renotify(Request[list[WakeView]], name="renotify", effect="write"):
    """Wake one local agent again for its unread mail, or all of them."""

    name: str | None = None


class WakeOutcome(Record):
    agent: str
    messages: Sequence[str]
    error: str | None = None


class RecordWakes(Request[None], name="record_wakes", effect="mark", repeatable=True):
    """Record wakes that a committer inside a command made after it had released its lock."""

    outcomes: Sequence[WakeOutcome]
