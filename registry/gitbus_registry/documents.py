"""Reads and writes the strict subset of YAML that the registry, manifests and settings use.

Every scalar is read as text, so `no` and `0123` stay what they say. Aliases, duplicate keys and deep nesting are
refused, which bounds the cost of reading a stranger's file by its size. Tags, anchors and directives are refused
because parsers disagree on them.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import yaml

from .errors import RegistryError

MAX_BYTES = 1024 * 1024
_MAX_DEPTH = 12
_NUMBER = re.compile(r"0|[1-9][0-9]{0,14}")


class _Located(str):
    """A scalar that knows its line."""

    line: int
    end: tuple[int, int] | None  # the line and column after it, from 0, unless it is quoted or a block


def load(source: str, data: bytes) -> dict[str, Any]:
    """Parse one mapping. `source` names the file in errors."""
    if not isinstance(root := _load(source, data, MAX_BYTES, lambda event: event.value), dict):
        raise RegistryError("bad_document", f"{source}: it must hold one mapping")
    return root


def load_with_lines(source: str, data: bytes, most_bytes: int) -> Any:
    """Parse one document of any shape, so that `line_of` can place its parts."""

    def located(event: Any) -> str:
        text = _Located(event.value)
        text.line = event.start_mark.line + 1
        text.end = None if event.style else (event.end_mark.line, event.end_mark.column)
        return text

    return _load(source, data, most_bytes, located)


def line_of(part: Any) -> int:
    """Return the line of a part's first scalar, or 1 if it has none."""
    return getattr(part, "line", 1) if isinstance(part, str) or not part else line_of(next(iter(part)))


def what_follows(part: Any, lines: Sequence[str]) -> str:
    """Return the rest of the line on which an unquoted scalar ends."""
    line, column = getattr(part, "end", None) or (len(lines), 0)
    return "".join(lines[line : line + 1])[column:]


def _load(source: str, data: bytes, most_bytes: int, scalar: Callable[[Any], str]) -> Any:
    try:
        if len(data) > most_bytes:
            raise yaml.YAMLError(f"it is over {most_bytes} bytes")
        events = map(_plain, yaml.parse(data.decode("utf-8-sig"), Loader=yaml.CBaseLoader))
        roots = [_build(next(events), events, 0, scalar) for e in events if isinstance(e, yaml.DocumentStartEvent)]
        if len(roots) > 1:
            raise yaml.YAMLError("it must hold one document")
    except (yaml.YAMLError, UnicodeError) as error:
        raise RegistryError("bad_document", f"{source}: {' '.join(str(error).split())}") from None
    return roots[0] if roots else {}


def _plain(event: Any) -> Any:
    feature = vars(event).get
    if feature("anchor") or feature("tag") or feature("tags") or feature("version"):
        raise yaml.YAMLError(f"line {event.start_mark.line + 1}: anchors, aliases, tags and directives are not allowed")
    return event


def _build(event: Any, events: Iterator[Any], depth: int, scalar: Callable[[Any], str]) -> Any:
    line = event.start_mark.line + 1
    if isinstance(event, yaml.ScalarEvent):
        return scalar(event)
    if depth > _MAX_DEPTH:
        raise yaml.YAMLError(f"line {line}: nested too deeply")
    items, starts = [], []
    while not isinstance(child := next(events), yaml.CollectionEndEvent):
        starts.append(child.start_mark)
        items.append(_build(child, events, depth + 1, scalar))
    if isinstance(event, yaml.SequenceStartEvent):
        return items
    mapping = {}
    for start, key, value in zip(starts[::2], items[::2], items[1::2], strict=True):
        if not isinstance(key, str) or key in mapping:
            raise yaml.YAMLError(f"line {start.line + 1}: the key {str(key)[:80]!r} is repeated or is not text")
        mapping[key] = value
    return mapping


def dump(document: Mapping[str, Any]) -> bytes:
    present = {key: value for key, value in document.items() if value is not None}
    return yaml.dump(present, Dumper=_Dumper, sort_keys=False, width=4096, allow_unicode=True).encode()


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


class Fields:
    """Takes typed values out of a mapping. What nobody took stays in `rest`, to be written back."""

    def __init__(self, source: str, mapping: Any) -> None:
        self.source = source
        if not isinstance(mapping, dict):
            raise RegistryError("bad_document", f"{source}: expected a mapping")
        self.rest: dict[str, Any] = dict(mapping)

    def error(self, field: str, expected: str) -> RegistryError:
        return RegistryError("bad_document", f"{self.source}: {field!r} must be {expected}")

    def optional(self, field: str, valid: Callable[[str], object] = bool, what: str = "text") -> str | None:
        value = self.rest.pop(field, None)
        if value is not None and not (isinstance(value, str) and valid(value)):
            raise self.error(field, what)
        return value

    def text(self, field: str, valid: Callable[[str], object] = bool, what: str = "text") -> str:
        value = self.optional(field, valid, what)
        if value is None:
            raise self.error(field, what)
        return value

    def flag(self, field: str) -> bool:
        return self.optional(field, ("true", "false").__contains__, "true or false") == "true"

    def number(self, field: str, default: int | None = None) -> int:
        if default is not None and field not in self.rest:
            return default
        return int(self.text(field, _NUMBER.fullmatch, "a whole number"))

    def items(self, field: str) -> list[Any]:
        value = self.rest.pop(field, [])
        if not isinstance(value, list):
            raise self.error(field, "a list")
        return value

    def texts(self, field: str, valid: Callable[[str], object] = bool, what: str = "text") -> tuple[str, ...]:
        values = self.items(field)
        if not all(isinstance(value, str) and valid(value) for value in values):
            raise self.error(field, f"a list of {what}")
        return tuple(values)

    def section(self, field: str) -> "Fields":
        return Fields(f"{self.source}: {field}", self.rest.pop(field, {}))
