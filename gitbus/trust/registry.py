"""Applies the registry's rules to commits."""

from collections import ChainMap
from collections.abc import Sequence
from functools import lru_cache

from gitbus.errors import Refused
from gitbus.format import Invalid, objects
from gitbus.format.branches import REGISTRY
from gitbus.format.objects import Commit, Objects
from gitbus_registry import documents, policy, rules
from gitbus_registry.entries import KeyHolder, Machine
from gitbus_registry.errors import RegistryError
from gitbus_registry.state import ALLOWED_SIGNERS, State

from .ledger import Ledger, Record

_NEWER = "upgrade_needed"
_MAX_FILES = 50_000
_MAX_BYTES = 64 * 1024 * 1024


def signer_of(commit: Commit, state: State) -> KeyHolder:
    """Who signed, provided that the key is in force and is the author's own."""
    if commit.public not in state.keys:
        raise Invalid("unknown_key", "it is signed with a key that the registry does not list")
    holder, key = state.keys[commit.public]
    if (commit.name, commit.email) != (holder.name, key.principal):
        raise Invalid("wrong_author", f"it names {commit.email[:140]} but is signed by {key.principal}")
    if key.ended:
        raise Invalid("key_ended", f"the key of {key.principal} had ended")
    return holder


class RegistryRules:
    def __init__(self, store: Objects, bus_id: str) -> None:
        self._store = store
        self._bus_id = bus_id
        self._entry_blob = lru_cache(maxsize=8192)(self._blob)
        # Each state is needed twice in a row: to be judged, then to judge the next.
        self._list = lru_cache(maxsize=2)(lambda tree: objects.list_tree(store, tree, _MAX_FILES))
        self._recent_state = lru_cache(maxsize=2)(self._load)

    def load(self, tree: str) -> State:
        return self._recent_state(tree)

    def _load(self, tree: str) -> State:
        try:
            return State(self._files(tree))
        except RegistryError as error:
            raise Invalid(error.code, error.message) from None

    def check(self, commit_id: str, commit: Commit, before: Sequence[State]) -> None:
        try:
            if not before:
                if commit_id != self._bus_id or commit.parents:
                    raise Invalid("other_bus", "it does not descend from this bus's first commit")
                self._check_format(commit.tree)
                state = self.load(commit.tree)
                signer_of(commit, state)
                rules.check_first(state, commit.public)
                return
            signer = signer_of(commit, next((s for s in before if commit.public in s.keys), before[0]))
            if len(before) == 1 and isinstance(signer, Machine) and signer.admin:
                self._check_format(commit.tree)
            if len(commit.parents) > 1:
                rules.check_repair(before, self.load(commit.tree), signer, commit.public)
            else:
                rules.check_change(before[0], self.load(commit.tree), signer)
        except RegistryError as error:
            raise Invalid(error.code, error.message) from None

    def _check_format(self, tree: str) -> None:
        blob = self._list(tree).get(policy.PATH)
        found = policy.format_of(self._entry_blob(blob, documents.MAX_BYTES)) if blob else 0
        if found > policy.FORMAT:
            raise Invalid(_NEWER, f"format {found}, and this gitbus reads up to {policy.FORMAT}")

    def _files(self, tree: str) -> dict[str, bytes]:
        files, room = {}, _MAX_BYTES
        for path, blob in self._list(tree).items():
            derived = path == ALLOWED_SIGNERS
            files[path] = self._blob(blob, room) if derived else self._entry_blob(blob, documents.MAX_BYTES)
            room -= len(files[path])
            if room < 0:
                raise Invalid("too_large", f"the registry is over {_MAX_BYTES} bytes")
        return files

    def _blob(self, blob: str, most: int) -> bytes:
        size = self._store.size(blob, "blob")
        if size is None:
            raise Invalid("bad_tree", f"the registry file {blob} is missing")
        if size > most:
            raise Invalid("too_large", f"a registry file is over {most} bytes")
        return self._store.read(blob, "blob") or b""


class _Registry(Ledger[State]):
    def examine(self, *tips: str) -> dict[str, Record]:
        """Stops at a newer format, unless a former admin declares it by building on an old commit."""
        found = super().examine(*tips)
        known = ChainMap(found, self.records)
        for commit_id, record in found.items():
            code, _, detail = (record.reason or "").partition(": ")
            if code == _NEWER:
                public = objects.verify_commit(self.raw(commit_id)).public
                heads = self.latest(known, [head for tip in (*tips, self.tip) if tip for head in known[tip].heads])
                signers = [self.state_at(head).keys[public][0].id for head in record.heads]
                if all(rules.is_admin(self.state_at(head), signer, public) for head in heads for signer in signers):
                    raise Refused(_NEWER, f"This bus uses {detail}. Upgrade gitbus.")
        return found


def registry_ledger(store: Objects, bus_id: str) -> Ledger[State]:
    return _Registry(REGISTRY, store, RegistryRules(store, bus_id))
