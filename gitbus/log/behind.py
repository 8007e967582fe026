"""Indexes the local branches whose refs are ahead of the index, as after a crash or when the index is new.

Such a branch is in `bus.behind` until it is indexed up to its ref, and the index notes that, so work that is cut short
goes on at the next start. Meanwhile a batch adds new mail to the ref alone, and it is indexed here after the rest.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from gitbus.format import branches, objects
from gitbus.trust.judge import Judge, Verdict
from gitbus_registry.entries import Agent

from . import index, intake
from .batch import open_batch
from .replica import Replica

# How far below a branch's tip to look for a clock to follow.
_MOST_FOR_CLOCK = 100

_Chunk = list[tuple[str, Verdict]]


def note(bus: Replica, names: Iterable[str]) -> None:
    """Record that these branches are behind, and no others."""
    bus.behind = frozenset(names)
    if bus.behind:
        with open_batch(bus):
            index.branches.begin_catching_up(bus.index, bus.behind)


def catch_up(bus: Replica, first: Callable[[], Iterable[str]] = tuple) -> None:
    """Index every branch that is behind, locking the bus for one chunk at a time.

    Before each chunk, `first` names the branches that somebody is waiting for. They take turns, so that a short one
    does not wait for a long one.
    """
    judge, walks, turns = bus.judge(), dict[str, Iterator[_Chunk]](), Counter[str]()
    for usual in sorted(bus.behind):
        while usual in bus.behind:
            branch = min(bus.behind.intersection(first()), key=turns.__getitem__, default=usual)
            turns[branch] += 1
            if branch not in walks:
                walks[branch] = _chunks(bus, judge, branch)
            if (chunk := next(walks[branch], None)) is None:
                _finish(bus, judge, branch)
            else:
                _store(bus, branch, chunk)


def follow_clocks(bus: Replica) -> None:
    """Set the clock from each branch's latest mail, so that new mail sorts after what is not indexed yet."""
    judge = bus.judge()

    def tells_nothing(branch: str, commit: str, raw: bytes) -> bool:
        batch.follow_clock(verdict := judge.judge(branch, commit))
        return not verdict.message or verdict.message.clock > batch.clock

    with open_batch(bus) as batch:
        _walk_back(bus, tells_nothing, _MOST_FOR_CLOCK)


def send_dates(bus: Replica, sender: Agent, since: float, most: int) -> list[int]:
    """Return the dates of an agent's latest messages that are not indexed yet, leaving out what it imported."""
    judge, dates = bus.judge(), []

    def is_recent(branch: str, commit: str, raw: bytes) -> bool:
        date = objects.date_of(raw)
        if date >= since and objects.author_of(raw) == sender.name:
            verdict = judge.judge(branch, commit)
            if verdict.message and verdict.sender and verdict.sender.id == sender.id and not verdict.message.imported:
                dates.append(date)
        return date >= since

    _walk_back(bus, is_recent, most)
    return dates


def _walk_back(bus: Replica, visit: Callable[[str, str, bytes], bool], most: int) -> None:
    """Visit up to `most` unindexed commits of each mail branch, from its ref. `visit` says whether to go past one."""
    is_indexed = partial(index.commits.is_synced, bus.index)
    for branch in filter(branches.carries_mail, bus.behind):
        found = [ref] if (ref := bus.branches[branch].ref) else []
        seen = set(found)
        for commit in found:
            raw = bus.repository.read(commit, "commit") or b""
            if is_indexed(branch, commit) is None and visit(branch, commit, raw) and len(found) < most:
                found += (parents := [parent for parent in objects.parents_of(raw) if parent not in seen])
                seen.update(parents)


def _chunks(bus: Replica, judge: Judge, branch: str) -> Iterator[_Chunk]:
    ref = bus.branches[branch].ref
    return intake.judged_chunks(bus, judge, intake.unindexed(bus, branch, [ref] if ref else []))


def _store(bus: Replica, branch: str, chunk: _Chunk) -> None:
    with open_batch(bus) as batch:
        if branch in bus.behind:  # otherwise another thread has reloaded the index, which finishes every branch
            batch.catching_up.add(branch)
            for _, verdict in chunk:
                batch.add(branch, verdict)


def _finish(bus: Replica, judge: Judge, branch: str) -> None:
    """Index what was sent during the walk, and merge back any mail that was cut from the branch.

    The bus stays locked, or a busy sender could keep the branch ahead for ever.
    """
    with bus.lock:
        for chunk in _chunks(bus, judge, branch):
            _store(bus, branch, chunk)
        with open_batch(bus) as batch:
            if not bus.is_member:  # it has no key to merge with
                batch.catching_up.add(branch)
            batch.heads[branch] = batch.heads_of(branch)
            index.branches.finish_catching_up(bus.index, branch)
        bus.behind -= {branch}
