"""Mail that may never be read: its recipients have all been retired or cannot open it, or it has been quarantined."""

import json
from collections.abc import Sequence

from gitbus.format import records

from .connection import Index
from .marks import BITS
from .messages import COLUMNS, Row

_MARKED = "EXISTS (SELECT 1 FROM marks WHERE message = id AND bits & {})"


def unread_by_retired(index: Index, retired: Sequence[str], current: Sequence[str], after: int) -> list[Row]:
    """Return the messages after this seq that are unread only by retired agents, and that no recipient has read.

    A human who reads held mail is not its recipient, so such mail is returned even if it has been read.
    """
    query = f"""
        SELECT {COLUMNS} FROM commits c
        WHERE seq IN (SELECT seq FROM unread WHERE agent IN (SELECT value FROM json_each(?1)) AND seq > ?3)
        AND (held IS NOT NULL OR {_MARKED.format(BITS[records.RELEASED])} OR NOT {_MARKED.format(BITS[records.READ])})
        AND NOT EXISTS (SELECT 1 FROM unread WHERE agent IN (SELECT value FROM json_each(?2)) AND seq = c.seq)
        ORDER BY seq
    """
    return [Row(*row) for row in index.query(query, (json.dumps(retired), json.dumps(current), after))]


def unreadable(index: Index) -> list[Row]:
    """Return the sealed messages that one of their recipients cannot open."""
    query = f"SELECT {COLUMNS} FROM commits WHERE seq IN (SELECT seq FROM unreadable WHERE marked) ORDER BY seq"
    return [Row(*row) for row in index.query(query)]


def disowned(index: Index, after: int) -> list[tuple[str, str]]:
    """Return (branch, id) for each commit after this seq, on an inbox or a group, whose key ended without listing it.

    That is the only way for a message that `send` accepted to be quarantined.
    """
    query = (
        "SELECT branch, id FROM commits INDEXED BY doubted WHERE reason IS NOT NULL AND awaits IS NULL "
        "AND reason GLOB 'key_ended: * not among its last commits' AND seq > ? "
        "AND (channel GLOB 'inbox/*' OR channel GLOB 'channel/*') "
        "ORDER BY seq"
    )
    return index.query(query, (after,))


def unread_and_open(index: Index, agent: str) -> tuple[int, int]:
    """Count the messages that an agent has not read, held ones included, and the requests that it has not answered."""
    query = "SELECT (SELECT count(*) FROM unread WHERE agent = ?1), (SELECT count(*) FROM unanswered WHERE agent = ?1)"
    [(unread, unanswered)] = index.query(query, (agent,))
    return unread, unanswered


def oldest_undelivered(index: Index, agent: str) -> int | None:
    """Return the date of the first message that has left this machine, and that the agent's has not acknowledged."""
    query = (
        "SELECT date, synced FROM unread INDEXED BY undelivered JOIN commits USING (seq) "
        "WHERE agent = ? AND undelivered = 1 ORDER BY seq LIMIT 1"
    )
    return next((date for date, synced in index.query(query, (agent,)) if synced), None)
