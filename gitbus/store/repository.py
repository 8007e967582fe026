"""A git repository. libgit2 reads it; writes go through `durable`, since libgit2 flushes one file at a time."""

import contextlib
import hashlib
import itertools
import os
import shutil
import tempfile
import threading
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

import pygit2
from pygit2.enums import ObjectType, RepositoryOpenFlag

from gitbus.api.errors import Refused
from gitbus.format import objects
from gitbus.format.branches import REGISTRY
from gitbus.format.objects import Object

from . import durable, git_program, packs, refs
from .refs import Move
from .unreferenced import Unreferenced

HEADS = "refs/heads/"

_KINDS = {"commit": ObjectType.COMMIT, "tree": ObjectType.TREE, "blob": ObjectType.BLOB}
# Each loose object costs two flushes, and a pack three in all. But packs must be merged later.
_MOST_LOOSE = 2

# Unlimited, libgit2 runs out of descriptors and then reports existing objects as missing.
pygit2.settings.mwindow_file_limit = 64
pygit2.settings.mwindow_size = 2 * 1024 * 1024
pygit2.settings.mwindow_mapped_limit = 16 * 1024 * 1024
pygit2.settings.cache_max_size(8 * 1024 * 1024)


def create_bare(path: str, settings: Mapping[str, str]) -> None:
    config = pygit2.init_repository(path, bare=True, initial_head=REGISTRY).config
    for name, value in {"core.fsync": "all", **settings}.items():
        config[name] = value
    for directory, _, files in os.walk(path):
        for name in [*files, "."]:
            durable.flush_path(os.path.join(directory, name))
    durable.flush_path(os.path.dirname(path))


def blob_id_of(path: os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        start = objects.header("blob", os.fstat(file.fileno()).st_size)
        return hashlib.file_digest(file, lambda: hashlib.sha1(start)).hexdigest()


class Repository:
    def __init__(self, path: str) -> None:
        try:
            self._git = pygit2.Repository(path, RepositoryOpenFlag.NO_SEARCH)
        except pygit2.GitError as error:
            raise Refused("no_repository", f"Cannot open {path} as a git repository: {error}") from None
        self._odb = self._git.odb
        self.path = self._git.path.rstrip("/")
        self.scratch = f"{self.path}/gitbus-tmp"
        self._scratch_names = itertools.count()
        self._placing = threading.Lock()
        self.packing = threading.Lock()  # held by whatever replaces packs
        self.unreferenced = Unreferenced()

    def reopen(self) -> None:
        """Let go of packs that a repack has deleted."""
        self._git = pygit2.Repository(self.path, RepositoryOpenFlag.NO_SEARCH)
        self._odb = self._git.odb

    def close(self) -> None:
        """pygit2's objects form a cycle, so libgit2's memory would otherwise wait for the garbage collector."""
        self._git.free()

    def prepare_for_writing(self) -> None:
        """Clear what a killed committer left. Call with the committer's lock held."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        durable.make_directory(self.scratch)
        refs.clear_stale_locks(self.path)
        refs.drop_unfinished(f"{self.path}/refs/remotes", lambda commit: self.size(commit, "commit") is not None)
        # A killed committer or git may have left names unflushed, which later writes would take for durable.
        self.flush_packs()
        durable.flush_path(f"{self.path}/objects")
        durable.flush_path(self.path)
        for directory, inner, _ in os.walk(f"{self.path}/refs"):
            inner[:] = [name for name in inner if name not in ("remotes", "tags")]
            with contextlib.suppress(FileNotFoundError):
                durable.flush_path(directory)

    def read(self, object_id: str, kind: str) -> bytes | None:
        try:
            found_kind, data = self._odb.read(object_id)
        except KeyError:
            return None
        return data if found_kind == _KINDS[kind] else None

    def size(self, object_id: str, kind: str) -> int | None:
        try:
            found_kind, size = self._odb.read_header(object_id)
        except KeyError:
            return None
        return size if found_kind == _KINDS[kind] else None

    def parents(self, commit: str) -> tuple[str, ...]:
        raw = self.read(commit, "commit")
        if raw is None:
            raise OSError(f"commit {commit} is missing from {self.path}")
        return objects.parents_of(raw)

    def contains(self, tip: str, commit: str) -> bool:
        """Nearest first, and without libgit2, whose walk fails on a malformed commit."""
        level, seen = {tip}, {tip}
        while level and commit not in level:
            level = {parent for child in level for parent in self.parents(child)} - seen
            seen |= level
        return bool(level)

    def ref(self, name: str) -> str | None:
        found = self._git.references.get(name)
        return str(found.target) if found else None

    def refs(self, prefix: str) -> dict[str, str]:
        """The refs under a prefix, by the rest of their names."""
        start, packed_refs = prefix.encode(), f"{self.path}/packed-refs"
        while True:
            packed = durable.stamp(packed_refs)
            found = {
                name[len(start) :].decode(errors="replace"): str(target)
                for ref in self._git.references.iterator()
                if (name := ref.raw_name).startswith(start) and isinstance(target := ref.raw_target, pygit2.Oid)
            }
            # libgit2 reads packed refs before loose ones, so one that was packed meanwhile would show an old value.
            if packed == durable.stamp(packed_refs):
                return found

    def moving_refs(self, moves: Mapping[str, Move]) -> contextlib.AbstractContextManager[None]:
        return refs.moving(self.path, moves, self.ref)

    def set_ref(self, name: str, target: str) -> None:
        with self.moving_refs({name: Move(self.ref(name), target)}):
            pass

    def delete_ref(self, name: str) -> None:
        if self.ref(name):
            try:
                self._git.references.delete(name)
            except OSError:  # unlike git, libgit2 does not wait for the locks of a `git pack-refs`
                return self.delete_refs([name])
            durable.flush_path(self.path)
            if os.path.isdir(directory := os.path.dirname(f"{self.path}/{name}")):
                durable.flush_path(directory)

    def delete_refs(self, names: Collection[str]) -> None:
        """Delete many refs at once. One at a time, each would rewrite all the packed ones."""
        if names:
            patience = ("-c", "core.packedRefsTimeout=10000", "-c", "core.filesRefLockTimeout=10000")
            deletions = (f"delete {name}" for name in names)
            git_program.output(self.path, *patience, "update-ref", "--stdin", lines=deletions)
            directories = {str(folder) for name in names for folder in Path(self.path, name).parents[: name.count("/")]}
            durable.flush_paths([self.path, *filter(os.path.isdir, directories)])

    def setting(self, name: str) -> str | None:
        config = pygit2.Config(f"{self.path}/config")
        return str(config[name]) if name in config else None

    def configure(self, settings: Mapping[str, str]) -> None:
        """Change the repository's own config file, all at once."""
        changed = {name: value for name, value in settings.items() if self.setting(name) != value}
        if changed:
            draft = shutil.copyfile(f"{self.path}/config", self._scratch_file())
            config = pygit2.Config(draft)
            for name, value in changed.items():
                config[name] = value
            durable.flush_path(draft)
            self._place({draft: f"{self.path}/config"})

    def write(self, new: Sequence[Object], meanwhile: Callable[[], None] = lambda: None) -> None:
        """Store objects durably. `meanwhile` is other work, done while the disk is busy with them."""
        drafts = {self._scratch_file(): file for file in self._files_for({item.id: item for item in new}.values())}
        try:
            for draft, (_, data) in drafts.items():
                durable.write_new(draft, data, 0o444, flushed=False)
            with durable.flushing(drafts):
                meanwhile()
            self._place({draft: path for draft, (path, _) in drafts.items()})
        except BaseException:
            for draft in drafts:
                durable.remove(draft)
            raise

    def _files_for(self, new: Collection[Object]) -> list[tuple[str, bytes]]:
        """Return the path and contents of each file that stores these objects, in the order in which to place them."""
        if len(new) <= _MOST_LOOSE:
            return [
                (self._loose_path(id), packs.deflate(objects.header(kind, len(data)) + data)) for id, kind, data in new
            ]
        name, pack, index = packs.build(new)
        stem = f"{self.path}/objects/pack/pack-{name}"
        return [(f"{stem}.pack", pack), (f"{stem}.idx", index)]  # the index last: it makes the pack visible

    def write_blob(self, size: int, chunks: Iterable[bytes]) -> str:
        """Store a blob durably without holding it in memory."""
        draft, digest, deflater = self._scratch_file(), hashlib.sha1(), zlib.compressobj(1)
        try:
            with open(draft, "xb") as file:
                for chunk in itertools.chain([objects.header("blob", size)], chunks):
                    digest.update(chunk)
                    file.write(deflater.compress(chunk))
                file.write(deflater.flush())
                file.flush()
                durable.flush(file.fileno())
            self._place({draft: self._loose_path(digest.hexdigest())})
        finally:
            durable.remove(draft)
        return digest.hexdigest()

    def temporary_file(self) -> IO[bytes]:
        """Return a file with no name, on the repository's disk."""
        return tempfile.TemporaryFile(dir=self.scratch)

    def packed_count(self) -> int:
        """About how many objects are in packs, by the size of their indexes."""
        count = 0
        for index in Path(self.path, "objects/pack").glob("*.idx"):
            with contextlib.suppress(FileNotFoundError):  # a repack has just replaced it
                count += index.stat().st_size // packs.INDEX_BYTES_EACH
        return count

    def flush_packs(self) -> None:
        durable.flush_path(f"{self.path}/objects/pack")

    def _scratch_file(self) -> str:
        return f"{self.scratch}/{next(self._scratch_names)}"

    def _loose_path(self, object_id: str) -> str:
        return f"{self.path}/objects/{object_id[:2]}/{object_id[2:]}"

    def _place(self, paths: Mapping[str, str]) -> None:
        """Rename each flushed draft to its path, in order, and make the names durable."""
        with self._placing:  # no other thread may use a new directory before its name is flushed
            for draft, path in paths.items():
                _rename_into(draft, path)
        for directory in dict.fromkeys(map(os.path.dirname, paths.values())):
            try:
                durable.flush_path(directory)
            except FileNotFoundError:  # a repack has pruned it already, so a pack holds it
                self.flush_packs()


def _rename_into(draft: str, path: str) -> None:
    while True:
        try:
            return os.rename(draft, path)
        except FileNotFoundError:  # repacking removes directories that it has emptied
            if not os.path.exists(draft):
                raise
            durable.make_directory(os.path.dirname(path))
