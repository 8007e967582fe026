"""The `leases` ledger: its commits, and the claims on tasks and leases on paths that they add up to."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from gitbus.format.leases import Change
from gitbus.trust.leases import CLAIMED, FINAL, Judged, Standing

from . import graph, lists
from .commits import short_key
from .connection import Index
from .messages import answerers

_TASK = "task = ? AND queue = ? AND submitter = ?"
_RUNNING = "state IN ('open', 'claimed')"
# The messages that said a task was free again. The key of each is the ledger commit that it tells of.
_OLD_CALLS = (
    "SELECT seq FROM commits c INDEXED BY by_cause WHERE cause = ? AND channel = ? AND act = 'inform' AND key != ? "
    "AND EXISTS (SELECT 1 FROM lease_commits WHERE id = c.key)"
)
_DROP_UNREAD = f"""
    DELETE FROM unread WHERE seq = ? AND agent IN (
        WITH RECURSIVE readers(reader) AS ({lists.READERS}) SELECT reader FROM readers
    )
"""


class PathLease(NamedTuple):
    holder: str
    project: str
    pattern: str
    deadline: float
    id: str


def has_commit(index: Index, commit: str, branch: str | None = None) -> bool:
    return bool(
        index.query("SELECT 1 FROM lease_commits WHERE id = ?1 AND (?2 IS NULL OR branch = ?2)", (commit, branch))
    )


def closed(index: Index) -> frozenset[str]:
    """Return the ledgers that take no more path leases."""
    return frozenset(branch for (branch,) in index.query("SELECT branch FROM closed_ledgers"))


def close(index: Index, branch: str) -> None:
    index.write("INSERT OR IGNORE INTO closed_ledgers VALUES (?)", (branch,))


def is_valid(index: Index, commit: str) -> bool:
    return bool(index.query("SELECT 1 FROM lease_commits WHERE id = ? AND +reason IS NULL", (commit,)))


def pending(index: Index) -> list[tuple[str, str, str]]:
    """Return (branch, id, reason) for each commit whose verdict may change when another arrives."""
    return index.query("SELECT branch, id, reason FROM lease_commits WHERE reason IS NOT NULL AND awaits IS NOT NULL")


def add_commit(index: Index, branch: str, judged: Judged, reason: str | None, unannounced: bool) -> None:
    row = (judged.id, branch, reason, judged.awaits, judged.public and short_key(judged.public), unannounced)
    index.write("INSERT INTO lease_commits VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)


def unannounced(index: Index) -> list[str]:
    """Return this machine's commits that may still need a message in their task's thread."""
    return [commit for (commit,) in index.query("SELECT id FROM lease_commits WHERE untold = 1")]


def mark_announced(index: Index, commit: str) -> None:
    index.write("UPDATE lease_commits SET untold = 0 WHERE id = ?", (commit,))


def clear(index: Index) -> None:
    """Forget every ledger, before they are read again."""
    for table in ("lease_commits", "claims", "paths", "closed_ledgers"):
        index.write(f"DELETE FROM {table}", ())
    index.write("UPDATE tasks SET finished = 0", ())
    graph.follow_all(index)
    lists.refresh(index, (seq for (seq,) in index.query("SELECT seq FROM tasks")))


def standing(index: Index, change: Change) -> Standing:
    """Return what the ledger has made so far of the task that a change is about."""
    found = index.query(f"SELECT state, holder, claim, attempts, last FROM claims WHERE {_TASK}", change.task_key)
    return Standing(*found[0]) if found else Standing()


def save_standing(index: Index, change: Change, after: Standing, deadline: float, now: float) -> None:
    task = change.task_key
    index.write("INSERT OR IGNORE INTO claims (task, queue, submitter) VALUES (?, ?, ?)", task)
    columns = "state = ?, holder = ?, claim = ?, attempts = ?, last = ?"
    index.write(f"UPDATE claims SET {columns} WHERE {_TASK}", (*after, *task))
    if after.state == CLAIMED:
        term = (deadline, now, change.ttl / 1000, change.key or None)
        columns = "deadline = ?, seen = ?, ttl = ?, key = coalesce(?, key)"
        index.write(f"UPDATE claims SET {columns} WHERE {_TASK}", term + task)
    follow_claim(index, change.task)


def holders(index: Index) -> list[str]:
    """Return the agents that last claimed the unfinished tasks."""
    return [id for (id,) in index.query(f"SELECT DISTINCT holder FROM claims INDEXED BY running WHERE {_RUNNING}")]


def end_claims(index: Index, holders: Sequence[str]) -> None:
    """Make these agents' claims run out."""
    held = f"{_RUNNING} AND holder IN (SELECT value FROM json_each(?))"
    index.write(f"UPDATE claims INDEXED BY running SET deadline = 0 WHERE {held}", (json.dumps(holders),))


def follow_claim(index: Index, task: str) -> None:
    """Update a task's message from the ledger: whether it is finished, and that only its holder owes an answer.

    A task that the ledger knows is no longer anyone's unread mail. If it becomes free again, a new message tells its
    queue so, and that message stays unread only until the task's next change.
    """
    query = (
        "SELECT seq, channel, state, holder, last FROM claims CROSS JOIN commits "
        "ON (id, branch, sender) = (task, queue, submitter) CROSS JOIN tasks USING (seq) WHERE task = ?"
    )
    for seq, queue, state, holder, last in index.query(query, (task,)):
        index.write("UPDATE tasks SET finished = ? WHERE seq = ?", (state in FINAL, seq))
        index.write("DELETE FROM unanswered WHERE seq = ?", (seq,))
        if state == CLAIMED and holder not in answerers(index, task):
            index.write("INSERT INTO unanswered VALUES (?, ?)", (holder, seq))
        index.write(_DROP_UNREAD, (seq,), *index.query(_OLD_CALLS, (task, queue, last)))
        graph.unpark(index, seq)
        lists.refresh(index, [seq])
    graph.follow(index, task)


def next_expiry(index: Index, after: float) -> float:
    """Return when a claim next reaches its deadline, or a whole term since this machine saw it. Infinity if never."""
    ends = " UNION ALL ".join(f"SELECT {end} AS end FROM claims WHERE {_RUNNING}" for end in ("deadline", "seen + ttl"))
    return float(index.query(f"SELECT min(end) FROM ({ends}) WHERE end > ?", (after,))[0][0] or "inf")


def path(index: Index, holder: str, project: str, pattern: str) -> PathLease:
    """Return a lease that is known to exist, even if it has run out."""
    query = "SELECT * FROM paths WHERE (holder, project, pattern) = (?, ?, ?)"
    return PathLease(*index.query(query, (holder, project, pattern))[0])


def live_paths(index: Index, now: float) -> list[PathLease]:
    query = "SELECT * FROM paths INDEXED BY by_deadline WHERE deadline > ?"
    return [PathLease(*row) for row in index.query(query, (now,))]


def save_path(index: Index, lease: PathLease) -> None:
    index.write("INSERT OR REPLACE INTO paths VALUES (?, ?, ?, ?, ?)", lease)


def delete_path(index: Index, holder: str, project: str, pattern: str) -> None:
    index.write("DELETE FROM paths WHERE holder = ? AND project = ? AND pattern = ?", (holder, project, pattern))
