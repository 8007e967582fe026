"""What each machine last reported about its agents, and when each agent last read its mail."""

import json

from gitbus.format.presence import Activity, Presence, Program
from gitbus.format.usage import Key, Tally
from gitbus_registry.entries import Machine

from .commits import short_key
from .connection import Index


def stored(report: Presence) -> str:
    """Return a report without its totals, which have a table of their own."""
    details = dict(report.activities), dict(report.programs)
    return json.dumps([report.runtimes, dict(report.agents), dict(report.branches), report.reads_format, *details])


def add_totals(index: Index, machine: str, volume: int, report: Presence) -> None:
    statement = (
        "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT "
        "DO UPDATE SET volume = ?6, input = ?7, cached = ?8, output = ?9, cost = ?10 WHERE ?6 >= volume"
    )
    index.write(statement, *((*key, machine, volume, *tally) for key, tally in report.totals.items()))


def totals(index: Index, since_day: str, but_machine: str) -> list[tuple[Key, Tally]]:
    """Return what the other machines have reported for this day and later ones."""
    query = "SELECT agent, day, task, model, input, cached, output, cost FROM usage WHERE day >= ? AND machine != ?"
    return [(Key(*row[:4]), Tally(*row[4:])) for row in index.query(query, (since_day, but_machine))]


def report_of(index: Index, machine: str) -> tuple[Presence, int | None]:
    """Return a machine's last report and its date, or an empty report and None."""
    for report, date in index.query("SELECT report, date FROM presence WHERE channel = ?", (f"receipts/{machine}",)):
        runtimes, agents, branches, reads_format, doing, installed = json.loads(report)
        activities = {agent: Activity(*fields) for agent, fields in doing.items()}
        programs = {name: Program(version, tuple(modes)) for name, (version, modes) in installed.items()}
        return Presence(tuple(runtimes), agents, branches, reads_format, activities, programs), date
    return Presence((), {}), None


def own_report(index: Index, machine: Machine) -> Presence:
    """Return a machine's last report, or an empty one if that was made by an earlier machine of its name."""
    signers = index.query("SELECT signer FROM presence WHERE channel = ?", (f"receipts/{machine.name}",))
    is_its_own = any((short_key(key.public),) in signers for key in machine.keys)
    return report_of(index, machine.name)[0] if is_its_own else Presence((), {})


def last_heard(index: Index, machine: str) -> int | None:
    """Return the date of a machine's last receipt or report."""
    query = (
        "SELECT date FROM branches b CROSS JOIN commits c ON (c.id, c.branch) = (substr(heads, 1, 40), b.branch) "
        "WHERE b.branch = ?1 OR (b.branch GLOB 'v*' AND b.branch GLOB '*/' || ?1) ORDER BY volume DESC LIMIT 1"
    )
    return next((date for (date,) in index.query(query, (f"receipts/{machine}",))), None)


def last_read(index: Index, agent: str) -> int | None:
    return next((date for (date,) in index.query("SELECT date FROM last_read WHERE agent = ?", (agent,))), None)
