"""What can go wrong, as callers see it. `code` and `exit_code` are stable."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Error(Exception):
    """`message` is one line that names the cause and a remedy."""

    exit_code = 1

    def __init__(self, code: str, message: str, **details: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details

    def to_json(self) -> dict[str, Any]:
        return {"code": self.code, "message": self.message, **self.details}


class UsageError(Error):
    """The request itself is malformed."""

    exit_code = 2


class Refused(Error):
    """Nothing was stored, and trying again unchanged will not help."""

    exit_code = 3


class NotStored(Error):
    """Not stored, or the outcome is unknown. For mail, `key` makes a retry safe."""

    exit_code = 4

    @property
    def key(self) -> str | None:
        return self.details.get("key")


class TimedOut(Error):
    exit_code = 5


class NeedsAttention(Error):
    """Whatever was sent is stored, but a later step failed."""

    exit_code = 6


BY_EXIT_CODE = {kind.exit_code: kind for kind in (UsageError, Refused, NotStored, TimedOut, NeedsAttention)}
