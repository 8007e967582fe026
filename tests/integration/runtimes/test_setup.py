"""After `gitbus setup`, a real runtime that starts in a new worktree has a name and its own mail."""

import pytest

from support.agents import Copilot, Kilo, Kimi, Pi, Qwen, Say, Shell
from support.agents.mail import SKILL
from support.harness import bodies, git
from support.projects import start_project


@pytest.mark.parametrize("kind", [Copilot, Qwen, Pi, Kilo, Kimi])
def test_a_session_in_a_worktree_is_named_and_doctor_passes(kind, lab, solo):
    runtime = kind(lab, solo)
    lab.host(solo, runtime.env)  # where it sees the list of projects
    start_project(runtime.project)
    runtime.run("gitbus", "setup", "--runtime", runtime.name, "--yes")
    git(runtime.project, "worktree", "add", "--quiet", worktree := lab.root / "login")
    runtime.model.script(Shell("gitbus send alice from-the-worktree"), Say())
    runtime.headless("Say hello.", cwd=worktree)

    opening = runtime.model.requests[0].text
    assert "you are the agent login@laptop" in opening and SKILL.search(opening)
    assert [(mail.sender, mail.body) for mail in solo.client("alice").inbox()] == [("login", "from-the-worktree")]
    runtime.run("gitbus", "doctor", cwd=worktree)

    runtime.run("gitbus", "setup", "--undo", "--yes")
    solo.client("alice").send("bob", "for nobody here")
    runtime.headless("Again.", env={"GITBUS_AGENT": "bob"})
    assert "gitbus" not in runtime.model.requests[-1].tools.replace(str(lab.root), "")
    assert bodies(solo.client("bob").inbox()) == ["for nobody here"]
