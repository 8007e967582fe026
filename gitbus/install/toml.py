"""Edits to a TOML file, with the same calls as `jsonc`.

tomlkit takes the comments after a table for part of it, though they are about the next one, and gathers an array's
tables in one place. So whole lines are added or cut wherever that gives the right values, and tomlkit does the rest.
"""

import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import tomlkit

from .jsonc import nested

# A table's lines from its header to its last value, with one blank line before them.
_TABLE = re.compile(
    r"(?:^\n)?(?P<header>^[ \t]*\[.*\n?)(?:(?:[ \t]*(?:#.*)?\n)*+[ \t]*[^\s\[#].*\n?)*", flags=re.MULTILINE
)


def put(text: str, key: Sequence[Any], value: Any) -> str:
    """Set a value, creating the tables above it. The index just past an array's end appends."""
    wanted = _set(tomllib.loads(text), key, value)
    appended = [text + ("\n" if text else "") + tomlkit.dumps(nested(key, value))] if isinstance(value, dict) else []
    below_header: Iterable[str] = ()
    if isinstance(key[-1], str) and not isinstance(value, dict):
        line, ends = tomlkit.dumps({key[-1]: value}), (table.end("header") for table in _tables(text, key[:-1]))
        below_header = (text[:end] + line + text[end:] for end in ends)
    for candidate in chain(appended, below_header):
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(candidate) == wanted:
                return candidate
    return tomlkit.dumps(_set(tomlkit.parse(text), key, value))


def remove(text: str, key: Sequence[Any]) -> str:
    """Take a value out, keeping the comments that follow it."""
    wanted = _without_empty(_delete(tomllib.loads(text), key))
    for candidate in _cuts(text, key):
        with suppress(tomllib.TOMLDecodeError):
            if _without_empty(tomllib.loads(candidate)) == wanted:
                return candidate
    return tomlkit.dumps(_delete(tomlkit.parse(text), key))


def _cuts(text: str, key: Sequence[Any]) -> Iterator[str]:
    """Yield texts that may be the file without this key.

    The first lacks every table at the key. The rest lack one such table, or two that follow one another.
    """
    tables = _tables(text, key)
    for gone in (tables, *(tables[at : at + count] for count in (1, 2) for at in reversed(range(len(tables))))):
        cut = text
        for table in reversed(gone):
            cut = cut[: table.start()] + cut[table.end() :]
        yield cut


def _tables(text: str, key: Sequence[Any]) -> list[re.Match[str]]:
    """Return the tables whose headers start with the key's names."""
    names = r"\s*\.\s*".join(f"[\"']?{re.escape(name)}[\"']?" for name in key if isinstance(name, str))
    return [table for table in _TABLE.finditer(text) if re.match(rf"\s*\[+\s*{names}\s*[].]", table["header"])]


def _set(container: Any, key: Sequence[Any], value: Any) -> Any:
    name, *rest = key
    if isinstance(name, int) and name == len(container):
        container.append(nested(rest, value))
    elif rest and (isinstance(name, int) or name in container):
        _set(container[name], rest, value)
    else:
        container[name] = nested(rest, value)
    return container


def _delete(container: Any, key: Sequence[Any]) -> Any:
    if key[1:]:
        _delete(container[key[0]], key[1:])
    else:
        del container[key[0]]
    return container


def _without_empty(table: dict[str, Any]) -> dict[str, Any]:
    kept = {name: _without_empty(value) if isinstance(value, dict) else value for name, value in table.items()}
    return {name: value for name, value in kept.items() if value not in ({}, [])}
