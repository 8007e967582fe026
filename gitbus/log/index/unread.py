"""What awaits an agent: mail to read or answer, and the receipts and wakes that it is owed.

Held mail is not its recipient's until it is released. Until then it counts as unread for every human.
"""

import json
from collections.abc import Collection, Sequence

from gitbus.format import records
from gitbus_registry.entries import Agent

from . import lists, marks
from .connection import Index
from .messages import COLUMNS, ORDER, SEALED_DIGEST, Row

# An inbox is in the order of tiers, and within each in the transcript's. TIER works one out from a row of `commits`.
_URGENT, _ORDINARY, _HELD = range(3)
TIER = f"iif(held IS NULL, iif(urgent, {_URGENT}, {_ORDINARY}), {_HELD})"

_READ = marks.condition(records.READ)
_UNWOKEN = (
    "SELECT seq FROM unread INDEXED BY unwoken JOIN commits USING (seq) "
    "WHERE agent = ?1 AND held IS NULL AND unwoken = 1"
)
# Each follows an index, so SQLite sorts only the messages that share a position, and stops at the limit.
_FIRST_OWN = (
    "SELECT seq FROM unread u INDEXED BY unread_in_order CROSS JOIN commits USING (seq) "
    f"WHERE agent = ?1 AND tier < {_HELD} ORDER BY tier, u.position, clock, id LIMIT ?2"
)
_FIRST_HELD = (
    f"SELECT seq FROM commits INDEXED BY held_in_order WHERE held IS NOT NULL AND NOT {_READ} "
    f"ORDER BY urgent DESC, {ORDER} LIMIT ?2"
)
_MOVE = f"""
    WITH RECURSIVE readers(reader) AS ({lists.READERS})
    UPDATE unread SET (tier, position) = (SELECT {TIER}, c.position FROM commits c WHERE c.seq = unread.seq)
    WHERE agent IN readers AND seq IN (SELECT value FROM json_each(?))
"""


def tier(urgent: bool, held: str | None) -> int:
    return _HELD if held else _URGENT if urgent else _ORDINARY


def move(index: Index, seqs: Collection[int]) -> None:
    """Put messages that were released, or whose positions have changed, in their new places in every inbox."""
    if seqs:
        index.write(_MOVE, (json.dumps(list(seqs)),))


def count(index: Index, agent: Agent) -> int:
    with index.lock:
        own = lists.size(index, "unread", agent.id) - lists.size(index, "unread-held", agent.id)
        return own + (lists.size(index, "held") - lists.size(index, "held-read", agent.id) if agent.human else 0)


def agents_with_mail(index: Index) -> list[str]:
    return [agent for (agent,) in index.query("SELECT agent FROM totals WHERE list = 'unread' AND total > 0")]


def readers(index: Index, seq: int) -> list[str]:
    """Return the recipients that have not read a message."""
    query = f"WITH RECURSIVE readers(reader) AS ({lists.READERS}) SELECT agent FROM unread WHERE agent IN readers"
    return [agent for (agent,) in index.query(f"{query} AND seq = ?", (seq,))]


def messages(index: Index, agent: Agent, limit: int | None = None) -> list[Row]:
    """Return unread mail, urgent first and then oldest first."""
    first = f"SELECT * FROM ({_FIRST_OWN}) UNION ALL SELECT * FROM ({_FIRST_HELD})" if agent.human else _FIRST_OWN
    return _urgent_first(index, f"seq IN ({first})", agent, limit)


def clocks(index: Index, agent: Agent) -> dict[str, int]:
    """Return the clock of each unread message by its id, oldest first."""
    query = f"SELECT id, clock FROM commits WHERE seq IN ({_unread(agent)}) ORDER BY clock, id"
    return dict(index.query(query, (agent.id,)))


def includes(index: Index, agent: str, message: str) -> bool:
    """Whether a message is addressed to the agent and unread, even if it is held."""
    query = "SELECT 1 FROM unread WHERE agent = ? AND seq IN (SELECT seq FROM commits WHERE id = ?)"
    return bool(index.query(query, (agent, message)))


def unanswered(index: Index, agent: Agent) -> list[Row]:
    """Return the requests that the agent has not answered, read or not."""
    source = "SELECT seq FROM unanswered JOIN commits c USING (seq) WHERE agent = ?1 AND held IS NULL"
    return _urgent_first(index, f"seq IN ({source} AND NOT {lists.IS_REDACTED})", agent, None)


def undelivered(index: Index, agents: Sequence[str]) -> list[tuple[str, str]]:
    """Return (agent, message) for mail from other machines that has no delivery receipt yet."""
    query = (
        "SELECT agent, id FROM unread INDEXED BY undelivered JOIN commits USING (seq) "
        "WHERE agent IN (SELECT value FROM json_each(?)) AND undelivered = 1"
    )
    return index.query(query, (json.dumps(agents),))


def sealed(index: Index, agent: str) -> list[str]:
    """Return the ids of the sealed messages that an agent has not read, held ones and blocked tasks too."""
    source = "SELECT seq FROM unread WHERE agent = ?1 UNION ALL SELECT seq FROM parked WHERE agent = ?1"
    query = f"SELECT id FROM commits WHERE seq IN ({source}) AND digest = ?2"
    return [message for (message,) in index.query(query, (agent, SEALED_DIGEST))]


def unreadable(index: Index) -> list[tuple[str, str]]:
    """Return (agent, message) for sealed mail that its recipient here cannot open, and that has no receipt yet."""
    return index.query("SELECT agent, id FROM unreadable CROSS JOIN commits USING (seq) WHERE NOT marked")


def to_wake_for(index: Index, agent: Agent, again: bool) -> list[str]:
    """Return the ids of unread messages, newest last. Unless `again`, only those that no wake has covered."""
    source, woken = _unread(agent) if again or agent.human else _UNWOKEN, marks.condition(records.WOKEN)
    query = f"SELECT id FROM commits WHERE seq IN ({source}) AND (?2 OR NOT {woken}) ORDER BY seq"
    return [message for (message,) in index.query(query, (agent.id, again))]


def _unread(agent: Agent) -> str:
    """Return a subquery of the seqs that the agent ?1 has not read."""
    own = "SELECT seq FROM unread JOIN commits USING (seq) WHERE agent = ?1 AND held IS NULL"
    if not agent.human:
        return own
    return f"{own} UNION SELECT seq FROM commits INDEXED BY held WHERE held IS NOT NULL AND NOT {_READ}"


def _urgent_first(index: Index, which: str, agent: Agent, limit: int | None) -> list[Row]:
    query = f"SELECT {COLUMNS} FROM commits WHERE {which} ORDER BY urgent DESC, {ORDER} LIMIT ?2"
    return [Row(*row) for row in index.query(query, (agent.id, -1 if limit is None else limit))]
