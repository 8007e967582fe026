"""What was acknowledged is in git exactly once: under load, through crashes, and beside git's own upkeep."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil

from harness import bodies, eventually
from processes import finish_json, kill_committer, started


@contextmanager
def load(machine, senders, batch=1):
    """Senders that keep going until the block ends. Yields the ids that they have been given."""
    machine.client().call("policy_set", key="rate-per-minute", value="0")
    stop, acknowledged = threading.Event(), []

    def send(number):
        client, to = machine.client("alice"), ("bob", "carol")[number % 2]
        for turn in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            sent = client.send_many({"to": to, "body": f"{number} {turn} {part}"} for part in range(batch))
            acknowledged.extend(message.id for message in sent)
            time.sleep(0.01)

    with ThreadPoolExecutor(senders) as pool:
        running = [pool.submit(send, number) for number in range(senders)]
        try:
            yield acknowledged
        finally:
            stop.set()
        for sender in running:
            sender.result()


def more(acknowledged, count):
    wanted = len(acknowledged) + count
    eventually(lambda: len(acknowledged) >= wanted)


def check_stored_once(machine, acknowledged):
    assert sorted(machine.git("rev-list", "inbox/bob", "inbox/carol").split()) == sorted(acknowledged)
    assert sorted(message.id for message in machine.client().log()) == sorted(acknowledged)
    machine.stop()  # fsck stumbles if a repack removes a pack under it
    machine.git("fsck", "--strict")


def packs(machine):
    return len(list(machine.repository.glob("objects/pack/*.idx")))


def test_concurrent_sends_share_commits_to_disk(solo):
    clients = [solo.client("alice") for _ in range(32)]
    together, before = threading.Barrier(len(clients)), packs(solo)

    def send(client):
        client.inbox()
        together.wait()
        return [client.send(to, "x")[0].id for to in ("bob", "carol", "bob")]

    with ThreadPoolExecutor(len(clients)) as pool:
        acknowledged = [id for ids in pool.map(send, clients) for id in ids]
    # Only a batch of several commits is written as a pack.
    assert packs(solo) > before
    check_stored_once(solo, acknowledged)


def test_racing_sends_under_one_key_store_one_message(solo):
    clients = [solo.client("alice") for _ in range(16)]
    with ThreadPoolExecutor(len(clients)) as pool:
        ids = set(pool.map(lambda client: client.send("bob", "once", key="k")[0].id, clients))
    assert ids == {solo.git("rev-list", "inbox/bob")}


def test_sigkill_under_load_loses_and_doubles_nothing(solo):
    chance = random.Random(7)
    with load(solo, senders=8) as acknowledged:
        for _ in range(6):
            more(acknowledged, 16)
            time.sleep(chance.uniform(0, 0.05))
            kill_committer(solo)
    assert len(solo.client("bob").inbox() + solo.client("carol").inbox()) == len(acknowledged)
    check_stored_once(solo, acknowledged)
    assert solo.json("audit")["ok"]


def test_stopping_under_load_loses_and_doubles_nothing(solo):
    with load(solo, senders=4) as acknowledged:
        for _ in range(2):
            more(acknowledged, 8)
            solo.stop()
    check_stored_once(solo, acknowledged)


def test_stale_locks_do_not_block_mail(solo):
    alice = solo.client("alice")
    [first] = alice.send("bob", "one")
    kill_committer(solo)
    for name, content in {"refs/heads/inbox/bob": first.id, "refs/heads/inbox/carol": "", "packed-refs": ""}.items():
        (solo.repository / f"{name}.lock").write_text(content)
    alice.send("bob,carol", "two")
    assert bodies(alice.log()) == ["one", "two", "two"]
    assert list(solo.repository.glob("refs/**/*.lock")) == []


def test_git_gc_beside_sends_harms_nothing(solo):
    with load(solo, senders=4) as acknowledged:
        for _ in range(3):
            more(acknowledged, 8)
            # It may give way to a ref that is being moved.
            solo.git("gc", "--quiet", check=False)
    solo.git("gc", "--quiet")
    acknowledged.append(solo.client("alice").send("bob", "after")[0].id)
    check_stored_once(solo, acknowledged)


def test_packs_are_merged_and_descriptors_stay_flat(solo):
    solo.stop()
    with started(solo, program=("sh", "-c", "ulimit -n 256; exec gitbus daemon start --json")) as starting:
        committer = psutil.Process(finish_json(starting)["pid"])
    alice, acknowledged = solo.client("alice"), []
    for turn in range(300):
        with solo.client("alice") as passing:
            sent = passing.send_many({"to": to, "body": str(turn)} for to in ("bob", "carol", "bob"))
        acknowledged += [message.id for message in sent]
    assert len(alice.log()) == 900
    eventually(lambda: packs(solo) <= 100 and committer.num_fds() < 100)
    assert solo.pid() == committer.pid
    check_stored_once(solo, acknowledged)


def test_a_refusal_after_a_lost_answer_does_not_claim_that_nothing_was_stored(solo, scratch):
    (attachment := scratch / "notes.txt").write_text("attached")
    alice = solo.client("alice")
    alice.inbox()
    committer = psutil.Process(solo.pid())
    committer.suspend()
    sending = {"to": ["bob"], "body": "hello", "key": "k", "attach": [str(attachment)]}
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(alice.send_many, [sending])
        eventually(lambda: alice._session.connection._line.unanswered)
        attachment.unlink()
        committer.kill()
    assert (outcome.exception().exit_code, outcome.exception().key) == (4, "k")
