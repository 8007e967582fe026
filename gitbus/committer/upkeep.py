"""Keeps the repository compact, in the background. Reads slow down as packs pile up."""

import contextlib
import glob
import os
import time
from pathlib import Path

from gitbus.store import durable
from gitbus.store.pruning import PACKING_OPTIONS
from gitbus.store.repository import Repository
from gitbus.sync.transport import git

_MOST_PACKS = 100
# Git's own estimate: one of the 256 directories stands for all.
_MOST_LOOSE_PER_DIRECTORY = 12
_MOST_LOOSE_REFS = 50
_RESTING_S = 5
_ABANDONED_S = 3600


def tidy(repository: Repository) -> None:
    root = Path(repository.path)
    packs = sum(name.endswith(".idx") for name in os.listdir(root / "objects/pack"))
    loose = len(glob.glob("objects/17/*", root_dir=root))
    if packs > _MOST_PACKS or loose > _MOST_LOOSE_PER_DIRECTORY:
        _remove_abandoned_files(root / "objects/pack")
        # A geometric repack ignores reachability, so it cannot drop a commit whose ref has yet to move.
        options = [*PACKING_OPTIONS, "-c", "repack.writeBitmaps=false"]
        with repository.packing:
            _run(repository, *options, "repack", "-d", "-n", "-q", "--geometric=2")
        repository.flush_packs()
        repository.reopen()
    if _has_many_resting_refs(root):
        # Git removes the loose refs without flushing the name of packed-refs, so the first pass removes none.
        for prune in ("--no-prune", "--prune"):
            _run(repository, "pack-refs", "--all", prune)
            durable.flush_path(repository.path)


def _has_many_resting_refs(root: Path) -> bool:
    """Every fetch and push reads each loose ref. Packing a busy one gains nothing: its next move unpacks it."""
    loose = [os.path.join(folder, name) for folder, _, names in os.walk(root / "refs") for name in names]
    with contextlib.suppress(FileNotFoundError):  # a lock, or a deleted lane: look again next time
        if len(loose) > _MOST_LOOSE_REFS:
            refs = (path for path in loose if not path.endswith(".lock"))
            return sum(abs(time.time() - os.path.getmtime(path)) > _RESTING_S for path in refs) > _MOST_LOOSE_REFS
    return False


def _run(repository: Repository, *arguments: str) -> None:
    outcome = git.run(repository.path, *arguments, silence_s=_ABANDONED_S)
    if outcome.status:
        raise OSError(outcome.stderr.strip())


def _remove_abandoned_files(packs: Path) -> None:
    """A fetch or repack that was killed leaves temporary files, and a killed committer a pack without index."""
    for file in packs.iterdir():
        unfinished = "tmp" in file.name or (file.suffix == ".pack" and not file.with_suffix(".idx").exists())
        with contextlib.suppress(FileNotFoundError):
            if unfinished and time.time() - file.stat().st_mtime > _ABANDONED_S:
                file.unlink()
