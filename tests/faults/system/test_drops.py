"""Drops at awkward moments. Mail that must not simply be sent again is saved once, and its sender is told."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from string import ascii_uppercase

import pytest

import gitbus
from faults.accidents import create_bus
from faults.stepping import Clocks, SteppedMachine
from gitbus.log import index, intake
from gitbus.store.repository import Repository
from gitbus.sync.syncer import Syncer
from gitbus_registry import changes
from gitbus_registry.names import new_id
from support.forgery import Forger
from support.volumes import branches_of


@pytest.fixture
def machines(scratch, monkeypatch):
    """The admin who drops, and the machine whose mail that leaves out."""
    create_bus(scratch / "bus", clocks := Clocks(monkeypatch))
    pair = [SteppedMachine(scratch / "bus", name, clocks) for name in ("m0", "m1")]
    yield pair
    for machine in pair:
        machine.stop()


def send(machine, to, body, **options):
    return machine.call("send", machine.agents[0], messages=[{"to": [to], "body": body, "key": body, **options}])[0]


def roll_and_drop(admin):
    admin.call("volume_roll")
    admin.call("volume_drop", volume=1, force=True)


def bodies(machine):
    return [message["body"] for message in machine.call("log", limit=100)["messages"]]


def ids(machine):
    return [message["id"] for message in machine.call("log", limit=100)["messages"]]


def sync_until_the_refs_are_to_go(machine, monkeypatch):
    """Stop a machine between the two steps of a removal."""

    def fail(*_):
        raise OSError("cut off")

    with monkeypatch.context() as patched, pytest.raises(gitbus.Error, match="cut off"):
        patched.setattr(Repository, "delete_refs", fail)
        machine.call("sync")
    machine.stop()


def assert_saved_and_not_sent(machine, admin, message, why):
    for each in (machine, admin):
        each.call("sync")
    assert message["body"] in (machine.home / "unsent" / message["id"] / "message.txt").read_text()
    [notice] = bodies(admin)
    assert message["id"][:12] in notice and why in notice and bodies(machine) == [notice]


def test_a_body_that_the_policy_no_longer_allows(machines):
    admin, offline = machines
    message = send(offline, admin.agents[0].name, "long " * 400, key="long")
    admin.call("policy_set", key="max-body", value="1000")
    roll_and_drop(admin)
    assert_saved_and_not_sent(offline, admin, message, "max-body")


def test_private_mail_to_a_channel_that_has_gained_a_member(machines):
    admin, offline = machines
    offline.call("channel_create", name="team", members=[offline.agents[0].name, admin.agents[0].name])
    message = send(offline, "team", "for the two of us", private=True)
    admin.call("channel_add", name="team", members=["dan"])
    roll_and_drop(admin)
    assert_saved_and_not_sent(offline, admin, message, "private")


def test_an_attachment_with_the_longest_name_is_saved(machines, scratch):
    admin, offline = machines
    (file := scratch / ("é" * 127)).write_text("contents")
    message = send(offline, name := admin.agents[0].name, "for nobody", attach=[str(file)])
    admin.call("retire", name=name)
    roll_and_drop(admin)
    assert_saved_and_not_sent(offline, admin, message, name)
    assert [path.read_text() for path in offline.home.glob("unsent/*/files/1-é*")] == ["contents"]


def test_a_task_stays_unsent_if_the_removal_is_cut_off_and_repeated(machines, monkeypatch):
    """The admin is made to overlook the task, as if it had reached the hub just after the drop was decided."""
    admin, late = machines
    task = late.call("task_submit", late.agents[0], to=admin.agents[0].name, body="do it once", key="once")
    admin.call("volume_roll")
    late.call("sync")
    late.stop()
    late.call("sync")  # from now on it knows that no push was cut off
    with monkeypatch.context() as patched:
        patched.setattr("gitbus.volumes.coverage.last_commits", lambda *_: {})
        patched.setattr("gitbus.volumes.blockers.find", lambda *_: {})
        admin.call("volume_drop", volume=1)
    sync_until_the_refs_are_to_go(late, monkeypatch)
    assert_saved_and_not_sent(late, admin, task, "may have been claimed")


@pytest.mark.parametrize("private", [False, True])
def test_mail_that_was_written_again_stays_if_the_removal_is_cut_off_and_repeated(machines, monkeypatch, private):
    admin, offline = machines
    reader = offline.agents[1]
    old = send(offline, reader.name, "left out", private=private)
    roll_and_drop(admin)
    sync_until_the_refs_are_to_go(offline, monkeypatch)
    assert len(set(ids(offline)) - {old["id"]}) == 1, "the original, indexed again, has hidden its replacement"
    for each in (offline, admin):
        each.call("sync")
    [again] = offline.call("inbox", reader)["messages"]
    assert (again["body"], again["replaces"]) == ("left out", old["id"])
    assert ids(offline) == ids(admin) == [again["id"]]


def test_mail_is_written_again_after_a_conversation_that_it_began(machines):
    """The new copy follows, on its branch, an answer to an answer to it. So it cannot also come before its answers."""
    admin, late = machines
    bob, cat = late.agents
    admin.call("volume_roll")
    asked = send(late, "cat", "question", act="request")
    late.committer.syncer.try_fetch(None)
    cause = asked
    for sender, body in ((cat, "which one?"), (bob, "this one")):
        reply = {"reply_to": cause["id"], "act": "query", "body": body, "key": body}
        [cause] = late.call("send", sender, messages=[reply])
    admin.call("volume_drop", volume=1, force=True)
    for each in (late, admin):
        each.call("sync")
    assert bodies(late) == bodies(admin) == ["which one?", "this one", "question"]
    assert admin.call("show", id=asked["id"])["state"] == "answered"


def test_mail_is_written_again_although_a_member_has_registered_a_key_like_its_senders(machines, scratch):
    """Registering a key takes no proof that one holds it, so a member can make one up that differs in one letter."""
    admin, offline = machines
    hub, public = Forger(scratch / "bus/hub.git"), offline.agents[0].key.public
    member, state = SteppedMachine(scratch / "bus", "m2", admin.clocks), hub.state()
    agent = next(agent for agent in state.agents.values() if agent.machine == state.machines_by_name["m2"].id)
    alike = {public[:40] + letter + public[41:] for letter in ascii_uppercase} - {public}  # many, as order may matter
    mimics = [changes.with_key(replace(agent, id=new_id(f"mimic{n}"), keys=()), key) for n, key in enumerate(alike)]
    hub.force("registry", hub.edit(hub.steal(member, "m2"), state.put(*mimics).files))
    admin.call("sync")
    assert alike < set(admin.registry.keys)
    send(offline, admin.agents[0].name, "left out", key="k")
    roll_and_drop(admin)
    for each in (offline, admin):
        each.call("sync")
    assert bodies(admin) == bodies(offline) == ["left out"]


def send_in_two_volumes(admin, restored, monkeypatch):
    """Returns the second copy. Every machine shows the first, which has been read."""
    reader = admin.agents[0]
    restored.back_up()
    first = send(restored, reader.name, "sent twice")
    restored.push()
    admin.call("volume_roll")
    restored.restore()
    with monkeypatch.context() as patched:  # it hears of the roll before it has verified its own earlier mail
        patched.setattr(Syncer, "_take_in_channels", lambda *_: None)
        restored.call("sync")
        second = send(restored, reader.name, "sent twice")
    for each in (restored, admin):
        each.call("sync")
    assert ids(restored) == ids(admin) == [first["id"]] != [second["id"]]
    admin.call("ack", reader, ids=[first["id"]])
    return second


def test_a_second_copy_is_shown_once_the_first_is_dropped(machines, monkeypatch):
    """As it is on a machine that joins later, and never sees the first."""
    admin, restored = machines
    second = send_in_two_volumes(admin, restored, monkeypatch)
    admin.call("volume_drop", volume=1)
    restored.call("sync")
    assert ids(restored) == ids(admin) == [second["id"]]
    assert not index.commits.unsynced_branches(restored.committer.bus.index)


def test_mail_can_be_sent_while_the_index_is_rebuilt_for_a_second_copy(machines, monkeypatch):
    admin, restored = machines
    send_in_two_volumes(admin, restored, monkeypatch)
    admin.call("volume_drop", volume=1)
    bus, note_on_remote = restored.committer.bus, intake.note_on_remote

    def send_and_note(into, *tip):
        if into is not bus:
            pool.submit(send, restored, admin.agents[0].name, "meanwhile").result(timeout=30)
        return note_on_remote(into, *tip)

    with ThreadPoolExecutor() as pool, monkeypatch.context() as patched:
        patched.setattr(intake, "note_on_remote", send_and_note)
        restored.call("sync")
    admin.call("sync")
    assert bodies(restored) == bodies(admin) == ["sent twice", "meanwhile"]


def test_a_drop_succeeds_if_another_machine_deletes_the_branches_first(machines, scratch):
    admin, hub = machines[0], scratch / "bus/hub.git"
    send(admin, "bob", "old")
    admin.call("volume_roll")
    (hub / "hooks").mkdir()
    (hook := hub / "hooks/update").write_text('#!/bin/sh\ncase $3 in *[!0]*) ;; *) git update-ref -d "$1" ;; esac\n')
    hook.chmod(0o755)
    done = admin.call("volume_drop", volume=1, force=True)
    assert (done["undeleted"], done["problem"]) == (0, None)
    assert all(name == "registry" or name.startswith("v2/") for name in branches_of(hub))


def test_a_drop_can_be_forced_past_a_prerequisite_that_is_quarantined(machines):
    admin, late = machines
    bob, cat = late.agents
    first = late.call("task_submit", bob, to="ann", body="first", key="first")
    admin.call("volume_roll")
    late.committer.syncer.try_fetch(None)
    late.call("task_submit", cat, to="ann", body="second", key="second", after=[first["id"]])
    admin.call("retire", name="bob")
    late.call("sync")
    assert admin.call("volume_drop", volume=1, force=True)["volume"]["state"] == "dropped"
