"""What a person wants to see first. Queues and thread lists read a bounded stretch of an index, never history.

So a count stops at MOST_COUNTED, and a page that stopped early says where the next one starts.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gitbus.format import records
from gitbus.format.branches import LEASES, REGISTRY
from gitbus_registry.entries import Agent

from .bus import Bus
from .indexer import BITS
from .views import COLUMNS, Row

MOST_COUNTED = 100
_THREAD_WINDOW = 400  # messages looked at for one page of threads
_END = 2**62  # after any seq or date

# An answer from anyone settles a request, and so does its sender calling it off.
_OPEN = (
    "held IS NULL AND NOT EXISTS (SELECT 1 FROM commits r WHERE r.cause = c.id AND +r.arrival IS NOT NULL "
    "AND CASE r.sender WHEN c.sender THEN r.act IN ('done', 'refuse') ELSE r.act != 'agree' END)"
)
_MARKED = "EXISTS (SELECT 1 FROM marks m WHERE m.message = c.id AND m.agent = ?1 AND m.bits & {})"
_ASKED = "EXISTS (SELECT 1 FROM unanswered u WHERE u.agent = ?1 AND u.seq = c.seq)"
_HELD = "commits INDEXED BY held WHERE held IS NOT NULL"
# For each queue: where its candidates are, and which of them belong to it. ?1 is an agent.
QUEUES = {
    "held": (_HELD, f"NOT {_MARKED.format(BITS[records.READ])}"),
    "all-held": (_HELD, "1"),
    "asked": ("unanswered WHERE agent = ?1", _OPEN),
    "unread": ("unread WHERE agent = ?1", f"held IS NULL AND NOT ({_ASKED} AND {_OPEN})"),
    "stuck": ("unanswered WHERE agent = ?1", f"{_OPEN} AND NOT EXISTS (SELECT 1 FROM tasks t WHERE t.seq = c.seq)"),
}
# A task may take long. It is stuck only while nobody holds it.
_UNATTENDED_TASKS = (
    "tasks INDEXED BY unfinished WHERE finished = 0",
    "held IS NULL AND NOT EXISTS (SELECT 1 FROM claims WHERE (task, queue, submitter) = (c.id, c.branch, c.sender) "
    "AND state = 'claimed' AND deadline > strftime('%s') + 0)",
)


class Queue(NamedTuple):
    rows: list[Row]
    total: int
    exact: bool  # otherwise older candidates were left unexamined
    next: int | None


class Thread(NamedTuple):
    id: str
    latest: Row


class Doubted(NamedTuple):
    seq: int
    id: str
    branch: str
    reason: str
    pending: bool


def queue(bus: Bus, name: str, agents: Iterable[str], sent_by: float | None, before: int | None, limit: int) -> Queue:
    """Newest first, over all these agents. `sent_by` leaves out what is more recent."""
    searches = [(*QUEUES[name], agent) for agent in agents]
    if name == "stuck":
        searches.append((*_UNATTENDED_TASKS, ""))
    found: dict[int, Row] = {}
    unexamined = []
    for source, belongs, agent in searches:
        candidates = f"SELECT seq FROM {source} AND seq < ?2 ORDER BY seq DESC"
        members = f"FROM commits c WHERE seq IN ({candidates} LIMIT {MOST_COUNTED}) AND date <= ?3 AND {belongs}"
        with bus.lock:
            rows = bus.query(f"SELECT seq, {COLUMNS} {members}", (agent, before or _END, sent_by or _END))
            beyond = bus.query(f"{candidates} LIMIT 1 OFFSET {MOST_COUNTED}", (agent, before or _END))
        found.update((seq, Row(*row)) for seq, *row in rows)
        unexamined += [seq for (seq,) in beyond]
    newest = sorted(found, reverse=True)
    left_out = max(unexamined + newest[limit:], default=None)
    return Queue([found[seq] for seq in newest[:limit]], len(found), not unexamined, left_out and left_out + 1)


def any_held(bus: Bus) -> bool:
    return bool(bus.query(f"SELECT 1 FROM {_HELD} LIMIT 1"))


def unread_count(bus: Bus, agent: Agent) -> tuple[int, bool]:
    """And whether that is all of them."""
    some = f"SELECT seq FROM unread WHERE agent = ? LIMIT {MOST_COUNTED}"
    [(examined, own)] = bus.query(
        f"SELECT count(*), total(held IS NULL) FROM commits WHERE seq IN ({some})", (agent.id,)
    )
    held = queue(bus, "held", [agent.id], None, None, 0) if agent.human else Queue([], 0, True, None)
    return int(own) + held.total, examined < MOST_COUNTED and held.exact


def is_unread(bus: Bus, human: Agent, row: Row) -> bool:
    """Held mail is every human's to read."""
    addressed = "EXISTS (SELECT 1 FROM unread u WHERE u.agent = ?1 AND u.seq = c.seq)"
    unread = QUEUES["held"][1] if row.held else addressed
    return bool(bus.query(f"SELECT 1 FROM commits c WHERE id = ?2 AND {unread}", (human.id, row.id)))


def wake_has_failed(bus: Bus, agent: Agent) -> bool:
    """From receipts, so for agents on any machine. A wake covers all that is owed, so the oldest mail tells."""
    oldest = f"SELECT seq FROM unread INDEXED BY unwoken WHERE agent = ?1 AND unwoken = 1 LIMIT {MOST_COUNTED}"
    failed = _MARKED.format(BITS[records.WAKE_FAILED])
    return bool(bus.query(f"SELECT 1 FROM commits c WHERE seq IN ({oldest}) AND {failed} LIMIT 1", (agent.id,)))


def threads(
    bus: Bus, branch: str | None, before: Sequence[int | str] | None, limit: int
) -> tuple[list[Thread], list[int | str] | None]:
    """Threads by their latest message before the cursor, and the cursor of the next page."""
    query = (
        f"SELECT position, clock, coalesce(thread, id), {COLUMNS} FROM commits WHERE arrival IS NOT NULL "
        f"{'AND branch = ?4' if branch else ''} AND (position, clock, id) < (?1, ?2, ?3) "
        f"ORDER BY position DESC, clock DESC, id DESC LIMIT {_THREAD_WINDOW + 1}"
    )
    rows = bus.query(query, (*(before or (2 * _END - 1, 0, "")), *([branch] if branch else [])))
    found: dict[str, Thread] = {}
    cursor = None
    for seen, (position, clock, thread, *row) in enumerate(rows):
        if seen == _THREAD_WINDOW or (len(found) == limit and thread not in found):
            return list(found.values()), cursor
        found.setdefault(thread, Thread(thread, Row(*row)))
        cursor = [position, clock, row[0]]
    return list(found.values()), None


def reply_count(bus: Bus, thread: str) -> int:
    some = f"SELECT 1 FROM commits WHERE thread = ? AND +arrival IS NOT NULL LIMIT {MOST_COUNTED}"
    return int(bus.query(f"SELECT count(*) FROM ({some})", (thread,))[0][0])


def message(bus: Bus, commit: str) -> Row | None:
    """None if the commit is not verified mail, as a thread's first message need not be."""
    rows = bus.query(f"SELECT {COLUMNS} FROM commits WHERE id = ? AND +arrival IS NOT NULL", (commit,))
    return Row(*rows[0]) if rows else None


def doubted(bus: Bus, branch: str | None, before: int | None, limit: int) -> list[Doubted]:
    """Quarantined and pending commits on channels, newest first."""
    query = (
        "SELECT seq, id, branch, reason, awaits IS NOT NULL FROM commits INDEXED BY doubted "
        "WHERE reason IS NOT NULL AND (?1 IS NULL OR branch = ?1) AND seq < ?2 ORDER BY seq DESC LIMIT ?3"
    )
    return [Doubted(*row) for row in bus.query(query, (branch, before or _END, limit))]


def doubted_in_ledgers(bus: Bus, limit: int) -> list[Doubted]:
    """The latest of each ledger."""
    judged = reversed(list(bus.registry.records.items()))
    registry = [Doubted(0, commit, REGISTRY, record.reason, False) for commit, record in judged if record.reason]
    query = "SELECT 0, id, ?, reason, awaits IS NOT NULL FROM lease_commits WHERE reason IS NOT NULL"
    return registry[:limit] + [
        Doubted(*row) for row in bus.query(f"{query} ORDER BY seq DESC LIMIT ?", (LEASES, limit))
    ]


def revision(bus: Bus) -> str:
    """Differs after any change to the index while this process has it open."""
    with bus.lock:
        return f"{bus.generation} {bus.db.total_changes}"
