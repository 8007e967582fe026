"""The queues of mail that needs a human's attention, read from the lists that `lists.py` keeps.

A queue's total is exact. Neither it nor the first page reads mail that has been dealt with.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from . import lists
from .connection import Index
from .lists import NOBODY, URGENT
from .messages import COLUMNS, Row

_END = 2**62  # after any place
_LISTED = "SELECT place FROM listed l WHERE list = '{}' AND agent = {} AND place < ?2"
_HELD = _LISTED.format("held", f"'{NOBODY}'")
_KEPT = "EXISTS (SELECT 1 FROM listed WHERE (list, agent, place) = ('held-kept', ?1, l.place))"
_OTHER_UNREAD = (
    "SELECT seq FROM unread u WHERE agent = ?1 AND seq < ?2 AND NOT EXISTS "
    "(SELECT 1 FROM listed INDEXED BY listed_by_message WHERE seq = u.seq AND agent = ?1 AND list GLOB 'unread-*')"
)
# For each queue, the places of its messages before ?2. ?1 is the human.
_PLACES = {
    "held": f"{_HELD} AND NOT {_KEPT}",
    "all-held": _HELD,
    "asked": _LISTED.format("asked", "?1"),
    "unread": f"{_LISTED.format('unread-urgent', '?1')} UNION ALL {_OTHER_UNREAD}",
}
QUEUES = (*_PLACES, "stuck")

# For the stuck queue: ?1 is the human, ?3 those who should answer, ?4 the latest date, and ?5 the cutoff for claims.
_OPEN = "list = 'open' AND +agent IN (SELECT value FROM json_each(?3))"
_SET_ASIDE = """
    SELECT seq FROM listed WHERE list = 'open-dismissed' AND agent = ?1
    UNION ALL SELECT seq FROM claims INDEXED BY running CROSS JOIN commits
        ON (task, queue, submitter) = (id, branch, sender)
    WHERE state IN ('open', 'claimed') AND state = 'claimed' AND deadline > ?5
"""
_OLD = f"FROM listed INDEXED BY open_by_message WHERE {_OPEN} AND date <= ?4"
_STUCK = f"SELECT seq {_OLD} AND seq < ?2 AND seq NOT IN ({_SET_ASIDE})"
_OPEN_BY_DATE = f"FROM listed INDEXED BY open_by_date WHERE {_OPEN}"
# All the open requests, less the few that are recent or set aside.
_STUCK_TOTAL = f"""
    SELECT iif(
        EXISTS (SELECT 1 {_OPEN_BY_DATE} AND date <= ?4),
        (SELECT sum(total) FROM totals WHERE list = 'open' AND agent IN (SELECT value FROM json_each(?3)))
        - (SELECT count(*) {_OPEN_BY_DATE} AND date > ?4)
        - (SELECT count(*) {_OLD} AND seq IN ({_SET_ASIDE})),
        0
    )
"""


class Queue(NamedTuple):
    """One page of a queue. `next` is the `before` of the following page."""

    rows: list[Row]
    total: int  # on all its pages
    next: int | None


def queue(index: Index, name: str, human: str, before: int | None, limit: int) -> Queue:
    """Return a page of any queue but "stuck": urgent mail first, then newest first."""
    with index.lock:
        return _page(index, _PLACES[name], (human, before or _END), _total(index, name, human), limit)


def stuck(
    index: Index, human: str, agents: Sequence[str], sent_by: float, now: float, before: int | None, limit: int
) -> Queue:
    """Return a page of the requests that these agents or a group have left open, newest first.

    `sent_by` leaves out later mail. A task may take long, so it is stuck only while nobody holds it at `now`.
    """
    parameters = (human, before or _END, json.dumps([NOBODY, *agents]), sent_by, now)
    with index.lock:
        return _page(index, _STUCK, parameters, index.query(_STUCK_TOTAL, parameters)[0][0], limit)


def newest(index: Index, name: str, human: str) -> tuple[int, Row] | None:
    """Return the seq and row of a queue's latest message. Of unread mail, only urgent messages count."""
    with index.lock:
        if not (total := _total(index, name, human)):
            return None
        starts = [_END] if name == "unread" else [_END, URGENT]
        places = [place for start in starts for place in _places(index, _PLACES[name], (human, start), min(total, 1))]
        seqs = [place % URGENT for place in places if place > URGENT or name != "unread"]
        return (max(seqs), _row(index, max(seqs))) if seqs else None


def unread_through(index: Index, human: str, arrival: int) -> list[str]:
    """Return the ids in the "unread" queue, leaving out mail that came after this arrival."""
    query = (
        f"SELECT id FROM commits WHERE seq IN (SELECT place % {URGENT} FROM ({_PLACES['unread']})) AND +arrival <= ?3"
    )
    return [message for (message,) in index.query(query, (human, _END, arrival))]


def lists_with(index: Index, human: str, message: str) -> set[str]:
    """Return the names of the human's lists that a message is on, and "open" if anyone owes it an answer."""
    query = (
        "SELECT list FROM listed INDEXED BY listed_by_message "
        "WHERE seq IN (SELECT seq FROM commits WHERE id = ?) AND (+agent = ? OR +list = 'open')"
    )
    return {name for (name,) in index.query(query, (message, human))}


def settled_by(index: Index, request: str) -> list[tuple[str, str]]:
    """Return the sender and act of each reply that settles a request, in order."""
    query = f"SELECT r.sender, r.act FROM commits c CROSS JOIN commits r ON {lists.SETTLES} WHERE c.id = ?"
    return index.query(f"{query} AND +c.arrival IS NOT NULL ORDER BY r.position, r.clock, r.id", (request,))


def open_replies(index: Index, thread: str, agents: Sequence[str]) -> int:
    """Return how many of a thread's replies are requests that these agents or a group have yet to answer."""
    query = (
        "SELECT count(*) FROM listed INDEXED BY open_by_thread "
        "WHERE list = 'open' AND thread = ? AND +agent IN (SELECT value FROM json_each(?))"
    )
    return int(index.query(query, (thread, json.dumps([NOBODY, *agents])))[0][0])


def _total(index: Index, name: str, human: str) -> int:
    def own(part: str) -> int:
        return lists.size(index, part, human)

    if name == "unread":
        return own("unread") - own("unread-held") - own("unread-asked")
    if name == "asked":
        return own("asked")
    return lists.size(index, "held") - (own("held-kept") if name == "held" else 0)


def _page(index: Index, query: str, parameters: Sequence[object], total: int, limit: int) -> Queue:
    # Asking for no more than there are stops the search at the last one.
    places = _places(index, query, parameters, min(limit + 1, total)) if limit else []
    rows = [_row(index, place % URGENT) for place in places[:limit]]
    return Queue(rows, total, places[limit] + 1 if places[limit:] else None)


def _places(index: Index, query: str, parameters: Sequence[object], most: int) -> list[int]:
    ordered = f"{query} ORDER BY 1 DESC LIMIT ?{len(parameters) + 1}"
    return [place for (place,) in index.query(ordered, (*parameters, most))]


def _row(index: Index, seq: int) -> Row:
    return Row(*index.query(f"SELECT {COLUMNS} FROM commits WHERE seq = ?", (seq,))[0])
