"""A task's life on one machine, from the CLI and the library."""

import json

import pytest

import gitbus
from support.harness import bodies, eventually
from support.hooking import Session


@pytest.fixture
def team(solo):
    """alice hands out work to the queue `pool`, which is bob and carol."""
    solo.run("channel", "create", "pool", "bob", "carol")
    return [solo.client(name) for name in ("alice", "bob", "carol")]


def refusal(action, *arguments, **options):
    with pytest.raises(gitbus.Refused) as raised:
        action(*arguments, **options)
    return raised.value.code


def test_the_thread_tells_the_whole_story_and_only_the_result_reaches_the_submitter(solo, team):
    alice, bob, carol = team
    task = solo.json("task", "submit", "pool", "Fix the build", "--as", "alice")
    assert (task["state"], alice.show(task["id"]).act) == ("open", "request")
    assert bodies(bob.inbox(open=True)) == bodies(carol.inbox(open=True)) == ["Fix the build"]

    claimed = solo.json("task", "claim", "--ttl", "1h", "--as", "bob")
    assert [claimed[name] for name in ("id", "state", "holder", "attempts")] == [task["id"], "claimed", "bob", 1]
    error = solo.refused("task", "claim", task["id"][:8], "--as", "carol")
    assert error["code"] == "taken" and "bob" in error["message"] and claimed["expires_at"] in error["message"]
    assert solo.refused("task", "claim", "--as", "carol")["code"] == "none_free"
    assert (bodies(bob.inbox(open=True)), bob.inbox(), carol.inbox(open=True)) == (["Fix the build"], [], [])

    solo.run("task", "progress", task["id"], "Half way", "--as", "bob")
    assert solo.json("task", "renew", task["id"], "--ttl", "2h", "--as", "bob")["expires_at"] > claimed["expires_at"]
    assert alice.inbox() == []
    for _ in range(2):
        done = solo.json("task", "done", task["id"], "-", "--as", "bob", stdin=b"Green\n")
        assert (done["state"], done["result"]) == ("done", "Green\n")
    assert refusal(bob.task_done, task["id"], "Red") == refusal(carol.task_claim, task["id"]) == "finished"
    assert (bodies(alice.inbox()), bob.inbox(open=True)) == (["Green\n"], [])

    assert refusal(bob.call, "withdraw", ids=[alice.inbox()[0].id]) == "not_allowed"

    story = [(m["act"], m["task"]) for m in solo.json("thread", task["id"])]
    assert story == [("request", "new"), ("agree", "claimed"), ("agree", "progress"), ("done", "done")]
    assert f"Claim: {claimed['claim']}" in solo.git("log", "-1", "inbox/alice")
    assert "Half way" in solo.text("task", "show", task["id"])
    assert "done" in solo.text("task", "list") and solo.json("audit")["ok"]
    solo.stop()
    solo.git("fsck", "--strict")
    assert set(solo.git("log", "--format=%G?", "leases").split()) == {"G"}

    before = (alice.task_list(), alice.log(), solo.tips())
    alice.call("reindex")
    alice.task_cancel(alice.task_submit("bob", "another").id)
    assert (alice.task_list()[:1], alice.log()[:4], carol.inbox(open=True)) == (*before[:2], [])
    assert len(alice.log()) == 6


def test_claim_takes_the_oldest_task_that_fits(solo, team):
    alice, bob, carol = team
    carol.call("join", name="carol", runtime="gemini")
    for_gemini = alice.task_submit("pool", "1", runtime="gemini")
    for_carol, first, from_carol = (
        alice.task_submit("carol", "2"),
        alice.task_submit("pool", "3"),
        carol.task_submit("pool", "4"),
    )
    assert [task.body for task in bob.task_list(mine=True)] == ["1", "3", "4"]
    assert bob.task_wait(0, senders=["carol@laptop"]).id == from_carol.id
    assert bob.task_wait(0, senders=["*@laptop"], runtimes=["gemini"]).id == for_gemini.id
    assert bob.task_wait(0, senders=["*@elsewhere"]) is None
    assert refusal(bob.task_claim, first.id, senders=["carol"]) == "not_allowed"

    claimed = bob.task_claim(key="once")
    assert claimed.id == first.id
    assert bob.task_claim(key="once") == bob.task_claim(first.id, key="once") == claimed
    assert refusal(bob.task_claim, first.id) == "taken"  # it may be another of bob's processes
    assert [carol.task_claim().id for _ in range(3)] == [for_gemini.id, for_carol.id, from_carol.id]
    assert [task.body for task in alice.task_list("claimed", to="pool", limit=2)] == ["3", "4"]


def test_bad_requests_name_their_cause_and_change_nothing(solo, team):
    alice, bob, carol = team
    task, held = alice.task_submit("pool", "work", key="k"), alice.task_submit("bob", "other")
    [plain] = alice.send("bob", "no task", act="request")
    bob.task_claim(held.id)
    tips = solo.tips()
    assert alice.task_submit("pool", "work", key="k") == task
    for code, words in {
        "unknown_task": ("claim", "0123456789ab", "--as", "bob"),
        "not_member": ("claim", task.id, "--as", "alice"),
        "not_claimed": ("done", task.id, "--as", "bob"),
        "superseded": ("fail", held.id, "--as", "carol"),
        "not_allowed": ("cancel", task.id, "--as", "bob"),
        "unknown_recipient": ("submit", "poool", "x", "--as", "alice"),
        "unknown_runtime": ("submit", "pool", "x", "--runtime", "sh -c true", "--as", "alice"),
        "empty_body": ("submit", "pool", " ", "--as", "alice"),
        "key_conflict": ("submit", "pool", "x", "--key", "k", "--as", "alice"),
    }.items():
        assert solo.refused("task", *words)["code"] == code
    assert refusal(bob.task_claim, plain.id) == refusal(bob.task_show, "") == "unknown_task"
    assert refusal(carol.task_claim, held.id) == "not_member"
    assert refusal(bob.task_done, held.id, "x" * 2**21) == "too_large"
    assert refusal(bob.task_done, held.id, claim="f" * 40) == "superseded"
    for ttl in (0, 8 * 86400):
        with pytest.raises(gitbus.UsageError, match="7d"):
            bob.task_claim(task.id, ttl=ttl)
    assert solo.tips() == tips


def test_a_task_whose_claims_keep_running_out_fails_and_its_submitter_is_told(solo, team):
    alice, bob, carol = team
    alice.call("policy_set", key="max-attempts", value="2")
    task = alice.task_submit("pool", "hard")
    carol.ack(task.id)
    first = bob.task_claim(ttl=0.2)
    [notice] = carol.wait(timeout=60)
    assert "free again" in notice.body and notice["notice"]
    assert (alice.task_show(task.id).state, alice.inbox()) == ("open", [])
    assert bob.task_claim(ttl=2).attempts == 2
    assert refusal(bob.task_done, task.id, claim=first.claim) == "superseded"

    [told] = alice.wait(timeout=60)
    assert (told.act, told.thread) == ("refuse", task.id) and "claimed 2 time(s)" in told.body
    assert (alice.task_show(task.id).state, alice.task_show(task.id).result) == ("failed", told.body)
    assert (refusal(bob.task_done, task.id), refusal(carol.task_claim)) == ("finished", "none_free")


def test_work_that_outlasts_its_claim_still_counts_if_nobody_took_over(team):
    alice, bob, carol = team
    task = alice.task_submit("pool", "slow")
    bob.task_claim(ttl=0.1)
    assert carol.task_wait(60).id == task.id
    assert bob.task_done(task.id, "late").state == "done"


def test_cancelling_tells_the_holder_and_no_other_member(team):
    alice, bob, carol = team
    running, waiting = alice.task_submit("pool", "1"), alice.task_submit("pool", "2")
    claim = bob.task_claim().claim
    assert bob.task_watch(running.id, claim, 0) is None
    alice.task_cancel(running.id, "Not needed")
    assert bob.task_watch(running.id, claim, 60).state == "cancelled"
    assert alice.task_cancel(waiting.id) == alice.task_cancel(waiting.id)
    assert (bodies(bob.inbox()), bodies(carol.inbox())) == (["Not needed"], [])
    assert bob.inbox(open=True) == carol.inbox(open=True) == []
    assert refusal(bob.task_done, running.id) == refusal(bob.task_progress, running.id, "x") == "finished"


def test_a_result_that_reached_only_the_ledger_is_sent_after_a_crash(solo, team):
    alice, bob, _ = team
    task = alice.task_submit("pool", "work")
    bob.task_claim()
    before = solo.tips()["inbox/alice"]
    bob.task_done(task.id, "The result")
    solo.stop()
    solo.git("update-ref", "refs/heads/inbox/alice", before)
    for index in solo.home.glob("index.sqlite*"):
        index.unlink()
    assert bodies(alice.wait(timeout=60)) == ["The result"]
    assert bob.task_done(task.id, "The result").state == "done"
    assert len(alice.thread(task.id)) == 3


def test_tasks_need_no_background_process(solo, team):
    team[0].call("policy_set", key="max-attempts", value="1")
    solo.stop()
    solo.env["GITBUS_NO_DAEMON"] = "1"
    task = solo.json("task", "submit", "bob", "work", "--as", "alice")
    solo.run("task", "claim", "--ttl", "0.01", "--as", "bob")
    eventually(lambda: solo.json("task", "show", task["id"])["state"] == "failed")
    assert "never finished" in json.dumps(solo.json("inbox", "--as", "alice"))


def test_a_reply_cannot_pass_for_finishing_and_a_taken_task_interrupts_nobody(solo):
    solo.run("channel", "create", "queue", "bob", "carol")
    task, bob = solo.client("alice").task_submit("queue", "once"), solo.client("bob")
    assert "Take a task" in solo.text("inbox", "--peek", "--as", "carol")
    bob.task_claim(task.id)
    assert solo.refused("reply", task.id, "finished", "--act", "done", "--as", "bob")["code"] == "task_held"
    bob.reply(task.id, "Which branch?", act="query")
    bob.task_done(task.id, "finished")
    others = [message.id for message in solo.client("carol").inbox()]
    assert task.id not in others
    solo.client("carol").ack(*others)
    carol = Session(solo, "s1", GITBUS_AGENT="carol")
    assert carol.fire("Stop") == ""
    assert "once" not in carol.fire("UserPromptSubmit")
