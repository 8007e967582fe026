"""Sealed mail: the hub holds no text, and every way in works as it does for plain mail."""

import json
from pathlib import Path

import pytest

from gitbus.format import objects, records
from support.forgery import Forger, sealed_file, sealed_text, stop, unread
from support.harness import bodies, eventually
from support.hooking import Session
from support.mailboxes import Mailbox
from support.markers import is_in_git
from support.mcp_client import serving
from support.webpage import Web
from support.working import configure, employ, ended, working

WORD = "zanzibar"


def test_every_way_in_shows_the_text(world, encrypted_pair, scratch):
    laptop, mini = encrypted_pair
    employ(mini)
    configure(mini, "bob", senders=["alice"])
    box = Mailbox(mini, "script", scratch / "box")
    mini.run("join", "hana", "--human", "--wake", "none")
    alice = laptop.client("alice")
    Path("a.txt").write_text(f"attached {WORD}")
    [sent] = alice.send("all", f"{WORD} for all", attach=["a.txt"])
    world.sync()
    assert WORD in Session(mini, "s1", GITBUS_AGENT="bob").fire("SessionStart")
    assert bodies(box.receive(1)) == [f"{WORD} for all"]
    with Web(mini) as web:
        assert f"{WORD} for all" in web.page("/thread", id=sent.id).words
        assert web.request("/download", id=sent.id, name="a.txt").text == f"attached {WORD}"
    with serving(mini, GITBUS_AGENT="bob") as tools:
        assert WORD in tools.call("read_message", id=sent.id)[0]
        tools.call("publish", to="alice", body=f"{WORD} by a tool", private=True)
    with working(mini, "bob"):
        assert ended(alice, alice.task_submit("bob", f"{WORD} now"))["result"] == f"did {WORD}"
    assert alice.inbox()[0].private and not is_in_git(world.hub, WORD)


def test_a_repeat_is_one_message_and_another_text_is_refused(solo):
    solo.run("policy", "set", "encryption", "on")
    Path("a.txt").write_text("attached")
    words = ["send", "bob", "--as", "alice", "--key", "k", "--attach", "a.txt"]
    [first] = solo.json(*words, "hello")
    solo.run("reindex")
    assert solo.json(*words, "hello")[0]["id"] == first["id"]
    assert (
        solo.refused(*words, "goodbye")["code"] == solo.refused(*words, "hello", "--private")["code"] == "key_conflict"
    )
    assert unread(solo, "bob") == ["hello"]


def test_private_mail_stays_private_with_encryption_off(world, encrypted_pair, scratch):
    laptop, mini = encrypted_pair
    laptop.run("policy", "set", "encryption", "off")
    desk = world.another("desk")
    desk.run("join", "hana", "--human", "--wake", "none")
    mini.run("join", "neighbour")
    alice, bob = laptop.client("alice"), mini.client("bob")
    alice.sync()
    Path("a.txt").write_text(WORD)
    [sent] = alice.send("bob", f"{WORD}?", private=True, attach=["a.txt"], act="request")
    [held] = alice.send("bob", f"deploy {WORD}?", private=True, needs_human=True)
    task = alice.task_submit("bob", f"do {WORD}", private=True)
    alice.send("bob", "in the clear")
    world.sync()
    assert bob.reply(sent.id, f"{WORD}!").private
    bob.task_claim(task.id)
    bob.task_done(task.id, f"did {WORD}")
    world.sync()
    assert is_in_git(world.hub, "in the clear") and not is_in_git(world.hub, WORD)
    assert [body for body in bodies(desk.json("log")) if body] == [f"deploy {WORD}?", "in the clear"]
    assert (desk.client().task_show(task.id).result, alice.task_show(task.id).result) == (None, f"did {WORD}")
    desk.run("release", held.id, "--as", "hana")

    with serving(mini, GITBUS_AGENT="neighbour") as tools:
        seen = [
            tools.call("read_message", id=sent.id),
            tools.call("read_thread", id=sent.id),
            tools.call("task_status", id=task.id),
            tools.call("list_tasks"),
        ]
        assert WORD not in json.dumps(seen) and not tools.call("search", query=WORD)[1]["messages"]
        assert "sealed" in tools.error("read_message", id=sent.id, save_to="saved")


def test_a_task_that_cannot_be_opened_is_left_for_another(world, encrypted_pair):
    laptop, _ = encrypted_pair
    laptop.run("channel", "create", "dev", "alice", "bob")
    alice = laptop.client("alice")
    early = alice.task_submit("dev", "before carol came")
    newcomer = world.another("newcomer", "carol")
    laptop.run("channel", "add", "dev", "carol")
    alice.task_submit("dev", "after carol came")
    world.sync()
    assert newcomer.refused("task", "claim", early.id, "--as", "carol")["code"] == "sealed"
    assert newcomer.client("carol").task_claim().body == "after carol came"


def test_a_move_strands_no_unread_mail(world, encrypted_pair):
    laptop, mini = encrypted_pair
    laptop.client("alice").send("bob", "for mini only", private=True)
    world.sync()
    error = mini.refused("move", "bob", world.another("desk").name)
    assert (error["code"], error["message"].endswith("gitbus inbox --as bob")) == ("sealed", True)
    mini.run("inbox", "--as", "bob")
    mini.run("move", "bob", "desk")


def test_a_file_that_does_not_open_is_no_mail_and_its_sender_is_told(world, encrypted_pair):
    laptop, mini = encrypted_pair
    laptop.run("policy", "set", "max-body", "2000")
    world.sync()
    stop(laptop, mini)
    hub = Forger(world.hub)
    state, key = hub.state(), hub.steal(laptop, "alice")
    alice, bob = state.agent("alice"), state.agent("bob")
    everyone = list(state.machines_by_name.values())
    texts = {
        "cut short": lambda name: sealed_text(alice, "inbox/bob", name, everyone)[:-1],
        "for other keys": lambda name: sealed_text(alice, "inbox/bob", name, [state.machine("laptop")]),
        "another sender's": lambda name: sealed_text(bob, "inbox/bob", name, everyone),
        "another channel's": lambda name: sealed_text(alice, "inbox/alice", name, everyone),
        "another key's": lambda name: sealed_text(alice, "inbox/bob", "other", everyone),
        "too large": lambda name: sealed_text(alice, "inbox/bob", name, everyone, "Subject\n\n" + "x" * 2001),
        "a long header": lambda name: sealed_text(alice, "inbox/bob", name, everyone * 50),
        "not age": lambda name: b"hello",
    }
    bad = [hub.sealed(key, "inbox/bob", {"message.age": make(name)}, name) for name, make in texts.items()]
    (good, its_key), (evil, evil_key) = (sealed_file(data, everyone) for data in (b"good", b"evil"))
    attached = {
        "another file": (evil, evil_key),
        "a right guess at another sender's file": (good, evil_key),
        "no real key": (good, its_key[:-6] + "Q" * 6),
    }
    for name, (file, identity) in attached.items():
        listed = [("Attachment", f"4 {objects.make('blob', b'good').id} {identity} a.txt")]
        files = {"message.age": sealed_text(alice, "inbox/bob", name, everyone, more=listed), "files/1.age": file}
        bad.append(hub.sealed(key, "inbox/bob", files, name))
    hub.sealed(key, "inbox/bob", {"message.age": sealed_text(alice, "inbox/bob", "good", everyone)}, "good")

    def notices():
        world.sync()
        return [m.in_reply_to for m in laptop.client("alice").inbox() if m.notice == "undeliverable"]

    eventually(lambda: len(notices()) >= len(bad))
    for _ in ("as they arrived", "from a new index"):
        assert (sorted(notices()), unread(mini, "bob")) == (sorted(bad), ["Body"])
        assert {laptop.client().show(id).state for id in bad} == {"undeliverable"}
        mini.run("reindex")
        laptop.run("reindex")
    assert mini.json("audit")["ok"]


def test_which_messages_are_copies_never_depends_on_what_is_inside(world, encrypted_pair):
    laptop, mini = encrypted_pair
    stop(laptop, mini)
    hub = Forger(world.hub)
    alice, readers = hub.state().agent("alice"), [hub.state().machine("mini")]
    for public, real in (("sealed:1", "a"), ("sealed:2", "a"), ("sealed:2", "b")):
        text = sealed_text(alice, "inbox/bob", public, readers, more=[("Real-Key", real)])
        hub.sealed(hub.steal(laptop, "alice"), "inbox/bob", {"message.age": text}, public)
    world.sync()
    opened, closed = ([message["id"] for message in machine.json("log")] for machine in (mini, laptop))
    assert opened == closed and len(opened) == 2


def test_a_letter_is_sent_once_even_if_its_stand_in_key_has_changed(solo, scratch):
    box, letter = Mailbox(solo, "alice", scratch / "box"), {"to": "bob", "body": "hi", "key": "k", "private": True}
    for count in (1, 2):
        box.drop(letter)
        eventually(lambda count=count: len(list((box.path / "outbox/.sent").glob("*.json"))) == count)
        solo.run("key", "rotate", "alice")
        solo.run("reindex")
    assert unread(solo, "bob") == ["hi"]


def test_the_notice_of_a_refused_private_letter_is_private(solo, scratch):
    box = Mailbox(solo, "alice", scratch / "box")
    [cause] = solo.client("bob").send("alice", "hush", private=True)
    for fields in ({"to": "bob", "private": True}, {"in_reply_to": cause.id}, {"to": "bob", "conversation": cause.id}):
        box.drop({"body": "hi", "attach": [f"{WORD}.txt"], **fields}, name=WORD + "".join(fields))
    box.drop({"to": "bob", "body": "hi", "attach": ["plain.txt"]})
    notices = [message for message in box.receive(5) if "notice" in message]
    assert sorted((WORD in m["body"], m["private"]) for m in notices) == [(False, False), *[(True, True)] * 3]
    assert not is_in_git(solo.home / "bus.git", WORD)


@pytest.mark.parametrize("marks", [(records.UNREADABLE, records.READ), (records.READ, records.UNREADABLE)])
def test_reading_a_message_voids_a_report_that_it_is_unreadable(world, encrypted_pair, marks):
    laptop, mini = encrypted_pair
    stop(mini)
    [sent] = laptop.client("alice").send("bob", "well?", act="request")
    laptop.client().sync()
    stop(laptop)
    hub = Forger(world.hub)
    for mark in marks:
        hub.receipts(
            hub.steal(mini, "mini"), "receipts/mini", [records.Mark(mark, hub.state().agent("bob").id, sent.id)]
        )
    world.sync(laptop)
    assert [(message["id"], message["state"]) for message in laptop.json("log")] == [(sent.id, "read")]
    assert laptop.json("retire", "bob")["waiting"] == [{"name": "bob", "unread": 0, "open_requests": 1}]


def test_a_human_who_cannot_open_held_mail_is_told_where_to_release_it(world, encrypted_pair):
    laptop, mini = encrypted_pair
    [held] = laptop.client("alice").send("bob", "deploy?", needs_human=True)
    desk = world.another("desk")
    desk.run("join", "hana", "--human", "--wake", "none")
    world.sync()
    assert desk.refused("release", held.id, "--as", "hana")["message"].endswith("as a human on one of: laptop, mini")
    mini.run("join", "hugo", "--human", "--wake", "none")
    mini.run("release", held.id, "--as", "hugo")
    assert unread(mini, "bob") == ["deploy?"]


def test_a_batch_that_helper_processes_encrypt_keeps_its_order(world, encrypted_pair):
    laptop, mini = encrypted_pair
    texts = [f"number {number}" for number in range(1001)]
    laptop.client("alice").send_many([{"to": "bob", "body": text} for text in texts])
    world.sync()
    assert unread(mini, "bob") == texts and "helper process" not in (laptop.home / "committer.log").read_text()
