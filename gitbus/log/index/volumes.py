"""Whole volumes: their sizes, what in one is still wanted, and deleting one's rows."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gitbus.format import branches

from . import graph, lists, threads
from .connection import Index
from .schema import TABLES_BY_SEQ

_ROWS_AT_ONCE = 10_000
_IN_VOLUME = "CROSS JOIN commits c USING (seq) WHERE volume = ?1"
_IS_CURRENT = "agent IN (SELECT value FROM json_each(?2))"
# What must be dealt with before a drop, as the source of its rows in `commits`. ?2 lists the current agents.
_WANTED = {
    "unread": f"unread {_IN_VOLUME} AND held IS NULL AND {_IS_CURRENT}",
    "held": "commits INDEXED BY held WHERE held IS NOT NULL AND volume = ?1 AND ?2 NOT NULL",
    "open": (
        f"(SELECT seq FROM listed WHERE list = 'open') {_IN_VOLUME} AND seq NOT IN (SELECT seq FROM tasks) "
        f"AND EXISTS (SELECT 1 FROM unanswered u WHERE u.seq = c.seq AND {_IS_CURRENT})"
    ),
    "tasks": f"tasks {_IN_VOLUME} AND finished = 0 AND NOT {lists.IS_REDACTED} AND ?2 NOT NULL",
    "prerequisites": (
        "commits WHERE volume = ?1 AND ?2 NOT NULL AND id IN (SELECT prerequisite FROM tasks CROSS JOIN edges "
        f"USING (seq) CROSS JOIN commits c USING (seq) WHERE finished = 0 AND volume > ?1 AND NOT {lists.IS_REDACTED})"
    ),
}


class Size(NamedTuple):
    messages: int
    first_date: int | None
    last_date: int | None


class Commit(NamedTuple):
    seq: int
    id: str
    branch: str
    parents: str
    signer: str | None  # its key, as `commits.short_key` gives it, unless it is invalid
    synced: bool
    is_shown: bool  # it is a verified message, and no second copy

    @property
    def is_merge(self) -> bool:
        return " " in self.parents


def sizes(index: Index) -> dict[int, Size]:
    query = "SELECT volume, count(*), min(date), max(date) FROM commits WHERE +arrival NOT NULL GROUP BY volume"
    return {volume: Size(*rest) for volume, *rest in index.query(query)}


def of_message(index: Index, message: str) -> int | None:
    query = "SELECT volume FROM commits WHERE id = ? ORDER BY reason NOT NULL"
    return next((volume for (volume,) in index.query(query, (message,))), None)


def wanted(index: Index, volume: int, current_agents: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return, for each reason why a volume's messages may still be wanted, their senders by their ids."""
    return {
        reason: dict(index.query(f"SELECT id, sender FROM {source} ORDER BY seq", (volume, json.dumps(current_agents))))
        for reason, source in _WANTED.items()
    }


def newest_first(index: Index, volume: int) -> Iterator[Commit]:
    """Yield the commits on the channels of a volume, each before its parents. The lock is free between pages."""
    query = (
        "SELECT seq, id, branch, parents, signer, synced, arrival NOT NULL FROM commits "
        f"WHERE seq < ? AND volume = ? ORDER BY seq DESC LIMIT {_ROWS_AT_ONCE}"
    )
    before = 2**62
    while rows := index.query(query, (before, volume)):
        yield from map(Commit._make, rows)
        before = rows[-1][0]


def hides_a_last_copy(index: Index) -> bool:
    """Whether a message is hidden as a second copy, although its first has been deleted."""
    shown = "(key, sender, channel, digest) = (c.key, c.sender, c.channel, c.digest) AND arrival NOT NULL"
    hidden = f"c.arrival IS NULL AND c.key NOT NULL AND NOT EXISTS (SELECT 1 FROM commits WHERE {shown})"
    return bool(index.query(f"SELECT 1 FROM commits c WHERE {hidden} LIMIT 1"))


def delete(index: Index, last: int) -> None:
    """Delete what the volumes up to this one put in the index, so that it is as a rebuild without them would leave it.

    A receipt or a redaction counts only for mail of its own volume or an earlier one, so nothing later depends on them.
    """
    gone = f"FROM commits WHERE volume <= {last}"
    # A thread whose latest reply goes may have an earlier one in a later volume, if clocks were wrong.
    replied_in = index.query(
        f"SELECT channel, thread FROM latest_replies WHERE id IN (SELECT id {gone} AND reason IS NULL)"
    )
    replied_in = index.query(
        "SELECT DISTINCT channel, thread FROM commits WHERE volume > ? AND thread IN (SELECT value FROM json_each(?))",
        (last, json.dumps([thread for _, thread in replied_in])),
    )
    dropped = [name for (name,) in index.query("SELECT branch FROM branches") if branches.is_dropped(name, last)]
    queues = [name for (name,) in index.query("SELECT DISTINCT queue FROM claims") if branches.split(name)[0] <= last]
    listed = "IN (SELECT value FROM json_each(?))"
    index.write(f"DELETE FROM claims WHERE queue {listed}", (json.dumps(queues),))
    for statement in (
        f"DELETE FROM paths WHERE id IN (SELECT id FROM lease_commits WHERE branch {listed})",
        *(f"DELETE FROM {table} WHERE branch {listed}" for table in ("lease_commits", "closed_ledgers", "branches")),
    ):
        index.write(statement, (json.dumps(dropped),))
    for statement in (
        *(f"DELETE FROM {table} WHERE seq IN (SELECT seq {gone})" for table in (*TABLES_BY_SEQ, "far_replies")),
        *(
            f"DELETE FROM {table} WHERE message IN (SELECT id {gone} AND cited NOT NULL)"
            for table in ("marks", "redacted")
        ),
        *(
            f"DELETE FROM {table} WHERE id IN (SELECT id {gone} AND reason IS NULL)"
            for table in ("latest_replies", "redactions")
        ),
        *(f"DELETE FROM {table} WHERE volume <= {last}" for table in ("early_marks", "presence", "usage")),
        f"DELETE FROM replaced WHERE new IN (SELECT id {gone} AND reason IS NULL)",
        f"DELETE {gone}",
        "DELETE FROM totals WHERE total = 0",
    ):
        index.write(statement, ())
    threads.refresh(index, replied_in)
    graph.follow_all(index)
