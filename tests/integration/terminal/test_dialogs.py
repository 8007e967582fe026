"""What stops the real runtimes at a dialog once gitbus is allowed, and that gitbus sees it when something does."""

import json
import re

import pytest

from support.agents import ClaudeCode, Codex, Copilot, Gemini, Kilo, Kimi, Mcp, OpenCode, Qwen, Say, Shell, Tool
from support.agents.runtimes import merge_json
from support.harness import eventually, git

QUESTION = {
    "question": "Which port?",
    "header": "Port",
    "options": [{"label": "First", "description": "80"}, {"label": "Second", "description": "443"}],
}


def cautious(kind, lab, machine):
    """A runtime that asks before it acts, with gitbus installed and allowed for the user."""
    runtime = kind(lab, machine)
    if kind is ClaudeCode:
        merge_json(lab.home / ".claude/settings.json", permissions={})
    elif kind in (OpenCode, Kilo):
        merge_json(lab.home / f".config/{kind.name}/{kind.name}.json", permission={"*": "ask", "question": "allow"})
    elif kind is not Codex:  # Copilot CLI has no setting for it, so this is what `install` advises
        runtime.terminal_flags = {Qwen: ("--approval-mode", "default"), Copilot: ("--allow-tool", "gitbus")}.get(
            kind, ()
        )
    runtime.install("--user", "--allow")
    runtime.run("gitbus", "join", "bob", "--runtime", runtime.name)
    return runtime


def activities(machine):
    bindings = json.loads((machine.home / "sessions.json").read_text())["bindings"]
    return [binding["activity"] for binding in bindings if binding["session"]]


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini, OpenCode, Qwen, Kilo])
def test_it_opens_an_attachment_and_answers_with_no_key_pressed(kind, lab, solo, scratch):
    runtime = cautious(kind, lab, solo)
    (runtime.project / "review.txt").write_text("fine")
    (diff := scratch / "change.diff").write_text("+the change")
    id = solo.client("alice").send("bob", "Review this", act="request", attach=[diff])[0].id[:12]

    def advised(pattern, text=""):
        return lambda request: Shell(re.search(pattern, request.text)[1].replace("TEXT", text))

    runtime.model.script(
        advised(r"Get its files: (gitbus show [^.]*)"),
        *(
            [Tool("Skill", {"skill": "gitbus"}), Shell(f"cat gitbus-mail/{id}/change.diff")]
            if kind is ClaudeCode
            else []
        ),
        advised(r"Answer: (gitbus reply \w+ TEXT --as bob)", "'On it; see `a` & $b' --act agree"),
        Shell(f"gitbus reply {id} 'Notes' --act agree --attach review.txt"),
        Shell("gitbus lease take 'src/**'"),
        Shell("gitbus agents"),
        Mcp("reply", {"id": id, "body": "Done.\n# Findings\nNone", "attach": ["review.txt"]}),
        Say("all-answered"),
    )
    terminal = runtime.terminal()
    terminal.submit("Go on.")
    terminal.shows("all-answered")
    assert (runtime.project / f"gitbus-mail/{id}/change.diff").read_text() == "+the change"
    assert "gitbus" not in git(runtime.project, "status", "--porcelain", "-uall")
    answers = [(message.body, len(message.attachments)) for message in solo.client("alice").inbox()]
    assert answers == [("On it; see `a` & $b", 0), ("Notes", 1), ("Done.\n# Findings\nNone", 1)]


def test_copilot_started_as_advised_answers_with_no_key_pressed(lab, solo):
    runtime = cautious(Copilot, lab, solo)
    [asked] = solo.client("alice").send("bob", "Review this", act="request")

    def reply_once_it_can(request):
        if "gitbus" in request.tools:
            return runtime.model.script(Say("all-answered")) or Mcp("reply", {"id": asked.id, "body": "Done."})
        return Say("no-tools")

    runtime.model.script(reply_once_it_can)
    terminal = runtime.terminal()
    terminal.submit("Go on.")
    terminal.shows("all-answered")
    assert [message.body for message in solo.client("alice").inbox()] == ["Done."]


def test_kimi_asks_despite_a_rule_but_only_once_if_answered_as_advised(lab, solo):
    runtime = cautious(Kimi, lab, solo)
    with (lab.home / ".kimi-code/config.toml").open("a") as config:
        config.write('\n[[permission.rules]]\ndecision = "allow"\npattern = "mcp__gitbus__reply"\n')
    [asked] = solo.client("alice").send("bob", "Review this", act="request")
    replies = [Mcp("reply", {"id": asked.id, "body": body}) for body in ("On it.", "Done.")]
    runtime.model.script(*replies, Say("all-answered"))
    terminal = runtime.terminal()
    terminal.submit("Go on.")
    terminal.shows("2. Approve for this session")
    terminal.press("2")
    terminal.shows("all-answered")
    assert [message.body for message in solo.client("alice").inbox()] == ["On it.", "Done."]


ESCALATED = {"cmd": "touch made", "sandbox_permissions": "require_escalated", "justification": "May I?"}


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        (ClaudeCode, Shell("gitbus run bob -- touch made")),
        (ClaudeCode, Tool("AskUserQuestion", {"questions": [{**QUESTION, "multiSelect": False}]})),
        (Codex, Tool("exec_command", ESCALATED)),
        (Codex, Tool("request_user_input", {"questions": [{**QUESTION, "id": "port"}]})),
        (Gemini, Shell("gitbus run bob -- touch made")),
        (Gemini, Tool("ask_user", {"questions": [{**QUESTION, "type": "choice"}]})),
        (OpenCode, Shell("gitbus run bob -- touch made")),
        (OpenCode, Tool("question", {"questions": [QUESTION]})),
        *((kind, Shell("gitbus run bob -- touch made")) for kind in (Copilot, Qwen, Kilo, Kimi)),
    ],
)
def test_a_session_at_a_dialog_is_waiting_until_its_person_answers(kind, step, lab, solo):
    runtime = cautious(kind, lab, solo)
    runtime.model.script(step, Say("went-on"))
    terminal = runtime.terminal()
    is_question = "questions" in getattr(step, "arguments", ())
    if kind is Codex and is_question:  # only its plan mode asks
        terminal.submit("/plan")
        terminal.shows("Plan mode")
    terminal.submit("Go on.")
    terminal.shows("Which port?" if is_question else "touch made")
    eventually(lambda: activities(solo) == ["waiting"])
    assert len(runtime.model.requests) == 1 and not (runtime.project / "made").exists()
    terminal.accept_dialogs(until="went-on")
    eventually(lambda: activities(solo) == ["idle"])


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini, OpenCode])
def test_in_a_worktree_with_hooks_at_both_levels_mail_comes_once(kind, lab, solo):
    runtime = kind(lab, solo)
    git(
        runtime.project, "-c", "user.name=t", "-c", "user.email=t@example.invalid", "commit", "--allow-empty", "-m", "a"
    )
    git(runtime.project, "worktree", "add", worktree := lab.root / "wt")
    runtime = kind(lab, solo, worktree).install().install("--user", "--allow")
    runtime.run("gitbus", "join", "bob", "--runtime", runtime.name)
    solo.client("alice").send("bob", "only-once")
    runtime.headless("Go on.")
    assert runtime.model.requests[-1].text.count("| only-once") == 1


@pytest.mark.parametrize("config", ["hooks.json", "config.toml"])
def test_codex_in_a_worktree_runs_the_hooks_and_still_trusts_the_users_after_uninstall(config, lab, solo):
    main = Codex(lab, solo).project
    git(main, "-c", "user.name=t", "-c", "user.email=t@example.invalid", "commit", "--allow-empty", "-m", "a")
    git(main, "worktree", "add", worktree := lab.root / "wt")
    codex, path = Codex(lab, solo, worktree), main / ".codex" / config
    (worktree / ".codex").mkdir()
    (worktree / ".codex/config.toml").write_text("# mine\n")

    def add_hook(command):
        if config == "config.toml":
            path.parent.mkdir(exist_ok=True)
            with path.open("a") as file:
                file.write(f'[[hooks.Stop]]\n[[hooks.Stop.hooks]]\ntype = "command"\ncommand = "{command}"\n')
        else:
            hooks = json.loads(path.read_text())["hooks"] if path.exists() else {"Stop": []}
            hooks["Stop"].append({"hooks": [{"type": "command", "command": command}]})
            merge_json(path, hooks=hooks)

    def trusted():
        [listed] = codex.ask_app_server("hooks/list", cwds=[str(worktree)])["data"]
        assert not listed["warnings"] and not listed["errors"]
        return [hook["trustStatus"] for hook in listed["hooks"]]

    add_hook("echo before")
    codex.install()
    add_hook("echo after")
    codex.approve()
    codex.run("gitbus", "join", "bob", "--runtime", "codex")
    solo.client("alice").send("bob", "to-the-worktree")
    codex.headless("Go on.")
    assert "| to-the-worktree" in codex.model.requests[0].text
    codex.run("gitbus", "uninstall", "codex")
    assert trusted() == ["trusted"] * 2
    codex.run("gitbus", "install", "codex")
    assert set(trusted()) == {"trusted"}
