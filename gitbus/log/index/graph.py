"""The edges between tasks, and the tasks that are *parked*: kept out of inboxes until they are ready.

An edge's outlook is `done`, `awaited`, or `doubtful` if its prerequisite has failed, is cancelled or redacted, or is
absent. Tasks and the ledger's changes may arrive in any order, so `follow` works it out again after each.
"""

import json
from collections.abc import Sequence

from gitbus.format import records
from gitbus.format.message import Message

from . import lists, replaced, unread
from .connection import Index
from .marks import BITS
from .messages import answerers

_OUTLOOK = f"""
    SELECT CASE WHEN state = 'done' THEN 'done' WHEN finished OR {lists.IS_REDACTED} THEN 'doubtful' ELSE 'awaited' END
    FROM commits c CROSS JOIN tasks USING (seq) LEFT JOIN claims ON (task, queue, submitter) = (id, branch, sender)
    WHERE id = ?
"""
_DUE = "FROM tasks INDEXED BY due WHERE parked = 1 AND blockers = 0"
# Another machine may have found it ready first, so its receipts may be here already.
_UNREAD = f"INSERT OR IGNORE INTO unread SELECT ?1, seq, ?3, ?4, {unread.TIER}, position FROM commits WHERE seq = ?2"
_PARKED_ROWS = """
    SELECT p.agent, id, undelivered, unwoken, coalesce(bits, 0)
    FROM parked p CROSS JOIN commits USING (seq) LEFT JOIN marks m ON (message, m.agent) = (id, p.agent) WHERE seq = ?
"""


def add_task(index: Index, seq: int, task: Message, sender: str) -> None:
    """Index a task, with an edge to each of its prerequisites."""
    after, priority, not_before = task.schedule
    after = tuple({next(iter(replaced.successors(index, id, sender)), id) for id in after})
    edges = [(seq, prerequisite, _outlook(index, prerequisite)) for prerequisite in after]
    index.write("INSERT OR REPLACE INTO edges VALUES (?, ?, ?)", *edges)
    blockers = sum(outlook != "done" for *_, outlook in edges)
    row = (seq, task.labels.get("Runtime"), priority, not_before, blockers, task.schedule.can_block)
    index.write("INSERT OR REPLACE INTO tasks VALUES (?, ?, 0, ?, ?, ?, ?)", row)


def redirect(index: Index, old: str, new: str, sender: str) -> None:
    """Make the sender's tasks that waited for `old` wait for `new`, which replaces it."""
    theirs = "EXISTS (SELECT 1 FROM commits c WHERE c.seq = edges.seq AND sender = ?3)"
    index.write(
        f"UPDATE OR IGNORE edges SET prerequisite = ?2 WHERE prerequisite = ?1 AND {theirs}", (old, new, sender)
    )
    follow(index, new)


def follow(index: Index, task: str) -> None:
    """Update the edges to a task that has arrived, changed or gone, and the counts of the tasks that wait for it."""
    if not index.query("SELECT 1 FROM edges WHERE prerequisite = ? LIMIT 1", (task,)):
        return
    outlook = _outlook(index, task)
    outdated = "prerequisite = ?1 AND outlook != ?2"
    change = f"(SELECT (outlook = 'done') - (?2 = 'done') FROM edges e WHERE e.seq = tasks.seq AND {outdated})"
    affected = f"seq IN (SELECT seq FROM edges WHERE {outdated})"
    index.write(f"UPDATE tasks SET blockers = blockers + {change} WHERE {affected}", (task, outlook))
    index.write(f"UPDATE edges SET outlook = ?2 WHERE {outdated}", (task, outlook))


def follow_all(index: Index) -> None:
    for (task,) in index.query("SELECT DISTINCT prerequisite FROM edges"):
        follow(index, task)


def release(index: Index, wall_time: float) -> set[str]:
    """Put the parked tasks that are ready in their recipients' inboxes, and return the agents that have new mail."""
    woken, ready = set(), [seq for (seq,) in index.query(f"SELECT seq {_DUE} AND not_before <= ?", (wall_time,))]
    for seq in ready:
        for agent, task, undelivered, unwoken, bits in index.query(_PARKED_ROWS, (seq,)):
            if not bits & BITS[records.READ]:
                owed = (undelivered and not bits & BITS[records.DELIVERED], unwoken and not bits & BITS[records.WOKEN])
                index.write(_UNREAD, (agent, seq, *owed))
                woken.add(agent)
            if agent not in answerers(index, task):
                index.write("INSERT OR IGNORE INTO unanswered VALUES (?, ?)", (agent, seq))
        unpark(index, seq)
    lists.refresh(index, ready)
    return woken


def unpark(index: Index, seq: int) -> None:
    index.write("DELETE FROM parked WHERE seq = ?", (seq,))
    index.write("UPDATE tasks SET parked = 0 WHERE seq = ?", (seq,))


def next_release(index: Index, after: float = -1) -> float:
    """Return the first wall time after this at which a task that waits for nothing else is due. Infinity if none."""
    [(due,)] = index.query(f"SELECT min(not_before) {_DUE} AND not_before > ?", (after,))
    return float("inf" if due is None else due)


def unmet(index: Index, task: str) -> dict[str, str]:
    """Return the outlook of each of a task's prerequisites that is not done."""
    query = "SELECT prerequisite, outlook FROM commits CROSS JOIN edges USING (seq) WHERE id = ? AND outlook != 'done'"
    return dict(index.query(query, (task,)))


def doubtful(index: Index) -> list[str]:
    """Return the prerequisites that may never be done, and that an unfinished task waits for."""
    query = (
        "SELECT DISTINCT prerequisite FROM edges INDEXED BY doubtful CROSS JOIN tasks USING (seq) "
        "WHERE outlook = 'doubtful' AND finished = 0"
    )
    return [task for (task,) in index.query(query)]


def waiting_for(index: Index, task: str) -> dict[str, str]:
    """Return the submitter of each unfinished task that waits for this one, directly or through others, by its id."""
    query = f"""
        WITH RECURSIVE later(task, submitter) AS (
            SELECT ?, NULL UNION SELECT id, sender FROM later CROSS JOIN edges ON prerequisite = task
            CROSS JOIN tasks USING (seq) CROSS JOIN commits c USING (seq) WHERE finished = 0 AND NOT {lists.IS_REDACTED}
        ) SELECT task, submitter FROM later WHERE submitter IS NOT NULL
    """
    return dict(index.query(query, (task,)))


def connected(index: Index, task: str) -> set[str]:
    """Return a task and all that edges join it to, in either direction."""
    query = """
        WITH RECURSIVE joined(task) AS (
            SELECT ?
            UNION SELECT id FROM joined CROSS JOIN edges ON prerequisite = task CROSS JOIN commits USING (seq)
            UNION SELECT prerequisite FROM joined CROSS JOIN commits ON id = task CROSS JOIN edges USING (seq)
        ) SELECT task FROM joined
    """
    return {id for (id,) in index.query(query, (task,))}


def unfinished_dependents(index: Index) -> list[str]:
    """Return the unfinished tasks that have prerequisites, newest first."""
    query = (
        "SELECT id FROM tasks t INDEXED BY unfinished CROSS JOIN commits c USING (seq) WHERE finished = 0 "
        f"AND EXISTS (SELECT 1 FROM edges WHERE seq = t.seq) AND NOT {lists.IS_REDACTED} ORDER BY t.seq DESC"
    )
    return [id for (id,) in index.query(query)]


def unlisted_gates(index: Index, human: str, queues: Sequence[str], wall_time: float) -> list[tuple[int, str]]:
    """Return (seq, cited) for the ready, unclaimed tasks of these queues that the human has not been asked to do."""
    query = (
        "SELECT seq, cited FROM tasks t INDEXED BY unblocked CROSS JOIN commits USING (seq) "
        "LEFT JOIN claims ON (task, queue, submitter) = (id, branch, sender) "
        "WHERE finished = 0 AND blockers = 0 AND not_before <= ?3 AND NOT parked AND coalesce(state, 'open') = 'open' "
        "AND +channel IN (SELECT value FROM json_each(?2)) "
        "AND NOT EXISTS (SELECT 1 FROM unanswered u WHERE (agent, u.seq) = (?1, t.seq))"
    )
    return index.query(query, (human, json.dumps(queues), wall_time))


def list_gate(index: Index, human: str, seq: int) -> None:
    """Put a task among a human's open requests.

    It also becomes their unread mail, unless they have read it or the ledger already has a claim on it.
    """
    index.write("INSERT OR IGNORE INTO unanswered VALUES (?, ?)", (human, seq))
    marked = "EXISTS (SELECT 1 FROM marks WHERE (message, agent) = (id, ?1) AND bits & {})"
    index.write(
        f"INSERT OR IGNORE INTO unread SELECT ?1, seq, 0, NOT {marked.format(BITS[records.WOKEN])}, "
        f"{unread.TIER}, position FROM commits "
        f"WHERE seq = ?2 AND NOT {marked.format(BITS[records.READ])} AND id NOT IN (SELECT task FROM claims)",
        (human, seq),
    )
    lists.refresh(index, [seq])


def _outlook(index: Index, task: str) -> str:
    return next((outlook for (outlook,) in index.query(_OUTLOOK, (task,))), "doubtful")
