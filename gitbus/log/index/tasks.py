"""Finds tasks: each is a message, joined with what the `leases` ledger says of it."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from gitbus.format import leases
from gitbus.trust.leases import CANCELLED, OPEN, task_state
from gitbus_registry.entries import Agent

from .connection import Index
from .lists import IS_REDACTED
from .messages import ORDER

_COLUMNS = (
    "id, channel, volume, sender, date, cited, runtime, coalesce(state, 'open'), holder, claim, coalesce(attempts, 0), "
    "last, deadline, ttl, claims.key, seen, priority, not_before, blockers, "
    f"{IS_REDACTED}"
)
_SAME_TASK = "(task, queue, submitter) = (id, branch, sender)"
_TASKS = f"tasks CROSS JOIN commits c USING (seq) LEFT JOIN claims ON {_SAME_TASK}"
_BY_COMMIT = f"commits c CROSS JOIN tasks USING (seq) LEFT JOIN claims ON {_SAME_TASK}"
_UNBLOCKED = _TASKS.replace("tasks", "tasks INDEXED BY unblocked", 1) + " WHERE finished = 0 AND blockers = 0"


class Task(NamedTuple):
    id: str
    queue: str
    volume: int
    submitter: str
    date: int
    cited: str
    runtime: str | None
    recorded: str  # its state in the ledger, which knows nothing of the time
    holder: str | None
    claim: str | None
    attempts: int
    last: str | None  # its latest commit in the ledger
    deadline: float
    ttl: float
    key: str | None
    seen: float  # when this machine learned of its latest term
    priority: int
    not_before: int  # a wall time
    blockers: int  # its prerequisites that are not done
    is_redacted: bool

    def state(self, most_attempts: int, now: float) -> str:
        """Redacting a task cancels it once nobody holds it. That needs no change on the ledger."""
        state = task_state(self.recorded, self.deadline, 0 if self.is_redacted else self.attempts, most_attempts, now)
        return CANCELLED if state == OPEN and self.is_redacted else state

    def is_blocked(self, wall_time: float) -> bool:
        """Whether it must not start yet. Once it has been claimed, its time has come, whatever this clock says."""
        return bool(self.blockers) or (self.not_before > wall_time and not self.last)

    def change(self, kind: str, agent: Agent) -> leases.Change:
        return leases.Change(kind, agent.id, self.id, self.queue, self.submitter, self.claim or "", volume=self.volume)

    def has_claim(self, typed: str | None) -> bool:
        """Whether its latest claim is the one that an id, or a prefix of one, names. None stands for any."""
        if typed is None:
            return True
        prefix = typed.strip().lower()
        return bool(prefix) and (self.claim or "").startswith(prefix)


class Wanted(NamedTuple):
    """Which tasks an agent is ready to take."""

    queues: Sequence[str]
    senders: Sequence[str] | None  # agent ids. None accepts any.
    runtimes: Sequence[str]  # a task that names no runtime always fits


def by_id(index: Index, commit: str) -> Task | None:
    return next(iter(_tasks(index, f"{_BY_COMMIT} WHERE id = ?", commit)), None)


def among(index: Index, ids: Sequence[str]) -> list[Task]:
    """Return those of these commits that are tasks, oldest first."""
    return _tasks(index, f"{_BY_COMMIT} WHERE id IN (SELECT value FROM json_each(?)) ORDER BY {ORDER}", json.dumps(ids))


def listed(index: Index, queue: str | None, unfinished: bool) -> list[Task]:
    """Return the tasks of one queue or of all, oldest first."""
    where = "(?1 IS NULL OR channel = ?1)" + (" AND finished = 0" if unfinished else "")
    return _tasks(index, f"{_TASKS} WHERE {where} ORDER BY {ORDER}", queue)


def unblocked(index: Index, queue: str | None, wall_time: float) -> list[Task]:
    """Return the unfinished tasks of one queue or of all that wait for nothing, in the order that claims take them."""
    source = f"{_UNBLOCKED} AND (not_before <= ?2 OR last NOT NULL) AND (?1 IS NULL OR channel = ?1)"
    return _tasks(index, f"{source} AND +held IS NULL ORDER BY priority, {ORDER}", queue, wall_time)


def first_free(
    index: Index, wanted: Wanted, most_attempts: int, now: float, wall_time: float, skip: int
) -> Task | None:
    """Return the wanted task that is ready and has attempts left: by priority, then oldest, after the first `skip`."""
    source = (
        f"{_UNBLOCKED} AND (not_before <= ?7 OR last NOT NULL) AND +held IS NULL AND NOT {IS_REDACTED} "
        "AND channel IN (SELECT value FROM json_each(?1)) "
        "AND (?2 = 'null' OR sender IN (SELECT value FROM json_each(?2))) "
        "AND (runtime IS NULL OR runtime IN (SELECT value FROM json_each(?3))) "
        f"AND (claim IS NULL OR (attempts < ?4 AND task_state(state, deadline, attempts, ?4, ?5) = '{OPEN}')) "
        f"ORDER BY priority, {ORDER} LIMIT 1 OFFSET ?6"
    )
    return next(iter(_tasks(index, source, *map(json.dumps, wanted), most_attempts, now, skip, wall_time)), None)


def started(index: Index) -> list[Task]:
    """Return the unfinished tasks that have been claimed at least once."""
    source = f"claims INDEXED BY running CROSS JOIN commits c ON {_SAME_TASK} CROSS JOIN tasks USING (seq)"
    return _tasks(index, f"{source} WHERE state IN ('open', 'claimed')")


def _tasks(index: Index, source: str, *parameters: object) -> list[Task]:
    return [Task(*row) for row in index.query(f"SELECT {_COLUMNS} FROM {source}", parameters)]
