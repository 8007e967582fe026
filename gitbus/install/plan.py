"""Adds gitbus to a runtime's settings, and takes it out again, as the runtime's manifest says.

A plan is worked out in full, from every file, before any is written. It never grants a runtime's trust.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from gitbus import projects
from gitbus.api.errors import Refused
from gitbus_registry import runtimes
from gitbus_registry.errors import RegistryError
from gitbus_registry.runtimes import Manifest
from gitbus_registry.runtimes.install import SCOPES, Part

from . import files
from .edits import Edit, McpEntry, Section, WholeFile
from .files import File, blaming
from .hooks import BY_LAYOUT, Hooks
from .launch import Launch
from .permissions import Permissions
from .undo_notes import UndoNote

_EDITS = {"plugin": WholeFile, "skill": WholeFile, "section": Section}


def manifest_of(runtime: str) -> Manifest:
    """Return a runtime's manifest, given its name in any case. Raises Refused if it is unknown or malformed."""
    try:
        return runtimes.load(runtime if runtime in runtimes.names() else runtime.lower())
    except RegistryError as error:
        raise Refused(error.code, error.message) from None


@dataclass
class Plan:
    """The changes to one runtime's settings in one scope. `install` or `uninstall` plans, and `carry_out` writes."""

    manifest: Manifest
    scope: str
    project: Path
    files: dict[Path, File] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)  # why the runtime will not read a file
    warnings: list[str] = field(default_factory=list)  # what the change means for other hooks and set-ups
    _notes: dict[Path, UndoNote] = field(default_factory=dict)
    _overruled: list[str] = field(default_factory=list)  # permissions at which the user has a value of their own
    _kept: set[Path] = field(default_factory=set)  # directories that stay, even if they become empty

    def places(self, part: Part) -> list[tuple[File, Edit]]:
        """The files in which the runtime looks for this part."""
        return self._places(part, self._main_checkout() if part.in_main_checkout else self.project)

    def chosen(self, part: Part) -> tuple[File, Edit] | None:
        """Return the file to install a part in: the first of its places that exists, or else the first of all.

        A place with another format or key than the first counts only if the file already has entries there.
        """
        places = self.places(part)
        for file, edit in places:
            with blaming(file.path):
                if file.original is not None and (edit == places[0][1] or edit.is_used(file.original)):
                    return file, edit
        return places[0] if places else None

    def install(self, launch: Launch, allow: bool = False) -> "Plan":
        """Plan to add each part of gitbus. Permissions are added only with `allow`."""
        chosen = list(filter(None, map(self.chosen, self._parts())))
        edits = {file.target: [edit for its_file, edit in chosen if its_file is file] for file, _ in chosen}
        for file, edit in chosen:
            if isinstance(edit, Permissions) and not allow:
                continue
            with blaming(file.path):
                file.text = edit.add(file.text or "", launch)
                if isinstance(edit, Permissions):
                    self._overruled += [f"{key} in {file.path}" for key in edit.overruled(file.text)]
            file.holds.append(edit.part.kind)
            if file.has_bom and edit.part.bom_breaks:
                self.ignored.append(f"{self.manifest.title} ignores {file.path}, because it starts with a BOM.")
        for target, its_edits in edits.items():
            if (file := self.files[target]).action != "unchanged":
                note, before = self._note(file), file.original
                if before and (stripped := _stripped(file, before, its_edits)) != before:
                    before = note.restored(stripped)
                note.remember(before, _stripped(file, file.text, its_edits))
        self._warn_about_hooks()
        return self

    def uninstall(self) -> "Plan":
        """Plan to take each part of gitbus out, unless another runtime or the main checkout still uses it."""
        for part in self._parts():
            # An earlier version wrote into a worktree even what the runtime reads from the main checkout.
            for file, edit in (*self.places(part), *self._places(part, self.project)):
                if not file.text or (stripped := _stripped(file, file.text, [edit])) == file.text:
                    continue
                if user := self._other_user(file, edit):
                    self.warnings.append(f"{file.path} keeps its {part.kind}, which {user} uses too.")
                else:
                    file.text = stripped
                    file.holds.append(part.kind)
        for file in self.files.values():
            if file.holds:
                file.text = self._note(file).restored(file.text or "")
            if file.holds or file.target in self._notes:
                self._kept |= self._note(file).forget()
        self._warn_about_hooks()
        return self

    def approvals(self, allowed: bool) -> list[str]:
        """What is left for the user to approve, with or without gitbus's permissions."""
        traits = self.manifest.install
        allowed = allowed and any(part.kind == "permissions" and part.places[self.scope] for part in traits.parts)
        own = [f"Your own value of {place} stays, so {self.manifest.title} may still ask." for place in self._overruled]
        return [*traits.approve[self.scope], *(own if allowed else traits.approve_tools)]

    def carry_out(self) -> None:
        """Write the changed files and their undo notes."""
        roots = {self.project.resolve(), Path.home().resolve()}
        files.write([*(note.file for note in self._notes.values()), *self.files.values()], self._kept | roots)

    def _places(self, part: Part, directory: Path) -> list[tuple[File, Edit]]:
        found = []
        for place in part.places[self.scope]:
            path = place.path(directory)
            if (target := Path(os.path.realpath(path))) not in self.files:
                self.files[target] = File.read(path, private=self.scope == "user")
            its_part = replace(part, format="toml") if part.kind == "hooks" and path.suffix == ".toml" else part
            found.append((self.files[target], self._edit(its_part, place.key, self.files[target])))
        return found

    def _edit(self, part: Part, key: tuple[str, ...], file: File) -> Edit:
        if part.kind == "permissions":
            return Permissions(self.manifest, part, key, self._note(file).granted)
        usual = BY_LAYOUT[part.layout] if part.kind == "hooks" else McpEntry
        return _EDITS.get(part.format, usual)(self.manifest, part, key)

    def _main_checkout(self) -> Path:
        """Return the project's directory or, in a linked worktree, the same directory of the main checkout."""
        for checkout in projects.checkouts_around(str(self.project))[:1]:
            if checkout.main != checkout.top and not checkout.is_disowned and Path(checkout.main, ".git").is_dir():
                return checkout.main / self.project.resolve().relative_to(checkout.top)
        return self.project

    def _has(self, kind: str) -> bool:
        """Whether the runtime's files have gitbus's entries of this kind."""
        parts = [part for part in self.manifest.install.parts if part.kind == kind]
        try:
            places = [(file.text or "", edit) for part in parts for file, edit in self.places(part)]
            return any(edit.strip(text) != text for text, edit in places)
        except (Refused, ValueError):  # what cannot be read is not known to concern gitbus
            return False

    def _other_user(self, file: File, edit: Edit) -> str | None:
        """Who else relies on these entries: the main checkout, or a runtime that shares the file, as by a link."""
        if edit.part.kind == "hooks":
            main = self._main_checkout()
            is_shared = main != self.project and self.scope == "project" and not file.path.is_relative_to(self.project)
            return "the main checkout" if is_shared and Plan(self.manifest, self.scope, main)._has("mcp") else None
        for name in runtimes.names() if edit.part.format != "section" else ():
            with suppress(Refused):
                other = manifest_of(name)
                for scope in SCOPES if name != self.manifest.name else ():
                    places = (place for part in other.install.parts for place in part.places[scope])
                    used = {(place.path(self.project).resolve(), place.key) for place in places}
                    if (file.target, edit.key) in used and Plan(other, scope, self.project)._has("hooks"):
                        return other.title
        return None

    def _warn_about_hooks(self) -> None:
        title, used = self.manifest.title, []
        for file, edit in (place for part in self._parts() if part.kind == "hooks" for place in self.places(part)):
            if file.holds and self.scope == "project" and not file.path.is_relative_to(self.project):
                self.warnings.append(f"{title} reads the hooks of every worktree from {file.path}.")
            if isinstance(edit, Hooks) and edit.part.trusted_by_position:
                with blaming(file.path):
                    if edit.others(file.original or "") != edit.others(file.text or ""):
                        self.warnings.append(f"A hook of yours moves in {file.path}. Start {title} and trust it again.")
                    used += [file.path] * edit.is_used(file.text or "")
        if len(used) > 1:
            self.warnings.append(f"{title} warns of hooks in both {used[0]} and {used[1]}. Move yours into one file.")

    def _note(self, file: File) -> UndoNote:
        if file.target not in self._notes:
            self._notes[file.target] = UndoNote(file)
        return self._notes[file.target]

    def _parts(self) -> list[Part]:
        if not (parts := [part for part in self.manifest.install.parts if part.places[self.scope]]):
            message = f"{self.manifest.source} has nothing under 'install' for a {self.scope}. See docs/manifests.md."
            raise Refused("not_installable", message)
        return parts


def _stripped(file: File, text: str | None, edits: list[Edit]) -> str:
    """Return the text without what these edits add. `file` is named in errors."""
    text = text or ""
    with blaming(file.path):
        for edit in edits:
            text = edit.strip(text)
    return text
