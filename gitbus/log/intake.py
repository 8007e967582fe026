"""Judges commits that the index has not seen, and adds them to their channels.

Signatures are checked outside the bus's lock and stored in small batches, so sends carry on.
"""

import itertools
import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from gitbus.format import order
from gitbus.trust.judge import ANY_ARRIVAL, Verdict

if TYPE_CHECKING:
    from .bus import Bus

logger = logging.getLogger(__name__)
T = TypeVar("T")
_CHUNK = 250
_GIVE_WAY_S = 0.002


def receive(bus: "Bus", tips: Mapping[str, Sequence[str]]) -> None:
    """Take in commits that the remote holds. `tips` are by channel."""
    generation = bus.generation
    for chunk in _judged_chunks(bus, tips):
        with bus.batch() as batch:
            if bus.generation != generation:
                break
            for branch, verdict in chunk:
                batch.add(branch, verdict, synced=True)
            arrived = {verdict.id for _, verdict in chunk}
            for branch, verdict in chunk:
                batch.index.mark_synced(branch, set(verdict.parents) - arrived)
    if bus.generation != generation:
        return receive(bus, tips)
    with bus.batch() as batch:
        for branch, commits in tips.items():
            batch.index.mark_synced(branch, commits)
    settle_pending(bus)


def catch_up(bus: "Bus", refs: Mapping[str, str | None]) -> None:
    """Index local branches that moved without the index. Mail that was cut from one is merged back."""
    if refs:
        with bus.batch():  # a crash part-way must leave these branches marked as unfinished
            bus.db.executemany("INSERT OR REPLACE INTO meta VALUES (?, 'catching up')", [(b,) for b in refs])
        for chunk in _judged_chunks(bus, {branch: [ref] for branch, ref in refs.items() if ref}):
            with bus.batch() as batch:
                batch.catching_up.update(refs)
                for branch, verdict in chunk:
                    batch.add(branch, verdict)
        with bus.batch() as batch:
            if not bus.is_member:  # it has no key to merge with
                batch.catching_up.update(refs)
            batch.heads.update({branch: batch.heads_of(branch) for branch in refs})
            bus.db.execute("DELETE FROM meta WHERE value = 'catching up'")
    settle_pending(bus)


def settle_pending(bus: "Bus") -> None:
    """Judge again the commits that were waiting for something that has now arrived."""
    with bus.lock:
        pending = "FROM commits WHERE reason IS NOT NULL AND awaits IS NOT NULL"
        judge = bus.judge()
        # The reason says what the commit is awaited as, so commits that share both share their fate.
        for awaited in bus.query(f"SELECT DISTINCT awaits, reason {pending}"):
            if awaited[0] != ANY_ARRIVAL and not bus.repository.size(awaited[0], "commit"):
                continue
            query = f"SELECT seq, branch, id, synced {pending} AND awaits = ? AND reason = ? ORDER BY seq"
            rows = bus.query(query, awaited)
            if awaited[0] != ANY_ARRIVAL and judge.judge(*rows[0][1:3]).reason == awaited[1]:
                continue  # it is here, but not in our registry
            with bus.batch() as batch:
                for seq, branch, waiting, synced in rows:
                    if (verdict := judge.judge(branch, waiting)).reason != awaited[1]:
                        batch.index.add(branch, verdict, synced, seq=seq)


def chunks(items: Iterable[T]) -> Iterator[list[T]]:
    """As many as one batch should hold. Python's locks are not fair, so a pause lets a waiting send in."""
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, _CHUNK)):
        yield chunk
        if len(chunk) == _CHUNK:
            time.sleep(_GIVE_WAY_S)


def _judged_chunks(bus: "Bus", tips: Mapping[str, Sequence[str]]) -> Iterator[list[tuple[str, Verdict]]]:
    return chunks(pair for branch, commits in tips.items() for pair in _judge_new(bus, branch, commits))


def _judge_new(bus: "Bus", branch: str, tips: Sequence[str]) -> Iterator[tuple[str, Verdict]]:
    def is_indexed(commit: str) -> bool:
        return bool(bus.query("SELECT 1 FROM commits WHERE id = ? AND branch = ?", (commit, branch)))

    judge = bus.judge()
    for commit in order.parents_first(tips, bus.repository.parents, is_indexed):
        verdict = judge.judge(branch, commit)
        if verdict.reason and not verdict.awaits:
            logger.warning("quarantined %s on %s: %s", commit, branch, verdict.reason)
        yield branch, verdict
