"""For `doctor`: whether a session that starts in a directory would get gitbus from its runtime."""

import os
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gitbus_process as process
from gitbus.api.errors import Error
from gitbus.api.health import Finding, finding
from gitbus.api.protocol import Json
from gitbus.version import __version__
from gitbus_registry import runtimes
from gitbus_registry.runtimes import Manifest
from gitbus_registry.runtimes.switches import PACKAGE

from . import locating, packages, probe, switches, trust
from .files import blaming
from .launch import Launch, own_programs
from .locating import InstalledPart, parts_in, top_and_main
from .packages import installed_parts
from .packaging import PackageLaunch
from .plan import Plan, manifest_of


class Installed(NamedTuple):
    manifests: list[Manifest]
    findings: list[Finding]
    not_checked: dict[str, str]  # what, and why


def installed(directory: Path) -> Installed:
    """The runtimes that have gitbus in this project or for the user, and what is wrong with that."""
    directory = directory.resolve()
    manifests: list[Manifest] = []
    found: list[Finding] = []
    unseen: dict[str, str] = {}
    for name in runtimes.names():
        with switches.noting_errors(found):
            manifest = manifest_of(name)
            # The top of the checkout is where sessions usually start, wherever the user stands.
            for folder in dict.fromkeys((top_and_main(directory)[0], directory)):
                held = partial(installed_parts, manifest, directory=folder)
                if hooks := held("hooks"):
                    manifests += [] if manifest in manifests else [manifest]
                    found += _of_hooks(manifest, hooks, folder)
                    _judge_settings(manifest, folder, found, unseen)
                elif has_part(manifest, "hooks") and (
                    skills := locating.installed_parts(manifest, "instructions", folder)
                ):
                    message = f"{manifest.title} has gitbus's instructions but no hooks."
                    found += [finding("stale_install", message, _again(manifest, skill)) for skill in skills]
    return Installed(manifests, list({problem["message"]: problem for problem in found}.values()), unseen)


def _judge_settings(manifest: Manifest, directory: Path, found: list[Finding], unseen: dict[str, str]) -> None:
    """Add to `found` the settings that switch gitbus off, and to `unseen` what could not be checked.

    Missing trust and unreadable files go in `unseen`, since the runtime may never be used in this directory.
    `of_session` makes findings of them for an agent that does use it.
    """
    problems = switches.findings(manifest, directory)
    found += [problem for problem in problems if problem["code"] != "bad_config"]
    reasons = [problem for problem in problems if problem["code"] == "bad_config"]
    with switches.noting_errors(reasons):
        reasons += trust.awaited(manifest, directory)
    if reasons:
        unseen[f"{manifest.title} here"] = f"{reasons[0]['message']} {reasons[0]['remedy']}"


def of_session(manifest: Manifest, directory: Path) -> list[Finding]:
    """What keeps mail or tools from an agent that works in `directory`."""
    found: list[Finding] = []
    with switches.noting_errors(found):
        if hooks := installed_parts(manifest, "hooks", directory):
            found += [*_of_hooks(manifest, hooks, directory), *switches.findings(manifest, directory)]
            found += trust.awaited(manifest, directory)
        else:
            found += [_missing(manifest, "hooks", directory), *switches.findings(manifest, directory)]
    return found


def has_part(manifest: Manifest, kind: str) -> bool:
    return any(part.kind == kind for part in manifest.install.parts)


def installed_scopes(manifest: Manifest, project: Path) -> list[str]:
    """Where the runtime's settings mention gitbus, whether or not that works."""
    kinds = ["hooks"] if has_part(manifest, "hooks") else ["mcp", "instructions"]
    projects = {project, top_and_main(project)[0]} - {Path.home()}
    scopes = set()
    for scope, folder in [*(("project", folder) for folder in projects), ("user", project)]:
        try:
            scopes |= {held.scope for kind in kinds for held in parts_in(Plan(manifest, scope, folder), kind)}
        except Error:
            continue
    return sorted(scopes | ({PACKAGE} if packages.enabled(manifest, project) else set()))


def _of_hooks(manifest: Manifest, hooks: list[InstalledPart], directory: Path) -> list[Finding]:
    found = [problem for held in hooks if held.scope != PACKAGE for problem in _of_install(manifest, held, directory)]
    found += [problem for held in hooks if held.scope == PACKAGE for problem in _of_package(manifest, held, directory)]
    if not found and has_part(manifest, "mcp") and not installed_parts(manifest, "mcp", directory):
        found.append(_missing(manifest, "mcp", directory))
    return found


def _of_install(manifest: Manifest, hooks: InstalledPart, directory: Path) -> Iterator[Finding]:
    """Check hooks that `install` wrote: that the files are up to date, and that the hook answers."""
    again = _again(manifest, hooks)
    command = hooks.edit.hook_commands(hooks.text)[0]
    launch = Launch.of(command)
    plan = Plan(manifest, hooks.scope, hooks.project).install(launch)
    if stale := [str(file.path) for file in plan.files.values() if file.action != "unchanged"]:
        message = f"What gitbus installed for {manifest.title} is out of date or partly gone: {', '.join(stale)}."
        yield finding("stale_install", message, again)
    for problem in plan.ignored:
        yield finding("bad_config", problem, "Save it as UTF-8 without a BOM.")
    # A project's settings may be a stranger's. Run only our own command, with our own bus.
    if command == launch.hook(manifest.name) and (fault := probe.fault(hooks, command, directory, again)):
        yield fault


def _of_package(manifest: Manifest, hooks: InstalledPart, directory: Path) -> Iterator[Finding]:
    """Check the hooks of gitbus's plugin or extension: that they are this version's, and that they answer."""
    package, launch = packages.installed(manifest, directory), PackageLaunch()
    assert package
    name = f"gitbus's {package.layout.noun} for {manifest.title}"
    with blaming(hooks.path):
        is_current = hooks.edit.add(hooks.text, launch) == hooks.text
    if not is_current:
        message = f"The hooks of {name} are not those of gitbus {__version__}: {hooks.path}."
        yield finding("stale_install", message, f"Run: {package.layout.update}")
        return
    on_path = f"Put {own_programs() or 'the directory of this gitbus'} first on PATH, where {name} looks for it."
    if fault := probe.fault(hooks, launch.hook(manifest.name), directory, on_path):
        yield fault


def _missing(manifest: Manifest, kind: str, directory: Path) -> Finding:
    """Return the finding for hooks or an MCP server that a session in `directory` would not find."""
    if (package := packages.installed(manifest, directory)) and not package.is_enabled:
        message = f"{manifest.title} has gitbus's {package.layout.noun}, but it is not enabled in {directory}."
        return finding(f"{kind}_off", message, f"In {directory}, run: {package.layout.enable}")
    what, code = ("hooks", "no_hooks") if kind == "hooks" else ("MCP server", "no_mcp")
    message = f"{manifest.title} does not find gitbus's {what} when it starts in {directory}."
    # Installing for the user reaches every worktree, and leaves nothing untracked in one.
    top, main = top_and_main(directory)
    scopes = [
        scope for part in manifest.install.parts if part.kind == kind for scope in part.places if part.places[scope]
    ]
    scope = "user" if top != main and "user" in scopes else scopes[0]
    return finding(code, message, _install(manifest, scope, directory))


def _again(manifest: Manifest, held: InstalledPart) -> str:
    return _install(manifest, held.scope, held.project)


def _install(manifest: Manifest, scope: str, project: Path) -> str:
    command = shlex.join(["gitbus", "install", manifest.name])
    return f"Run: {command} --user" if scope == "user" else f"In {project}, run: {command}"


def stale_copies(committer: Json) -> list[Finding]:
    """Report each `gitbus` on PATH, and the running committer, if its version is not this one."""
    versions: dict[str, str] = {}
    for directory in filter(os.path.isabs, os.get_exec_path()):
        program = os.path.realpath(os.path.join(directory, "gitbus"))
        if program not in versions and os.path.isfile(program) and os.access(program, os.X_OK):
            answer = process.run([program, "--version"], env=os.environ, limit_s=10)
            versions[program] = answer.stdout.strip().removeprefix("gitbus ")[:40] or "broken"
    if committer:
        versions["The running committer"] = committer["version"]
    remedy = "Upgrade or remove the older copy."
    return [
        {"code": "stale_copy", "message": f"{copy} is {version}, and this gitbus is {__version__}.", "remedy": remedy}
        for copy, version in versions.items()
        if version != __version__
    ]
