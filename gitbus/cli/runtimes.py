"""Agent CLIs: what each supports, and adding gitbus to their settings. None of this needs a bus."""

import shlex
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gitbus.api.errors import Error, NeedsAttention, Refused
from gitbus.api.protocol import Json

from . import output
from .options import command, together

if TYPE_CHECKING:
    from gitbus.install import Plan
    from gitbus.install.launch import Launch

_DONE = {"create": "created", "update": "updated", "remove": "removed", "unchanged": "unchanged"}


@command(caller="ignored")
def runtimes() -> None:
    """List the agent CLIs that gitbus knows, and what each supports.

    These are the names that RUNTIME and --runtime take.

    \b
    Examples:
      gitbus runtimes
    """
    from gitbus_registry.runtimes import names

    found = [_describe(name) for name in names()]
    rows = [
        (r["name"], r["program"] or "not found", ",".join(r["configured"]) or None, r["wake"], " ".join(r["supports"]))
        for r in found
        if "error" not in r
    ]
    table = output.table([("RUNTIME", "PROGRAM", "SET UP FOR", "WAKE", "SUPPORTS"), *rows])
    output.result(found, f"{table}\nTo set one up: gitbus install RUNTIME")
    if faults := [runtime["error"]["message"] for runtime in found if "error" in runtime]:
        raise NeedsAttention("bad_manifest", "; ".join(faults), printed=True)


def _describe(name: str) -> Json:
    from gitbus.install import checks, manifest_of

    try:
        manifest = manifest_of(name)
    except Error as error:
        return {"name": name, "error": error.to_json()}
    others = {"acp": manifest.acp, "headless": manifest.headless, "sandbox": manifest.sandbox}
    return {
        "name": name,
        "title": manifest.title,
        "installed": bool(program := manifest.program()),
        "program": program,
        "configured": checks.installed_scopes(manifest, _project()),
        "supports": [*(part.kind for part in manifest.install.parts), *filter(others.get, others)],
        "events": dict(manifest.hooks.events),
        "wake": manifest.wake.adapter or ("terminal" if manifest.wake.empty_prompt else None),
        "source": manifest.source,
        "manifest": manifest.document,
    }


_options = together(
    click.argument("runtime"),
    click.option("--user", is_flag=True, help="For all your projects, not only this directory."),
    click.option("--dry-run", is_flag=True, help="Show the changes and make none."),
)


@command(caller="ignored")
@_options
@click.option("--allow", is_flag=True, help="Also let it use gitbus's mail, tasks and leases without asking you.")
def install(runtime: str, user: bool, dry_run: bool, allow: bool) -> None:
    """Add hooks, the MCP server and instructions to an agent CLI.

    `gitbus setup` does this for all your agent CLIs at once. Your other settings stay as they are, and without --allow
    it approves nothing on your behalf.

    \b
    Examples:
      gitbus install codex --dry-run
      gitbus install claude-code --user --allow
    """
    from gitbus.install import switches
    from gitbus.install.launch import Launch

    plan = _plan(runtime, user)
    launch = Launch.here(plan.scope)
    report, lines = _carry_out(plan.install(launch, allow), dry_run)
    report |= {"approve": plan.approvals(allow), "advice": _advice(plan, launch)}
    report["switched_off"] = switches.findings(plan.manifest, plan.project)
    lines += [f"Warning: {found['message']} {found['remedy']}" for found in report["switched_off"]]
    lines += [f"You must approve: {line}" for line in report["approve"]]
    lines += [f"Note: {line}" for line in report["advice"]]
    lines.append(f"Next: gitbus join NAME --runtime {plan.manifest.name}, and restart {plan.manifest.title}.")
    output.result(report, "\n".join(lines))


@command(caller="ignored")
@_options
def uninstall(runtime: str, user: bool, dry_run: bool) -> None:
    """Remove what `gitbus install` added to an agent CLI.

    \b
    Examples:
      gitbus uninstall codex
    """
    plan = _plan(runtime, user)
    report, lines = _carry_out(plan.uninstall(), dry_run)
    report["advice"] = plan.warnings
    where = "for this user" if plan.scope == "user" else "here. Try --user"
    nothing = f"gitbus is not installed for {plan.manifest.title} {where}."
    lines = [*(lines if report["files"] else []), *(f"Note: {line}" for line in plan.warnings)]
    output.result(report, "\n".join(lines) or nothing)


def _project() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise Refused("no_directory", "The working directory no longer exists.") from None


def _plan(runtime: str, user: bool) -> "Plan":
    from gitbus.install import Plan, manifest_of

    manifest = manifest_of(runtime)
    return Plan(manifest, "user" if user or manifest.install.always_for_user else "project", _project())


def _carry_out(plan: "Plan", dry_run: bool) -> tuple[Json, list[str]]:
    if not dry_run:
        plan.carry_out()
    files, lines = [], []
    for file in (file for file in plan.files.values() if file.holds):
        files.append({"path": str(file.path), "action": file.action, "holds": file.holds})
        is_here = plan.scope == "project" and file.path.is_relative_to(plan.project)
        shown = file.path.relative_to(plan.project) if is_here else file.path
        if dry_run and file.action != "unchanged":
            files[-1]["diff"] = file.diff()
            lines.append(f"would {file.action} {shown}\n{files[-1]['diff']}")
        else:
            lines.append(f"{_DONE[file.action]} {shown} ({', '.join(file.holds)})")
    changed = any(file["action"] != "unchanged" for file in files)
    report = {"runtime": plan.manifest.name, "scope": plan.scope, "dry_run": dry_run, "changed": changed}
    return {**report, "files": files}, [*lines, *(["Dry run: nothing was written."] if dry_run else [])]


def _advice(plan: "Plan", launch: "Launch") -> list[str]:
    from gitbus.install import packages

    manifest, advice = plan.manifest, [*plan.ignored, *plan.warnings, *plan.manifest.install.advice]
    advice += packages.advice(manifest, plan.project)
    if not manifest.program():
        advice.append(f"{manifest.binaries[0]} is not on PATH.")
    if not shutil.which("gitbus"):
        advice.append(f"gitbus is not on PATH, where the agent's shell will look. Add {launch.programs or 'it'}.")
    if launch.home:
        advice.append(
            f"Start {manifest.title} with GITBUS_HOME={shlex.quote(launch.home)}, so that its shell uses that bus too."
        )
    if plan.scope == "project" and (paths := [path for path in (launch.programs, launch.home) if path]):
        advice.append(f"These files name {' and '.join(paths)}, on this machine. Do not commit them as they are.")
    return advice
