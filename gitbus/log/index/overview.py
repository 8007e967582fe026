"""What the web page asks about unread mail, failed wakes and invalid commits. Each query reads only a few rows."""

from collections.abc import Mapping

from gitbus.api.overview import DoubtedCommit
from gitbus.format import records
from gitbus.format.branches import REGISTRY
from gitbus.trust.ledger import Record
from gitbus_registry.entries import Agent

from . import marks, unread
from .connection import Index
from .messages import Row

_OLDEST_UNWOKEN = 100
_END = 2**62  # after any seq or date


def is_unread(index: Index, human: Agent, row: Row) -> bool:
    """Whether a human has yet to read a message. Held mail counts for every human."""
    if row.held:
        return not marks.has(index, records.READ, human.id, row.id)
    return unread.includes(index, human.id, row.id)


def wake_has_failed(index: Index, agent: Agent) -> bool:
    """Whether receipts show a failed wake for an agent, on any machine.

    One wake covers all the mail that needs one, so it is enough to look at the oldest.
    """
    oldest = f"SELECT seq FROM unread INDEXED BY unwoken WHERE agent = ?1 AND unwoken = 1 LIMIT {_OLDEST_UNWOKEN}"
    failed = marks.condition(records.WAKE_FAILED)
    return bool(index.query(f"SELECT 1 FROM commits c WHERE seq IN ({oldest}) AND {failed} LIMIT 1", (agent.id,)))


def unverified(index: Index, channel: str | None, before: int | None, limit: int) -> list[DoubtedCommit]:
    """Return quarantined and pending commits on channels, newest first."""
    query = (
        "SELECT seq, id, branch, reason, awaits IS NOT NULL FROM commits INDEXED BY doubted "
        "WHERE reason IS NOT NULL AND (?1 IS NULL OR channel = ?1) AND seq < ?2 ORDER BY seq DESC LIMIT ?3"
    )
    return [_doubted(*row) for row in index.query(query, (channel, before or _END, limit))]


def unverified_in_ledgers(index: Index, registry_records: Mapping[str, Record], limit: int) -> list[DoubtedCommit]:
    """Return the latest invalid commits of the registry, then those of `leases`."""
    judged = reversed(list(registry_records.items()))
    registry = [(0, commit, REGISTRY, record.reason, False) for commit, record in judged if record.reason]
    query = "SELECT 0, id, branch, reason, awaits IS NOT NULL FROM lease_commits WHERE reason IS NOT NULL"
    leases = index.query(f"{query} ORDER BY seq DESC LIMIT ?", (limit,))
    return [_doubted(*row) for row in registry[:limit] + leases]


def _doubted(seq: int, commit: str, branch: str, reason: str, pending: bool) -> DoubtedCommit:
    return {"seq": seq, "id": commit, "branch": branch, "reason": reason, "pending": pending}
