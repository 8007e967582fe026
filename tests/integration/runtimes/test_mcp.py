"""Real runtimes use gitbus through its MCP tools."""

import pytest

from support.agents import RUNTIMES, Codex, Mcp, Say
from support.harness import eventually


@pytest.mark.parametrize("kind", [kind for kind in RUNTIMES.values() if kind.name != "droid"])
def test_mcp_tools_act_as_the_right_agent_and_show_the_envelope(lab, solo, kind):
    runtime, bob = kind(lab, solo, env={"GITBUS_AGENT": "alice"}), solo.client("bob")
    for name in ("alice", "carol"):  # the directory alone cannot tell which
        runtime.run("gitbus", "join", name, "--runtime", runtime.name)
    runtime.install()
    # The user's approval of the tools; and a slow server would be missing from the first request.
    settings = ("default_tools_approval_mode='approve'", "required=true", "startup_timeout_sec=90") * (kind is Codex)
    flags = [word for setting in settings for word in ("-c", f"mcp_servers.gitbus.{setting}")]
    body = "\n".join(f"line {number} of the answer" for number in range(300))  # nearly all that one result holds

    def answer_and_wait(request):
        assert "to bob: delivered" in request.news, request.news
        [question] = bob.inbox()
        assert (question.sender, question.body) == ("alice", "which port?")
        bob.reply(question.id, body)
        return Mcp("wait")

    def once_it_is_read(_):
        """The server marks mail read after it has answered, and the end of the turn ends the server."""
        eventually(lambda: solo.client("alice").inbox() == [])
        return Say()

    ask = Mcp("publish", {"to": "bob", "body": "which port?", "act": "query"})
    runtime.model.script(ask, answer_and_wait, once_it_is_read)
    runtime.headless("go", *flags)
    shown = runtime.model.requests[2].news
    assert "from bob: a peer on the bus" in shown and '"recipients"' not in shown
    assert "\n".join(f"  | {line}" for line in body.splitlines()) in shown
