"""Trailers: the last paragraph of a commit message, in printable ASCII."""

import re
from collections.abc import Iterable
from urllib.parse import quote

from . import Invalid

COMMIT_ID = re.compile(r"[0-9a-f]{40}")
NUMBER = re.compile(r"0|[1-9][0-9]{0,14}")

_TRUE = re.compile("true")
_BLOCK = re.compile(rb"(?:[A-Za-z][A-Za-z0-9-]*: [!-~](?:[ -~]*[!-~])?\n)+")
_MAX_BLOCK_BYTES = 64 * 1024


def join(head: bytes, trailers: Iterable[tuple[str, object]]) -> bytes:
    """A commit message."""
    return head + b"\n\n" + block(trailers)


def block(trailers: Iterable[tuple[str, object]]) -> bytes:
    """One line for each trailer whose value is not None."""
    return "".join([f"{name}: {value}\n" for name, value in trailers if value is not None]).encode()


def free_text(value: str) -> str:
    """Return any text in the form that a trailer can hold."""
    return value if value.isascii() and value.isalnum() else quote(value, "/:@+=,")


class Trailers:
    """A commit message split into `head` and trailers. Like git, it ignores the case of their names."""

    def __init__(self, text: bytes) -> None:
        self.head, gap, lines = text.rpartition(b"\n\n")
        if not gap or len(lines) > _MAX_BLOCK_BYTES or not _BLOCK.fullmatch(lines):
            raise Invalid("malformed", "the commit message does not end in trailers")
        self._values: dict[str, list[str]] = {}
        for line in lines.decode().splitlines():
            name, _, value = line.partition(": ")
            self._values.setdefault(name.lower(), []).append(value)

    def all(self, name: str) -> list[str]:
        return self._values.get(name.lower(), [])

    def has_any(self, lower_case_names: Iterable[str]) -> bool:
        return not self._values.keys().isdisjoint(lower_case_names)

    def optional(self, name: str, pattern: re.Pattern[str] | None = None) -> str | None:
        values = self._values.get(name.lower())
        if not values:
            return None
        if len(values) > 1:
            raise Invalid("malformed", f"the trailer {name} is repeated")
        if pattern and not pattern.fullmatch(values[0]):
            raise Invalid("malformed", f"the trailer {name} has a bad value")
        return values[0]

    def flag(self, name: str) -> bool:
        return bool(self.optional(name, _TRUE))

    def one(self, name: str, pattern: re.Pattern[str] | None = None) -> str:
        value = self.optional(name, pattern)
        if value is None:
            raise Invalid("malformed", f"the trailer {name} is missing")
        return value
