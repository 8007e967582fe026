"""Edits to one table of a TOML file, with the same calls as `jsonc`."""

import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import tomlkit


def put(text: str, key: Sequence[Any], value: Any) -> str:
    nested = value
    for name in reversed(key):
        nested = {name: nested}
    if isinstance(value, dict):
        # At the end it parts no comment from its table. That fails only if the table above it is inline.
        appended = text + ("\n" if text else "") + tomlkit.dumps(nested)
        with suppress(tomllib.TOMLDecodeError):
            tomllib.loads(appended)
            return appended
    document = tomlkit.parse(text)
    _table(document, key[:-1])[key[-1]] = value
    return tomlkit.dumps(document)


def remove(text: str, key: Sequence[Any]) -> str:
    document = tomlkit.parse(text)
    del _table(document, key[:-1])[key[-1]]
    # tomlkit also drops the comments after a table, which are about the next one. So cut lines, if that does the same.
    name = r"\s*\.\s*".join(f"[\"']?{re.escape(part)}[\"']?" for part in key)
    table = rf"(?:^\n)?^[ \t]*\[\s*{name}\s*[].].*\n?(?:(?:[ \t]*(?:#.*)?\n)*+[ \t]*[^\s\[#].*\n?)*"
    cut = re.sub(table, "", text, flags=re.MULTILINE)
    with suppress(tomllib.TOMLDecodeError):
        if _without_empty_tables(tomllib.loads(cut)) == _without_empty_tables(document.unwrap()):
            return cut
    return tomlkit.dumps(document)


def _table(document: Any, key: Sequence[str]) -> Any:
    for name in key:
        document = document[name]
    return document


def _without_empty_tables(table: dict[str, Any]) -> dict[str, Any]:
    kept = {name: _without_empty_tables(value) if isinstance(value, dict) else value for name, value in table.items()}
    return {name: value for name, value in kept.items() if value != {}}
