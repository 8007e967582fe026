"""Putting a shared skill where a runtime finds it.

An installed skill has a record of its files. gitbus replaces or removes a folder only if it still matches its record.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gitbus.api.errors import Refused
from gitbus.api.knowledge import SkillView
from gitbus.client.skills import LITTER, read_folder
from gitbus.format import skill
from gitbus.format.skill import RECORD_FILE, File
from gitbus_registry import runtimes
from gitbus_registry.runtimes import Manifest
from gitbus_registry.runtimes.install import SCOPES

from .plan import manifest_of


class Target(NamedTuple):
    """The folder in which one runtime looks for one skill."""

    runtime: str
    path: Path
    installed: dict[str, File] | None  # what gitbus has put there before
    author: str | None  # of that


def targets(name: str, chosen: list[str], scope: str, project: Path) -> list[Target]:
    """Return where a skill would go, for the named runtimes or else those here. Refuses a name that is in use."""
    found = []
    for manifest in (m for m in _manifests(chosen) if chosen or (m.program() and _directories(m, project))):
        if not (directory := _directories(manifest, project).get(scope)):
            raise Refused("bad_manifest", f"The manifest of {manifest.name} has no skills directory for that scope.")
        for other in _directories(manifest, project).values():
            if name == "gitbus" or (os.path.lexists(other / name) and not _record(other / name)):
                raise Refused("exists", f"You already have a skill named {name}: {other / name}. Nothing was written.")
        found.append(_target(manifest.name, directory / name))
    if not found:
        raise Refused("not_installed", "No runtime with a skills directory is on PATH. Name one with --runtime.")
    return list({target.path: target for target in found}.values())


def installed(name: str, chosen: list[str], project: Path) -> list[Target]:
    """Return the copies of a skill that gitbus has installed, for the user or in this project."""
    paths = {
        directory / name: manifest.name
        for manifest in _manifests(chosen)
        for directory in _directories(manifest, project).values()
        if skill.NAME.fullmatch(name)
    }
    return [_target(runtime, path) for path, runtime in paths.items() if _record(path)]


def install(target: Target, view: SkillView, files: Mapping[str, File]) -> None:
    """Write the whole folder beside its place, and then rename it, so that a runtime never finds half of it."""
    record = {"message": view["id"], "author": view["author"], "files": _digests(files)}
    try:
        target.path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.path.parent, prefix=".gitbus-") as scratch:
            for name, file in {**files, RECORD_FILE: File(json.dumps(record, indent=2).encode())}.items():
                (path := Path(scratch, "new", name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(file.data)
                path.chmod(0o755 if file.is_executable else 0o644)
            if _target(target.runtime, target.path).installed is not None:  # it may have been edited since the question
                target.path.rename(Path(scratch, "old"))
            Path(scratch, "new").rename(target.path)
    except OSError as error:
        raise Refused("not_saved", f"Cannot write {target.path}: {error.strerror}.") from None


def remove(target: Target) -> None:
    try:
        shutil.rmtree(target.path)
    except OSError as error:
        raise Refused("not_saved", f"Cannot remove {target.path}: {error.strerror}.") from None


def _manifests(chosen: list[str]) -> list[Manifest]:
    """Return the manifests of the named runtimes, or else of all."""
    return [manifest_of(runtime.strip()) for runtime in chosen or runtimes.names()]


def _directories(manifest: Manifest, project: Path) -> dict[str, Path]:
    """Return a runtime's skills directories by scope. They are those in which `install` puts the skill of gitbus."""
    parts = (part for part in manifest.install.parts if (part.kind, part.format) == ("instructions", "skill"))
    return {s: part.places[s][0].path(project).parents[1] for part in parts for s in SCOPES if part.places[s]}


def _target(runtime: str, path: Path) -> Target:
    """Return what gitbus has installed at a path. Raises Refused if it has been edited since."""
    if not (record := _record(path)):
        return Target(runtime, path, None, None)
    if _digests(files := read_folder(path)) != record.get("files") or any(path.rglob(".git")):
        raise Refused("exists", f"{path} has been edited since it was installed. Move it away, and try again.")
    return Target(runtime, path, files, str(record.get("author")))


def _record(path: Path) -> dict[str, object] | None:
    with suppress(OSError, ValueError):
        if not path.is_symlink() and isinstance(record := json.loads((path / RECORD_FILE).read_bytes()), dict):
            return record
    return None


def _digests(files: Mapping[str, File]) -> dict[str, str]:
    return {
        name: hashlib.sha256(file.data).hexdigest()
        for name, file in files.items()
        if not {*name.split("/")} & {*LITTER}
    }
