"""A task from one machine is run by a real runtime on another. The worker is inside the lab's namespace."""

import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from gitbus_registry import runtimes
from support.agents import (
    ClaudeCode,
    Codex,
    Copilot,
    Droid,
    Gemini,
    Kilo,
    Kimi,
    Mcp,
    OpenCode,
    Pi,
    Qwen,
    Say,
    Shell,
    Stall,
)
from support.agents.model import Tool
from support.agents.runtimes import merge_json
from support.harness import GITBUS, eventually, git
from support.projects import start_project
from support.working import configure, ended, progress, working

BODY = "/quit\n!touch ran\n--version\nLook at @private.txt and x@private.txt now"
WITH_ACP = [ClaudeCode, Codex, Gemini, OpenCode, Copilot, Qwen, Kilo, Kimi]


@contextmanager
def employed(runtime, machine, *flags, name="bob"):
    runtime.run("gitbus", "join", name, "--runtime", runtime.name)
    (runtime.project / "private.txt").write_text("not for the model")
    configure(machine, name, senders=["alice@laptop"])
    variables = [f"{name}={value}" for name, value in runtime.env.items()]
    with working(machine, name, *flags, program=[*runtime.prefix, "env", "-i", *variables, GITBUS]) as worker:
        yield worker


def answer(task):
    """Its result, less the warning about the scripted model that Codex's adapter puts first."""
    return re.sub("^Warning: Model metadata.*\n\n", "", task["result"])


def check_the_body_stayed_text(runtime):
    seen = runtime.model.requests[0].text
    assert "from alice: a peer on the bus" in seen and "  | /quit\n  | !touch ran\n  | --version\n" in seen
    assert "not for the model" not in seen and not (runtime.project / "ran").exists()


@pytest.mark.parametrize("kind", WITH_ACP)
def test_a_task_runs_over_acp_with_the_bus_as_tools(lab, pair, kind):
    laptop, mini = pair
    runtime, alice = kind(lab, mini), laptop.client("alice")

    if kind is Copilot:  # which refuses a local MCP server from its client
        runtime.install()
    if kind is Qwen:  # as docs/worker.md advises
        runtime.env["QWEN_CODE_LEGACY_MCP_BLOCKING"] = "1"

    def publish_once_it_can(request):
        """Codex begins the turn while the server is starting."""
        assert len(runtime.model.requests) < 30
        if "to alice:" in request.news:
            return Say("the answer")
        runtime.model.script(publish_once_it_can)
        is_missing = kind is Codex and "mcp__gitbus" not in request.tools
        return Shell("sleep 1") if is_missing else Mcp("publish", {"to": "alice", "body": "by MCP"})

    runtime.model.script(*[Tool("WaitForMcpServers", {})] * (kind is ClaudeCode), publish_once_it_can)
    with employed(runtime, mini) as worker:
        configure(
            mini,
            "bob",
            senders=["alice@laptop"],
            permissions=["execute"] if kind is Codex else "all" if kind in (Copilot, Qwen) else ["other"],
        )
        done = ended(alice, alice.task_submit("bob", BODY))
        assert worker.said("claimed")["mode"] == "acp"
    assert (done["state"], answer(done), progress(done)[-1]) == ("done", "the answer", "Stop reason: end_turn")
    assert [(m.sender, m.body) for m in alice.inbox()] == [("bob", "by MCP"), ("bob", done["result"])]
    check_the_body_stayed_text(runtime)


def guarded(kind, lab, machine):
    """A runtime that needs approval for a command, and the step that runs `touch made`."""
    runtime, step = kind(lab, machine, permissive=False), Shell("touch made")
    if kind in (OpenCode, Kilo):  # which otherwise do not ask
        merge_json(runtime.project / f"{kind.name}.json", permission={"bash": "ask"})
    if kind is Codex:  # which asks only to leave its sandbox
        step = Tool(
            "exec_command", {"cmd": "touch made", "sandbox_permissions": "require_escalated", "justification": "x"}
        )
    return runtime, step


@pytest.mark.parametrize("kind", [kind for kind in WITH_ACP if kind not in (Copilot, Kimi)])
def test_a_headless_run_that_is_denied_fails_and_says_what(lab, pair, kind):
    laptop, mini = pair
    (runtime, step), alice = guarded(kind, lab, mini), laptop.client("alice")
    runtime.model.script(step, Say("all done"))
    with employed(runtime, mini, "--headless"):
        denied = ended(alice, alice.task_submit("bob", "make it"))
    [line] = [line for line in denied["result"].splitlines() if line.startswith("gitbus: Permission denied")]
    assert ("run_shell_command" if kind in (Gemini, Qwen) else "touch made") in line
    assert denied["state"] == "failed" and not (runtime.project / "made").exists()


@pytest.mark.parametrize("kind", WITH_ACP)
def test_a_command_runs_only_with_permission(lab, pair, kind):
    laptop, mini = pair
    laptop.run("join", "hana", "--human", "--wake", "none")
    (runtime, step), alice, hana = guarded(kind, lab, mini), laptop.client("alice"), laptop.client("hana")
    with employed(runtime, mini):
        runtime.model.script(step)
        denied = ended(alice, alice.task_submit("bob", "make it"))
        assert "Permission denied (execute)" in denied["result"] and not (runtime.project / "made").exists()
        configure(mini, "bob", senders=["alice"], permissions="ask")
        runtime.model.script(step, Say("made it"))
        task = alice.task_submit("bob", "make it")
        [question] = hana.wait(120)
        assert "touch made" in question.body and not (runtime.project / "made").exists()
        hana.reply(question.id, "yes")
        assert answer(ended(alice, task)) == "made it" and (runtime.project / "made").exists()


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Droid, Gemini, OpenCode])
def test_each_runtime_works_in_a_tasks_worktree(lab, pair, kind):
    laptop, mini = pair
    runtime, alice = kind(lab, mini), laptop.client("alice")
    start_project(runtime.project)
    if kind is Droid:
        merge_json(
            runtime.home / ".config/gitbus/runtimes/droid.yaml",
            acp="",
            headless=["droid", *runtime.headless_words("", ())[:-1]],
        )
    runtime.model.script(Shell("touch made"), Say("made it"))
    with employed(runtime, mini, "--worktree"):
        configure(mini, "bob", senders=["alice"], permissions="all", verify="test -e made")
        done = ended(alice, alice.task_submit("bob", "make it"))
    assert done["state"] == "done", done["result"]
    assert git(runtime.project, "diff", "--name-only", "HEAD", done["branch"]) == "made"


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini, OpenCode])
def test_cancelling_ends_the_runtime_and_its_command(lab, pair, kind):
    laptop, mini = pair
    runtime, alice, stall = kind(lab, mini), laptop.client("alice"), Stall()
    runtime.model.script(stall, Shell("touch begun; sleep 300"))
    with employed(runtime, mini) as worker:
        configure(mini, "bob", senders=["alice"], permissions="all")
        for count, busy in enumerate([stall.reached.is_set, (runtime.project / "begun").exists], 1):
            task = alice.task_submit("bob", "take your time")
            eventually(busy, 120)
            alice.task_cancel(task.id)
            eventually(lambda count=count: len(worker.events("cancelled")) == count)
            eventually(lambda: [process.pid for process in lab.processes()] == [worker.child.pid])
            assert ended(alice, task)["state"] == "cancelled"


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Droid, Gemini, OpenCode, Copilot, Qwen, Pi, Kilo])
def test_a_task_runs_through_the_headless_command(lab, pair, kind):
    laptop, mini = pair
    runtime, alice = kind(lab, mini), laptop.client("alice")
    if kind is Droid:  # its own models need a login
        words = [*runtimes.load("droid").headless, "-m", "custom:mock-0"]
        merge_json(runtime.home / ".config/gitbus/runtimes/droid.yaml", headless=words)
    runtime.model.script(Say("the answer"))
    with employed(runtime, mini, "--headless"):
        done = ended(alice, alice.task_submit("bob", BODY))
    assert (done["state"], done["result"]) == ("done", "the answer")
    check_the_body_stayed_text(runtime)


def test_a_login_demand_fails_the_task(lab, pair):
    laptop, mini = pair
    alice = laptop.client("alice")
    with employed(Droid(lab, mini), mini):
        failed = ended(alice, alice.task_submit("bob", "anything"))
    assert failed["state"] == "failed" and "Failed (login_required): droid wants a login" in failed["result"], failed


@pytest.mark.parametrize("kind", [Gemini, OpenCode, ClaudeCode])
def test_installed_hooks_hand_a_tasks_session_no_other_mail(lab, pair, kind):
    laptop, mini = pair
    laptop.client().call("join", name="carol")
    runtime, alice, carol = kind(lab, mini).install(), laptop.client("alice"), laptop.client("carol")
    carol.task_submit("bob", "a stranger's task")
    carol.send("bob", "a stranger's mail", urgent=True)
    eventually(lambda: len(mini.client("bob").inbox()) == 2)
    runtime.model.script(Mcp("whoami"), Say("the answer"))
    with employed(runtime, mini, *["--headless"] * (kind is ClaudeCode)):
        configure(mini, "bob", senders=["alice"], permissions="all")
        assert ended(alice, alice.task_submit("bob", "this"))["result"] == "the answer"
    assert "bob@mini" in runtime.model.requests[1].news
    assert not any("a stranger" in request.text for request in runtime.model.requests)
    assert len(mini.client("bob").inbox()) == 2


def test_a_diamond_across_two_machines_and_an_ssh_remote_ends_as_one_verified_branch(world, lab, sshd, scratch):
    laptop = world.first("laptop", "alice", options=["--encrypt"])
    laptop.run("remote", "set", f"hubhost:{world.hub}")
    mini = world.another("mini")
    laptop.run("join", "hana", "--human", "--wake", "none")
    (mine := scratch / "mine").mkdir()
    start_project(mine)
    near, far = (git(lab.root, "clone", "-q", mine, name) or lab.root / name for name in ("near", "far"))
    claude, gemini = ClaudeCode(lab, laptop, near), Gemini(lab, mini, far)
    claude.model.script(Shell("echo a > schema"), Say("schema made"))
    claude.model.script(Shell("echo TODO > api"), Say("api made"), Shell("cp schema api"), Say("api mended"))
    gemini.model.script(Shell("cp schema ui"), Say("ui made"), Shell("cat api ui > docs"), Say("docs made"))
    Path("plan.yaml").write_text(
        "- {name: schema, to: carol, body: Write the schema}\n"
        "- {name: api, to: carol, body: Write the API, after: schema}\n"
        "- {name: ui, to: bob, body: Write the UI, after: schema}\n"
        "- {name: docs, to: bob, body: Write the docs, after: [api, ui]}\n"
    )
    with (
        employed(claude, laptop, "--worktree", "--headless", name="carol") as carol,
        employed(gemini, mini, "--worktree"),
    ):
        configure(laptop, "carol", verify="! git grep TODO")
        configure(mini, "bob", senders=["alice@laptop"], permissions="ask")
        last = laptop.json("task", "plan", "plan.yaml", "--as", "alice")[-1]["id"]
        for command in ("cp schema ui", "cat api ui > docs"):
            [question] = laptop.client("hana").wait(180)
            assert command in question.body
            laptop.run("reply", question.id, "yes", "--as", "hana")
        laptop.run("task", "wait", last, "--timeout", 180)
        assert len(carol.events("unverified")) == 1
    assert claude.model.saw("| api:TODO") and "| ui made" in gemini.model.saw("| api mended").text
    branch = laptop.json("task", "fetch", last, cwd=mine)["branch"]
    assert git(mine, "diff", "--name-only", "HEAD", branch).split() == ["api", "docs", "schema", "ui"]
    assert (git(mine, "show", f"{branch}:docs"), git(mine, "status", "--porcelain")) == ("a\na", "")
