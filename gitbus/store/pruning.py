"""Removes every object that no ref reaches, while the repository stays in use.

`git gc --prune=now` is not safe beside a writer, and would hold one up for as long as it runs. So all that is reachable
is first packed with no lock held. Writers stop only while the little that has come since is packed too, and every
other file of objects is deleted.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from . import durable, git_program
from .repository import Repository

# They leave most of the machine, and of its memory, to the mail.
PACKING_OPTIONS = ("-c", "pack.threads=1", "-c", "core.packedGitWindowSize=8m", "-c", "core.packedGitLimit=64m")


@contextmanager
def pruning(repository: Repository, *locks: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    """Prune, and then run the body, before the `locks` that stop every writer are released."""
    objects = Path(repository.path, "objects")
    before = set(repository.refs("refs/").values())
    kept = {_pack(repository, before)}
    with repository.unreferenced.none(), ExitStack() as stopped:
        for lock in locks:
            stopped.enter_context(lock())
        if since := set(repository.refs("refs/").values()) - before:
            kept.add(_pack(repository, [*since, *(f"^{tip}" for tip in before)]))
        repository.flush_packs()
        # An index goes before its pack, which git then no longer looks for.
        for file in sorted((objects / "pack").iterdir(), key=lambda file: file.suffix != ".idx"):
            if file.stem not in kept:
                durable.remove(str(file))
        # A user's `git gc` may have listed commits here, and git trusts that list.
        for folder in (*objects.glob("[0-9a-f][0-9a-f]"), objects / "info/commit-graphs"):
            shutil.rmtree(folder, ignore_errors=True)
        for listing in ("commit-graph", "packs"):
            durable.remove(str(objects / "info" / listing))
        durable.flush_paths([str(objects), str(objects / "pack")])
        repository.reopen()
        yield


def _pack(repository: Repository, revisions: Iterable[str]) -> str:
    """Write one pack with all that these reach, and return its files' name."""
    words = [*PACKING_OPTIONS, "pack-objects", "--revs", "--quiet", "--delta-base-offset"]
    return "pack-" + git_program.output(
        repository.path, *words, f"{repository.path}/objects/pack/pack", lines=revisions
    )
