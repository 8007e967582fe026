"""Each way to wake, against the real mechanism but a stand-in for the runtime.

tests/integration/terminal has the real ones, and tests/integration/system has tmux.
"""

import os
from contextlib import ExitStack, closing

import pytest

from gitbus.committer.core import Committer
from gitbus.home import Home
from gitbus.mode import Mode
from gitbus.sessions.bindings import Sessions
from gitbus.waking.handover import Handover
from support.harness import eventually
from support.hooking import ProcessSession, Session, recorder

ATTENDED = {"GITBUS_AGENT": "bob", "CLAUDE_CODE_SESSION_ATTENDED": "1"}
LINE = "gitbus: {} unread for bob. If it is not shown here, run: gitbus inbox --as bob"


@pytest.fixture
def waiter(solo):
    """Starts a waiter, and returns once it listens."""
    with ExitStack() as stack:

        def fifos():
            return {entry.inode() for entry in os.scandir(solo.home / "waiters") if "." not in entry.name}

        def start(session):
            (solo.home / "waiters").mkdir(exist_ok=True)
            before, child = fifos(), stack.enter_context(session.waiter())
            stack.callback(child.terminate)
            eventually(lambda: fifos() - before or child.poll() is not None)
            return child

        yield start


def test_a_burst_wakes_the_waiter_once_with_a_fixed_line(solo, waiter):
    bob, alice = Session(solo, "s1", **ATTENDED), solo.client("alice")
    bob.fire("SessionStart")
    replaced, current = waiter(bob), waiter(bob)
    assert replaced.wait(30) == 0
    solo.stop()
    sent = alice.send_many([{"to": "bob", "body": "a secret plan"}] * 3)
    assert (current.wait(30), current.stderr.read()) == (2, LINE.format(3) + "\n")
    assert alice.wait_for(sent[0].id, "notified", 30).state == "delivered"
    assert not os.listdir(solo.home / "waiters")


def test_no_waiter_stays_in_a_headless_session_or_one_without_an_agent(solo):
    for env in ({**ATTENDED, "CLAUDE_CODE_SESSION_ATTENDED": "0"}, {"CLAUDE_CODE_SESSION_ATTENDED": "1"}):
        with Session(solo, str(len(env)), **env).waiter() as child:
            assert child.wait(30) == 0
    assert solo.client("alice").send("bob", "x")[0].notify == "none"


def test_mail_shown_at_the_start_does_not_wait_for_a_prompt(solo, waiter):
    solo.client("alice").send("bob", "x", act="request")
    bob = Session(solo, "s1", **ATTENDED)
    assert "| x" in bob.fire("SessionStart")
    child = waiter(bob)
    assert child.wait(30) == 2 and "shown at the start" in child.stderr.read()


def test_a_backlog_that_one_turn_could_not_take_wakes_it_again(solo, waiter):
    bob = Session(solo, "s1", "opencode", GITBUS_AGENT="bob")
    bob.fire("Stop")
    solo.client("alice").send_many([{"to": "bob", "body": "x" * 5000}] * 2)
    for left in (2, 1):
        child = waiter(bob)
        assert (child.wait(30), child.stderr.read()) == (2, LINE.format(left) + "\n")
        eventually(lambda: all(message.notify == "sent" for message in solo.client("bob").inbox()))
        bob.fire("UserPromptSubmit")
        bob.fire("Stop")
    assert solo.client("bob").inbox() == []


def test_a_session_whose_waiter_is_missing_is_reported_and_woken_once_it_is_back(solo, waiter):
    bob = Session(solo, "s1", **ATTENDED)
    bob.fire("SessionStart")
    solo.run("send", "bob", "x", "--as", "alice", "--wait", "notified", exit=6)
    assert "no hook waiting" in solo.text("status", exit=6)
    assert waiter(bob).wait(60) == 2


def test_codex_is_woken_by_its_queue_but_not_during_a_turn(solo, scratch):
    calls, alice = recorder(scratch, "codex"), solo.client("alice")
    bob = Session(solo, "t1", "codex", GITBUS_AGENT="bob", CODEX_HOME="/elsewhere", PATH=f"{scratch}/bin:/usr/bin:/bin")
    bob.fire("UserPromptSubmit")
    solo.run("send", "bob", "during", "--as", "alice", "--wait", "notified", "--timeout", 1.5, exit=5)
    assert "| during" in bob.fire("Stop") and bob.fire("Stop") == ""
    [note] = solo.client("bob").send("bob", "a note to itself")
    alice.wait_for(alice.send("bob", "idle")[0].id, "notified", 30)
    assert calls() == [f"queue --thread t1 --message {LINE.format(2)} [/elsewhere]"]
    assert note.notify == alice.show(note.id).notify == "none"


def test_a_session_is_not_idle_while_mail_may_yet_continue_its_turn(solo, monkeypatch):
    solo.stop()
    home, take, seen = Home(solo.home), Handover.take, []

    def activity():
        return Sessions(home).bindings["s1"].activity

    def watched(*arguments):
        seen.append(activity())
        return take(*arguments)

    monkeypatch.setattr(Handover, "take", watched)
    with closing(Committer(home, home.bus_id(), Mode(is_daemon=False))) as committer:
        for name in ("UserPromptSubmit", "Stop"):
            arguments = {"runtime": "codex", "event": Session(solo, "s1").event(name), "environment": ATTENDED}
            assert committer.dispatcher.handle({"op": "hook", "args": arguments}) == {"result": None}
        assert [*seen, activity()] == ["busy", "busy", "idle"]


def test_a_sender_hears_when_the_session_dies_before_it_is_woken(solo):
    with ProcessSession(solo, "t1", "codex", GITBUS_AGENT="bob") as bob:
        bob.fire("UserPromptSubmit")
        [sent] = solo.client("alice").send("bob", "x")
        assert sent.notify == "pending"
    eventually(lambda: solo.client().show(sent.id).notify == "failed")
    assert solo.json("status")["ok"]


def test_past_its_budget_an_agent_is_left_asleep_and_the_humans_are_told_once(solo):
    solo.client().call("join", name="owner", human=True, wake="none")
    solo.run("policy", "set", "wakes-per-hour", 2)
    bob, alice, continued = Session(solo, "g1", "gemini", GITBUS_AGENT="bob"), solo.client("alice"), []
    for number in range(5):
        alice.send("bob", str(number))
        continued.append(bool(bob.fire("AfterAgent")))
        if number == 2:
            solo.stop()
    assert continued == [True, True, False, False, False]
    [notice] = solo.client("owner").inbox()
    assert notice["notice"] == "wakes-per-hour" and "bob has used up wakes-per-hour (2)" in notice.subject
    assert "used up wakes-per-hour" in solo.text("status", exit=6)
    assert bob.fire("BeforeAgent").count("  | ") == 3
    assert solo.json("audit")["ok"]


def test_a_model_that_loops_on_wait_meets_the_budget_and_a_script_does_not(solo):
    solo.run("policy", "set", "wakes-per-hour", 1)
    solo.client("alice").send(["bob", "carol"], "x")
    bob = Session(solo, "s1")
    bob.gitbus("bind", "bob")
    bob.gitbus("wait", "--peek")
    assert "may be in a loop" in bob.gitbus("wait", exit=3)
    assert solo.client("carol").wait(5) and solo.client("carol").wait(5)
    assert [message["notice"] for message in solo.client().log("human")] == ["wakes-per-hour"]


def test_a_human_gets_a_desktop_notification_unless_they_decline(solo, scratch):
    calls = recorder(scratch, "notify-send")
    solo.stop()
    solo.run("join", "owner", "--human", env={"PATH": f"{scratch}/bin:{os.environ['PATH']}"})
    solo.run("send", "human", "a secret plan", "--as", "alice", "--wait", "notified")
    assert calls() == ["--app-name=gitbus gitbus gitbus: 1 unread for owner. Run: gitbus inbox --as owner [owner]"]
    solo.run("join", "owner", "--wake", "none")
    assert solo.client("alice").send("owner", "x")[0].notify == "none"


def test_join_refuses_a_way_to_wake_that_cannot_work(solo):
    assert b"no wake adapter named 'tmuks'" in solo.run("join", "bob", "--wake", "tmuks", exit=2).stderr
    assert b"one way" in solo.run("join", "bob", "--wake", "tmux", "--notify-command", "true", exit=2).stderr
    assert b"by its number" in solo.run("join", "bob", "--wake", "kitty", "--pane", "1 or all", exit=2).stderr
    assert b"KITTY_LISTEN_ON" in solo.run("join", "bob", "--wake", "kitty", "--pane", "1", exit=2).stderr
