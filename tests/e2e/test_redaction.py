"""`redact`: no view, index, file or export shows the text again, on any machine."""

import json
from pathlib import Path

import pytest

from gitbus.format import objects
from gitbus.format.redactions import Redaction
from support.forgery import DATE, Forger, stop, unread
from support.harness import bodies, eventually
from support.hooking import Session
from support.mailboxes import Mailbox
from support.markers import files_with, is_in_git
from support.mcp_client import serving
from support.webpage import Web

WORD = "zanzibar"


@pytest.mark.parametrize("encryption", ["off", "on"])
def test_it_is_gone_from_every_view_on_every_machine(world, pair, scratch, encryption):
    laptop, mini = pair
    laptop.run("policy", "set", "encryption", encryption)
    mini.run("join", "hana", "--human", "--wake", "none")
    box, alice = Mailbox(mini, "script", scratch / "box"), laptop.client("alice")
    Path(f"{WORD}.txt").write_text(WORD)
    alice.sync()
    sent = alice.send(["bob", "script"], f"It is {WORD}", subject=WORD, attach=[f"{WORD}.txt"], act="request")[0]
    world.sync()
    box.receive(1)
    mini.client("bob").reply(sent.id, "Change it", act="agree")
    assert len(mini.json("search", WORD)) == len(laptop.json("search", WORD)) == 2

    printed = laptop.text("redact", sent.id[:8], "--reason", "a password", "--as", "alice")
    assert printed.count("redacted by alice") == 2 and "The bytes stay in git" in printed
    world.sync()
    eventually(lambda: box.receive(1)[0]["redacted"])
    for _ in ("as it arrived", "from a new index"):
        for machine in (laptop, mini):
            views = [["log"], ["thread", sent.id], ["show", sent.id], ["search", "password"]]
            for words in (*views, *([*view, "--json"] for view in views), ["export", "bob"]):
                assert WORD not in (shown := machine.text(*words)) and "Redacted by alice: a password" in shown
            assert machine.json("search", WORD) == files_with(machine.home, WORD) == []
            assert machine.json("show", sent.id, "--save", "saved")["saved"] == []
            machine.run("reindex")
    assert files_with(box.path, WORD) == []
    assert WORD not in Session(mini, "s1", GITBUS_AGENT="script").fire("SessionStart")
    with serving(mini, GITBUS_AGENT="bob") as tools:
        assert WORD not in json.dumps([tools.call(tool, id=sent.id) for tool in ("read_message", "read_thread")])
    with Web(mini) as web:
        assert "redacted by alice" in web.page("/thread", id=sent.id).words
        assert not any(WORD in web.request(path, id=sent.id).text for path in ("/", "/threads", "/thread"))
        assert web.request("/download", id=sent.id, name=f"{WORD}.txt").status != 200

    assert mini.refused("show", sent.id, "--original", "--as", "bob")["code"] == "not_allowed"
    assert mini.json("show", sent.id, "--original", "--as", "hana")["body"] == f"It is {WORD}"
    assert is_in_git(world.hub, WORD) == (encryption == "off") and mini.json("audit")["ok"]


def test_who_may_redact(world, pair):
    laptop, mini = pair
    mini.run("join", "hana", "--human", "--wake", "none")
    laptop.run("join", "carol")
    ids = [laptop.client("alice").send("bob", f"slip {number}")[0].id for number in range(2)]
    world.sync()
    assert mini.refused("redact", ids[0], "--as", "bob")["code"] == "not_allowed"
    assert laptop.refused("redact", ids[0], "--as", "carol")["code"] == "not_allowed"
    assert mini.refused("redact", ids[0])["code"] in ("unknown_sender", "not_allowed")
    assert mini.refused("redact", ids[0], "0" * 12, "--as", "hana")["code"] == "unknown_message"
    assert unread(mini, "bob") == ["slip 0", "slip 1"]
    assert mini.json("redact", ids[0], "--as", "hana")[0]["redacted"] == "hana"
    assert laptop.json("redact", ids[1])[0]["redacted"] == "laptop"
    world.sync()
    tips = laptop.tips()
    assert [message.redacted for message in laptop.client("alice").redact(*ids)] == ["hana", "laptop"]
    assert laptop.tips() == tips


def test_it_cancels_an_open_task_and_hides_a_result(solo):
    alice, bob = solo.client("alice"), solo.client("bob")
    slip, task = alice.task_submit("bob", f"Use {WORD}"), alice.task_submit("bob", "Find it")
    alice.redact(slip.id)
    assert solo.refused("task", "claim", slip.id, "--as", "bob")["code"] == "finished"
    assert bob.task_claim().id == task.id
    bob.task_done(task.id, f"It is {WORD}")
    bob.redact(alice.inbox()[-1].id)
    for _ in ("as it happened", "from a new index"):
        tasks = solo.json("task", "list")
        assert [(t["state"], t["redacted"]) for t in tasks] == [("cancelled", "alice"), ("done", None)]
        assert tasks[1]["result"] == "Redacted by bob." and WORD not in solo.text("task", "show", task.id)
        assert solo.json("task", "list", "--state", "open") == []
        solo.run("reindex")


def test_a_scripts_own_letter_is_taken_out_of_its_mailbox(solo, scratch):
    box = Mailbox(solo, "alice", scratch / "box")
    box.drop({"to": "bob", "body": WORD})
    [sent] = eventually(solo.client("bob").inbox)
    eventually(lambda: list((box.path / "outbox/.sent").glob("*.json")))
    solo.client("alice").redact(sent.id)
    eventually(
        lambda: "Redacted by alice" in "".join(f.read_text() for f in (box.path / "outbox/.sent").glob("*.json"))
    )
    assert files_with(box.path, WORD) == []


def test_a_redaction_that_misstates_the_sender_or_predates_the_message_hides_nothing(world, pair):
    laptop, mini = pair
    before = laptop.tips()["registry"]
    laptop.run("join", "carol")
    [sent] = laptop.client("alice").send("bob", "true words")
    world.sync()
    stop(laptop, mini)
    hub = Forger(world.hub)
    alice, bob = (hub.state().agent(name).id for name in ("alice", "bob"))
    for machine, sender, by, cited in ((mini, bob, bob, hub.tip("registry")), (laptop, alice, alice, before)):
        branch = f"redactions/{machine.name}"
        text = Redaction(branch, sent.id, sender, by).text(branch, cited)
        commit = objects.make_commit(hub.steal(machine, machine.name), DATE, objects.EMPTY_TREE, [], text)
        hub.attach(branch, hub.write([commit]))
    world.sync()
    assert unread(mini, "bob") == ["true words"] and mini.json("audit")["ok"]


def test_a_password_in_a_url_is_sent_with_a_warning_whose_advice_works(solo):
    Path("a.env").write_text("DB=postgres://app:hunter2@db/x\n")
    for words in (["see postgres://app:hunter2@db/x"], ["see the file", "--attach", "a.env"]):
        done = solo.run("send", "bob", *words, "--as", "alice")
        short = solo.json("log")[-1]["id"][:12]
        assert all(f"gitbus {verb} {short}" in done.stderr.decode() for verb in ("withdraw", "redact"))
        assert b"hunter2" not in done.stderr
        solo.run("redact", short, "--as", "alice")
    assert b"password" in solo.run("task", "submit", "bob", "redis://:hunter2@db", "--as", "alice").stderr
    for harmless in ("https://host:8080/a@b", "postgres://app:$PASSWORD@db/x", "ssh://git@host/x", "mail a:b@c"):
        assert solo.run("send", "bob", harmless, "--as", "alice").stderr == b""
    assert bodies(solo.json("log"))[:2] == ["Redacted by alice."] * 2


def test_it_covers_the_copies_that_this_machine_cannot_open(world, pair, scratch):
    laptop, mini = pair
    desk = world.another("desk", "carol")
    mini.run("join", "hana", "--human", "--wake", "none")
    laptop.client().sync()
    Mailbox(laptop, "script", scratch / "box").drop({"to": ["bob", "carol"], "body": WORD, "private": True})
    [copy] = eventually(lambda: world.sync() or mini.client("bob").inbox())
    mini.run("redact", copy.id, "--as", "hana")
    world.sync()
    assert unread(desk, "carol") == ["Redacted by hana."]


def test_a_result_that_no_message_tells_of_goes_with_its_task(world):
    laptop = world.first("laptop", "alice")
    ci = world.another("runner", "ci", options=["--to", "alice"]).client("ci")
    world.sync()
    task = laptop.client("alice").task_submit("ci", "Find it")
    world.sync()
    ci.task_claim(task.id)
    laptop.run("retire", "alice")
    world.sync()
    ci.task_done(task.id, f"It is {WORD}")
    world.sync()
    assert laptop.client().task_show(task.id).result == f"It is {WORD}" and laptop.json("search", WORD) == []
    laptop.run("redact", task.id)
    assert laptop.client().task_show(task.id).result == "Redacted by laptop."


def test_a_redacted_task_is_cancelled_once_its_last_claim_runs_out(solo):
    solo.run("policy", "set", "max-attempts", 1)
    alice = solo.client("alice")
    task = alice.task_submit("bob", WORD)
    solo.client("bob").task_claim(task.id, ttl=3)
    alice.redact(task.id)
    eventually(lambda: alice.task_show(task.id).state == "cancelled")
