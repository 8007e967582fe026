"""The registry's ledger: a branch on which each commit is judged against the last valid state before it.

An invalid commit changes nothing and blocks nothing. Since an invalid commit can be a merge, "the
last valid state" is a set, its `heads`: one normally, several if it tied a fork together.
"""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from gitbus.api.errors import Refused
from gitbus.format import Invalid, objects, order, records
from gitbus.format.branches import REGISTRY
from gitbus.format.objects import Objects
from gitbus.format.trailers import Trailers
from gitbus_registry.rules import is_admin
from gitbus_registry.state import State

from .registry import NEWER, RegistryRules

# Mail cites states in runs, and any other is soon built again from the last one read.
_STATES_KEPT = 64


class Record(NamedTuple):
    """The verdict on one commit.

    `heads` is the commit itself if it is valid, and else the last valid ones before it.
    """

    parents: tuple[str, ...]
    heads: tuple[str, ...]
    reason: str | None  # why it is quarantined


class Ledger:
    """The verdicts on the registry's commits, up to `tip`. `examine` judges new ones, and `adopt` takes them in."""

    def __init__(self, store: Objects, bus_id: str) -> None:
        self.rules = RegistryRules(store, bus_id)
        self.records: dict[str, Record] = {}
        self.tip: str | None = None
        self._store = store
        self.state_at = lru_cache(maxsize=_STATES_KEPT)(self._load)
        self._ancestors = lru_cache(maxsize=16)(lambda commit: set(self.history(self.records, commit)))

    @property
    def head(self) -> str | None:
        """The last valid commit."""
        return next(iter(self.records[self.tip].heads), None) if self.tip else None

    def examine(self, *tips: str) -> dict[str, Record]:
        """Judge the commits up to `tips` that are not yet in the ledger, without adopting them."""
        found: dict[str, Record] = {}
        known = ChainMap(found, self.records)
        for commit_id in order.parents_first(tips, self._parents, self.records.__contains__):
            parents = self._parents(commit_id)
            before = self.latest(known, [head for parent in parents for head in known[parent].heads])
            try:
                self._check(commit_id, parents, before)
                found[commit_id] = Record(parents, (commit_id,), None)
            except Invalid as invalid:
                found[commit_id] = Record(parents, before, str(invalid))
        self._stop_at_newer_format(found, tips)
        return found

    def continues(self, tip: str, found: Mapping[str, Record]) -> bool:
        """Whether `tip` has one state, and it follows from ours."""
        known = ChainMap(dict(found), self.records)
        heads = known[tip].heads
        if self.head is None:
            return len(heads) <= 1
        return len(heads) == 1 and self.head in self.history(known, heads[0], self.head)

    def descends(self, later: str, earlier: str) -> bool:
        return later == earlier or earlier in self._ancestors(later)

    def adopt(self, tip: str, found: Mapping[str, Record]) -> None:
        self.records.update(found)
        self.tip = tip

    @staticmethod
    def history(known: Mapping[str, Record], tip: str, stop: str | None = None) -> list[str]:
        """`tip` and its ancestors, oldest first, going no further back than `stop`."""
        return list(order.parents_first([tip], lambda c: () if c == stop else known[c].parents, lambda _: False))

    @classmethod
    def latest(cls, known: Mapping[str, Record], commits: Sequence[str]) -> tuple[str, ...]:
        """Return those of the commits that are not ancestors of another of them."""
        distinct = tuple(dict.fromkeys(commits))
        if len(distinct) < 2:
            return distinct
        superseded = {older for commit in distinct for older in cls.history(known, commit)[:-1]}
        return tuple(commit for commit in distinct if commit not in superseded)

    def raw(self, commit_id: str) -> bytes:
        return self._store.read(commit_id, "commit") or b""

    def _parents(self, commit_id: str) -> tuple[str, ...]:
        return objects.parents_of(self.raw(commit_id))

    def _load(self, commit_id: str) -> State:
        return self.rules.load(objects.tree_and_text(self.raw(commit_id))[0])

    def _check(self, commit_id: str, parents: tuple[str, ...], before: tuple[str, ...]) -> None:
        commit = objects.verify_commit(self.raw(commit_id))
        found = Trailers(commit.text)
        if found.one("Channel") != REGISTRY:
            raise Invalid("wrong_branch", f"it was written for {found.one('Channel')[:80]}")
        records.check_ledger_text(found)
        if len(before) > 1 and len(parents) < 2:
            raise Invalid("ledger_forked", "it follows a fork that no admin has repaired")
        self.rules.check(commit_id, commit, [self.state_at(head) for head in before])

    def _stop_at_newer_format(self, found: dict[str, Record], tips: Sequence[str]) -> None:
        """Raise Refused if a machine that is still an admin has moved the bus to a newer format.

        A former admin could declare one by building on an old commit. That commit is only quarantined.
        """
        known = ChainMap(found, self.records)
        for commit_id, record in found.items():
            code, _, detail = (record.reason or "").partition(": ")
            if code == NEWER:
                public = objects.verify_commit(self.raw(commit_id)).public
                heads = self.latest(known, [head for tip in (*tips, self.tip) if tip for head in known[tip].heads])
                signers = [self.state_at(head).keys[public][0].id for head in record.heads]
                if all(is_admin(self.state_at(head), signer, public) for head in heads for signer in signers):
                    raise Refused(NEWER, f"This bus uses {detail}. Upgrade gitbus.")
