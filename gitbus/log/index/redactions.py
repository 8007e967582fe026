"""Redactions, and the messages that they cover. A redaction and its message may arrive in either order.

`redacted` names a message by what its copies share, so a redaction covers whichever of them is shown.
"""

from collections.abc import Callable

from gitbus.format.message import PIN_COPY
from gitbus.format.redactions import Redaction

from . import graph, lists
from .connection import Index

_FIRST = "ORDER BY r.date, r.redaction LIMIT 1"


def add(index: Index, commit: str, redaction: Redaction, cited: str, date: int) -> None:
    row = (redaction.message, commit, redaction.sender, cited, date)
    index.write("INSERT OR IGNORE INTO redactions VALUES (?, ?, ?, ?, ?)", row)


def apply(index: Index, message: str, descends: Callable[[str, str], bool]) -> bool:
    """Give effect to a message's redactions, if it has arrived, and return whether there were any.

    As with marks, one that cites a state from before the message does not count, or a former admin could hide new mail.
    """
    query = (
        "SELECT r.cited, c.cited, c.key, c.sender, c.channel, c.digest, r.id, r.date, r.message "
        "FROM redactions r CROSS JOIN commits c ON c.id = r.message AND c.sender = r.sender WHERE r.message = ?"
    )
    rows = [row for cited, sent_under, *row in index.query(query, (message,)) if descends(cited, sent_under)]
    index.write("INSERT OR IGNORE INTO redacted VALUES (?, ?, ?, ?, ?, ?, ?)", *rows)
    shown = "SELECT seq FROM commits WHERE key = ? AND sender = ? AND channel = ? AND arrival IS NOT NULL"
    lists.refresh(index, {seq for row in rows for (seq,) in index.query(shown, row[:3])})
    graph.follow(index, message)
    return bool(rows)


def forget(index: Index, message: str) -> None:
    """Drop the effect of redacting a message that is withdrawn, since its key may be used again."""
    index.write("DELETE FROM redacted WHERE message = ?", (message,))


def of_message(index: Index, message: str) -> str | None:
    """Return the commit of the first redaction that covers a message, or the pinned one of which it is a copy."""
    original = f"SELECT cause FROM commits CROSS JOIN shares USING (seq) WHERE id = ?1 AND kind = '{PIN_COPY}'"
    source = "commits CROSS JOIN redacted r USING (key, sender, channel, digest)"
    query = f"SELECT redaction FROM {source} WHERE id IN (?1, ({original})) {_FIRST}"
    return next((commit for (commit,) in index.query(query, (message,))), None)


def of_key(index: Index, key: str, sender: str) -> str | None:
    """Return the commit of the first redaction of anything that an agent sent under a key."""
    query = f"SELECT r.redaction FROM redacted r WHERE key = ? AND sender = ? {_FIRST}"
    return next((commit for (commit,) in index.query(query, (key, sender))), None)


def messages(index: Index) -> dict[str, str]:
    """Return the sender of each redacted message, by its id."""
    query = (
        "SELECT id, sender FROM redacted CROSS JOIN commits USING (key, sender, channel, digest) WHERE arrival NOT NULL"
    )
    return dict(index.query(query))


def count(index: Index) -> int:
    return int(index.query("SELECT count(*) FROM redacted")[0][0])
