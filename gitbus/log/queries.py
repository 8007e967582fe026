"""Which messages: unread, unanswered, history and new arrivals."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from gitbus.format import records
from gitbus.format.message import LEAVES_OPEN
from gitbus_registry.entries import Agent

from .bus import Bus
from .indexer import BITS
from .views import COLUMNS, Row

_ORDER = "position, clock, id"
_SHOWN = "FROM commits WHERE arrival IS NOT NULL"
_READ = f"EXISTS (SELECT 1 FROM marks WHERE message = id AND agent = ?1 AND bits & {BITS[records.READ]})"
_UNWOKEN = (
    "SELECT seq FROM unread INDEXED BY unwoken JOIN commits USING (seq) "
    "WHERE agent = ?1 AND held IS NULL AND unwoken = 1"
)
_IDS_AT_ONCE = 1000

Cursor = Sequence[int | str]


class Filter(NamedTuple):
    senders: Sequence[str] | None = None  # agent ids
    act: str | None = None
    since: float | None = None


EVERYTHING = Filter()


def unread_source(agent: Agent) -> str:
    """A subquery of the seqs that ?1 has not read. Held mail is the humans' until it is released."""
    own = "SELECT seq FROM unread JOIN commits USING (seq) WHERE agent = ?1 AND held IS NULL"
    if not agent.human:
        return own
    return f"{own} UNION SELECT seq FROM commits INDEXED BY held WHERE held IS NOT NULL AND NOT {_READ}"


def unread_count(bus: Bus, agent: Agent) -> int:
    """Held mail is rare, so it is subtracted: a join would read the row of every unread message."""
    held = "FROM commits INDEXED BY held WHERE held IS NOT NULL AND"
    own = "EXISTS (SELECT 1 FROM unread WHERE agent = ?1 AND unread.seq = commits.seq)"
    query = f"SELECT (SELECT count(*) FROM unread WHERE agent = ?1) - (SELECT count(*) {held} {own})"
    if agent.human:
        query += f" + (SELECT count(*) {held} NOT {_READ})"
    count: int = bus.query(query, (agent.id,))[0][0]
    return count


def unread(bus: Bus, agent: Agent, limit: int | None = None) -> list[Row]:
    # Sorting reads each message's row, so the usual case must not read it a second time to see if it is held.
    own = "seq IN (SELECT seq FROM unread WHERE agent = ?1) AND +held IS NULL"
    return _urgent_first(bus, f"seq IN ({unread_source(agent)})" if agent.human else own, agent, limit)


def unanswered(bus: Bus, agent: Agent) -> list[Row]:
    source = "SELECT seq FROM unanswered JOIN commits USING (seq) WHERE agent = ?1 AND held IS NULL"
    return _urgent_first(bus, f"seq IN ({source})", agent, None)


def _urgent_first(bus: Bus, which: str, agent: Agent, limit: int | None) -> list[Row]:
    query = f"SELECT {COLUMNS} FROM commits WHERE {which} ORDER BY urgent DESC, {_ORDER} LIMIT ?2"
    return [Row(*row) for row in bus.query(query, (agent.id, -1 if limit is None else limit))]


def history_start(
    bus: Bus, branch: str | None, last: int, only: Filter = EVERYTHING, before: Cursor | None = None
) -> list[int | str] | None:
    """The cursor after which only the last messages remain."""
    where, parameters = _where(branch, only, before)
    query = f"SELECT {_ORDER} {_SHOWN} {where} ORDER BY position DESC, clock DESC, id DESC LIMIT 1 OFFSET ?"
    return next((list(row) for row in bus.query(query, (*parameters, last))), None)


def history(
    bus: Bus,
    branch: str | None,
    after: Cursor | None,
    limit: int,
    only: Filter = EVERYTHING,
    before: Cursor | None = None,
) -> list[tuple[Row, list[int | str]]]:
    """One page of the transcript, each row with its cursor."""
    where, parameters = _where(branch, only, before)
    query = f"SELECT {_ORDER}, {COLUMNS} {_SHOWN} {where} AND ({_ORDER}) > (?, ?, ?) ORDER BY {_ORDER} LIMIT ?"
    return [(Row(*row[3:]), list(row[:3])) for row in bus.query(query, (*parameters, *(after or (-1, 0, "")), limit))]


def among(bus: Bus, ids: Sequence[str], branch: str | None, only: Filter) -> list[Row]:
    """Those of the ids that are verified mail, in the transcript's order."""
    where, parameters = _where(branch, only, by_branch=False)
    chosen = "id IN (SELECT value FROM json_each(?)) AND +arrival IS NOT NULL"
    query, rows = f"SELECT {_ORDER}, {COLUMNS} FROM commits WHERE {chosen} {where}", []
    for start in range(0, len(ids), _IDS_AT_ONCE):
        rows += bus.query(query, (json.dumps(ids[start : start + _IDS_AT_ONCE]), *parameters))
    return [Row(*row[3:]) for row in sorted(rows)]


def thread(bus: Bus, first: str) -> list[Row]:
    query = f"SELECT {COLUMNS} FROM commits WHERE (id = ?1 OR thread = ?1) AND +arrival IS NOT NULL ORDER BY {_ORDER}"
    return [Row(*row) for row in bus.query(query, (first,))]


def answers(bus: Bus, request: Row) -> list[Row]:
    replies = "cause = ? AND sender != ? AND act != ? AND +held IS NULL AND +arrival IS NOT NULL"
    query = f"SELECT {COLUMNS} FROM commits WHERE {replies} ORDER BY {_ORDER}"
    return [Row(*row) for row in bus.query(query, (request.id, request.sender, LEAVES_OPEN))]


def last_arrival(bus: Bus) -> int:
    return int(bus.query(f"SELECT max(arrival) {_SHOWN}")[0][0] or 0)


def arrivals(bus: Bus, branch: str | None, after: int, limit: int, only: Filter = EVERYTHING) -> list[tuple[int, Row]]:
    where, parameters = _where(branch, only, by_branch=False)
    query = f"SELECT arrival, {COLUMNS} {_SHOWN} {where} AND arrival > ? ORDER BY arrival LIMIT ?"
    return [(row[0], Row(*row[1:])) for row in bus.query(query, (*parameters, after, limit))]


def _where(
    branch: str | None, only: Filter, before: Cursor | None = None, by_branch: bool = True
) -> tuple[str, list[object]]:
    """`by_branch`: whether the branch's index is the best way in."""
    conditions = {
        "branch = ?" if by_branch else "+branch = ?": branch,
        "+sender IN (SELECT value FROM json_each(?))": None if only.senders is None else json.dumps(only.senders),
        "+act = ?": only.act,
        "+date >= ?": only.since,
    }
    given = {condition: value for condition, value in conditions.items() if value is not None}
    where = " ".join(f"AND {condition}" for condition in [*given, *([f"({_ORDER}) < (?, ?, ?)"] if before else [])])
    return where, [*given.values(), *(before or ())]


def to_wake_for(bus: Bus, agent: Agent, again: bool) -> list[str]:
    """Unread messages, newest last. Unless `again`, only those that no wake has covered."""
    source = unread_source(agent) if again or agent.human else _UNWOKEN
    woken = f"EXISTS (SELECT 1 FROM marks WHERE message = id AND agent = ?1 AND bits & {BITS[records.WOKEN]})"
    query = f"SELECT id FROM commits WHERE seq IN ({source}) AND (?2 OR NOT {woken}) ORDER BY seq"
    return [message for (message,) in bus.query(query, (agent.id, again))]
