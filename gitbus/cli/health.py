"""sync, status, audit, path, reindex and repair."""

import os
from collections.abc import Mapping

import click

from gitbus.api.health import Finding, Reindex, Status, Sync
from gitbus.api.roster import Repair
from gitbus.home import Home

from . import output
from .options import command, session

_MOST_FINDINGS_PRINTED = 50


def _conclude(report: Mapping[str, object], lines: list[str]) -> None:
    output.result(report, "\n".join(lines))
    output.exit_for_attention_if(not report["ok"])


def _problem(problem: Finding) -> str:
    return f"! {problem['message']} {problem['remedy']}"


@command(caller="ignored")
def sync() -> None:
    """Fetch and push all mail now.

    gitbus syncs by itself. Use this to retry at once after a failure, or to be sure that the remote has everything.

    \b
    Examples:
      gitbus sync
    """
    report = session().call(Sync())
    done = (
        f"Synced with {report['remote']}."
        if report["remote"]
        else "No remote to sync with. To add one: gitbus remote set URL"
    )
    output.result(report, "\n".join([done, *map(_problem, report["findings"])]))


@command(caller="ignored")
@click.option("--clear", is_flag=True, help="Acknowledge quarantined commits, lost history and a copied home.")
def status(clear: bool) -> None:
    """Show the backlog and anything that needs attention (exit 6).

    The backlog is what is stored here and has not reached the remote yet. Each problem comes with what to do about it.

    \b
    Examples:
      gitbus status
    """
    report = session().call(Status(clear=clear))
    session().core.warning = None  # it is among the findings
    bus = f"{report['bus_name']} ({report['bus'][:12]})" if report["bus_name"] else report["bus"][:12]
    rows = [("bus", f"{bus}, as {report['machine']}"), ("remote", report["remote"] or "none")]
    if report["remote"]:
        age = f", the oldest {report['backlog_age']} s" if report["backlog"] else ""
        rows += [
            ("last sync", report["last_sync"] or "never"),
            ("backlog", f"{report['backlog']} unsynced{age}"),
            ("hears by", ", ".join([*report["rings"], "polling"])),
        ]
    rows += [(name, str(n)) for name, n in (("held", report["held"]), ("quarantined", report["quarantined"])) if n]
    if report["waiting"]:
        rows.append(("waiting", f"{', '.join(report['waiting'])}: at a dialog or a question. See: gitbus agents"))
    if not output.is_for_a_person():
        return _conclude(report, [output.table(rows), *map(_problem, report["findings"])])
    from . import terminal

    output.write(terminal.status(rows, report["findings"], report["held"], report["waiting"]).encode())
    output.exit_for_attention_if(not report["ok"])


@command(caller="ignored")
@click.option("--repo", metavar="PATH", help="Audit this clone, hub or volume's archive instead. No keys are needed.")
@click.option("--bus-id", metavar="ID", help="The bus that it must hold, from a source that you trust.")
def audit(repo: str | None, bus_id: str | None) -> None:
    """Check the signature and validity of every commit.

    It reads only git, and not the index. Exits 6 if a commit is not valid.

    \b
    Examples:
      gitbus audit
      gitbus audit --repo volume-1.bundle
    """
    from gitbus.log import audit
    from gitbus.volumes import archives

    if repo is None:
        repo, bus_id = Home().repository, bus_id or Home().bus_id()
    with output.progress("Verifying commits") as advance:
        if os.path.isfile(repo):
            report = archives.verify(repo, bus_id, Home().repository if Home().exists() else None, advance)
        else:
            report = audit.audit(repo, bus_id, advance)
    findings = report["findings"]
    lines = [f"{f['commit'][:12]} on {f['branch']}: {f['reason']}" for f in findings[:_MOST_FINDINGS_PRINTED]]
    if len(findings) > len(lines):
        lines.append(f"... and {len(findings) - len(lines)} more. See: gitbus audit --json")
    verdict = f"{len(findings)} not valid, and not delivered" if findings else "all verified"
    if (archive := report.get("archive")) and archive["recorded"]:
        lines.append(f"It is the archive of volume {archive['volume']} that the registry records.")
    elif archive and archive["recorded"] is None:
        lines.append(f"Not checked against the registry, since that bus is not here. Its SHA-256: {archive['sha256']}")
    elif archive:
        verdict = "and not the archive of any dropped volume"
    _conclude(report, [*lines, f"Bus {report['bus'][:12]}: {report['commits']} commits, {verdict}."])


@command(caller="ignored")
def path() -> None:
    """Print the path of the bus's git repository.

    Stock git can read the mail there: git -C "$(gitbus path)" log inbox/bob

    \b
    Examples:
      gitbus path
    """
    home = Home()
    output.result({"path": home.repository, "bus": home.bus_id()}, home.repository)


@command(caller="ignored")
def reindex() -> None:
    """Rebuild the index from git.

    The index only makes reading quick, so no mail or read mark is lost.

    \b
    Examples:
      gitbus reindex
    """
    with output.progress("Rebuilding the index"):
        counts = session().call(Reindex())
    output.result(counts, f"Indexed {counts['messages']} messages, from {counts['commits']} commits.")


@command()
def repair() -> None:
    """Merge a registry that has forked, on an admin machine.

    The registry is the bus's list of machines, agents and channels. `gitbus status` says if it has two histories.
    Nothing is discarded.

    \b
    Examples:
      gitbus repair
    """
    outcome = session().call(Repair())
    retired = f" Retired: {', '.join(outcome['retired'])}." if outcome["retired"] else ""
    output.result(outcome, f"Joined the fork.{retired}" if outcome["repaired"] else "Nothing has forked.")
