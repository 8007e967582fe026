"""Reads the registry's states from git trees, and applies the registry's rules to commits.

A state is built from the last one that was read, so reading it costs in proportion to their difference. If that meets a
fault, the tree is read whole: a verdict never depends on what was read before.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from gitbus.format import Invalid, objects
from gitbus.format.objects import Commit, Objects
from gitbus.format.tree_changes import TreeChanges
from gitbus_registry import documents, policy, rules
from gitbus_registry.entries import KeyHolder, Machine
from gitbus_registry.errors import RegistryError
from gitbus_registry.files import ALLOWED_SIGNERS, Files, signers_path
from gitbus_registry.state import State

NEWER = "upgrade_needed"
_DEPTH = {1: 1, 2: 2}  # of folders, by format
_MOST_ROOT_BYTES = 15_000_000


def signer_of(commit: Commit, state: State) -> KeyHolder:
    """Return who signed a commit. Raises Invalid unless the key is in force, and is the author's own."""
    if commit.public not in state.keys:
        raise Invalid("unknown_key", "it is signed with a key that the registry does not list")
    holder, key = state.keys[commit.public]
    if (commit.name, commit.email) != (holder.name, key.principal):
        raise Invalid("wrong_author", f"it names {commit.email[:140]} but is signed by {key.principal}")
    if key.ended:
        raise Invalid("key_ended", f"the key of {key.principal} had ended")
    return holder


@contextlib.contextmanager
def _as_invalid() -> Iterator[None]:
    try:
        yield
    except RegistryError as error:
        raise Invalid(error.code, error.message) from None


class RegistryRules:
    def __init__(self, store: Objects, bus_id: str) -> None:
        self._store = store
        self._bus_id = bus_id
        self._entry_blob = lru_cache(maxsize=8192)(self._blob)
        self._changes = TreeChanges(store)
        self._last: tuple[str, State] | None = None  # with its tree

    def load(self, tree: str) -> State:
        """Return the state in a tree that has been judged valid. Its allowed_signers is not read."""
        with _as_invalid():
            return self._read(tree, with_signers=False)

    def check(self, commit_id: str, commit: Commit, before: Sequence[State]) -> None:
        """Raise Invalid unless a commit may follow the states `before` it.

        With none, it must be the bus's first commit. With several parents it is a repair, and otherwise a change.
        """
        with _as_invalid():
            if not before:
                if commit_id != self._bus_id or commit.parents:
                    raise Invalid("other_bus", "it does not descend from this bus's first commit")
                state = self._read_unjudged(commit.tree, may_set_format=True)
                signer_of(commit, state)
                rules.check_first(state, commit.public)
                return
            signer = signer_of(commit, next((s for s in before if commit.public in s.keys), before[0]))
            by_admin = len(before) == 1 and isinstance(signer, Machine) and signer.admin
            state = self._read_unjudged(commit.tree, may_set_format=by_admin)
            if len(commit.parents) > 1:
                rules.check_repair(before, state, signer, commit.public)
            else:
                rules.check_change(before[0], state, signer)

    def _read_unjudged(self, tree: str, may_set_format: bool) -> State:
        try:
            return self._read(tree, with_signers=True)
        except (Invalid, RegistryError):
            # A newer format explains whatever could not be read.
            if may_set_format and (found := self._format_of(tree)) > policy.FORMAT:
                raise Invalid(NEWER, f"format {found}, and this gitbus reads up to {policy.FORMAT}") from None
            raise

    def _format_of(self, tree: str) -> int:
        blob = objects.blob_in(self._store, tree, policy.PATH, _MOST_ROOT_BYTES)
        return policy.format_of(self._entry_blob(blob, documents.MAX_BYTES)) if blob else 0

    def _read(self, tree: str, with_signers: bool) -> State:
        # A format that is unknown is refused once its files have been read.
        format, last, files = min(max(self._format_of(tree), 1), policy.FORMAT), self._last, None
        depth, room = _DEPTH[format], rules.ROOM[format]
        if last and last[1].format == format:
            with contextlib.suppress(Invalid):
                files = self._files(last[1].given, self._changes.between(last[0], tree, depth), room, with_signers)
        if files is None:
            files = self._files(Files(), objects.list_tree(self._store, tree, room.files, depth), room, with_signers)
        state = State(files, like=last[1] if last else None)
        self._last = (tree, state)
        return state

    def _files(self, known: Files, blobs: Mapping[str, str | None], room: rules.Room, with_signers: bool) -> Files:
        """Return the known files with these blobs added, and without those that are None."""
        changes: dict[str, bytes | None] = dict.fromkeys(blobs)
        free = room.bytes - known.size + sum(len(known.get(path, b"")) for path in blobs)
        for path, blob in blobs.items():
            if blob and (with_signers or path != ALLOWED_SIGNERS):
                derived = path == signers_path(path)
                changes[path] = data = (
                    self._blob(blob, free) if derived else self._entry_blob(blob, documents.MAX_BYTES)
                )
                if (free := free - len(data)) < 0:
                    raise Invalid("too_large", f"the registry is over {room.bytes} bytes")
        files = known.changed(changes)
        if len(files) > room.files:
            raise Invalid("bad_tree", "the tree holds too many files")
        return files

    def _blob(self, blob: str, most: int) -> bytes:
        size = self._store.size(blob, "blob")
        if size is None:
            raise Invalid("bad_tree", f"the registry file {blob} is missing")
        if size > most:
            raise Invalid("too_large", f"a registry file is over {most} bytes")
        return self._store.read(blob, "blob") or b""
