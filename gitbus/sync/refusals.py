"""Finds the message that makes the remote refuse a branch, and keeps it out of later pushes.

A refused push is repeated with half of its messages, until one stands alone. That one, and whatever builds on it, stays
in the local branch, but the planner is shown the branch without them. Now and then a refused message is offered again.
"""

import time
from collections.abc import Callable, Collection, Mapping
from itertools import islice

from gitbus.format import branches, objects, records
from gitbus.format.objects import EMPTY_TREE
from gitbus.log import index, waiting
from gitbus.log.bus import Bus
from gitbus.log.index.branches import Branch

from .health import Health

_FIRST_PAUSE_S = 10.0
_LONGEST_PAUSE_S = 300.0
# Each costs a push, and a rule against a whole branch may have refused hundreds.
_MOST_RETRIED_AT_ONCE = 10

_Row = tuple[str, str, str, str | None]  # an unsynced commit's id, branch, parents and cause


class Refusals:
    """Callers of the methods that change it hold the syncer's `access`."""

    def __init__(self, bus: Bus, health: Health) -> None:
        self._bus = bus
        self._health = health
        self._suspects: dict[str, list[str]] = {}  # by branch: the messages of a push that was refused, oldest first
        self._to_retry: list[str] = []
        self._merges: dict[str, tuple[object, str]] = {}  # by branch: what a merge was made from, and its id
        self._told_of: Collection[str] = ()
        # Tells the senders of waiting mail, and returns whether it could. The committer sets it.
        self.tell: Callable[[], bool] = lambda: True
        self.steps = 0  # rises with each answer after which there may be more to push
        bus.refused = tuple(health.refused)

    def waiting(self) -> dict[str, str]:
        """Map each commit that cannot be pushed to the refused message that it is, or builds on."""
        return waiting.behind(self._bus.index, self._bus.refused)

    def listed(self) -> dict[str, tuple[str, str]]:
        """Return the branch of each refused message and the remote's reason, oldest first."""
        refused = self._health.refused
        unsynced = index.commits.unsynced(self._bus.index) if refused else ()
        return {commit: (branch, refused[commit]) for commit, branch, *_ in unsynced if commit in refused}

    def waiting_branches(self) -> set[str]:
        held = self.waiting()
        unsynced = index.commits.unsynced(self._bus.index) if held else ()
        return {branch for commit, branch, *_ in unsynced if commit in held}

    def retry_now(self) -> None:
        """Offer again those that were tried longest ago."""
        self._to_retry = list(islice(self._health.refused, _MOST_RETRIED_AT_ONCE))

    def retry_in_s(self) -> float:
        if self._to_retry or not self._health.refused:
            return float("inf")
        return self._health.refused_at + self._health.refused_pause_s - time.time()

    def forget(self) -> None:
        self._suspects, self._to_retry = {}, []
        self._save({})

    def forget_merges(self) -> None:
        """After pruning, since no ref holds them."""
        self._merges = {}

    def tend(self) -> None:
        """Before a plan: drop what has synced or been withdrawn, start a retry that is due, and tell senders."""
        if not self._health.refused:
            return
        held = self.waiting()
        self._save({commit: why for commit, why in self._health.refused.items() if commit in held})
        # The second test is for a clock that was set back.
        if not self._to_retry and (self.retry_in_s() <= 0 or self._health.refused_at > time.time()):
            self._to_retry = list(islice(self._health.refused, 1))
        if held.keys() != self._told_of and self.tell():
            self._told_of = held.keys()

    def sendable(self) -> tuple[dict[str, Branch], set[str]]:
        """Return the channels as they may be pushed, and those in which the remote lacks some of that."""
        bus = self._bus
        with bus.lock:
            ours = dict(bus.branches)
            if not (bus.refused or self._suspects):
                return ours, index.commits.unsynced_branches(bus.index)
            rows = index.commits.unsynced(bus.index)
            left_out = self._left_out(rows)
            for name in {branch for commit, branch, *_ in rows if commit in left_out}:
                heads = tuple(waiting.heads_without(bus.index, name, ours[name].heads, left_out))
                ours[name] = Branch(heads, self._merge(name, heads) if heads[1:] else next(iter(heads), None))
            return ours, {branch for commit, branch, *_ in rows if commit not in left_out}

    def taken(self, branch: str, tip: str) -> None:
        """Note a push that the remote took, before its commits are marked as synced."""
        self.steps += branch in self._suspects
        if self._bus.refused and (passed := set(self._carried(branch, tip)) & set(self._bus.refused)):
            self.steps += 1
            self._save({commit: why for commit, why in self._health.refused.items() if commit not in passed})
            self.retry_now()  # the rule may be gone

    def rejected(self, branch: str, tip: str, reason: str) -> bool:
        """Note a push that the remote refused. Returns False if it held no message that could be to blame."""
        is_mail = branches.is_channel(branch) and branches.carries_mail(branch)
        carried = self._carried(branch, tip) if is_mail else []
        if not carried:
            return False
        self.steps += 1
        if carried[1:]:
            self._suspects[branch] = carried
            return True
        [message], health = carried, self._health
        self._suspects.pop(branch, None)
        self._to_retry = [commit for commit in self._to_retry if commit != message]
        longer_s = min(2 * health.refused_pause_s, _LONGEST_PAUSE_S)
        health.refused_pause_s = longer_s if message in health.refused else _FIRST_PAUSE_S
        health.refused_at = time.time()
        self._save({commit: why for commit, why in health.refused.items() if commit != message} | {message: reason})
        health.save()
        self._bus.events.publish()
        return True

    def _left_out(self, unsynced: list[_Row]) -> set[str]:
        """Return what the next push must not carry. A retry goes alone on its branch, and suspects go by halves."""
        held = self.waiting()
        only = {branch: {commit} for commit, branch in self._retries(unsynced, held)[::-1]}
        retried = {commit for some in only.values() for commit in some}
        free = {commit for commit, *_ in unsynced if commit not in held}
        for branch, suspects in list(self._suspects.items()):
            if left := [commit for commit in suspects if commit in free]:
                only.setdefault(branch, set(left[: max(1, len(left) // 2)]))
            else:
                del self._suspects[branch]
        later = (c for c, its, parents, _ in unsynced if its in only and c not in only[its] and " " not in parents)
        return {*held, *waiting.behind(self._bus.index, later, replies=False)} - retried

    def _retries(self, unsynced: list[_Row], held: Collection[str]) -> list[tuple[str, str]]:
        """Return (id, branch) for the retries that can go. One that waits for other mail too loses its turn."""
        here = {commit for commit, *_ in unsynced}
        ready = {
            commit: branch
            for commit, branch, parents, cause in unsynced
            if commit in held and cause not in held and here.isdisjoint(parents.split())
        }
        if passed_over := [commit for commit in self._to_retry if commit not in ready]:
            self._to_retry = [commit for commit in self._to_retry if commit in ready]
            self._health.refused_at = time.time()
            self._save(dict(sorted(self._health.refused.items(), key=lambda item: item[0] in passed_over)))
        return [(commit, ready[commit]) for commit in self._to_retry]

    def _carried(self, branch: str, tip: str) -> list[str]:
        """Return the messages that a push of this tip brings to the remote, oldest first."""
        unsynced = [row for row in index.commits.unsynced(self._bus.index) if row[1] == branch]
        reached = {tip, *self._bus.repository.parents(tip)}  # the tip may be a merge that is not indexed
        for commit, _, parents, _ in reversed(unsynced):
            if commit in reached:
                reached.update(parents.split())
        return [commit for commit, _, parents, _ in unsynced if commit in reached and " " not in parents]

    def _merge(self, branch: str, heads: tuple[str, ...]) -> str:
        """Return a merge of these heads. No ref holds it until the remote has it."""
        bus = self._bus
        made_from = (heads, bus.registry_head)
        if branch not in self._merges or self._merges[branch][0] != made_from:
            text = records.merge_text(branch, bus.registry_head)
            commit = objects.make_commit(bus.keys.signer(bus.machine), int(time.time()), EMPTY_TREE, heads, text)
            bus.repository.write([objects.make("tree", b""), commit])
            self._merges[branch] = (made_from, commit.id)
        return self._merges[branch][1]

    def _save(self, refused: Mapping[str, str]) -> None:
        if list(refused.items()) != list(self._health.refused.items()):
            self._health.refused, self._bus.refused = dict(refused), tuple(refused)
            self._health.save()
