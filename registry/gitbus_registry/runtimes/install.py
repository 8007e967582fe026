"""The `install:` section of a manifest: which files `gitbus install` changes. docs/manifests.md lists the fields."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..documents import Fields

SCOPES = ("project", "user")
FORMATS = {
    "hooks": ("json", "jsonc", "plugin"),
    "mcp": ("json", "jsonc", "toml"),
    "instructions": ("skill", "section"),
    "allow": ("json", "jsonc", "toml"),
}

# How hooks are laid out under their key. docs/manifests.md shows each.
LAYOUTS = ("groups", "lists", "list")

_USUAL_ENTRY = {"type": "command", "command": "$command"}
_PLUGINS = Path(__file__).with_name("plugins")
# What every plugin starts with.
PLUGIN_PRELUDE = _PLUGINS / "_prelude.js"
_VARIABLE = re.compile(r"\$\{(\w+):-([~/][^}]*)\}")


@dataclass(frozen=True)
class Place:
    """A file of a runtime's settings, and a key in it."""

    file: str
    key: tuple[str, ...]  # the mapping in it that gitbus adds to

    @classmethod
    def of(cls, text: str) -> "Place":
        """From `FILE`, or `FILE#key.key`."""
        file, _, key = text.partition("#")
        return cls(file, tuple(filter(None, key.split("."))))

    def path(self, project: Path) -> Path:
        expanded = _VARIABLE.sub(lambda found: os.environ.get(found[1]) or found[2], self.file)
        return project / os.path.expanduser(expanded)


@dataclass(frozen=True)
class Part:
    """One thing that `install` adds: hooks, the MCP server, instructions or permissions."""

    kind: str  # a key of FORMATS, but "permissions" for `allow`
    format: str
    places: Mapping[str, tuple[Place, ...]]  # by scope
    fields: Mapping[str, Any]
    waiter_fields: Mapping[str, Any]
    plugin: Path | None
    bom_breaks: bool
    matchers: Mapping[str, str]  # by event, the tools or notifications that its hook runs for
    in_main_checkout: bool  # in a linked worktree, the runtime reads the main checkout's file
    trusted_by_position: bool
    layout: str = "groups"
    entry: Mapping[str, Any] = field(default_factory=_USUAL_ENTRY.copy)  # one hook, with "$command" and "$event"
    header: Mapping[str, Any] = field(default_factory=dict)  # what the file must have at its top


@dataclass(frozen=True)
class InstallTraits:
    parts: tuple[Part, ...]
    approve: Mapping[str, tuple[str, ...]]  # by scope
    advice: tuple[str, ...]
    approve_tools: tuple[str, ...] = ()  # what else to approve, unless the permissions are installed
    always_for_user: bool = False  # it reads hooks from no project, so `install` acts as with --user


def parse(fields: Fields) -> InstallTraits:
    parts = tuple(_part(kind, fields.section(kind)) for kind in FORMATS if kind in fields.rest)
    approve = fields.section("approve")
    by_scope = {scope: approve.texts(scope) for scope in SCOPES}
    return InstallTraits(
        parts, by_scope, fields.texts("advice"), approve.texts("tools"), fields.flag("always_for_user")
    )


def _part(kind: str, fields: Fields) -> Part:
    form = fields.text("format", FORMATS[kind].__contains__, " or ".join(FORMATS[kind]))
    places = {scope: _places(fields, scope) for scope in SCOPES}
    if not any(places.values()):
        raise fields.error("project", "given, unless 'user' is")
    plugin = None
    if form == "plugin":
        shipped = [path.name for path in _PLUGINS.glob("[!_]*.js")]
        plugin = _PLUGINS / fields.text("plugin", shipped.__contains__, f"one that gitbus ships: {', '.join(shipped)}")
    added = json_object(fields, "fields")
    if kind == "mcp" and not ("$words" in added.values() or all(v in added.values() for v in ("$program", "$args"))):
        raise fields.error("fields", 'a JSON object with the value "$words", or with "$program" and "$args"')
    if kind == "allow" and not added:
        raise fields.error("fields", "a JSON object with the settings that allow gitbus")
    kind = "permissions" if kind == "allow" else kind
    matchers = fields.section("matchers")
    layout = fields.optional("layout", LAYOUTS.__contains__, " or ".join(LAYOUTS)) or "groups"
    entry = json_object(fields, "entry") or _USUAL_ENTRY
    for needed in ("$command", "$event") if layout == "list" else ("$command",):
        if needed not in entry.values():
            raise fields.error("entry", f'a JSON object with the value "{needed}"')
    if layout == "list" and not all(place.key for scope in SCOPES for place in places[scope]):
        raise fields.error("layout", "groups or lists, unless each file is given as FILE#key")
    return Part(
        kind,
        form,
        places,
        added,
        json_object(fields, "waiter_fields"),
        plugin,
        fields.flag("bom_breaks"),
        {event: matchers.text(event) for event in list(matchers.rest)},
        fields.flag("in_main_checkout"),
        fields.flag("trusted_by_position"),
        layout,
        entry,
        json_object(fields, "header"),
    )


def _places(fields: Fields, scope: str) -> tuple[Place, ...]:
    if isinstance(fields.rest.get(scope), str):
        fields.rest[scope] = [fields.rest[scope]]
    places = []
    for text in fields.texts(scope, str.isprintable, "paths"):
        file = (place := Place.of(text)).file
        outside = file.startswith(("/", "~")) or bool(_VARIABLE.match(file))
        if scope == "project" and (outside or not file or ".." in Path(file).parts):
            raise fields.error(scope, "a path inside the project")
        if scope == "user" and not outside:
            raise fields.error(scope, "a path that starts with ~, / or ${VARIABLE:-~/default}")
        places.append(place)
    return tuple(places)


def json_object(fields: Fields, field: str) -> dict[str, Any]:
    """Parse a field that holds a JSON object. A manifest's own scalars are all text, and runtimes want numbers too."""
    what = """a JSON object in quotes, such as '{"timeout": 30}'"""
    try:
        found = json.loads(fields.optional(field, what=what) or "{}")
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict) or None in found.values():  # TOML has no null
        raise fields.error(field, f"{what}, without nulls")
    return found
