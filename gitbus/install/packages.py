"""Finds gitbus's plugin or extension where a runtime's own command has installed it."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gitbus.api.errors import Error
from gitbus_registry.runtimes import Manifest
from gitbus_registry.runtimes.install import Place
from gitbus_registry.runtimes.package import Package
from gitbus_registry.runtimes.switches import PACKAGE

from . import layers, locating
from .locating import InstalledPart
from .packaging import package_of, parts


class InstalledPackage(NamedTuple):
    layout: Package
    is_enabled: bool
    parts: list[InstalledPart]


def installed(manifest: Manifest, directory: Path) -> InstalledPackage | None:
    """The package as a session that starts in `directory` finds it. A file that cannot be parsed is `bad_config`."""
    if not (layout := package_of(manifest)):
        return None
    for folder in (folder for place in layout.found_at for folder in _folders(place, directory)):
        places = parts(manifest, layout, folder)
        if held := [
            InstalledPart(PACKAGE, folder, file.path, file.original, edit) for file, edit in places if file.original
        ]:
            return InstalledPackage(layout, _is_enabled(layout, directory), held)
    return None


def installed_parts(manifest: Manifest, kind: str, directory: Path) -> list[InstalledPart]:
    """Where a session finds gitbus's hooks, MCP server or instructions: in its settings, and in an enabled package."""
    found = installed(manifest, directory)
    packaged = [held for held in found.parts if held.edit.part.kind == kind] if found and found.is_enabled else []
    return [*locating.installed_parts(manifest, kind, directory), *packaged]


def enabled(manifest: Manifest, directory: Path) -> Package | None:
    """Return the package's layout if it is installed and enabled. Errors count as no, and are left to `doctor`."""
    with suppress(Error):
        if (found := installed(manifest, directory.resolve())) and found.is_enabled:
            return found.layout
    return None


def advice(manifest: Manifest, directory: Path) -> list[str]:
    """What to tell someone who adds gitbus to the settings of a runtime that has the package."""
    layout = enabled(manifest, directory)
    return [f"{manifest.title} also has gitbus's {layout.noun}. Mail still comes once."] if layout else []


def _folders(place: Place, directory: Path) -> list[Path]:
    named = _values(place, directory) if place.key else [str(place.path(directory))]
    return [Path(path) for path in named if isinstance(path, str) and os.path.isdir(path)]


def _is_enabled(layout: Package, directory: Path) -> bool:
    settings = [value for place in layout.enabled_by for value in _values(place, directory)]
    if layout.enabled_by and settings[-1:] != [True]:
        return False
    rules = map(str, _values(layout.folder_rules, directory)) if layout.folder_rules else ()
    disables = [rule.startswith("!") for rule in rules if _fits(rule.removeprefix("!"), directory)]
    return disables[-1:] != [True]


def _fits(pattern: str, directory: Path) -> bool:
    """Whether a pattern matches a directory. A pattern is a path that ends in a slash, or in `/*` for all below it."""
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), os.path.join(directory, "")))


def _values(place: Place, directory: Path) -> list[Any]:
    """Return the values of a setting.

    A file that does not mention the key is not parsed, so that its faults are not blamed on the package.
    """
    read = layers.read([place.file], directory, mentioning=max(place.key, key=lambda name: "gitbus" in name))
    return [value for layer in read for value in _under(layer.settings, place.key)]


def _under(document: Any, key: Sequence[str]) -> Iterator[Any]:
    """The values at a key, looking into every item of a list on the way."""
    if isinstance(document, list):
        yield from (value for item in document for value in _under(item, key))
    elif not key:
        yield document
    elif isinstance(document, dict) and key[0] in document:
        yield from _under(document[key[0]], key[1:])
