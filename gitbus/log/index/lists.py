"""Keeps the table `listed`: the lists that a message is on while it waits for something.

A row depends only on the index's other tables, so `refresh` can work it out again whatever has changed, and in whatever
order. Triggers count the rows in `totals`, which makes the size of a list one look-up however long the history is.
"""

import json
from collections.abc import Iterable

from gitbus.format import records

from .connection import Index
from .marks import BITS

# A list is read from its highest `place`. That is a message's seq, plus this if it is urgent.
URGENT = 2**40
NOBODY = ""  # owns the rows that are no one agent's, and stands for a reader who is no agent

# Whether the reply `r` settles the request `c`. An answer from anyone does, and so does its sender calling it off.
SETTLES = (
    "r.cause = c.id AND +r.arrival IS NOT NULL "
    "AND CASE r.sender WHEN c.sender THEN r.act IN ('done', 'refuse') ELSE r.act != 'agree' END"
)
IS_REDACTED = (
    "EXISTS (SELECT 1 FROM redacted r "
    "WHERE (r.key, r.sender, r.channel, r.digest) = (c.key, c.sender, c.channel, c.digest))"
)
OPEN = f"held IS NULL AND NOT EXISTS (SELECT 1 FROM commits r WHERE {SETTLES}) AND NOT {IS_REDACTED}"
_MESSAGES = f"""
    SELECT seq, id, date, held, urgent, seq + urgent * {URGENT} AS place, max(finished, {IS_REDACTED}) AS finished,
        parked,
        EXISTS (SELECT 1 FROM unanswered u WHERE u.seq = c.seq)
        AND iif(finished = 0, held IS NULL AND NOT {IS_REDACTED}, {OPEN}) AS is_open
    FROM commits c LEFT JOIN tasks USING (seq) WHERE seq IN (SELECT value FROM json_each(?1)) AND +arrival IS NOT NULL
"""
# The body of `readers(reader)`: each agent that has unread mail. Finding a message in `unread` means stepping through
# these agents, since an index of `unread` by message would slow every send.
READERS = """
    SELECT min(agent) FROM unread
    UNION ALL SELECT (SELECT min(agent) FROM unread WHERE agent > reader) FROM readers WHERE reader IS NOT NULL
"""
_UNREAD = "m CROSS JOIN readers CROSS JOIN unread u ON (u.agent, u.seq) = (reader, m.seq)"
_MARKED = "m CROSS JOIN marks ON message = id AND bits & {}"
_ASKED = f"""
    SELECT agent, place, seq FROM m CROSS JOIN unanswered u USING (seq) WHERE is_open AND NOT EXISTS (
        SELECT 1 FROM marks WHERE message = id AND agent = u.agent AND bits & {BITS[records.DISMISSED]}
    )
"""
# Each list's rows, as (agent, place, seq). The trigger `unread_removed` empties those whose names start with "unread-".
_LISTS = {
    "held": f"SELECT '{NOBODY}', place, seq FROM m WHERE held IS NOT NULL",
    "held-kept": f"SELECT agent, place, seq FROM {_MARKED.format(BITS[records.KEPT])} WHERE held IS NOT NULL",
    "held-read": f"SELECT agent, place, seq FROM {_MARKED.format(BITS[records.READ])} WHERE held IS NOT NULL",
    "asked": "SELECT * FROM asked",
    "unread-asked": "SELECT agent, place, seq FROM asked CROSS JOIN unread USING (agent, seq)",
    "unread-held": f"SELECT agent, place, m.seq FROM {_UNREAD} WHERE held IS NOT NULL",
    "unread-urgent": f"""
        SELECT agent, place, m.seq FROM {_UNREAD} WHERE urgent AND held IS NULL EXCEPT SELECT * FROM asked
    """,
    # One row for each open request or unfinished task. A request to one agent is that agent's.
    "open": f"""
        SELECT iif(count(*) = 1, agent, '{NOBODY}'), seq, seq FROM m CROSS JOIN unanswered USING (seq)
        WHERE is_open AND finished IS NULL GROUP BY seq
        UNION ALL SELECT '{NOBODY}', seq, seq FROM m WHERE finished = 0 AND held IS NULL AND NOT parked
    """,
    "open-dismissed": f"""
        SELECT agent, seq, seq FROM {_MARKED.format(BITS[records.DISMISSED])}
        WHERE is_open OR (finished = 0 AND NOT parked)
    """,
}
_ROWS = " UNION ALL ".join(f"SELECT '{name}', * FROM ({rows})" for name, rows in _LISTS.items())
_REFRESH = f"""
    WITH RECURSIVE m AS MATERIALIZED ({_MESSAGES}), readers(reader) AS ({READERS}), asked AS ({_ASKED}),
        found(list, agent, place, seq) AS ({_ROWS})
    INSERT INTO listed SELECT found.*, date, thread FROM found CROSS JOIN commits USING (seq)
"""


def refresh(index: Index, seqs: Iterable[int]) -> None:
    """Put these messages on the lists where they now belong, and take them off the others."""
    if chosen := list(seqs):
        index.write("DELETE FROM listed WHERE seq IN (SELECT value FROM json_each(?))", (json.dumps(chosen),))
        index.write(_REFRESH, (json.dumps(chosen),))


def size(index: Index, name: str, agent: str = NOBODY) -> int:
    """Return how many messages are on one of an agent's lists. "unread" counts its rows in the table of that name."""
    found = index.query("SELECT total FROM totals WHERE list = ? AND agent = ?", (name, agent))
    return int(found[0][0]) if found else 0
