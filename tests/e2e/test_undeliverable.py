"""Accepted mail reaches a recipient, or its sender is told."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import gitbus
from support.harness import bodies, eventually
from support.hooking import ProcessSession, Session, recorder
from support.network import cut_off, script, shift_clock


def notices(machine, agent):
    return [m for m in machine.json("log", agent) if m.get("notice") == "undeliverable"]


def codes(machine):
    return [finding["code"] for finding in machine.json("status", exit=None)["findings"]]


def test_mail_to_an_agent_that_joined_again_meanwhile_comes_back_once(world, scratch):
    calls = recorder(scratch, "wake")
    desk, laptop = world.first("desk", "bob"), world.another("laptop", "alice")
    laptop.run("join", "alice", "--notify-command", scratch / "bin/wake")
    with cut_off(laptop):
        desk.run("retire", "bob")
        desk.run("join", "bob")
        [sent] = laptop.json("send", "bob", "deploy?", "--act", "request", "--as", "alice")
    world.sync()
    for machine in (laptop, desk):
        shown = machine.json("show", sent["id"])
        assert shown["state"] == shown["recipients"]["bob"]["state"] == "undeliverable"
        assert shown["reason"] == "bob was retired, and another agent has joined under that name"
    [notice] = laptop.json("inbox", "--peek", "--as", "alice")
    assert (notice["notice"], notice["in_reply_to"], notice["thread"]) == ("undeliverable", sent["id"], sent["id"])
    eventually(calls)
    assert desk.json("inbox", "--as", "bob") == [] and codes(laptop) == []

    laptop.run("reindex")
    laptop.run("move", "alice", "desk")
    world.sync()
    assert [m["id"] for m in notices(desk, "alice")] == [notice["id"]]


def test_waits_end_at_once(solo):
    alice = solo.client("alice")
    [unread], [read] = alice.send("bob", "one", act="request"), alice.send("carol", "two", act="request")
    solo.run("inbox", "--as", "carol")
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(solo.run, "ask", "bob", "three", "--as", "alice", exit=6)
        waiting = pool.submit(solo.run, "send", "bob", "four", "--wait", "read", "--as", "alice", exit=6)
        eventually(lambda: len(solo.json("inbox", "--peek", "--as", "bob")) == 3)
        said = solo.text("retire", "bob", "carol")
        assert "bob leaves 3 unread messages and 2 open requests." in said and "carol leaves 1 open request." in said
        assert all(b"undeliverable: bob was retired" in done.result().stderr for done in (asking, waiting))
    for request, code in ((unread, "undeliverable"), (read, "not_answered")):
        assert alice.call("answer", id=request.id, timeout=20)["abandoned"]["id"] == request.id
        assert alice.call("progress", ids=[request.id], state="answered", timeout=20)["outcome"] == "failed"
        assert (alice.show(request.id).state == "undeliverable") == (code == "undeliverable")
    assert len(notices(solo, "alice")) == 3


def test_group_mail_is_undeliverable_only_if_nobody_has_read_it_or_still_can(solo):
    alice = solo.client("alice")
    [read], [unread] = alice.send("all", "one"), alice.send("all", "two")
    solo.run("ack", read.id, "--as", "carol")
    solo.run("retire", "bob")
    assert [alice.show(m.id).state for m in (read, unread)] == ["read", "delivered"] and not notices(solo, "alice")
    assert alice.show(unread.id).recipients["bob"]["state"] == "undeliverable"
    solo.run("retire", "carol")
    assert [alice.show(m.id).state for m in (read, unread)] == ["read", "undeliverable"]
    [notice] = notices(solo, "alice")
    assert notice["in_reply_to"] == unread.id and "bob, carol were retired" in notice["body"]


@pytest.mark.parametrize("most", [0, 1, 2])
def test_a_notice_arrives_past_max_hops_and_answers_nobody(solo, most):
    solo.run("join", "ada", "--human")
    alice, bob = solo.client("alice"), solo.client("bob")
    [first] = bob.send("alice", "start", act="request")
    last = alice.reply(first.id, "on it", act="agree")
    last = alice.reply(last.id, "and more", act="request", needs_human=True)
    solo.run("policy", "set", "max-hops", most)
    solo.run("inbox", "--as", "ada")
    solo.run("retire", "bob")
    told = alice.inbox()
    assert [(m.notice, m.held) for m in told] == [("undeliverable", None)] * 2
    assert most == 0 or {m.thread for m in told} == {first.id}
    assert alice.show(first.id).state == "read" and alice.show(last.id).state == "undeliverable"


def test_mail_that_a_move_disowns_is_named_to_its_sender(world):
    desk, laptop = world.first("desk", "bob"), world.another("laptop", "alice")
    desk.client("bob").send("alice", "hello")
    world.sync()
    with cut_off(laptop):
        [lost], [resent] = (laptop.client("alice").send("bob", text, key=text) for text in ("lost", "resent"))
        assert "alice is on desk, with 1 unread message." in desk.text("move", "alice", "desk")
        desk.client("alice").send("bob", "resent", key="resent")
    world.sync(laptop, desk)
    [notice] = notices(desk, "alice")
    assert notice["in_reply_to"] == lost.id and notice["id"] in [m["id"] for m in desk.json("thread", notice["id"])]
    advice = notice["body"].rpartition("To see it: ")[2]
    assert "lost" in subprocess.check_output(["env", f"GITBUS_HOME={desk.home}", "sh", "-c", advice], text=True)
    assert laptop.refused("show", lost.id)["state"] == "undeliverable"
    assert bodies(desk.json("inbox", "--as", "bob")) == ["resent"] and resent.id not in notice["body"]


def test_mail_that_was_read_just_before_its_reader_retired_does_not_come_back(world):
    desk, job = world.first("desk", "alice"), world.another("job", "ci")
    desk.run("sync")
    [sent] = desk.client("alice").send("ci", "build")
    world.sync()
    desk.stop()
    job.stop()
    job.env["GITBUS_NO_DAEMON"] = "1"
    job.run("ack", sent.id, "--as", "ci")
    job.run("retire", "ci")
    assert desk.client().call("progress", ids=[sent.id], state="read", timeout=20)["outcome"] == "reached"
    desk.run("sync")
    assert notices(desk, "alice") == []


def test_revoking_strands_mail_and_status_reports_what_no_sender_can_hear(world):
    desk, mini = world.first("desk", "alice"), world.another("mini", "bob", "carol")
    desk.run("sync")
    [told], [orphan] = desk.client("alice").send("bob", "one"), mini.client("carol").send("bob", "two")
    world.sync()
    assert desk.json("revoke", "mini")["waiting"] == [{"name": "bob", "unread": 2, "open_requests": 0}]
    assert desk.json("show", told.id)["reason"] == "bob was retired and its machine mini revoked"
    assert len(notices(desk, "alice")) == 1
    [finding] = desk.json("status", exit=6)["findings"]
    assert finding["code"] == "undeliverable" and f"{orphan.id[:12]} from carol" in finding["message"]
    assert codes(world.another("late")) == []
    desk.run("status", "--clear")
    desk.stop()
    assert codes(desk) == []


@pytest.mark.parametrize("ending", ["retired there", "revoked"])
def test_a_machine_that_joined_after_the_loss_reports_it_once_the_sender_ends_untold(world, ending):
    desk, laptop = world.first("desk", "bob"), world.another("laptop", "alice")
    [lost] = laptop.client("alice").send("bob", "lost")
    world.sync()
    laptop.stop()
    desk.run("retire", "bob")
    late = world.another("late")
    late.stop()
    if ending == "revoked":
        desk.run("revoke", "laptop")
    else:
        desk.run("move", "alice", "late")
        desk.run("retire", "alice")
    world.sync(late)
    [finding] = late.json("status", exit=6)["findings"]
    assert f"{lost.id[:12]} from alice" in finding["message"]


def test_a_revoked_machine_reports_the_unsynced_mail_of_an_agent_that_had_moved_away(world):
    desk, laptop = world.first("desk", "bob"), world.another("laptop", "alice")
    with cut_off(laptop):
        [lost] = laptop.client("alice").send("bob", "lost")
        laptop.stop()
        desk.run("move", "alice", "desk")
        desk.run("revoke", "laptop")
    laptop.env["GITBUS_NO_DAEMON"] = "1"
    laptop.run("sync", exit=6)
    findings = {finding["code"]: finding["message"] for finding in laptop.json("status", exit=6)["findings"]}
    assert f"{lost.id[:12]} from alice" in findings["undeliverable"]
    laptop.run("status", "--clear", exit=6)
    assert codes(laptop) == ["revoked"]


def test_the_news_of_a_claim_does_not_come_back(world):
    desk, laptop = world.first("desk", "bob"), world.another("laptop", "alice")
    desk.run("sync")
    task = desk.client("bob").task_submit("alice", "work")
    world.sync()
    laptop.stop()
    # The claim reaches the hub, and the message that tells of it does not.
    refusal = script(world.hub / "hooks/update", 'test "$1" = refs/heads/leases')
    laptop.client("alice").task_claim(task.id)
    laptop.stop()
    refusal.unlink()
    desk.run("move", "alice", "desk")
    world.sync(laptop, desk)
    # If the laptop heard the refusal before it stopped, its notice of that is quarantined too.
    assert desk.json("status", exit=None)["quarantined"] in (1, 2) and notices(desk, "alice") == []


def test_a_notice_that_its_agent_never_read_is_reported(solo):
    [unheard], [heard] = (solo.client(name).send("bob", "hello") for name in ("alice", "carol"))
    solo.run("retire", "bob")
    solo.run("inbox", "--as", "carol")
    solo.run("retire", "alice", "carol")
    [finding] = solo.json("status", exit=6)["findings"]
    assert unheard.id[:12] in finding["message"] and heard.id[:12] not in finding["message"]


def test_a_restored_backup_adds_no_second_notice(world, scratch):
    desk, laptop = world.first("desk", "bob"), world.another("laptop", "alice")
    laptop.client("alice").send("bob", "hello")
    world.sync()
    laptop.stop()
    shutil.copytree(laptop.home, scratch / "backup")
    desk.run("retire", "bob")
    world.sync()
    laptop.stop()
    shutil.rmtree(laptop.home)
    shutil.copytree(scratch / "backup", laptop.home)
    world.sync()
    assert len(notices(laptop, "alice")) == len(notices(desk, "alice")) == 1


def test_a_missing_directory_or_human_is_a_finding_and_not_final(solo, scratch):
    (scratch / "work").mkdir()
    solo.run("join", "bob", "--dir", scratch / "work")
    (scratch / "work").rmdir()
    assert codes(solo) == []
    sent = solo.client("alice").send(["bob", "human"], "hello")
    assert codes(solo) == ["no_human", "no_directory"] and not notices(solo, "alice")
    assert "undeliverable" not in {solo.json("show", message.id)["state"] for message in sent}
    solo.run("join", "--human")
    solo.run("join", "bob", "--dir", scratch)
    assert codes(solo) == [] and bodies(solo.json("log", "human")) == ["hello"]


def test_send_says_when_its_recipient_is_stopped(world):
    desk, laptop = world.first("desk", "alice", "bob"), world.another("laptop", "carol")

    def warning(machine, sender):
        return machine.run("send", "bob", "hi", "--as", sender).stderr.decode()

    with ProcessSession(desk, "s1", GITBUS_AGENT="bob") as session:
        session.fire("SessionStart")
        assert warning(desk, "alice") == ""
    assert "bob is stopped" in warning(desk, "alice")
    world.sync()
    assert "bob is stopped" in laptop.client("carol").send("bob", "hi")[0].warning
    Session(desk, "s2", GITBUS_AGENT="bob").fire("SessionStart")
    world.sync()
    assert warning(desk, "alice") == warning(laptop, "carol") == ""


@pytest.mark.parametrize(
    ("later_s", "said"), [(0, None), (3600, "has not fetched mail"), (90_000, "been silent since")]
)
def test_send_says_when_a_machine_has_long_been_silent(world, later_s, said):
    desk, mini = world.first("desk", "alice"), world.another("mini", "bob")
    mini.run("ack", mini.client("bob").send("bob", "a note")[0].id, "--as", "bob")
    world.sync()
    mini.stop()
    if later_s < 90_000:
        desk.client("alice").send("bob", "earlier")
        desk.run("sync")
    shift_clock(desk, later_s)
    [sent] = desk.client("alice").send("bob", "hello")
    assert said in sent.warning if said else sent.warning is None


def test_the_library_raises_for_undeliverable_mail(solo):
    [sent] = solo.client("alice").send("bob", "there?")
    solo.run("retire", "bob")
    with pytest.raises(gitbus.NeedsAttention) as raised:
        solo.client("alice").wait_for(sent.id, "read")
    assert raised.value.code == "undeliverable"
