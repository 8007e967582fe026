"""The `package:` section of a manifest: gitbus as a plugin or an extension. docs/manifests.md lists the fields."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from ..documents import Fields
from .install import Place
from .manifest import Manifest

KINDS = ("hooks", "mcp", "instructions")
_OUTSIDE = ("/", "~", "${")


@dataclass(frozen=True)
class Package:
    noun: str  # the runtime's word for it, such as "plugin"
    # What it holds. The documents are JSON, with variables for the generator to fill in.
    parts: Mapping[str, Place]  # by one of KINDS
    files: Mapping[str, Any]  # by path in the package, what is there before the parts are added
    catalogs: Mapping[str, Any]  # by path in the repository, the files that list it
    notice: Any  # what a hook prints to show its user a line of text
    # How to tell that it is installed, and in use.
    found_at: tuple[Place, ...]  # its folder, or a setting that names its folder
    enabled_by: tuple[Place, ...]  # the weakest first. The last of these settings that is given must be true.
    folder_rules: Place | None  # a list of folders' patterns, of which the last that fits counts. `!` disables.
    enable: str  # this and the next are commands for its user
    update: str


def of(manifest: Manifest) -> Package | None:
    """Return the manifest's package, or None if it has none. Raises RegistryError if the section is wrong."""
    if "package" not in manifest.document:
        return None
    fields = Fields(manifest.source, dict(manifest.document)).section("package")
    parts = {kind: fields.optional(kind, _is_inside, "a path inside the package") for kind in KINDS}
    rules = fields.optional("folder_rules", lambda text: "#" in text, "FILE#key")
    found_at = fields.texts("found_at", lambda text: text.startswith(_OUTSIDE), "paths that start with /, ~ or ${")
    return Package(
        noun=fields.text("noun"),
        parts={kind: Place.of(text) for kind, text in parts.items() if text},
        files=_documents(fields.section("files")),
        catalogs=_documents(fields.section("catalogs")),
        notice=_document(fields, "notice"),
        found_at=tuple(map(Place.of, found_at)),
        enabled_by=tuple(map(Place.of, fields.texts("enabled_by", lambda text: "#" in text, "FILE#key"))),
        folder_rules=Place.of(rules) if rules else None,
        enable=fields.text("enable"),
        update=fields.text("update"),
    )


def _is_inside(path: str) -> bool:
    return bool(path) and not path.startswith((*_OUTSIDE, "#")) and ".." not in PurePath(path).parts


def _documents(fields: Fields) -> dict[str, Any]:
    for path in fields.rest:
        if not _is_inside(path):
            raise fields.error(path, "a relative path without ..")
    return {path: _document(fields, path) for path in list(fields.rest)}


def _document(fields: Fields, field: str) -> Any:
    try:
        return json.loads(fields.text(field, what="JSON in quotes"))
    except (ValueError, RecursionError):
        raise fields.error(field, "JSON in quotes") from None
