"""Edits to JSON, with or without comments, that leave every other character where it was.

Comments are blanked out in a copy of the same length, so the standard parser does the parsing and
its positions hold for the original. Faults are ValueErrors.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

Key = Sequence[str | int]

_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|([\[{]\s*,)|,(?=\s*[\]}])")
_GAP = re.compile(r"[\s,:]*")
_decode_at = json.JSONDecoder().raw_decode


class _Item(NamedTuple):
    """A member of an object or array: its name or index, and the offsets of its start, its value and its end."""

    name: str | int
    start: int
    value: int
    end: int


def loads(text: str, comments: bool = True) -> Any:
    """Parse JSON, with comments and trailing commas if `comments` is set. An empty file is an empty object."""
    if comments:
        text = _without_trailing_commas(_blanked(text))
    return json.loads(text) if text.strip() else {}


def put(text: str, key: Key, value: Any) -> str:
    """Set a value, creating the objects above it. The index just past an array's end appends."""
    if not _blanked(text).strip():
        text += "{}\n" if text.endswith("\n") or not text else "\n{}\n"
    plain = _blanked(text)
    opening = _skip(plain, 0)
    for depth, name in enumerate(key):
        items, closing = _items(plain, opening)
        if not (item := _named(items, name)):
            return _append(text, plain, opening, items, closing, name, nested(key[depth + 1 :], value))
        opening = item.value
    assert item
    return text[: item.value] + _render(text, value, _margin(text, item.start)) + text[item.end :]


def remove(text: str, key: Key) -> str:
    """Take a value out, and each container that this leaves with nothing in it, not even a comment."""
    if not key:
        return "" if re.fullmatch(r"\s*\{\s*\}\s*", text) else text
    plain = _blanked(text)
    found = _Item("", 0, _skip(plain, 0), 0)
    for name in key:
        opening = found.value
        items, closing = _items(plain, opening)
        item = _named(items, name)
        assert item
        found = item
    start, end = found.start, found.end
    if (comma := _comma_after(plain, end)) is None and found != items[0]:
        comma = _comma_after(plain, items[items.index(found) - 1].end)
    if comma == end:
        comma, end = None, end + 1
    # The line break before it may be what ends a comment.
    alone = not text[end:].partition("\n")[0].strip()
    start = len(text[:start].rstrip(None if alone else " \t"))
    if comma is None:
        shorter = text[:start] + text[end:]
    elif comma < start:
        shorter = text[:comma] + text[comma + 1 : start] + text[end:]
    else:
        shorter = text[:start] + text[end:comma] + text[comma + 1 :]
    inside = shorter[opening + 1 : closing - len(text) + len(shorter)]
    return shorter if inside.strip() else remove(shorter, key[:-1])


def nested(key: Key, value: Any) -> Any:
    """Return `value` inside the containers that a key leads through: a list for an index, an object for a name."""
    for name in reversed(key):
        value = [value] if isinstance(name, int) else {name: value}
    return value


def _append(text: str, plain: str, opening: int, items: list[_Item], closing: int, name: str | int, value: Any) -> str:
    """Add a last item to the container between `opening` and `closing`, in the style of those that it has."""
    label = f"{json.dumps(name)}: " if isinstance(name, str) else ""
    if items and "\n" not in text[opening:closing]:
        return f"{text[: items[-1].end]}, {label}{json.dumps(value)}{text[items[-1].end :]}"
    outer = _margin(text, opening)
    margin = _margin(text, items[-1].start) if items else outer + _indent(text)
    addition = f"\n{margin}{label}{_render(text, value, margin)}"
    head = text[:closing].rstrip()
    tail = text[len(head) :]
    if not items:
        return head + addition + (tail if "\n" in text[len(head) : closing] else f"\n{outer}{text[closing:]}")
    if _comma_after(plain, items[-1].end) is not None:
        return f"{head}{addition},{tail}"
    return f"{head[: items[-1].end]},{head[items[-1].end :]}{addition}{tail}"


def _blanked(text: str) -> str:
    """Return the text with spaces in place of its comments."""
    return _COMMENT.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)


def _without_trailing_commas(plain: str) -> str:
    return _TRAILING_COMMA.sub(lambda found: found[1] or found[2] or " ", plain)


def _skip(plain: str, at: int) -> int:
    gap = _GAP.match(plain, at)
    assert gap
    return gap.end()


def _items(plain: str, opening: int) -> tuple[list[_Item], int]:
    """What a container holds, and where it closes."""
    plain = _without_trailing_commas(plain)
    items: list[_Item] = []
    at = _skip(plain, opening + 1)
    while plain[at] not in "]}":
        name, value = _decode_at(plain, at) if plain[opening] == "{" else (len(items), at)
        value = _skip(plain, value)
        items.append(_Item(name, at, value, _decode_at(plain, value)[1]))
        at = _skip(plain, items[-1].end)
    return items, at


def _named(items: list[_Item], name: str | int) -> _Item | None:
    if len(found := [item for item in items if item.name == name]) > 1:
        raise ValueError(f"the key {name!r} is there twice")
    return found[0] if found else None


def _comma_after(plain: str, at: int) -> int | None:
    comma = plain.find(",", at, _skip(plain, at))
    return None if comma < 0 else comma


def _margin(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip())]


def _indent(text: str) -> str:
    found = re.search(r'^([ \t]+)"', text, re.MULTILINE)
    return found[1] if found else "  "


def _render(text: str, value: Any, margin: str) -> str:
    return json.dumps(value, indent=_indent(text)).replace("\n", f"\n{margin}")
