"""Each real agent CLI, run headless, with subagents, with other hooks, and with hooks that are broken."""

import re

import pytest

from support.agents import RUNTIMES, ClaudeCode, Copilot, Say, Shell, Tool
from support.agents.mail import SKILL, arrives_in, as_bob, sending
from support.harness import bodies
from support.network import script

SUBTASK = "Count the files, as a subagent."
TASK = {"description": "count", "prompt": SUBTASK}
# Droid runs subagents through its daemon, which it cannot reach here. Pi has none.
DELEGATIONS = {
    "claude-code": Tool("Agent", {**TASK, "subagent_type": "general-purpose", "run_in_background": False}),
    "codex": Tool("spawn_agent", {"message": SUBTASK}, namespace="multi_agent_v1"),
    "gemini": Tool("invoke_agent", {"agent_name": "generalist", "prompt": SUBTASK}),
    "opencode": Tool("task", {**TASK, "subagent_type": "general"}),
    "kilo": Tool("task", {**TASK, "subagent_type": "general"}),
    "copilot": Tool("task", {**TASK, "agent_type": "general-purpose", "name": "count", "mode": "sync"}),
    "qwen": Tool("agent", {**TASK, "subagent_type": "general-purpose", "run_in_background": False}),
    "kimi": Tool("Agent", TASK),
}


@pytest.mark.parametrize("name", DELEGATIONS)
def test_a_subagent_gets_none_of_its_parents_mail(name, lab, solo):
    """Installed for the user, this time."""
    runtime, alice = as_bob(name, lab, solo, "--user"), solo.client("alice")
    of_parent, of_subagent = [], []

    def step(request):
        if "Delegate this." not in request.text:
            of_subagent.append(request)
            if len(of_subagent) == 1:
                return sending(alice, Shell("echo sub$((1+1))"), ("also-for-the-parent", True))
            return Tool("complete_task", {"result": {"response": "7"}}) if "complete_task" in request.tools else Say()
        of_parent.append(request)
        if len(of_parent) == 1:
            return sending(alice, DELEGATIONS[name], ("for-the-parent", True))
        if len(of_parent) == 2 and name == "codex":  # which runs the subagent beside its parent
            agent = re.search(r'"agent_id":"([^"]+)"', request.text)[1]
            return Tool("wait_agent", {"targets": [agent], "timeout_ms": 90000}, namespace="multi_agent_v1")
        return Say()

    runtime.model.default = step
    runtime.headless("Delegate this.")

    assert SKILL.search(of_parent[0].text)
    assert SUBTASK in of_subagent[0].text and "sub2" in of_subagent[-1].text
    assert not any("for-the-parent" in request.text for request in of_subagent)
    assert "| for-the-parent" in of_parent[-1].text and "| also-for-the-parent" in of_parent[-1].text


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_broken_hook_blocks_nothing_and_loses_nothing(name, lab, solo):
    runtime = as_bob(name, lab, solo)
    solo.client("alice").send("bob", "still here")
    (broken := lab.root / "broken").mkdir()
    for program in ("gitbus", "gitbus-hook"):
        script(broken / program, f'case "$*" in *--wait) exit 1; esac; touch {broken}/ran; echo damaged >&2; exit 2')
    runtime.model.script(Shell("echo went-$((1+1))"))
    runtime.headless("Carry on regardless.", env={"PATH": f"{broken}:{runtime.env['PATH']}"})

    first, second = runtime.model.requests
    assert (broken / "ran").exists() and "Carry on regardless." in first.text and "went-2" in second.news
    assert bodies(solo.client("bob").inbox()) == ["still here"]


@pytest.mark.parametrize("name", ["copilot", "qwen", "pi", "kimi"])
def test_mail_that_keeps_coming_is_never_read_unseen(name, lab, solo):
    """Each of these limits how often a turn is continued, in a way of its own, or might."""
    runtime, alice = as_bob(name, lab, solo), solo.client("alice")
    mail = [f"number-{number:02}" for number in range(12)]
    for body in mail:
        runtime.model.script(Shell("true"), sending(alice, Say(), (body, False)))
    runtime.headless("Go on.")
    sent = mail[: len(runtime.model.requests) // 2]
    seen = [body for body in sent if arrives_in(runtime, f"| {body}")]
    assert len(seen) == {"kimi": 1, "pi": 12}.get(name, 6)
    assert seen + bodies(solo.client("bob").inbox()) == sent


def test_copilot_gets_mail_once_though_it_runs_claude_codes_hooks_too(lab, solo):
    copilot, alice = Copilot(lab, solo).install(), solo.client("alice")
    ClaudeCode(lab, solo, copilot.project).install()
    for name, runtime in {"bob": "copilot", "carol": "claude-code"}.items():
        copilot.run("gitbus", "join", name, "--runtime", runtime)
        alice.send(name, f"for-{name}")
    copilot.model.script(sending(alice, Shell("gitbus whoami"), ("urgent-too", True), ("at-the-end", False)))
    copilot.headless("Go on.")
    last = copilot.model.requests[-1].text
    assert [last.count(f"| {body}") for body in ("for-bob", "urgent-too", "at-the-end", "for-carol")] == [1, 1, 1, 0]
    assert "bob@laptop" in copilot.model.requests[1].news and bodies(solo.client("carol").inbox()) == ["for-carol"]
