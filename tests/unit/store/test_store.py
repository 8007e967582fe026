"""What the store writes, as stock git sees it."""

import os
import random
import threading

import pytest

from gitbus.format import objects
from gitbus.store import repository
from gitbus.store.refs import Move, RefMoved
from gitbus.store.repository import Repository
from support.harness import git


@pytest.fixture
def store(scratch):
    repository.create_bare(str(scratch / "store.git"), {})
    opened = Repository(str(scratch / "store.git"))
    opened.prepare_for_writing()
    return opened


def commits(store, count):
    who = "a <a@example.invalid> 1 +0000"
    texts = (f"tree {objects.EMPTY_TREE}\nauthor {who}\ncommitter {who}\n\n{number}\n" for number in range(count))
    made = [objects.make("commit", text.encode()) for text in texts]
    store.write([objects.make("tree", b""), *made])
    return [commit.id for commit in made]


@pytest.mark.parametrize("count", [1, 2, 3, 300])
def test_git_reads_every_size_of_object_loose_or_packed(store, scratch, count):
    seeded = random.Random(count)
    sizes = [0, 1, 15, 16, 127, 128, 2047, 2048, 70_000, *(seeded.randrange(5000) for _ in range(291))]
    blobs = [objects.make("blob", seeded.randbytes(size)) for size in seeded.sample(sizes, count)]
    store.write(blobs + blobs[:1])

    listed = git(store.path, "cat-file", "--batch-all-objects", "--batch-check=%(objectname) %(objectsize)")
    assert set(listed.splitlines()) == {f"{blob.id} {len(blob.data)}" for blob in blobs}
    assert [store.read(blob.id, "blob") for blob in blobs] == [blob.data for blob in blobs]
    git(store.path, "fsck", "--strict", "--full")
    assert len(list((scratch / "store.git/objects/pack").glob("*.idx"))) == (count > 2)


def test_a_streamed_blob_has_gits_id(store):
    data = random.Random(1).randbytes(600_000)
    blob = store.write_blob(len(data), [data[:100], data[100:]])
    assert blob == git(store.path, "hash-object", "--stdin", stdin=data)
    assert store.read(blob, "blob") == data
    assert store.read(blob, "commit") is None


def test_one_stale_expectation_moves_no_ref_and_leaves_no_lock(store, scratch):
    first, second, third = commits(store, 3)
    with store.moving_refs({"refs/heads/inbox/a": Move(None, first), "refs/heads/inbox/b": Move(None, first)}):
        pass

    moves = {"refs/heads/inbox/a": Move(first, third), "refs/heads/inbox/b": Move(second, third)}
    with pytest.raises(RefMoved), store.moving_refs(moves):
        pass

    assert store.refs("refs/heads/") == {"inbox/a": first, "inbox/b": first}
    assert list(scratch.rglob("*.lock")) == []


def test_a_ref_moves_after_git_has_packed_it_and_removed_its_directory(store):
    first, second = commits(store, 2)
    store.set_ref("refs/heads/inbox/a", first)
    git(store.path, "pack-refs", "--all")

    with store.moving_refs({"refs/heads/inbox/a": Move(first, second)}):
        pass

    assert git(store.path, "rev-parse", "inbox/a") == second


@pytest.mark.parametrize("lock", ["packed-refs.lock", "refs/heads/inbox/a.lock"])
def test_deleting_a_ref_waits_for_git_to_finish_packing(store, scratch, lock):
    store.set_ref("refs/heads/inbox/a", *commits(store, 1))
    git(store.path, "pack-refs", "--all", "--no-prune")
    (held := scratch / "store.git" / lock).touch()
    threading.Timer(0.3, held.unlink).start()

    store.delete_ref("refs/heads/inbox/a")

    assert store.refs("refs/heads/") == {} and not held.exists()


def test_git_may_remove_a_volumes_empty_directory_while_a_ref_is_made_in_it(store, monkeypatch):
    [commit], ref, mkdir = commits(store, 1), "refs/heads/v2/inbox/bob", os.mkdir

    def remove_parent_and_mkdir(path, mode):
        if path.endswith("/inbox"):
            monkeypatch.setattr(os, "mkdir", mkdir)
            os.rmdir(os.path.dirname(path))
        mkdir(path, mode)

    monkeypatch.setattr(os, "mkdir", remove_parent_and_mkdir)
    store.set_ref(ref, commit)
    assert os.mkdir is mkdir and git(store.path, "rev-parse", ref) == commit


def test_git_may_pack_what_was_written_before_its_directory_is_flushed(store, monkeypatch):
    [commit], ref, rename = commits(store, 1), "refs/heads/inbox/bob", os.rename

    def rename_and_pack(source, target):
        rename(source, target)
        git(store.path, "gc", "--quiet")

    monkeypatch.setattr(os, "rename", rename_and_pack)
    store.set_ref(ref, commit)
    assert not os.path.exists(f"{store.path}/refs/heads/inbox")
    commits(store, 1)
    assert not os.path.exists(f"{store.path}/objects/{commit[:2]}")
    assert git(store.path, "rev-list", "--verify-objects", ref).split()[0] == commit
