"""What a power cut can leave behind in a home: files that are empty, cut short, zeroed or out of date."""

import sqlite3
from contextlib import closing

import pytest

import gitbus
from faults.aftermath import Snapshot, age_locks, check_whole
from faults.rounds import chance, rounds, tally
from support.harness import bodies, eventually
from support.hooking import Session
from support.network import remote_tips
from support.processes import kill_committer

pytestmark = pytest.mark.usefixtures("no_daemon")

HARMS = {
    "empty": lambda data, random: b"",
    "cut short": lambda data, random: data[: random.randrange(len(data) + 1)],
    "zeroed": lambda data, random: bytes(len(data)),
    "one block zeroed": lambda data, random: zeroed(data, 4096 * random.randrange(len(data) // 4096 or 1)),
}
# These are saved by flush and rename, which test_flushing checks, and nothing could replace them.
IRREPLACEABLE = {"bus-id", "machine-id", "config.yaml"}
REPLACEABLE = {"index.sqlite", "index.sqlite-wal", "search.sqlite", "sessions.json", "sync.json"}
REPLACEABLE |= {"mailboxes.json", "rate-limited.json", "committer.lock", "committer.log", "clock.json", "returns.json"}
FILES = REPLACEABLE | IRREPLACEABLE
HASH = "ab" * 20
DEBRIS = [
    *(f"{name}.new" for name in (*IRREPLACEABLE, "sessions.json", "sync.json", "keys/0123")),
    *("search.sqlite-journal", "index.sqlite-shm", "index.sqlite.new", "index.sqlite.new-wal", "committer.sock"),
    *(f"bus.git/{name}" for name in ("allowed_signers", "allowed_signers.new", "packed-refs.new", "gitbus-tmp/0")),
    *(f"bus.git/objects/{name}" for name in ("ab/tmp_obj_1", "pack/tmp_pack_1", "pack/tmp_idx_1")),
    *(f"bus.git/objects/pack/{name}" for name in (f"pack-{HASH}.pack", f"pack-{HASH}.keep", ".tmp-1-pack-ab.pack")),
    *(f"bus.git/{name}.lock" for name in ("config", "HEAD", "packed-refs", "refs/gitbus/candidates/registry")),
    *(f"bus.git/refs/heads/{name}.lock" for name in ("registry", "leases", "inbox/bob", "inbox/carol")),
    *(f"bus.git/refs/remotes/bus/{name}.lock" for name in ("registry", "inbox/bob")),
]


def zeroed(data, start):
    return data[:start] + bytes(len(data[start : start + 4096])) + data[start + 4096 :]


@pytest.fixture
def lived_in(world, scratch, monkeypatch):
    """A machine that has written each of its files, and whose committer was killed."""
    with monkeypatch.context() as patch:
        patch.delenv("GITBUS_NO_DAEMON")
        laptop = world.first("laptop", "alice")
        laptop.client().call("join", name="bob", mailbox=str(scratch / "mailbox"))
        alice, bob = laptop.client("alice"), laptop.client("bob")
        bob.ack(alice.send("bob", "read")[0].id)
        bob.task_claim(alice.task_submit("bob", "task").id)
        laptop.stop()  # which moves all of this from the index's journal to its main file
        alice.send("bob", "unread needle")
        alice.search("needle")
        Session(laptop, "one", GITBUS_AGENT="alice").fire("SessionStart")
        alice.call("policy_set", key="rate-per-minute", value="1")
        with pytest.raises(gitbus.Refused):
            alice.send("bob", "too many")
        alice.call("policy_set", key="rate-per-minute", value="0")
        alice.sync()
        eventually(lambda: {path.name for path in laptop.home.iterdir() if path.is_file()} == FILES)
        kill_committer(laptop)
    age_locks(scratch)
    return laptop


def view(machine):
    bob = machine.client("bob")
    return bodies(bob.inbox()), bodies(bob.log()), bodies(bob.search("needle")), [t.holder for t in bob.task_list()]


def check_carries_on(world, machine, before):
    assert view(machine) == before
    alice = machine.client("alice")
    alice.call("join", name="carol", directory="/")
    assert [message.synced for message in alice.send("bob,carol", "after")] == [True, True]
    alice.lease_take("src/**")
    assert {finding["code"] for finding in alice.call("status")["findings"]} <= {"rate_limited"}
    assert machine.tips() == remote_tips(world.hub)
    assert machine.git("log", "-1", "--format=%G?", "inbox/bob") == "G"


def zero_the_first_page_of(machine, name):
    with closing(sqlite3.connect(path := machine.home / "index.sqlite")) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", (name,))
    path.write_bytes(zeroed(path.read_bytes(), 4096 * (page - 1)))


def test_the_sync_loop_repairs_damage_that_no_request_has_met(world, scratch, monkeypatch):
    laptop = world.first("laptop", "alice")
    mini = world.another("mini", "bob")
    world.sync()
    zero_the_first_page_of(mini, "by_order")  # which any new message is added to
    laptop.client("alice").send("bob", "through the damage")
    monkeypatch.delenv("GITBUS_NO_DAEMON")
    mini.run("policy", "show")  # which starts its committer
    eventually(lambda: "rebuilding the index" in (mini.home / "committer.log").read_text())
    assert bodies(eventually(mini.client("bob").inbox)) == ["through the damage"]


def test_a_mailbox_repairs_damage_that_no_request_has_met(world, scratch):
    laptop = world.first("laptop", "alice")
    laptop.client().call("join", name="bob", mailbox=str(scratch / "mailbox"))
    laptop.client("alice").send("bob", "through the damage")
    [file] = (scratch / "mailbox/inbox").glob("*.json")
    file.unlink()
    zero_the_first_page_of(laptop, "unread_in_order")
    laptop.run("policy", "show")
    assert "through the damage" in file.read_text()


def test_damage_to_any_replaceable_file(world, lived_in, scratch):
    snapshot = Snapshot(lived_in.home, world.hub, scratch / "mailbox")
    before = view(lived_in)
    assert "unread needle" in before[0] and "read" not in before[0] and before[2:] == (["unread needle"], ["bob"])
    victims = [REPLACEABLE, *rounds([], [{name} for name in sorted(REPLACEABLE)])]
    cases = [(names, harm) for names in victims for harm in HARMS]
    cases += [({"index.sqlite", "search.sqlite"}, "one block zeroed")] * rounds(0, 40)
    for number, (names, harm) in enumerate(cases):
        print(f"{number}: {harm}: {sorted(names)}")
        snapshot.restore()
        for name in names:
            path = lived_in.home / name
            path.write_bytes(HARMS[harm](path.read_bytes(), chance(number, name)))
        check_carries_on(world, lived_in, before)
        tally["power cuts: homes with damaged files"] += 1


@pytest.mark.parametrize("content", [b"", b"PACK\0\0\0\2\0"], ids=["empty", "cut short"])
def test_temporary_files_and_locks(world, content):
    laptop = world.first("laptop", "alice", "bob")
    laptop.client("alice").send("bob", "needle")
    before = view(laptop)
    for name in DEBRIS:
        (laptop.home / name).parent.mkdir(parents=True, exist_ok=True)
        (laptop.home / name).write_bytes(content)
    age_locks(laptop.home)
    check_carries_on(world, laptop, before)
    assert laptop.client().call("reindex")["messages"] == 3
    assert list(laptop.repository.glob("**/*.lock")) == []
    check_whole(laptop.repository)


def test_fresh_locks_do_not_block_mail(solo):
    alice = solo.client("alice")
    [first] = alice.send("bob", "one")
    for name, content in {"refs/heads/inbox/bob": first.id, "refs/heads/inbox/carol": "", "packed-refs": ""}.items():
        (solo.repository / f"{name}.lock").write_text(content)
    alice.send("bob,carol", "two")
    assert bodies(alice.log()) == ["one", "two", "two"]
    assert list(solo.repository.glob("refs/**/*.lock")) == []


@pytest.mark.parametrize("content", ["", f"{HASH}\n"], ids=["empty", "ahead of its pack"])
def test_a_tracking_ref_that_a_fetch_had_not_finished(world, content):
    laptop = world.first("laptop", "alice", "bob")
    laptop.client("alice").send("bob", "needle")
    before = view(laptop)
    for branch in ("registry", "inbox/bob"):
        (laptop.repository / "refs/remotes/bus" / branch).write_text(content)
    check_carries_on(world, laptop, before)
    check_whole(laptop.repository)


def test_an_index_from_the_past_or_the_future(world, scratch):
    laptop = world.first("laptop", "alice", "bob", remote=None)
    alice, index = laptop.client("alice"), laptop.home / "index.sqlite"
    alice.send("bob", "needle")
    past, old_index, early = view(laptop), index.read_bytes(), Snapshot(laptop.repository)
    laptop.client("bob").ack(alice.send("bob", "later needle")[0].id)
    alice.call("join", name="carol")
    present = view(laptop)
    index.write_bytes(old_index)
    assert view(laptop) == present
    early.restore()
    assert view(laptop) == past
