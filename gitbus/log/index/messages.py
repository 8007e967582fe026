"""Finds verified messages by id, by key and by thread."""

import json
from typing import NamedTuple

from gitbus.format.message import LEAVES_OPEN

from . import replaced
from .connection import Index

COLUMNS = "id, sender, date, synced, held"
ORDER = "position, clock, id"  # the transcript's, which is the same on every machine
# Sealed messages with one sender, channel and key are one message, since not every machine can compare their contents.
SEALED_DIGEST = "sealed"


class Row(NamedTuple):
    """What the index knows of a message. Its text is in git."""

    id: str
    sender: str
    date: int
    synced: bool
    held: str | None  # why it waits for a human


def by_id(index: Index, commit: str) -> Row | None:
    return next(iter(_rows(index, "id = ? AND +arrival IS NOT NULL", commit)), None)


def with_id_prefix(index: Index, prefix: str) -> list[Row]:
    """Return a few of the messages whose ids start with these hex digits."""
    return _rows(index, "id >= ?1 AND id < ?1 || 'g' AND +arrival IS NOT NULL LIMIT 4", prefix)


def with_key(index: Index, key: str, sender: str) -> list[Row]:
    """Return what an agent has sent under a key, on any channel."""
    return _rows(index, _keyed("key = ?1 AND sender = ?2"), key, sender)


def keyed_in(index: Index, thread: str, key: str | None) -> Row | None:
    """Return the reply in a thread that has this key."""
    return next(
        iter(_rows(index, f"key = ? AND +thread = ? AND arrival NOT NULL ORDER BY {ORDER}", key or "", thread)), None
    )


def ids_with_key(index: Index, key: str, channel: str) -> list[str]:
    """Return what anyone has sent under a key on one channel."""
    return [row.id for row in _rows(index, _keyed("key = ?1 AND channel = ?2"), key, channel)]


def first_with_key_prefix(index: Index, prefix: str, channel: str | None = None) -> str | None:
    # No character sorts after U+10FFFF.
    within = "key >= ?1 AND key < ?1 || char(1114111) AND (?2 IS NULL OR channel = ?2)"
    found = index.query(f"SELECT id FROM commits WHERE {_keyed(within)} ORDER BY position LIMIT 1", (prefix, channel))
    return found[0][0] if found else None


def key_of(index: Index, commit: str) -> str | None:
    source = "commits c LEFT JOIN real_keys r USING (seq) WHERE id = ? AND +c.key IS NOT NULL"
    found = index.query(f"SELECT coalesce(r.key, c.key) FROM {source}", (commit,))
    return found[0][0] if found else None


def thread(index: Index, first: str) -> list[Row]:
    """Return a thread's messages. If its first was replaced, replies may know it by either id."""
    ids = json.dumps(replaced.ids_of(index, first))
    among = "IN (SELECT value FROM json_each(?1))"
    return _rows(index, f"(id {among} OR thread {among}) AND +arrival IS NOT NULL ORDER BY {ORDER}", ids)


def answers(index: Index, request: Row) -> list[Row]:
    """Return the replies from other agents that do more than agree."""
    replies = "cause = ? AND sender != ? AND act != ? AND +held IS NULL AND +arrival IS NOT NULL"
    return _rows(index, f"{replies} ORDER BY {ORDER}", request.id, request.sender, LEAVES_OPEN)


def interim_replies(index: Index, request: str, sender: str) -> list[str]:
    """Return an agent's latest few replies that leave a request open, newest first."""
    replies = f"cause = ? AND +sender = ? AND act = '{LEAVES_OPEN}' AND +arrival IS NOT NULL"
    return [row.id for row in _rows(index, f"{replies} ORDER BY position DESC LIMIT 3", request, sender)]


def replies(index: Index, message: str) -> list[Row]:
    """Return the replies to a message that are not held, oldest first."""
    return _rows(index, f"cause = ? AND +held IS NULL AND +arrival IS NOT NULL ORDER BY {ORDER}", message)


def answerers(index: Index, message: str) -> set[str]:
    """Return the agents whose replies to a message do more than agree."""
    query = f"SELECT sender FROM commits WHERE cause = ? AND act != '{LEAVES_OPEN}' AND arrival IS NOT NULL"
    return {sender for (sender,) in index.query(query, (message,))}


def last_heard(index: Index, thread: str, agent: str, inbox: str) -> str | None:
    """Return a thread's latest message that came to an agent's inbox, or that another agent sent to a group."""
    query = (
        "SELECT id FROM commits WHERE (id = ?1 OR thread = ?1) AND +arrival IS NOT NULL AND +held IS NULL "
        "AND (+channel = ?2 OR (+channel LIKE 'channel/%' AND sender != ?3)) ORDER BY position DESC LIMIT 1"
    )
    return next((commit for (commit,) in index.query(query, (thread, inbox, agent))), None)


def _keyed(condition: str) -> str:
    """Return SQL for the messages whose public or real key meets a condition on key, sender and channel."""
    public = f"SELECT seq FROM commits INDEXED BY by_key WHERE arrival IS NOT NULL AND {condition}"
    return f"seq IN ({public} UNION ALL SELECT seq FROM real_keys WHERE {condition})"


def _rows(index: Index, where: str, *parameters: str) -> list[Row]:
    return [Row(*row) for row in index.query(f"SELECT {COLUMNS} FROM commits WHERE {where}", parameters)]
