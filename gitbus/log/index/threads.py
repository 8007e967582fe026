"""Lists threads by their latest message, each once, at a cost that depends on the page and not on the history.

The table `latest_replies` has the threads with replies. The others are found by their only message, so that mail which
starts a thread costs no write here.
"""

from collections.abc import Iterable

from gitbus.api.mail import Cursor

from .connection import Index
from .messages import ORDER

MOST_COUNTED = 100
_ANY_CHANNEL = ""
_NEWEST_FIRST = "ORDER BY position DESC, clock DESC, id DESC"
_END = (2**63 - 1, 0, "")


def refresh(index: Index, changed: Iterable[tuple[str, str]]) -> None:
    """Find the latest replies again, after some were added, removed or reordered in these (channel, thread) pairs."""
    for scope in {(scope, thread) for channel, thread in changed for scope in (channel, _ANY_CHANNEL)}:
        index.write("DELETE FROM latest_replies WHERE channel = ? AND thread = ?", scope)
        index.write(
            f"INSERT INTO latest_replies SELECT ?1, thread, {ORDER} FROM commits INDEXED BY by_thread "
            f"WHERE thread = ?2 AND arrival IS NOT NULL AND ?1 IN ('{_ANY_CHANNEL}', channel) {_NEWEST_FIRST} LIMIT 1",
            scope,
        )


def page(index: Index, channel: str | None, before: Cursor | None, limit: int) -> tuple[dict[str, str], Cursor | None]:
    """Return the id of each thread's latest message by the thread's id, and the cursor of the next page."""
    parameters = (channel or _ANY_CHANNEL, *(before or _END))
    earlier = f"({ORDER}) < (?2, ?3, ?4) {_NEWEST_FIRST} LIMIT {limit + 1}"
    found = index.query(f"SELECT {ORDER}, thread FROM latest_replies WHERE channel = ?1 AND {earlier}", parameters)
    # Nothing older than a full page of replies can be on this page, so the search for the others stops there.
    oldest = found[limit][0] if found[limit:] else 0
    source = "INDEXED BY by_channel WHERE channel = ?1 AND" if channel else "INDEXED BY openers WHERE"
    found += index.query(
        f"SELECT {ORDER}, id FROM commits c {source} arrival IS NOT NULL AND thread IS NULL AND position >= ?5 "
        f"AND NOT EXISTS (SELECT 1 FROM latest_replies WHERE channel = ?1 AND thread = c.id) AND {earlier}",
        (*parameters, oldest),
    )
    found.sort(reverse=True)
    cursor = found[limit - 1][:3] if limit and found[limit:] else None
    return {thread: latest for _, _, latest, thread in found[:limit]}, cursor


def reply_count(index: Index, thread: str) -> int:
    """Count a thread's replies, up to MOST_COUNTED."""
    some = f"SELECT 1 FROM commits WHERE thread = ? AND +arrival IS NOT NULL LIMIT {MOST_COUNTED}"
    return int(index.query(f"SELECT count(*) FROM ({some})", (thread,))[0][0])


def routes(index: Index, thread: str) -> list[tuple[str, str]]:
    """Return each sender in a thread with each channel that it wrote to, in the order of their first messages."""
    query = f"SELECT sender, channel FROM commits WHERE (id = ?1 OR thread = ?1) AND +arrival NOT NULL ORDER BY {ORDER}"
    return list(dict.fromkeys(index.query(query, (thread,))))
