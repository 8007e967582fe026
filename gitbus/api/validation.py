"""Turns JSON from a client into a record, by checking it against the record's annotations."""

import re
import types
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

from .errors import UsageError
from .fields import InputFile, Matching
from .operation import INPUT_FILE, OUTPUT_DIRECTORY, Record

T = TypeVar("T", bound=Record)
# Takes a JSON value and returns it as the field holds it, or raises _Mismatch.
_Parser = Callable[[Any], Any]
_NUMBERS_BELOW = 2**62  # SQLite takes no more than 63 bits
# Names in the annotations of `everyday` and `operation`, which import them only for mypy.
_NOT_IMPORTED: dict[str, Any] = {"ClassVar": ClassVar, "InputFile": InputFile, "Sequence": Sequence}


class _Mismatch(Exception):
    pass


def parse(kind: type[T], arguments: object) -> T:
    """Raises UsageError for a field that is unknown, missing, or of the wrong type or range."""
    if not isinstance(arguments, dict):
        raise UsageError("bad_request", "Arguments must be a JSON object.")
    (_, parsers, required), fields = _shape(kind), {}
    for name, value in arguments.items():
        if name not in parsers:
            raise UsageError("bad_request", f"Unknown argument {name[:40]!r}. Known: {', '.join(parsers)}.")
        try:
            fields[name] = parsers[name](value)
        except _Mismatch:
            raise UsageError("bad_request", f"The argument {name!r} has the wrong type, range or form.") from None
    if not fields.keys() >= required:
        raise UsageError("bad_request", f"Missing: {', '.join(sorted(required - fields.keys()))}.")
    return kind(**fields)


def fields_of(kind: type[Record]) -> dict[str, Any]:
    """A record's field names and annotations."""
    hints = get_type_hints(kind, localns=_NOT_IMPORTED, include_extras=True)
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}


def paths_in(record: Record) -> Iterator[tuple[Record, str, str]]:
    """The record, name and kind of each field that has been given a path, here and in the records that this holds."""
    for name, value in list(vars(record).items()):
        hint = _shape(type(record)).hints[name]
        item = get_args(hint)[0] if get_origin(hint) is Sequence else hint
        if kinds := {INPUT_FILE, OUTPUT_DIRECTORY} & set(getattr(item, "__metadata__", ())):
            yield record, name, kinds.pop()
        elif isinstance(item, type) and issubclass(item, Record):
            for inner in [value] if item is hint else value:
                yield from paths_in(inner)


class _Shape(NamedTuple):
    hints: dict[str, Any]
    parsers: dict[str, _Parser]
    required: set[str]


_shapes: dict[type[Record], _Shape] = {}


def _shape(kind: type[Record]) -> _Shape:
    if kind not in _shapes:
        hints = fields_of(kind)
        required = {name for name in hints if not hasattr(kind, name)}
        _shapes[kind] = _Shape(hints, {name: _parser(hint) for name, hint in hints.items()}, required)
    return _shapes[kind]


def _parser(hint: Any) -> _Parser:
    origin, inner = get_origin(hint) or hint, get_args(hint)
    if origin is Annotated:
        text, pattern = _parser(inner[0]), inner[1]
        return _only(lambda value: re.fullmatch(pattern, text(value))) if isinstance(pattern, Matching) else text
    if origin in (types.UnionType, Union):
        return partial(_first_that_fits, list(map(_parser, inner)))
    if origin is Sequence:
        is_list, item = _parser(list), _parser(inner[0])
        return lambda value: list(map(item, is_list(value)))
    if origin is tuple:
        is_whole = _only(lambda value: type(value) is list and len(value) == len(inner))
        parts = list(map(_parser, inner))
        return lambda value: tuple(part(item) for part, item in zip(parts, is_whole(value), strict=True))
    if origin is dict:
        return _only(lambda value: type(value) is dict and all(type(item) is inner[1] for item in value.values()))
    if origin in (int, float):
        return _only(lambda value: type(value) in (int, origin) and 0 <= value < _NUMBERS_BELOW)
    if issubclass(origin, Record):
        return partial(parse, origin)
    return _only(lambda value: type(value) is origin)


def _only(fits: Callable[[Any], object]) -> _Parser:
    def check(value: Any) -> Any:
        if not fits(value):
            raise _Mismatch
        return value

    return check


def _first_that_fits(parsers: list[_Parser], value: Any) -> Any:
    for parser in parsers:
        try:
            return parser(value)
        except _Mismatch:
            continue
    raise _Mismatch
