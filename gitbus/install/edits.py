"""What gitbus adds to each format of file, and how it takes that out again. Text in, text out.

`add` changes nothing that is already right, and `strip` changes nothing in a file without gitbus.
A file that cannot be parsed, or has the wrong shape, is a ValueError.
"""

import json
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from gitbus_registry.runtimes import Manifest
from gitbus_registry.runtimes.install import PLUGIN_PRELUDE, Part

from . import jsonc, toml
from .launch import Launch

SERVER = "gitbus"
_MARK = "Written by `gitbus install`"
_SKILL = Path(__file__).with_name("skill.md")


class Syntax(Protocol):
    """What the modules `jsonc` and `toml` both offer."""

    def put(self, text: str, key: jsonc.Key, value: Any) -> str: ...
    def remove(self, text: str, key: jsonc.Key) -> str: ...


@dataclass(frozen=True)
class Edit:
    """One part of gitbus, such as its hooks, at one key of a file. A subclass knows its format."""

    manifest: Manifest
    part: Part
    key: tuple[str, ...]

    def add(self, text: str, launch: Launch) -> str:
        """Return the text with this part added, or brought up to date."""
        raise NotImplementedError

    def strip(self, text: str) -> str:
        """Return the text without this part."""
        raise NotImplementedError

    def hook_commands(self, text: str) -> list[str]:
        """Return the shell commands of gitbus's hooks in the text."""
        return []

    @property
    def syntax(self) -> Syntax:
        return toml if self.part.format == "toml" else jsonc

    def document(self, text: str) -> Any:
        return tomllib.loads(text) if self.part.format == "toml" else jsonc.loads(text, self.part.format == "jsonc")

    def is_used(self, text: str) -> bool:
        """Whether the file has entries of this kind, the user's or gitbus's."""
        return bool(self.mapping(text))

    def mapping(self, text: str) -> dict[str, Any]:
        """What the file holds under the key."""
        return self.mapping_at(text, self.key)

    def mapping_at(self, text: str, key: tuple[str, ...]) -> dict[str, Any]:
        found = self.document(text)
        for depth in range(len(key) + 1):
            if not isinstance(found, dict):
                raise ValueError(f"{'.'.join(key[:depth]) or 'it'} must hold a mapping")
            if depth < len(key):
                found = found.get(key[depth], {})
        return dict(found)


class McpEntry(Edit):
    """gitbus's entry among a runtime's MCP servers. Installing again keeps fields that the user has added to it."""

    def add(self, text: str, launch: Launch) -> str:
        words = launch.mcp()
        values = {"$words": words, "$program": words[0], "$args": words[1:]}
        wanted = {name: values.get(str(value), value) for name, value in self.part.fields.items()}
        if SERVER not in (servers := self.mapping(text)):
            return self.syntax.put(text, (*self.key, SERVER), wanted)
        if not self._is_ours(entry := servers[SERVER]):
            raise ValueError(f"its MCP server {SERVER!r} is something other than `gitbus mcp`")
        for name, value in wanted.items():
            if entry.get(name) != value:
                text = self.syntax.put(text, (*self.key, SERVER, name), value)
        return text

    def strip(self, text: str) -> str:
        return self.syntax.remove(text, (*self.key, SERVER)) if self._is_ours(self.mapping(text).get(SERVER)) else text

    def _is_ours(self, entry: object) -> bool:
        words = re.split(r"""[\s'",\[\]]+""", str(list(entry.values()))) if isinstance(entry, dict) else []
        return "mcp" in words and any(word.rpartition("/")[2] == SERVER for word in words)


class WholeFile(Edit):
    """A file that is all gitbus's: a plugin or a skill. A marker in it shows that gitbus may replace it."""

    def add(self, text: str, launch: Launch) -> str:
        if text and _MARK not in text:
            raise ValueError("gitbus did not write it")
        if not self.part.plugin:
            return _SKILL.read_text()
        name, variable = self.manifest.name, next(iter(self.manifest.session.variables), "")
        values = {"hook": launch.hook(name), "waiter": launch.waiter(name), "session_variable": variable}
        content = f"{PLUGIN_PRELUDE.read_text()}\n{self.part.plugin.read_text()}"
        return re.sub(rf'"\$({"|".join(values)})"', lambda found: json.dumps(values[found[1]]), content)

    def strip(self, text: str) -> str:
        return "" if _MARK in text else text

    def hook_commands(self, text: str) -> list[str]:
        return [json.loads(command) for command in re.findall(r'^const HOOK = (".*");', text, re.MULTILINE)]


class Section(Edit):
    """The skill's text between two marks, in a file that the user writes in too."""

    def add(self, text: str, launch: Launch) -> str:
        opening, closing = self._marks()
        section = f"{opening}\n{_SKILL.read_text().partition('-->')[2].strip()}\n{closing}\n"
        if found := self._find(text):
            return text[: found.start(1)] + section + text[found.end() :]
        return f"{text}\n{section}" if text else section

    def strip(self, text: str) -> str:
        return text[: found.start()] + text[found.end() :] if (found := self._find(text)) else text

    def _marks(self) -> tuple[str, str]:
        return f"<!-- gitbus install {self.manifest.name} -->", f"<!-- end of gitbus install {self.manifest.name} -->"

    def _find(self, text: str) -> re.Match[str] | None:
        opening, closing = self._marks()
        found = re.search(rf"(?:^\n)?({re.escape(opening)}.*?{re.escape(closing)}\n?)", text, re.DOTALL | re.MULTILINE)
        if text.count(opening) != bool(found):
            raise ValueError(f"each {opening} needs its {closing}")
        return found
