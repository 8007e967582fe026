"""A volume's archive: a git bundle of its branches and the registry, which stock git can clone."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gitbus.api.errors import NotStored, Refused
from gitbus.api.protocol import Json
from gitbus.format import branches
from gitbus.format.branches import REGISTRY
from gitbus.log import audit
from gitbus.log.bus import Bus
from gitbus.store import durable, git_program, repository
from gitbus.store.repository import HEADS, Repository
from gitbus.trust.ledger import Ledger
from gitbus_registry import drops
from gitbus_registry.state import State

from . import listing


class Archive(NamedTuple):
    sha256: str
    tips: dict[str, str]  # of the volume's branches


def write(bus: Bus, volume: int, path: str) -> Archive:
    """Write a volume's bundle, unpack it once to see that it is whole, and only then give it its name."""
    draft = f"{path}.partial"
    try:
        for leftover in (draft, f"{draft}.lock"):
            durable.remove(leftover)
        names = [HEADS + name for name in (REGISTRY, *listing.tips_of(bus, volume))]
        git_program.output(bus.repository.path, "bundle", "create", "--quiet", draft, "--stdin", lines=names)
        with _unpacked(draft, bus.repository.scratch) as copy:
            tips = copy.refs(HEADS)
        durable.flush_path(draft)
        os.rename(draft, path)
        durable.flush_path(os.path.dirname(path))
    except OSError as error:
        raise NotStored("archive_failed", f"Cannot write {path}: {error}. Nothing was dropped.") from None
    finally:
        with contextlib.suppress(OSError):
            durable.remove(draft)
    del tips[REGISTRY]
    return Archive(sha256_of(path), tips)


def check_place(bus: Bus, volume: int, path: str) -> None:
    """Refuse a path that cannot be written, or that holds anything but an earlier try at this very archive."""
    if not (os.path.isabs(path) and os.path.isdir(os.path.dirname(path))):
        raise Refused("bad_archive", f"Cannot write {path}: its directory does not exist.")
    if os.path.lexists(path):
        heads = _heads(bus.repository.path, path) if os.path.isfile(path) else {}
        is_ours = heads.pop(REGISTRY, None) in bus.registry.records
        if not (is_ours and all(branches.volume_of(name) == volume for name in heads)):
            raise Refused("exists", f"{path} exists, and is not an archive of volume {volume}. Choose another name.")


def sha256_of(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def verify(path: str, bus_id: str | None, own: str | None, advance: Callable[[int], None]) -> Json:
    """Audit an archive, and compare it with the record of its drop in `own`, this machine's repository."""
    with contextlib.ExitStack() as cleanup:
        try:
            copy = cleanup.enter_context(_unpacked(path, None))
        except OSError as error:
            raise Refused("bad_archive", f"{path} is not a whole git bundle: {error}") from None
        report, tips = audit.audit(copy.path, bus_id, advance), copy.refs(HEADS)
    registry_tip = tips.pop(REGISTRY, "")
    state = _state_in(own, report["bus"]) if own else None
    recorded = [drops.read(state, volume) for volume in range(1, state.dropped + 1)] if state else []
    digest = sha256_of(path)
    found = next((drop for drop in recorded if (drop.archive, drop.tips) == (digest, tips)), None)
    if state and not found:
        reason = "not_recorded: the registry records no drop with this file's hash and tips"
        report["findings"].append({"commit": registry_tip, "branch": REGISTRY, "reason": reason})
    archive = {"sha256": digest, "volume": found and found.volume, "recorded": bool(found) if state else None}
    return {**report, "ok": not report["findings"], "archive": archive}


def _state_in(path: str, bus_id: str) -> State | None:
    """Return the latest state of a repository's registry, if it is that of this bus."""
    with contextlib.closing(Repository(path)) as store:
        ledger = Ledger(store, bus_id)
        if tip := store.ref(HEADS + REGISTRY):
            ledger.adopt(tip, ledger.examine(tip))
        return ledger.state_at(ledger.head) if ledger.head else None


def _heads(repository: str, bundle: str) -> dict[str, str]:
    try:
        lines = git_program.output(repository, "bundle", "list-heads", bundle).splitlines()
    except OSError:
        return {}
    return {name.removeprefix(HEADS): tip for tip, _, name in (line.partition(" ") for line in lines)}


@contextlib.contextmanager
def _unpacked(bundle: str, inside: str | None) -> Iterator[Repository]:
    """Fetch a bundle into a new repository. Git then checks every object's hash, and that none is missing."""
    with tempfile.TemporaryDirectory(prefix="gitbus-archive-", dir=inside) as folder:
        repository.create_bare(folder, {})
        # A user's own rule may forbid paths as remotes.
        allowed = ("-c", "protocol.file.allow=always")
        git_program.output(folder, *allowed, "fetch", "--quiet", os.path.abspath(bundle), f"{HEADS}*:{HEADS}*")
        with contextlib.closing(Repository(folder)) as copy:
            yield copy
