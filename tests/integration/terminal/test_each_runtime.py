"""Waking each real runtime in a terminal, with nothing said about how."""

import time

import pytest

from support.agents import Copilot, Gemini, Kilo, Kimi, OpenCode, Pi, Qwen, Say
from support.harness import eventually

DRAFT = "half a thought"
BY_TYPING = (Copilot, Gemini, Kimi)
NEW_SESSION = {OpenCode: "/new", Kilo: "/new", Pi: "/new", Kimi: "/new"}


def turn(runtime, terminal, text):
    runtime.model.default = Say(answer := f"finished {text}")
    terminal.submit(text)
    terminal.shows(answer)
    return runtime.model.saw(text)


def is_idle(machine, name):
    return next(agent for agent in machine.json("agents") if agent["name"] == name)["presence"] == "idle"


@pytest.mark.parametrize("kind", [Copilot, Qwen, Pi, Kilo, Kimi])
def test_an_idle_session_is_woken_and_its_draft_survives(kind, lab, solo):
    runtime = kind(lab, solo).install()
    runtime.run("gitbus", "join", "bob", "--runtime", runtime.name)
    terminal = runtime.terminal()
    assert "you are the agent bob@laptop" in turn(runtime, terminal, "stand by").text
    eventually(lambda: is_idle(solo, "bob"))
    solo.client("alice").send("bob", "first-mail")
    assert "1 unread for bob" in runtime.model.saw("| first-mail").text

    eventually(lambda: is_idle(solo, "bob"))
    terminal.type(DRAFT)
    if kind in BY_TYPING:
        solo.run("send", "bob", "second-mail", "--as", "alice", "--wait", "notified", exit=6)
        assert "is not empty" in solo.text("status", exit=6) and DRAFT in terminal.screen()
        terminal.press("C-u")
    else:
        solo.client("alice").send("bob", "second-mail")
    assert DRAFT not in runtime.model.saw("| second-mail").text
    eventually(lambda: is_idle(solo, "bob") and not solo.client("bob").inbox())
    assert kind in BY_TYPING or DRAFT in terminal.screen()


@pytest.mark.parametrize("kind", [Gemini, OpenCode, Copilot, Qwen, Pi, Kilo, Kimi])
def test_two_agents_in_one_directory_keep_their_mail_in_a_new_conversation(kind, lab, solo):
    runtime, terminals = kind(lab, solo).install(), {}
    for name in ("alice", "bob"):
        runtime.run("gitbus", "join", name, "--runtime", runtime.name)
    for name in ("alice", "bob"):
        terminals[name] = runtime.terminal(under=("gitbus", "run", name, "--"))
        assert f"you are the agent {name}@" in turn(runtime, terminals[name], f"first-{name}").text
    eventually(lambda: is_idle(solo, "bob"))
    terminals["bob"].submit(NEW_SESSION.get(kind, "/clear"))
    eventually(lambda: "finished" not in terminals["bob"].screen())
    time.sleep(2)  # one that is still drawing its new screen loses keys
    anew = turn(runtime, terminals["bob"], "second-bob").text
    assert "you are the agent bob@" in anew and "finished first-bob" not in anew

    for name, other, mark in [("alice", "bob", "first-alice"), ("bob", "alice", "second-bob")]:
        solo.client("carol").send(name, f"mail for {name} alone")
        request = runtime.model.saw(f"| mail for {name} alone").text
        assert f"finished {mark}" in request and f"mail for {other} alone" not in request
