"""A runtime's way of talking to its hooks is data: field names, output, and the events that can deliver nothing."""

import json
import socket

import pytest

from gitbus_registry import runtimes
from support.harness import bodies, eventually
from support.hooking import HOOK, ProcessSession, Session
from support.installing import write

OWN = """\
binaries: [my-cli]
hooks:
  events: {open: start, ask: prompt, ran: tool, done: stop}
  input: {event: kind, session: chat.id, cwd: folder}
  output:
    prompt: $text
    stop: '{"go_on": true, "say": [{"after": "$event", "text": "$text"}]}'
  dropped: [open, ran]
"""


def joined(machine, runtime, kind=Session, **options):
    machine.run("join", "bob", "--runtime", runtime)
    return kind(machine, "s1", runtime, **options)


def unread(machine):
    return bodies(machine.client("bob").inbox())


def presence(machine):
    return next(agent["presence"] for agent in machine.json("agents") if agent["name"] == "bob")


def test_a_manifest_gives_a_dialect_of_its_own(solo):
    write(runtimes.user_directory() / "my-cli.yaml", OWN)
    session, alice = joined(solo, "my-cli"), solo.client("alice")

    def fire(kind, **fields):
        event = {"kind": kind, "chat": {"id": "s1"}, "folder": session.cwd, **fields}
        return session.execute([HOOK, "my-cli"], json.dumps(event))

    alice.send("bob", "first", urgent=True)
    assert fire("open") == fire("ran") == (0, "", "") and unread(solo) == ["first"]
    shown = fire("ask")[1]
    assert shown.startswith("gitbus: you are the agent bob@") and "\n  | first\n" in shown and unread(solo) == []
    alice.send("bob", "says $event")
    printed = json.loads(fire("done")[1])
    assert printed["go_on"] is True and printed["say"][0]["after"] == "done"
    assert "| says $event" in printed["say"][0]["text"]
    assert "one JSON object with kind and chat.id" in fire(None)[2]
    assert "chat.id must be text" in fire("ask", chat={"id": 7})[2]


@pytest.mark.parametrize("name", [name for name in runtimes.names() if runtimes.load(name).hooks.dialect.dropped])
def test_nothing_is_marked_read_at_an_event_whose_output_is_dropped(name, solo):
    session = joined(solo, name)
    solo.client("alice").send("bob", "waiting", urgent=True)
    for event in runtimes.load(name).hooks.dialect.dropped:
        assert session.fire(event) == "" and unread(solo) == ["waiting"]
    assert presence(solo) == "idle"  # each list ends with an event that ends a turn
    assert "you are the agent bob@" in session.fire("UserPromptSubmit") and unread(solo) == []


def test_a_session_that_cannot_hear_at_its_start_is_told_at_a_prompt_why_it_gets_no_mail(solo):
    session = joined(solo, "kimi")
    solo.run("join", "carol", "--runtime", "kimi")
    assert session.fire("SessionStart") == "" and "Several agents work here" in session.fire("UserPromptSubmit")


def test_a_stop_that_may_be_a_subagents_gets_nothing(solo):
    session = joined(solo, "kimi")
    for event in ("SessionStart", "UserPromptSubmit", "SubagentStart", "SubagentStart", "SubagentStop"):
        session.fire(event)
    solo.client("alice").send("bob", "for the parent")
    assert session.fire("Stop") == ""
    assert "| for the parent" in session.fire("UserPromptSubmit")  # only a person's prompt has this event
    solo.client("alice").send("bob", "and this")
    assert session.fire("Stop") == session.fire("SubagentStop") == ""
    assert "| and this" in session.fire("Stop")
    # No hook will mark the end of that turn, so it must not stay busy.
    assert session.fire("PostToolUse") == "" and presence(solo) == "unknown"


def test_a_prompt_event_within_a_turn_is_no_prompt_and_tools_do_not_lift_the_cap(solo):
    session, alice = joined(solo, "qwen", QWEN_CODE_SESSION_ID="s1"), solo.client("alice")
    session.fire("SessionStart")
    for number in range(7):
        alice.send("bob", f"mail {number}")
        assert session.fire("PostToolUse") == session.fire("UserPromptSubmit", prompt="") == ""
        assert bool(session.fire("Stop")) == (number < 6)
    assert "| mail 6" in session.fire("UserPromptSubmit", submitted_prompt="go on")


@pytest.mark.parametrize("order", [("copilot", "claude-code"), ("claude-code", "copilot")])
def test_another_runtimes_hooks_in_the_same_session_change_nothing(order, solo):
    with joined(solo, "copilot", ProcessSession) as session:
        for event in ("SessionStart", "UserPromptSubmit", "PostToolUse", "Stop"):
            solo.client("alice").send("bob", f"at {event}", urgent=True)
            printed = {name: session.execute([HOOK, name], session.event(event))[1] for name in order}
            assert f"| at {event}" in printed["copilot"] and printed["claude-code"] == ""
            assert "bob@laptop" in session.gitbus("whoami", COPILOT_AGENT_SESSION_ID="s1")


def test_a_session_is_woken_through_its_socket(solo):
    with socket.socket(socket.AF_UNIX) as inbox:
        inbox.bind(path := str(solo.home / "in.sock"))
        inbox.listen()
        inbox.settimeout(60)
        variables = {"QWEN_CODE_MESSAGING_SOCKET": path, "QWEN_CODE_MESSAGING_TOKEN": 'a "$text"'}
        joined(solo, "qwen", QWEN_CODE_SESSION_ID="s1", **variables).fire("SessionStart")
        solo.client("alice").send("bob", "the body")
        with inbox.accept()[0] as connection, connection.makefile() as lines:
            greeting, wake = map(json.loads, lines)
    assert greeting["token"] == 'a "$text"' and wake["message"]["content"].startswith("gitbus: 1 unread for bob")
    solo.client("alice").send("bob", "after it has closed")
    eventually(lambda: "does not answer" in solo.text("status", exit=None))
