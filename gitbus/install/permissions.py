"""Entries in a runtime's settings that let an agent use gitbus without a dialog.

An entry does not show who wrote it, and the user may have had the same one. So only those on record are removed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .edits import SERVER, Edit
from .launch import Launch

# Mail, tasks, leases and reading. Nothing that runs a program, changes who the caller is, or administers.
SAFE_COMMANDS = (
    *("send", "reply", "ask", "inbox", "wait", "ack", "show", "thread", "log", "search"),
    *("whoami", "agents", "status", "channel list", "lease take", "lease release", "lease list"),
    *(f"task {verb}" for verb in ("submit", "list", "show", "claim", "renew", "progress", "done", "fail", "cancel")),
    *(f"task {verb}" for verb in ("plan", "graph", "wait", "retry")),
    *("usage", "pin add", "pin remove", "pin list", "skill list", "skill show"),
)

# A key and its value. A value that is a list holds one item, for the list at that key.
Grant = tuple[list[str], Any]


@dataclass(frozen=True)
class Permissions(Edit):
    """Adds the entries that a manifest's `allow` lists, and never replaces a value of the user's."""

    granted: list[Grant] = field(default_factory=list)  # what gitbus has added to this file. `add` extends it.

    def add(self, text: str, launch: Launch) -> str:
        for key, value in self._wanted():
            depth, found = self._reach(text, key)
            if depth < len(key) and isinstance(found, dict) and SERVER not in key[depth:]:
                text = self.syntax.put(text, key, value)
            elif depth == len(key) and isinstance(found, list) and isinstance(value, list) and value[0] not in found:
                text = self.syntax.put(text, (*key, len(found)), value[0])
            else:
                continue
            if (key, value) not in self.granted:
                self.granted.append((key, value))
        return text

    def strip(self, text: str) -> str:
        for key, value in reversed(self.granted):
            depth, found = self._reach(text, key)
            if depth == len(key) and _holds(found, value):
                text = self.syntax.remove(text, (*key, found.index(value[0])) if isinstance(value, list) else key)
        return text

    def overruled(self, text: str) -> list[str]:
        """The keys at which the user has a value of their own, which stays."""
        reached = ((key, value, *self._reach(text, key)) for key, value in self._wanted())
        keys = (key[:depth] for key, value, depth, found in reached if not _holds(found, value))
        return list(dict.fromkeys(map(".".join, keys)))

    def _wanted(self) -> Iterator[Grant]:
        return _grants(list(self.key), self.part.fields)

    def _reach(self, text: str, key: list[str]) -> tuple[int, Any]:
        """How many of the key's names the file has, and what it holds there."""
        found = self.document(text)
        for depth, name in enumerate(key):
            if not isinstance(found, dict) or name not in found:
                return depth, found
            found = found[name]
        return len(key), found


def _holds(found: Any, value: Any) -> bool:
    return isinstance(found, list) and value[0] in found if isinstance(value, list) else found == value


def _grants(key: list[str], value: Any) -> Iterator[Grant]:
    """Flatten a manifest's nested settings to one grant for each value or list item."""
    if isinstance(value, dict):
        for pattern, inner in value.items():
            for name in _expanded(pattern):
                yield from _grants([*key, name], inner)
    elif isinstance(value, list):
        yield from ((key, [item]) for pattern in value for item in _expanded(pattern))
    else:
        yield key, value


def _expanded(pattern: Any) -> list[Any]:
    """Return a text once for each of SAFE_COMMANDS if it has `$command`, and anything else once.

    Such texts inside a list are expanded in place.
    """
    if isinstance(pattern, str) and "$command" in pattern:
        return [pattern.replace("$command", f"gitbus {command}") for command in SAFE_COMMANDS]
    if isinstance(pattern, list):
        return [[item for inner in pattern for item in _expanded(inner)]]
    if isinstance(pattern, dict):
        return [{name: _expanded(inner)[0] for name, inner in pattern.items()}]
    return [pattern]
