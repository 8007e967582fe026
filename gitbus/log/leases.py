"""Follows the `leases` ledger into the index. Only new commits are read, unless an old verdict may have changed."""

import logging
import sqlite3
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gitbus.format import Invalid, leases
from gitbus.format.branches import LEASES
from gitbus.format.leases import Change
from gitbus.store.repository import HEADS
from gitbus.trust import leases as rules
from gitbus.trust.leases import Judged, Standing

from .events import LEASES_CHANGED
from .indexer import follow_claim, short_key

if TYPE_CHECKING:
    from .bus import Bus

logger = logging.getLogger(__name__)
# Clocks that seem to differ by less than this are taken to agree.
_SKEW_S = 5.0
_TASK = "task = ? AND queue = ? AND submitter = ?"


def holds(bus: "Bus", commit: str) -> bool:
    return bool(bus.query("SELECT 1 FROM lease_commits WHERE id = ?", (commit,)))


def advance(bus: "Bus", tip: str, absent_at: float = 0) -> bool:
    """Move to `tip`, or return False if it does not follow from ours. The remote lacked it at `absent_at`."""
    start, generation, parents = bus.leases_tip, bus.generation, bus.repository.parents
    new = list(rules.in_order(tip, parents, lambda commit: holds(bus, commit)))
    if start and new and not any(start in parents(commit) for commit in new):
        return False
    if any(len(parents(commit)) > 1 for commit in new) or _pending_has_settled(bus):
        _replay(bus, tip if new else start or tip)
    elif new:
        judge = bus.judge()
        judged = [rules.judge_alone(bus.repository, judge, commit) for commit in new]
        with bus.lock:
            if (start, generation) != (bus.leases_tip, bus.generation):
                return advance(bus, tip, absent_at)
            _store(bus, judged, absent_at)
    return True


def settle_pending(bus: "Bus") -> None:
    """A commit that was waiting for its registry state counts from its own place in the ledger."""
    if bus.leases_tip and _pending_has_settled(bus):
        _replay(bus, bus.leases_tip)


def objection(bus: "Bus", commit: str) -> str | None:
    """Why readers would not accept this as the ledger's next commit."""
    judged = rules.judge_alone(bus.repository, bus.judge(), commit)
    try:
        if judged.change and judged.change.task:
            with bus.lock:
                rules.apply(_standing(bus.db, judged.change), judged)
    except Invalid as invalid:
        return str(invalid)
    return judged.reason


def _standing(db: sqlite3.Connection, change: Change) -> Standing:
    query = f"SELECT state, holder, claim, attempts FROM claims WHERE {_TASK}"
    return Standing(*db.execute(query, change.about).fetchone() or ())


def next_expiry(bus: "Bus", after: float) -> float:
    query = "SELECT min(deadline) FROM claims WHERE state IN ('open', 'claimed') AND deadline > ?"
    return float(bus.query(query, (after,))[0][0] or "inf")


def local_deadline(change: Change, absent_at: float, now: float) -> float:
    """When a term ends by this machine's clock.

    It began between `absent_at` and `now`. If its writer says otherwise, then the two clocks differ.
    """
    began = (change.expires - change.ttl) / 1000
    if absent_at - _SKEW_S <= began <= now + _SKEW_S:
        return change.expires / 1000
    return now + change.ttl / 1000


def _pending_has_settled(bus: "Bus") -> bool:
    pending = bus.query("SELECT id, reason FROM lease_commits WHERE reason IS NOT NULL AND awaits IS NOT NULL")
    judge = bus.judge()
    return any(rules.judge_alone(bus.repository, judge, commit).reason != reason for commit, reason in pending)


def _replay(bus: "Bus", tip: str) -> None:
    judge, parents = bus.judge(), bus.repository.parents
    judged = [rules.judge_alone(bus.repository, judge, c) for c in rules.in_order(tip, parents, lambda _: False)]
    _store(bus, judged, 0, rules.main_line(tip, parents))


def _store(bus: "Bus", judged: Sequence[Judged], absent_at: float, main_line: set[str] | None = None) -> None:
    """With `main_line`, these commits are the whole ledger."""
    tip, now = judged[-1].id, time.time()
    with bus.transaction():
        if bus.repository.ref(HEADS + LEASES) != tip:
            bus.repository.set_ref(HEADS + LEASES, tip)
        if main_line:
            for table in ("lease_commits", "claims", "paths"):
                bus.db.execute(f"DELETE FROM {table}")
            bus.db.execute("UPDATE tasks SET finished = 0")
        for item in judged:
            reason, untold = item.reason, False
            try:
                if item.change:
                    _apply(bus.db, item, item.change, local_deadline(item.change, absent_at, now))
                    untold = item.machine == bus.machine_id and bool(item.change.task)
                    untold &= item.change.kind != leases.RENEW
            except Invalid as invalid:
                reason = str(invalid) if not main_line or item.id in main_line else None
            if reason and not item.awaits:
                logger.warning("quarantined %s on %s: %s", item.id, LEASES, reason)
            row = (item.id, reason, item.awaits, item.public and short_key(item.public), untold)
            bus.db.execute("INSERT INTO lease_commits VALUES (NULL, ?, ?, ?, ?, ?)", row)
        bus.db.execute("INSERT OR REPLACE INTO branches VALUES (?1, ?2, ?2)", (LEASES, tip))
        bus.db.execute("COMMIT")
        bus.leases_tip = tip
        bus.events.publish([LEASES_CHANGED])


def _apply(db: sqlite3.Connection, judged: Judged, change: Change, deadline: float) -> None:
    if change.task:
        task = change.about
        after = rules.apply(_standing(db, change), judged)
        db.execute("INSERT OR IGNORE INTO claims (task, queue, submitter) VALUES (?, ?, ?)", task)
        columns = "state = ?, holder = ?, claim = ?, attempts = ?, last = ?"
        db.execute(f"UPDATE claims SET {columns} WHERE {_TASK}", (*after, judged.id, *task))
        if after.state == rules.CLAIMED:
            term = (deadline, change.ttl / 1000, change.key or None)
            db.execute(f"UPDATE claims SET deadline = ?, ttl = ?, key = coalesce(?, key) WHERE {_TASK}", term + task)
        follow_claim(db, change.task)
    elif change.kind == leases.TAKE:
        lease = (change.agent, change.project, change.pattern, deadline, judged.id)
        db.execute("INSERT OR REPLACE INTO paths VALUES (?, ?, ?, ?, ?)", lease)
    elif change.kind == leases.RELEASE:
        query = "DELETE FROM paths WHERE holder = ? AND project = ? AND pattern = ?"
        db.execute(query, (change.agent, change.project, change.pattern))
