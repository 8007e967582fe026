"""Replies, acts, held mail, and the states that a sender can wait for."""

import json
import signal
from functools import partial

import pytest

import gitbus
from support.harness import bodies, eventually
from support.processes import finish, finish_json, started


def test_agree_leaves_a_request_open_and_any_other_reply_answers_it(solo):
    alice, bob = solo.client("alice"), solo.client("bob")
    [request] = alice.send("bob", "Review it", act="request")
    alice.send("bob", "unrelated")
    [agreed] = solo.json("reply", request.id[:10], "On it", "--act", "agree", "--as", "bob")
    assert [agreed[name] for name in ("to", "thread", "in_reply_to", "hops")] == ["alice", request.id, request.id, 1]
    assert alice.show(request.id).state == "read"
    assert bodies(solo.json("inbox", "--open", "--as", "bob")) == ["Review it"]
    assert alice.reply(request.id, "Any news?").to == "bob"
    assert alice.show(request.id).state == "read"

    done = bob.reply(request.id, "Fine", act="done")
    assert alice.show(request.id).state == "answered"
    assert solo.text("inbox", "--open", "--as", "bob") == "No open requests for bob."
    assert bodies(solo.json("thread", done.id)) == ["Review it", "On it", "Any news?", "Fine"]


def test_inform_and_done_end_an_exchange_unless_it_is_reopened(solo):
    alice, bob = solo.client("alice"), solo.client("bob")
    alice.call("join", name="pat", human=True)
    for act in (None, "done"):
        [last] = alice.send("bob", "That is all", act=act)
        error = solo.refused("reply", last.id, "Thanks", "--as", "bob")
        assert error["code"] == "terminal_act" and "--act request" in error["message"]
    reopened = bob.reply(last.id, "Why?", act="query")
    assert (reopened.thread, reopened.hops) == (last.id, 1)
    assert solo.client("pat").reply(last.id, "Thanks").hops == 0


def test_a_ring_of_replies_stops_visibly_until_a_human_releases_it(solo):
    alice, bob, pat = map(solo.client, ("alice", "bob", "pat"))
    alice.call("join", name="pat", human=True)
    alice.call("policy_set", key="max-hops", value="2")
    [message] = alice.send("bob", "0", act="query")
    for agent in (bob, alice):
        message = agent.reply(message.id, "again", act="query")
    assert (message.hops, message.state) == (2, "delivered")
    [held] = solo.json("reply", message.id, "too far", "--act", "query", "--as", "bob")
    assert (held["hops"], held["state"]) == (3, "held")
    assert alice.inbox() == alice.inbox(open=True) == []
    with pytest.raises(gitbus.Refused, match="held"):
        alice.reply(held["id"], "anyway")
    assert f"gitbus release {held['id'][:12]}" in solo.text("inbox", "--as", "pat")
    assert pat.inbox() == []

    assert solo.refused("release", held["id"], "--as", "bob")["code"] == "not_allowed"
    assert solo.json("release", held["id"], "--as", "pat")["state"] == "delivered"
    assert bodies(alice.inbox()) == ["too far"]


def test_a_human_on_another_machine_releases_held_mail(world, pair):
    laptop, mini = pair
    laptop.client().call("join", name="pat", human=True)
    [held] = laptop.json("send", "bob", "Drop the table", "--needs-human", "--wait", "synced", "--as", "alice")
    assert (held["state"], held["needs_human"], held["synced"]) == ("held", True, True)
    world.sync()
    bob = mini.client("bob")
    assert bob.inbox() == []
    laptop.client("pat").call("release", id=held["id"])
    assert bodies(bob.wait(timeout=60)) == ["Drop the table"]


def test_ask_prints_the_answer_and_marks_it_read(solo):
    bob = solo.client("bob")
    with started(solo, "ask", "bob", "Which port?", "--as", "alice", "--json") as asking:
        [request] = bob.wait(timeout=60)
        bob.reply(request.id, "Looking", act="agree")
        bob.reply(request.id, "8080")
        assert finish_json(asking)["body"] == "8080"
    assert request.act == "request"
    assert bodies(solo.client("alice").inbox()) == ["Looking"]
    [unanswered] = solo.json("ask", "bob", "Anyone?", "--timeout", "0.1", "--as", "alice", exit=5)
    assert unanswered["id"] == bob.inbox()[0].id
    for asker, is_warned in [("bob", True), ("alice", False)]:
        said = solo.run("ask", "bob", "Anyone?", "--timeout", "0.1", "--as", asker, exit=5).stderr
        assert (b"asked yourself" in said) == is_warned


def test_a_follow_up_to_a_retired_recipient_says_so(solo):
    [request] = solo.client("alice").send("bob", "Review it", act="request")
    solo.run("retire", "bob")
    error = solo.refused("reply", request.id, "Never mind", "--act", "done", "--as", "alice")
    assert error["code"] == "unknown_recipient" and "bob, to whom you sent that, has been retired" in error["message"]


def test_each_state_can_be_waited_for_on_one_machine(solo):
    bob = solo.client("bob")
    for state in ("stored", "synced", "delivered"):
        assert solo.json("send", "carol", "x", "--wait", state, "--as", "alice")[0]["state"] == "delivered"
    for state, react in (("read", bob.ack), ("answered", lambda id: bob.reply(id, "yes"))):
        with started(solo, "send", "bob", "x", "--act", "query", "--wait", state, "--as", "alice", "--json") as sending:
            react(bob.wait(timeout=60)[0].id)
            assert finish_json(sending)[0]["state"] == state
    late = solo.run("send", "bob", "late", "--wait", "read", "--timeout", "0.1", "--as", "alice", exit=5)
    assert late.stdout.decode() == f"{bob.inbox()[0].id[:12]} to bob: delivered\n"
    assert b"Do not resend" in late.stderr


def test_a_message_passes_through_every_state_between_machines(world, pair):
    laptop, mini = pair
    alice = laptop.client("alice")
    mini.stop()
    away = world.hub.rename(world.root / "away.git")
    [sent] = laptop.json("send", "bob", "x", "--act", "query", "--wait=synced", "--timeout=0.2", "--as=alice", exit=5)
    assert sent["state"] == "stored"
    away.rename(world.hub)
    alice.sync()
    assert alice.show(sent["id"]).state == "synced"
    assert laptop.json("send", "bob", "y", "--wait", "synced", "--as", "alice")[0]["state"] == "synced"

    mini.run("daemon", "start")
    assert alice.wait_for(sent["id"], "delivered", timeout=60).state == "delivered"
    bob = mini.client("bob")
    bob.ack(sent["id"])
    assert alice.wait_for(sent["id"], "read", timeout=60).state == "read"
    bob.reply(sent["id"], "yes")
    assert alice.wait_for(sent["id"], "answered", timeout=60).state == "answered"
    assert mini.refused("send", "bob", "x", "--as", "alice")["code"] == "unknown_sender"


def test_a_wake_on_another_machine_can_be_waited_for(pair):
    laptop, mini = pair
    send = ("send", "bob", "x", "--wait", "notified", "--as", "alice")
    assert laptop.json(*send, exit=6)[0]["notify"] == "none"
    mini.client().call("join", name="bob", notify_command="false")
    [failed] = laptop.json(*send, exit=6)
    assert (failed["state"], failed["notify"]) == ("delivered", "failed")
    mini.client().call("join", name="bob", notify_command="true")
    assert laptop.json(*send)[0]["notify"] == "sent"


def test_a_wait_that_is_cut_short_still_prints_what_was_stored(solo):
    bob = solo.client("bob")
    # A suite started in the background would hand down an ignored SIGINT.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with started(
        solo, "send", "bob", "x", "--wait=read", "--as=alice", "--key=k", "--json", preexec_fn=heed
    ) as sending:
        [message] = bob.wait(timeout=60)
        sending.send_signal(signal.SIGINT)
        printed = json.loads(sending.communicate()[0])
    # The signal may land before the command has heard that the message is stored.
    if sending.returncode == 4:
        assert printed["error"]["key"] == "k"
    else:
        assert (sending.returncode, printed[0]["id"]) == (6, message.id)

    bob.ack(message.id)
    with started(solo, "ask", "bob", "y", "--as", "alice") as asking:
        [message] = eventually(bob.inbox)
        (solo.home / "config.yaml").write_text("agents: [")
        solo.stop()
        stdout, stderr = finish(asking, exit=6)
    assert message.id[:12].encode() in stdout and b"config.yaml" in stderr
