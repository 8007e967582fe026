"""setup and bus list."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gitbus import projects
from gitbus.api.errors import Refused
from gitbus.api.protocol import Json
from gitbus.home import Home, homes

from . import output
from .options import command

if TYPE_CHECKING:
    from gitbus.install import Plan
    from gitbus.setup.adding import Setup
    from gitbus.setup.undoing import Undo


@command(caller="ignored")
@click.option("--bus", metavar="NAME", help="The bus to use or create. Default: the one in use here.")
@click.option("--runtime", "runtimes", metavar="R", multiple=True, help="May be repeated. Default: all on PATH.")
@click.option("--remote", metavar="URL", help="A hub or an empty git repository, for the bus to sync with.")
@click.option("--yes", "-y", is_flag=True, help="Ask nothing, and allow gitbus in the runtimes' permissions.")
@click.option("--dry-run", is_flag=True, help="Show the changes and make none.")
@click.option("--undo", is_flag=True, help="Remove what setup added. The bus and its mail stay.")
def setup(bus: str | None, runtimes: tuple[str, ...], remote: str | None, yes: bool, dry_run: bool, undo: bool) -> None:
    """Set up this project and all its worktrees.

    Run it in a git checkout. It gives the project a bus, adds gitbus to your agent CLIs, and joins you as a human. Each
    new session then gets a name of its own. It writes nothing in the checkout, and is safe to repeat.

    \b
    Examples:
      gitbus setup
      gitbus setup --bus shop --remote server:/srv/shop.git
    """
    if not undo:
        _set_up(bus, runtimes, remote, yes, dry_run)
    elif bus is not None or runtimes or remote is not None:
        raise click.UsageError("--undo takes no --bus, --runtime or --remote: it removes all that setup added.")
    else:
        _undo(yes, dry_run)


def _set_up(bus: str | None, runtimes: tuple[str, ...], remote: str | None, yes: bool, dry_run: bool) -> None:
    from gitbus.install import switches
    from gitbus.setup.adding import Setup

    work, allow, asked = Setup(bus, runtimes, remote), True, False
    if not (yes or dry_run):
        allowing = [_texts(plan) for plan in work.plans]
        work.plan(allow=False)
        titles = [p.manifest.title for p, texts in zip(work.plans, allowing, strict=True) if _texts(p) != texts]
        asked = _confirm(work)
        if titles:
            question = f"Allow the gitbus tools and mail commands in {', '.join(titles)}, so agents answer unattended?"
            allow = _ask(question, default=False)
    if not dry_run:
        work.carry_out(allow)
    report, lines = _report(work, dry_run, asked)
    approvals = {plan.manifest.name: [*plan.approvals(allow)] for plan in work.plans}
    report |= {"created": work.is_new_bus, "human": work.person, "allowed": allow, "approve": approvals}
    if not dry_run:
        lines.append(f"{work.project.main} and its worktrees use bus {work.home.name}. You are {work.person}.")
        lines.append("Next: start or restart an agent CLI in any worktree, then run: gitbus agents")
    off = [found for plan in work.plans for found in switches.findings(plan.manifest, Path.cwd())]
    lines += [f"Warning: {found['message']} {found['remedy']}" for found in off]
    for plan in work.plans:
        lines += [f"{plan.manifest.title} needs your approval. {line}" for line in approvals[plan.manifest.name]]
    output.result({**report, "switched_off": off}, "\n".join(lines))


def _undo(yes: bool, dry_run: bool) -> None:
    from gitbus.setup.undoing import Undo

    work = Undo()
    asked = not (yes or dry_run) and _confirm(work)
    if not dry_run:
        work.carry_out()
    report, lines = _report(work, dry_run, asked)
    if not (dry_run and report["changed"]):
        lines.append(f"{work.project.main} is {'no longer' if report['changed'] else 'not'} set up.")
    output.result({**report, "retired": work.retired}, "\n".join(lines))


def _texts(plan: "Plan") -> dict[str, str | None]:
    return {str(file.path): file.text for file in plan.files.values() if file.action != "unchanged"}


def _changes(work: "Setup | Undo", with_diffs: bool = False) -> list[str]:
    lines = [f"  {step}" for step in work.steps()]
    for plan in work.plans:
        for file in (file for file in plan.files.values() if file.action != "unchanged"):
            lines.append(f"  {file.action} {file.path} ({plan.manifest.title}: {', '.join(file.holds)})")
            lines += [file.diff()] if with_diffs else []
    return lines


def _confirm(work: "Setup | Undo") -> bool:
    """Show what will be done and ask, unless there is nothing. Returns whether it asked."""
    if changes := _changes(work):
        output.warn("\n".join(["This will:", *changes, *(f"Note: {line}" for line in work.advice())]))
        if not _ask("Go ahead?", default=True):
            raise Refused("declined", "Nothing was changed.")
    return bool(changes)


def _ask(question: str, default: bool) -> bool:
    if not os.isatty(0):
        raise Refused("no_terminal", "Nothing was changed: there is no terminal to ask on. Add --yes, or --dry-run.")
    return click.confirm(question, default=default, err=True)


def _report(work: "Setup | Undo", dry_run: bool, was_shown: bool) -> tuple[Json, list[str]]:
    changes, advice = _changes(work, with_diffs=dry_run), [*work.advice()]
    files = [
        {"path": str(file.path), "action": file.action, "holds": file.holds, "runtime": plan.manifest.name}
        | ({"diff": file.diff()} if dry_run else {})
        for plan in work.plans
        for file in plan.files.values()
        if file.holds
    ]
    report = {
        "project": work.project.main,
        "name": work.home.name,
        "bus": work.home.bus_id() if work.home.exists() else None,
        "home": work.home.path,
        "dry_run": dry_run,
        "changed": bool(changes),
        "files": files,
        "advice": advice,
    }
    lines = ["This would:" if dry_run else "Done:", *changes] if changes else ["Nothing to change."]
    lines += [f"Note: {line}" for line in advice]
    return report, [] if was_shown else [*lines, *(["Dry run: nothing was written."] if dry_run else [])]


@click.group()
def bus() -> None:
    """List the buses on this machine.

    Each bus has its own agents and mail. To use another than this project's, set GITBUS_BUS to its name.

    \b
    Examples:
      gitbus bus list
    """


@command("list", under=bus, caller="ignored")
def bus_list() -> None:
    """List buses, their projects, and which applies here.

    \b
    Examples:
      gitbus bus list
    """
    here, listed = Home(), {project: Home(path).path for project, path in projects.listed().items()}
    buses, rows = [], []
    for home in map(Home, sorted({*homes(), *listed.values(), *([here.path] if here.exists() else [])})):
        its_projects = sorted(project for project, path in listed.items() if path == home.path)
        id, in_use = home.bus_id() if home.exists() else None, home.path == here.path
        buses.append({"name": home.name, "bus": id, "home": home.path, "projects": its_projects, "in_use": in_use})
        rows.append((home.name, (id or "missing")[:12], "yes" if in_use else None, ", ".join(its_projects) or None))
    output.table_result(buses, ("BUS", "ID", "HERE", "PROJECTS"), rows, "No buses. In a checkout, run: gitbus setup")
