"""Finds gitbus's entries in the settings files that a runtime reads when it starts in a directory."""

from dataclasses import dataclass
from pathlib import Path

from gitbus import projects
from gitbus.api.errors import Error
from gitbus_registry.runtimes import Manifest

from .edits import Edit
from .files import blaming
from .plan import Plan


@dataclass(frozen=True)
class InstalledPart:
    """A file with one part of gitbus in it."""

    scope: str
    project: Path
    path: Path
    text: str
    edit: Edit


def installed_parts(manifest: Manifest, kind: str, directory: Path) -> list[InstalledPart]:
    """Return the files in which a session in `directory` finds gitbus's hooks, MCP server or instructions."""
    folders = folders_down_to(directory) if kind in manifest.switches.read_above else [directory]
    # In the home directory, a project's settings are the user's.
    scopes = [*(("project", folder) for folder in folders if folder != Path.home()), ("user", directory)]
    found = [installed for scope, folder in scopes for installed in parts_in(Plan(manifest, scope, folder), kind)]
    return list({installed.path: installed for installed in found if _is_read(installed)}.values())


def _is_read(installed: InstalledPart) -> bool:
    """Whether the runtime reads this file.

    It reads the main checkout's settings only from a worktree that has a folder for settings too.
    """
    part = installed.edit.part
    if installed.scope != "project" or not part.in_main_checkout:
        return True
    return any(place.path(installed.project).parent.is_dir() for place in part.places["project"])


def parts_in(plan: Plan, kind: str) -> list[InstalledPart]:
    """Return the files of a plan's scope that already have gitbus's entries of this kind."""
    found = []
    for part in plan.manifest.install.parts:
        try:
            places = plan.places(part) if part.kind == kind else []
        except Error:  # what cannot be read is not known to concern gitbus
            continue
        for file, edit in places:
            if file.original and "gitbus" in file.original:
                with blaming(file.path):
                    if _has_ours(edit, file.original):
                        found.append(InstalledPart(plan.scope, plan.project, file.path, file.original, edit))
    return found


def _has_ours(edit: Edit, text: str) -> bool:
    if edit.part.kind == "mcp":
        return "gitbus" in edit.mapping(text)
    return bool(edit.hook_commands(text)) if edit.part.kind == "hooks" else edit.strip(text) != text


def folders_down_to(directory: Path) -> list[Path]:
    """Return each folder from the top of the checkout down to `directory`."""
    top = top_and_main(directory)[0]
    return [folder for folder in (*reversed(directory.parents), directory) if folder.is_relative_to(top)]


def top_and_main(directory: Path) -> tuple[Path, Path]:
    """The top of the checkout around a directory, and of its main checkout. Outside any, the directory itself."""
    around = projects.checkouts_around(str(directory))
    return (Path(around[0].top), Path(around[0].main)) if around else (directory, directory)
