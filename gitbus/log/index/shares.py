"""The pinned messages of channels, and the skills that have been shared in them."""

from typing import NamedTuple

from gitbus.format.message import PIN, PIN_COPY, PINNED, SKILL, UNPINNED, Message

from .connection import Index
from .lists import IS_REDACTED
from .messages import COLUMNS, ORDER, Row

_SKILL = "skill"


class Pin(NamedTuple):
    message: str
    channel: str
    by: str  # an agent's id
    copies: list[str]  # the messages that repeat its text for machines that came later, oldest first


def kind_of(message: Message) -> str | None:
    """Return whether a message pins, unpins, copies a pin or shares a skill, or None if it does none of these."""
    if not message.channel.startswith("channel/") or message.imported:
        return None
    if message.in_reply_to and (change := message.labels.get(PIN)) in (PINNED, UNPINNED, PIN_COPY):
        return change
    return _SKILL if SKILL in message.labels else None


def pins(index: Index) -> list[Pin]:
    """Return the messages whose latest change on their own channel pins them, unless they are held or redacted."""
    query = f"""
        SELECT c.id, c.channel, p.id, p.sender, kind
        FROM shares CROSS JOIN commits p USING (seq) CROSS JOIN commits c ON (c.id, c.channel) = (p.cause, p.channel)
        WHERE kind != '{_SKILL}' AND +p.held IS NULL AND +c.held IS NULL AND +c.arrival NOT NULL AND NOT {IS_REDACTED}
        ORDER BY p.position, p.clock, p.id
    """
    found: dict[str, Pin] = {}
    copies: dict[str, list[str]] = {}
    for message, channel, change, by, kind in index.query(query):
        if kind == PIN_COPY:
            copies.setdefault(message, []).append(change)
        elif kind == PINNED:
            found.setdefault(message, Pin(message, channel, by, copies.setdefault(message, [])))
        else:
            found.pop(message, None)
    return list(found.values())


def skills(index: Index) -> list[Row]:
    """Return the messages that share a skill, oldest first, unless they are held or redacted."""
    source = f"shares CROSS JOIN commits c USING (seq) WHERE kind = '{_SKILL}' AND +held IS NULL AND NOT {IS_REDACTED}"
    return [Row(*row) for row in index.query(f"SELECT {COLUMNS} FROM {source} ORDER BY {ORDER}")]


def latest(index: Index) -> int:
    """Return a number that changes with each new pin or skill."""
    return int(index.query("SELECT coalesce(max(seq), 0) FROM shares")[0][0])
