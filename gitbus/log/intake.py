"""Judges commits that the index has not seen, and adds them to their channels.

Signatures are checked outside the bus's lock and stored in small batches, so sends carry on.
"""

import itertools
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import TypeVar

from gitbus.format import branches, objects, order
from gitbus.trust.judge import ANY_ARRIVAL, Judge, Verdict

from . import index, unsealing
from .batch import open_batch
from .index.branches import NO_BRANCH
from .replica import Replica

logger = logging.getLogger(__name__)
T = TypeVar("T")
# The bus is locked while a chunk is stored, which takes some tens of milliseconds.
_CHUNK_ROWS = 250
_GIVE_WAY_S = 0.002
_EQUALLY_RECENT_S = 60  # the branches of an everyday fetch are this young, and go by name


def _receive(bus: Replica, judge: Judge, commits: Iterable[tuple[str, str]], generation: str) -> None:
    """Take in commits that the remote holds, as (channel, id), unless the index is rebuilt meanwhile."""
    for chunk in judged_chunks(bus, judge, commits):
        with open_batch(bus) as batch:
            if bus.generation != generation:
                return
            for branch, verdict in chunk:
                batch.add(branch, verdict, synced=True)
            arrived = {verdict.id for _, verdict in chunk}
            for branch, verdict in chunk:
                batch.indexer.mark_synced(branch, set(verdict.parents) - arrived)


def note_on_remote(bus: Replica, branch: str, commit: str) -> bool:
    """Record that the remote holds a commit and its ancestors. False if it is not indexed."""
    with bus.lock:
        synced = index.commits.is_synced(bus.index, branch, commit)
        if synced is False:
            with open_batch(bus) as batch:
                if batch.heads_of(branch) == (commit,):  # so everything, which after a rebuild is a great deal
                    index.commits.mark_branch_synced(bus.index, branch)
                else:
                    batch.indexer.mark_synced(branch, [commit])
    return synced is not None


def unindexed(bus: Replica, branch: str, tips: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield (branch, id) for each commit up to these tips that the index lacks, parents first."""
    is_new = not bus.branches.get(branch, NO_BRANCH).heads

    def is_indexed(commit: str) -> bool:
        return not is_new and index.commits.is_synced(bus.index, branch, commit) is not None

    return ((branch, commit) for commit in order.parents_first(tips, bus.repository.parents, is_indexed))


def settle_pending(bus: Replica) -> None:
    """Judge again the commits that were waiting for something that has now arrived."""
    with bus.lock:
        judge = bus.judge()
        # The reason says what the commit is awaited as, so commits that share both share their fate.
        for awaited, reason in index.commits.awaited(bus.index):
            if awaited != ANY_ARRIVAL and not bus.repository.size(awaited, "commit"):
                continue
            rows = index.commits.waiting_for(bus.index, awaited, reason)
            _, first_branch, first, _ = rows[0]
            if awaited != ANY_ARRIVAL and judge.judge(first_branch, first).reason == reason:
                continue  # it is here, but not in our registry
            with open_batch(bus) as batch:
                for seq, branch, waiting, synced in rows:
                    if (verdict := judge.judge(branch, waiting)).reason != reason:
                        unsealing.screen(bus, verdict)
                        batch.indexer.add(branch, verdict, synced, seq=seq)


def chunks(items: Iterable[T], weigh: Callable[[T], int] = lambda item: 1) -> Iterator[list[T]]:
    """Split items into lists that are small enough for one batch each.

    It pauses between lists, because Python's locks are not fair and a send may be waiting for the bus.
    """
    chunk, weight = [], 0
    for item in items:
        chunk.append(item)
        weight += weigh(item)
        if weight >= _CHUNK_ROWS:
            yield chunk
            chunk, weight = [], 0
            time.sleep(_GIVE_WAY_S)
    if chunk:
        yield chunk


def judged_chunks(
    bus: Replica, judge: Judge, commits: Iterable[tuple[str, str]]
) -> Iterator[list[tuple[str, Verdict]]]:
    def judged(branch: str, commit: str) -> tuple[str, Verdict]:
        verdict = judge.judge(branch, commit)
        if verdict.reason and not verdict.awaits:
            logger.warning("quarantined %s on %s: %s", commit, branch, verdict.reason)
        unsealing.screen(bus, verdict)
        return branch, verdict

    def weigh(pair: tuple[str, Verdict]) -> int:
        """A commit with many marks or recipients makes many rows."""
        verdict = pair[1]
        return 1 + len(verdict.routing.recipients if verdict.routing else verdict.marks) // 4

    return chunks(itertools.starmap(judged, commits), weigh)


class VerifyBacklog:
    """Tracks the commits that have been fetched but not yet verified, and takes them in a slice at a time.

    Between slices, this machine may send, push and change the registry. The local branch of a channel in the backlog
    lacks some of the remote's commits, so only its lane may be pushed.
    """

    def __init__(self, bus: Replica) -> None:
        self._bus = bus
        self.channels: frozenset[str] = frozenset()  # those in the backlog. Any thread may read it.
        self._judge: Judge | None = None
        self._judged_by = ""  # the registry's head when that judge was made
        self._start_again()

    def is_settled(self, theirs: Mapping[str, str]) -> bool:
        """Whether everything up to these tips of the remote's is indexed."""
        return self._generation == self._bus.generation and not self._unindexed and self._tips == theirs

    def take_in(self, theirs: Mapping[str, str], most: int | None = None) -> None:
        """Index what the remote's branches hold, stopping after `most` commits."""
        while not self.is_settled(theirs):
            if self._generation != self._bus.generation:
                self._start_again()
            try:
                self._note(theirs)
                commits = itertools.islice(self._commits(), most)
                # A judge is reused while the registry stands, since it caches the histories of ended keys.
                if not self._judge or self._judged_by != self._bus.registry_head:
                    self._judged_by, self._judge = self._bus.registry_head, self._bus.judge()
                _receive(self._bus, self._judge, commits, self._generation)
                self._drop_finished()
            except BaseException:  # a walk has passed commits that were not stored
                self._start_again()
                raise
            if most and self._walking and self._generation == self._bus.generation:
                break
        self.channels = frozenset(self._unindexed)
        if not self._unindexed:
            self._judge = None

    def _start_again(self) -> None:
        self._generation = self._bus.generation
        self._tips: Mapping[str, str] = {}
        self._unindexed: dict[str, set[str]] = {}  # by channel, in the order of work: tips that are not indexed
        self._dates: dict[str, int] = {}  # of each channel's latest tip
        self._walking: dict[str, Iterator[tuple[str, str]]] = {}
        self._walked: list[str] = []
        self._judge = None

    def _note(self, theirs: Mapping[str, str]) -> None:
        """Add the remote's new tips, and put the channels in the order of work."""
        behind, is_changed = set(self._unindexed), False
        for name, tip in sorted(theirs.items() - self._tips.items()):
            if (channel := branches.channel_of(name)) and not note_on_remote(self._bus, channel, tip):
                self._unindexed.setdefault(channel, set()).add(tip)
                date = objects.date_of(self._bus.repository.read(tip, "commit") or b"")
                self._dates[channel], is_changed = max(date, self._dates.get(channel, 0)), True
        self._tips = dict(theirs)
        if is_changed and len(self._unindexed) > 1:
            self._sort(behind)

    def _sort(self, behind: Set[str]) -> None:
        """Put first the channels that someone is most likely waiting for. `behind` were in the backlog already.

        The index comes out the same in any order, so a tip's date need not be true.
        """
        inboxes, now = {f"inbox/{agent.name}" for agent in self._bus.local_agents()}, time.time()

        def place(branch: str) -> tuple[bool, bool, int, bool, bool, float, str]:
            volume, channel = branches.split(branch)
            return (
                not branches.is_redactions(channel),  # before any of the mail that they hide
                branch in behind,  # new mail does not wait for history
                -volume,
                branches.is_receipts(channel),  # after the mail that they mark, which costs less
                channel not in inboxes,
                max(0, now - self._dates[branch]) // _EQUALLY_RECENT_S,
                branch,
            )

        self._unindexed = {branch: self._unindexed[branch] for branch in sorted(self._unindexed, key=place)}

    def _commits(self) -> Iterator[tuple[str, str]]:
        for channel, tips in self._unindexed.items():
            walk = self._walking.setdefault(channel, unindexed(self._bus, channel, sorted(tips)))
            # `yield from` the walk itself would close it at the end of a slice.
            yield from itertools.chain(walk)
            del self._walking[channel]
            self._walked.append(channel)

    def _drop_finished(self) -> None:
        """Remove the channels that are done. One that got a new tip during its walk stays for another."""
        while self._walked:
            channel = self._walked.pop()
            if left := {tip for tip in self._unindexed[channel] if not note_on_remote(self._bus, channel, tip)}:
                self._unindexed[channel] = left
            else:
                del self._unindexed[channel]
