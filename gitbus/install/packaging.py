"""Builds gitbus's package for each runtime that has add-ons of its own, as `make packages` stores them.

A package gets its hooks, MCP server and skill from the same edits as `install` makes, so the two cannot differ.
"""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

from gitbus.api.errors import Refused
from gitbus.api.waking import PACKAGE_VARIABLE
from gitbus.version import __version__
from gitbus_registry.errors import RegistryError
from gitbus_registry.runtimes import Manifest, package
from gitbus_registry.runtimes.dialect import filled
from gitbus_registry.runtimes.package import Package

from .edits import Edit
from .files import File
from .launch import HOOK, Launch
from .plan import Plan

FOLDER = "packages"
_DESCRIPTION = (
    "Exchange mail with other coding agents over gitbus. Needs the gitbus command, which it does not install."
)
_MISSING = (
    "The gitbus {noun} does nothing, because {hook} is not on PATH. "
    "Install gitbus as its README says, and start {title} again."
)
# The skill's line that says that `install` wrote it.
_COMMENT = re.compile(r"^<!--.*-->\n", re.MULTILINE)


class PackageLaunch(Launch):
    """The commands in a package. They name no path of this machine, and tell the hook that a package ran it."""

    def hook(self, runtime: str) -> str:
        return f"export {PACKAGE_VARIABLE}=1; {super().hook(runtime)}"


def package_of(manifest: Manifest) -> Package | None:
    try:
        return package.of(manifest)
    except RegistryError as error:
        raise Refused("bad_manifest", error.message) from None


def parts(manifest: Manifest, layout: Package, folder: Path) -> list[tuple[File, Edit]]:
    """The files of the package in `folder` that hold its hooks, MCP server and skill."""
    plan = Plan(manifest, "project", folder)
    moved = (
        replace(part, places={"project": (layout.parts[part.kind],)}, in_main_checkout=False)
        for part in manifest.install.parts
        if part.kind in layout.parts
    )
    return [place for part in moved for place in plan.places(part)]


def build(manifest: Manifest, repository: Path) -> dict[Path, str]:
    """The text of each file of the runtime's package, and of those that list it. Nothing is written."""
    if not (layout := package_of(manifest)):
        return {}
    folder = repository / FOLDER / manifest.name
    missing = _MISSING.format(noun=layout.noun, hook=HOOK, title=manifest.title)
    notice = shlex.quote(json.dumps(filled(layout.notice, {"$text": missing})))
    values = {
        "$version": __version__,
        "$description": _DESCRIPTION,
        "$folder": f"./{FOLDER}/{manifest.name}",
        "$notice": f"command -v {HOOK} >/dev/null || printf %s {notice}",
    }
    documents = {folder / path: document for path, document in layout.files.items()}
    documents |= {repository / path: document for path, document in layout.catalogs.items()}
    texts = {path: json.dumps(filled(document, values), indent=2) + "\n" for path, document in documents.items()}
    for file, edit in parts(manifest, layout, folder):
        texts[file.path] = _COMMENT.sub("", edit.add(texts.get(file.path, ""), PackageLaunch()))
    return texts
