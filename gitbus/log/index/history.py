"""Pages of messages, in the transcript's order or in the order in which they reached this machine."""

import heapq
import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gitbus.api.mail import Cursor

from .connection import Index
from .messages import COLUMNS, ORDER, Row

_SHOWN = "FROM commits WHERE arrival IS NOT NULL"
_IDS_AT_ONCE = 1000


class Filter(NamedTuple):
    senders: Sequence[str] | None = None  # agent ids
    act: str | None = None
    since: float | None = None


EVERYTHING = Filter()


def start_of_last(
    index: Index, channel: str | None, last: int, only: Filter = EVERYTHING, before: Cursor | None = None
) -> Cursor | None:
    """Return the cursor after which `last` messages remain, or None if there are no more than that."""
    where, parameters = _where(channel, only, before)
    query = f"SELECT {ORDER} {_SHOWN} {where} ORDER BY position DESC, clock DESC, id DESC LIMIT 1 OFFSET ?"
    return next(iter(index.query(query, (*parameters, last))), None)


def page(
    index: Index,
    channel: str | None,
    after: Cursor | None,
    limit: int,
    only: Filter = EVERYTHING,
    before: Cursor | None = None,
) -> list[tuple[Row, Cursor]]:
    """Return one page of the transcript, each row with its cursor."""
    where, parameters = _where(channel, only, before)
    query = f"SELECT {ORDER}, {COLUMNS} {_SHOWN} {where} AND ({ORDER}) > (?, ?, ?) ORDER BY {ORDER} LIMIT ?"
    return [(Row(*row[3:]), row[:3]) for row in index.query(query, (*parameters, *(after or (-1, 0, "")), limit))]


def among(index: Index, ids: Sequence[str], channel: str | None, only: Filter) -> list[Row]:
    """Return those of the ids that are verified mail and pass the filter, in the transcript's order."""
    where, parameters = _where(channel, only, by_channel=False)
    chosen = "id IN (SELECT value FROM json_each(?)) AND +arrival IS NOT NULL"
    query, rows = f"SELECT {ORDER}, {COLUMNS} FROM commits WHERE {chosen} {where}", []
    for start in range(0, len(ids), _IDS_AT_ONCE):
        rows += index.query(query, (json.dumps(ids[start : start + _IDS_AT_ONCE]), *parameters))
    return [Row(*row[3:]) for row in sorted(rows)]


def sent_by(index: Index, senders: Sequence[str]) -> list[str]:
    """Return the ids of all that these agents have sent."""
    where, parameters = _where(None, Filter(senders))
    return [commit for (commit,) in index.query(f"SELECT id {_SHOWN} {where}", parameters)]


def last_arrival(index: Index) -> int:
    return int(index.query(f"SELECT max(arrival) {_SHOWN}")[0][0] or 0)


def arrived_as(index: Index, commit: str, arrival: int) -> bool:
    return bool(index.query("SELECT 1 FROM commits WHERE arrival = ? AND id = ?", (arrival, commit)))


def arrivals(
    index: Index, channel: str | None, after: int, limit: int, only: Filter = EVERYTHING
) -> list[tuple[int, Row]]:
    """Return the messages that arrived after number `after`, each with its number."""
    where, parameters = _where(channel, only, by_channel=False)
    query = f"SELECT arrival, {COLUMNS} {_SHOWN} {where} AND arrival > ? ORDER BY arrival LIMIT ?"
    return [(row[0], Row(*row[1:])) for row in index.query(query, (*parameters, after, limit))]


def branches_of(index: Index, commits: Sequence[str]) -> list[tuple[str, str]]:
    """Return (branch, id) for those of the commits that the index has."""
    query = "SELECT branch, id FROM commits WHERE id IN (SELECT value FROM json_each(?))"
    return index.query(query, (json.dumps(commits),))


def since(index: Index, branch: str, heads: Iterable[str], seen: Iterable[str]) -> list[str]:
    """Return the commits that are in the history of `heads` and not in that of `seen`.

    It walks back from both, the latest commit first, and stops once all that is left lies behind `seen`.
    """
    query = "SELECT -seq, id, parents FROM commits WHERE id = ? AND branch = ?"
    behind, found, visited = set(seen), [], set[str]()
    frontier: list[tuple[int, str, str]] = []

    def visit(commits: Iterable[str]) -> None:
        for commit in set(commits) - visited:
            visited.add(commit)
            for row in index.query(query, (commit, branch)):
                heapq.heappush(frontier, row)

    visit([*heads, *behind])
    while any(commit not in behind for _, commit, _ in frontier):
        _, commit, parents = heapq.heappop(frontier)
        if commit in behind:
            behind.update(parents.split())
        else:
            found.append(commit)
        visit(parents.split())
    return found


def _where(
    channel: str | None, only: Filter, before: Cursor | None = None, by_channel: bool = True
) -> tuple[str, list[object]]:
    """Return a filter's conditions and parameters. `by_channel` lets SQLite use the channel's index."""
    conditions = {
        "channel = ?" if by_channel else "+channel = ?": channel,
        "+sender IN (SELECT value FROM json_each(?))": None if only.senders is None else json.dumps(only.senders),
        "+act = ?": only.act,
        "+date >= ?": only.since,
    }
    given = {condition: value for condition, value in conditions.items() if value is not None}
    where = " ".join(f"AND {condition}" for condition in [*given, *([f"({ORDER}) < (?, ?, ?)"] if before else [])])
    return where, [*given.values(), *(before or ())]
