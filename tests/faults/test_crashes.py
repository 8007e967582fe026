"""A kill at each step of each kind of change. Whatever it leaves, repeating the command does it exactly once."""

import os

import pytest

from faults.aftermath import Snapshot, age_locks
from faults.killing import steps_until_killed
from faults.rounds import SOAK, chance, some, tally
from faults.scene import check_sound
from support.harness import bodies
from support.volumes import files_with

pytestmark = pytest.mark.usefixtures("no_daemon")


def each_crash(action, snapshot, short, *purpose):
    """Yields once for each step, with the disk as a kill there leaves it."""
    steps = steps_until_killed(action)
    assert len(steps) > 8 and any(step.startswith("os.rename") for step in steps), steps
    # A flush changes nothing that a kill can show. One that follows a rename is the moment before the index hears.
    telling = [at for at, step in enumerate(steps) if step != "fsync" or steps[at - 1].startswith("os.rename")]
    for number in some(telling, short, *purpose):
        snapshot.restore()
        print(f"killed before step {number} of {len(steps)}: {steps_until_killed(action, number)[-1]}")
        tally["crashes: kills of the committer before a chosen step"] += 1
        yield number


@pytest.mark.parametrize(
    "drafts",
    [
        [{"to": "bob"}],
        [{"to": "all", "attach": ["notes.txt"]}],
        [{"to": "bob"}, {"to": "bob"}, {"to": "all"}],
    ],
    ids=["loose", "attachment", "pack"],
)
def test_a_write(solo, scratch, drafts):
    (scratch / "notes.txt").write_text("attached")
    alice, bob = solo.client("alice"), solo.client("bob")
    [earlier] = alice.send("bob", "earlier")
    drafts = [{**draft, "body": f"new {n}", "key": f"key {n}"} for n, draft in enumerate(drafts)]
    for _ in each_crash(lambda: alice.send_many(drafts), Snapshot(solo.home), 12, drafts):
        seen = {message.id for message in bob.inbox()}
        assert seen == set(solo.git("rev-list", "--branches=inbox/*", "--branches=channel/*").split())
        ids = [message.id for message in alice.send_many(drafts)]
        # Each branch moves on its own, so a batch can be stored in part, and finished in another order.
        assert sorted(message.id for message in bob.inbox()) == sorted([earlier.id, *ids])
        assert earlier.id in seen and seen <= {earlier.id, *ids}
        check_sound(solo.repository)


# The last one changes the scene for good.
CHANGES = ["sync", "join", "rotate_an_agents_key", "rotate_the_machines_key", "claim", "finish"]


@pytest.mark.parametrize("changes", [[change] for change in CHANGES] if SOAK else [CHANGES], ids=",".join)
def test_a_sync_and_each_ledger_change(scene, changes):
    for change in changes:
        scene.snapshot.restore()
        print(change)
        for number in each_crash(scene.prepare(change), scene.snapshot, 1, change):
            scene.recover(change, chance(change, number))


def test_a_drop_with_its_archive(solo, scratch):
    alice, bob = solo.client("alice"), solo.client("bob")
    alice.send("bob", "zebrafish")
    solo.run("volume", "roll")
    alice.send("bob", "kept")
    (archives := scratch / "archives").mkdir()

    def drop():
        alice.call("volume_drop", volume=1, archive=str(archives / "1.bundle"), force=True)

    for _ in each_crash(drop, Snapshot(solo.home, archives), 3, "drop"):
        age_locks(scratch)
        drop()
        assert bodies(bob.inbox()) == ["kept"] and [mail.notice for mail in alice.inbox()] == ["dropped"]
        assert files_with("zebrafish", solo.home) == [] and os.listdir(archives) == ["1.bundle"]
        assert solo.json("audit", "--repo", archives / "1.bundle")["archive"]["recorded"]
        check_sound(solo.repository)
