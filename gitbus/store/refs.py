"""Moves refs by compare-and-swap, with git's own lock files, flushing a whole batch together."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from gitbus.format.trailers import COMMIT_ID

from . import durable

# Git holds a ref's lock for milliseconds. One this old has lost its owner.
_STALE_LOCK_S = 2.0


class Move(NamedTuple):
    old: str | None
    new: str


class RefMoved(Exception):
    """Something other than the committer changed a ref."""


@contextlib.contextmanager
def moving(root: str, moves: Mapping[str, Move], current: Callable[[str], str | None]) -> Iterator[None]:
    """Every ref is locked, checked and written before any moves, so a full disk moves none.

    The body stores what they will name, while their lock files are being flushed.
    """
    locked: list[str] = []
    try:
        for ref, (old, new) in moves.items():
            _lock(f"{root}/{ref}", new)
            locked.append(f"{root}/{ref}")
            if current(ref) != old:
                raise RefMoved(ref)
        with durable.flushing([f"{path}.lock" for path in locked]):
            yield
        directories = {os.path.dirname(path) for path in locked}
        while locked:
            os.rename(f"{locked[-1]}.lock", locked[-1])
            locked.pop()
    finally:
        for path in locked:
            durable.remove(f"{path}.lock")
    try:
        durable.flush_paths(directories)
    except FileNotFoundError:  # some have been packed already, and their emptied directory removed
        for directory in (root, *directories):
            with contextlib.suppress(FileNotFoundError):
                durable.flush_path(directory)


def _lock(path: str, new: str) -> None:
    patience = time.monotonic() + _STALE_LOCK_S
    while True:
        try:
            return durable.write_new(f"{path}.lock", f"{new}\n".encode(), 0o644, flushed=False)
        except FileNotFoundError:  # a new kind of branch, or packing refs removed the empty directory
            with contextlib.suppress(FileNotFoundError):  # it has now removed the volume's directory above that
                durable.make_directory(os.path.dirname(path))
        except FileExistsError:
            if time.monotonic() > patience:
                durable.remove(f"{path}.lock")
            time.sleep(0.002)


def clear_stale_locks(root: str) -> None:
    """Run by a new committer. An empty, fresh lock may belong to someone's `git gc`, so it stays."""
    for lock in [*Path(root).glob("*.lock"), *_locks_under(f"{root}/refs")]:
        with contextlib.suppress(FileNotFoundError):
            found = lock.stat()
            ours = lock.name != "packed-refs.lock" and (found.st_size or "refs/remotes/" in str(lock))
            if ours or abs(time.time() - found.st_mtime) > _STALE_LOCK_S:
                lock.unlink()
    if not os.path.exists(f"{root}/packed-refs.lock"):
        durable.remove(f"{root}/packed-refs.new")


def clear_old_locks(directory: str) -> None:
    for lock in _locks_under(directory):
        with contextlib.suppress(FileNotFoundError):
            if abs(time.time() - lock.stat().st_mtime) > _STALE_LOCK_S:
                lock.unlink()


def drop_unfinished(directory: str, exists: Callable[[str], bool]) -> None:
    """A power cut can leave a tracking ref empty, or ahead of its pack. Git would then fail every fetch."""
    for ref in _files(directory):
        with contextlib.suppress(FileNotFoundError):
            target = ref.read_text(errors="replace").strip()
            if ref.suffix != ".lock" and not (COMMIT_ID.fullmatch(target) and exists(target)):
                ref.unlink()


def _locks_under(directory: str) -> list[Path]:
    return [path for path in _files(directory) if path.suffix == ".lock"]


def _files(directory: str) -> list[Path]:
    """Unlike `Path.rglob`, this survives a `git gc` that removes a folder meanwhile."""
    return [Path(folder, name) for folder, _, names in os.walk(directory) for name in names]
