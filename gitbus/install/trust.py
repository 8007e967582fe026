"""Reads which folders and hooks a runtime's user has trusted.

A runtime silently skips gitbus where trust is missing.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gitbus.api.health import Finding, finding
from gitbus_registry.runtimes import Manifest
from gitbus_registry.runtimes.install import Place
from gitbus_registry.runtimes.switches import FolderTrust, Setting

from . import layers, locating
from .hooks import GroupsOfHooks


def of_folder(manifest: Manifest, directory: Path) -> bool | None:
    """Whether the runtime reads the project's settings. None if it has yet to ask."""
    folders = manifest.switches.folders
    if not folders or any(_holds(setting, directory) for setting in manifest.switches.waived):
        return True
    answers = dict(_answers(folders, directory))
    asked = directory.parents if folders.covers_below else locating.top_and_main(directory)
    return next((answers[folder] for folder in (directory, *asked) if folder in answers), None)


def refused(manifest: Manifest, directory: Path) -> Iterator[Finding]:
    """Yield a finding for a folder that the user has refused to trust, and for hooks that they have switched off."""
    folders = manifest.switches.folders
    if folders and of_folder(manifest, directory) is False and _needs_folder(manifest, directory):
        message = f"{manifest.title} is told not to trust {directory}, so it does not load gitbus there."
        yield finding("not_trusted", message, folders.remedy.replace("$file", str(folders.place.path(directory))))
    if off := [(path, event) for path, event, state, _ in _hooks(manifest, directory) if _is_off(state)]:
        message = f"{manifest.title} has gitbus's hooks in {off[0][0]} switched off: {_events(off)}."
        yield finding("hooks_off", message, f"Start {manifest.binaries[0]}, and switch them on in /hooks.")


def awaited(manifest: Manifest, directory: Path) -> Iterator[Finding]:
    """Yield a finding for a folder, and for hooks, that the user has yet to trust."""
    start = f"Start {manifest.binaries[0]} in {directory}"
    if of_folder(manifest, directory) is None and _needs_folder(manifest, directory):
        message = f"{manifest.title} does not trust {directory} yet, so it does not load gitbus there."
        yield finding("not_trusted", message, f"{start}, and trust the folder.")
    hooks = _hooks(manifest, directory)
    if new := [(path, event) for path, event, state, digest in hooks if state.get("trusted_hash") != digest]:
        message = f"{manifest.title} skips gitbus's hooks in {new[0][0]}, which are new or changed: {_events(new)}."
        remedy = f"Start {manifest.binaries[0]}, and trust the hooks when it asks, or in /hooks."
        yield finding("not_trusted", message, remedy)


def _is_off(state: dict[str, Any]) -> bool:
    return state.get("enabled") is False


def _events(hooks: list[tuple[Path, str]]) -> str:
    return ", ".join(event for path, event in hooks if path == hooks[0][0])


def _needs_folder(manifest: Manifest, directory: Path) -> bool:
    """Whether gitbus loads only in a trusted folder. Most runtimes load what is installed for the user anywhere."""
    held = [locating.installed_parts(manifest, kind, directory) for kind in ("hooks", "mcp")]
    only_the_projects = any({installed.scope for installed in parts} == {"project"} for parts in held)
    return only_the_projects or bool(manifest.switches.folders and manifest.switches.folders.binds_user)


def _holds(setting: Setting, directory: Path) -> bool:
    """Whether the strongest value matches. One that no file gives is `null`."""
    values = [layer.get(key.split(".")) for layer in layers.read(setting.files, directory) for key in setting.keys]
    strongest = next((value for value in reversed(values) if value is not None), None)
    return bool(setting.pattern.fullmatch(layers.words(strongest)))


def _recorded(place: Place, directory: Path) -> Any:
    return next((layer.get(place.key) for layer in layers.read([place.file], directory)), None)


def _answers(folders: FolderTrust, directory: Path) -> Iterator[tuple[Path, bool]]:
    """Yield each folder that has been decided on, and whether it is trusted. A later one overrides an earlier."""
    recorded = _recorded(folders.place, directory)
    if isinstance(recorded, list):
        recorded = dict.fromkeys(map(str, recorded), folders.trusted)
    for folder in sorted(recorded if isinstance(recorded, dict) else (), key=len):
        answer = recorded[folder]
        if folders.field:
            answer = answer.get(folders.field) if isinstance(answer, dict) else None
        if answer is not None:
            is_for_parent = answer == folders.parent_trusted
            path = Path(os.path.realpath(os.path.dirname(folder) if is_for_parent else folder))
            yield path, is_for_parent or layers.words(answer) == folders.trusted


def _hooks(manifest: Manifest, directory: Path) -> Iterator[tuple[Path, str, dict[str, Any], str]]:
    """For each of gitbus's hooks: its file and event, what the runtime has recorded for its position, and its hash."""
    if not (trust := manifest.switches.hooks):
        return
    recorded = _recorded(trust.place, directory)
    for installed in locating.installed_parts(manifest, "hooks", directory):
        for event, key, handler in (
            installed.edit.ours(installed.text) if isinstance(installed.edit, GroupsOfHooks) else ()
        ):
            label, number, position = re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower(), key[-3], key[-1]
            state = (
                recorded.get(f"{installed.path}:{label}:{number}:{position}") if isinstance(recorded, dict) else None
            )
            defaults = trust.defaults_at_end if manifest.hooks.events.get(event) == "end" else trust.defaults
            digest = _hash(label, installed.edit.mapping(installed.text)[event][number], {**defaults, **handler})
            yield installed.path, event, state if isinstance(state, dict) else {}, digest


def _hash(label: str, group: dict[str, Any], handler: Mapping[str, Any]) -> str:
    """Return the hash that the runtime records for a hook: of its group with only it, as sorted, compact JSON."""
    identity = {**group, "event_name": label, "hooks": [handler]}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=str)
    return f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"
