"""What reaches the model of each real agent CLI, run headless after a real `gitbus install`."""

import pytest

from support.agents import RUNTIMES, Mcp, Shell
from support.agents.mail import SKILL, arrives_in, as_bob, sending
from support.harness import bodies

# For each message, the request that brings it to the model, or None if it stays unread.
USUAL = {"start": 0, "later": 0, "stop-the-deploy": 1, "and-the-tests": 2, "it-can-wait": 3}
OTHERWISE = {
    "droid": {"and-the-tests": 3},  # no hook runs after a failure
    "opencode": {"it-can-wait": None},  # `run` takes no further turn
    "kilo": {"it-can-wait": None},
    "kimi": {"stop-the-deploy": 3, "and-the-tests": 3, "it-can-wait": 3},  # it drops what follows a tool
}
# `droid exec` runs no hook at a prompt, and Kimi Code drops what is printed at the start.
ONE_HOOK_BEFORE_A_TURN = ("droid", "kimi")


def near_the_cap(word):
    """Two of these do not fit in one hook's answer."""
    return " ".join(f"{word}-{number:04}" for number in range(1000))[:7600].strip()


@pytest.mark.parametrize("name", RUNTIMES)
def test_mail_arrives_at_each_moment_of_a_turn(name, lab, solo):
    runtime, alice = as_bob(name, lab, solo), solo.client("alice")
    # Only the installed command can find gitbus and its bus.
    del runtime.env["GITBUS_HOME"]
    runtime.env["PATH"] = runtime.env["PATH"].partition(":")[2]
    first, second = near_the_cap("start"), near_the_cap("later")
    alice.send("bob", first)
    if name not in ONE_HOOK_BEFORE_A_TURN:
        alice.send("bob", second)
    runtime.model.script(
        # OpenCode's plugin handles an MCP tool's result apart from a built-in one's.
        sending(
            alice,
            Mcp("whoami") if name in ("opencode", "kilo") else Shell("true"),
            ("it-can-wait", False),
            ("stop-the-deploy", True),
        ),
        sending(alice, Shell("false"), ("and-the-tests", True)),
    )
    runtime.headless("Do some work.")

    opening = runtime.model.requests[0].text
    assert "you are the agent bob@laptop" in opening and "not your user" in opening and SKILL.search(opening)
    expected = USUAL | OTHERWISE.get(name, {})
    if name in ONE_HOOK_BEFORE_A_TURN:
        del expected["later"]
    for label, at in expected.items():
        text = {"start": first, "later": second}.get(label, f"\n  | {label}")
        assert arrives_in(runtime, text) == ([] if at is None else [at]), label
    unread = [label for label, at in expected.items() if at is None]
    assert bodies(solo.client("bob").inbox()) == unread and len(runtime.model.requests) == 4 - len(unread)
