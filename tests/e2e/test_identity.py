import json
import os
import subprocess

import pytest

from support.harness import GITBUS
from support.hooking import HOOK, ProcessSession, Session


@pytest.fixture
def project(scratch):
    (scratch / "project/src").mkdir(parents=True)
    return scratch / "project"


def joined(machine, project, runtime, *names):
    for name in names:
        machine.client().call("join", name=name, runtime=runtime, directory=str(project))
        machine.client("carol").send(name, f"for {name}")


def who(session, **env):
    return json.loads(session.gitbus("whoami", "--json", **env))["name"]


def test_the_one_agent_that_fits_directory_and_runtime_is_bound(solo, project):
    joined(solo, project, "claude-code", "alice")
    joined(solo, project, "codex", "bob")
    claude, codex = Session(solo, "s1", cwd=project / "src"), Session(solo, "t1", "codex", cwd=project)
    assert "| for alice" in claude.fire("SessionStart") and "| for bob" in codex.fire("SessionStart")
    assert (who(claude), who(codex)) == ("alice", "bob")
    assert Session(solo, "g1", "gemini", cwd=project).fire("SessionStart") == ""
    assert Session(solo, "s2").fire("SessionStart") == ""


def test_a_linked_worktree_is_not_the_project(solo, project):
    joined(solo, project, "claude-code", "alice")
    (project / "src/.git").write_text("gitdir: elsewhere\n")
    assert Session(solo, "s1", cwd=project / "src").fire("SessionStart") == ""


def test_two_agents_in_one_directory_get_no_mail_until_each_is_bound(solo, project):
    joined(solo, project, "claude-code", "alice", "bob")
    one, two = Session(solo, "s1", cwd=project), Session(solo, "s2", cwd=project)
    text = one.fire("SessionStart")
    assert "alice, bob" in text and "gitbus bind NAME" in text and "| for" not in text
    assert one.fire("Stop") == "" and "ambiguous_sender" in one.gitbus("inbox", exit=3)
    assert "claude-code session is now alice" in one.gitbus("bind", "Alice")
    two.gitbus("bind", "bob")
    solo.stop()
    solo.run("daemon", "start")
    assert "| for bob" in two.fire("Stop") and "| for alice" in one.fire("Stop")
    assert who(one, GITBUS_AGENT="carol") == "alice"
    two.fire("SessionEnd", reason="clear")
    two.id = "s3"
    assert "the agent bob@" in two.fire("SessionStart", source="clear")


@pytest.mark.parametrize("runtime", ["claude-code", "gemini"])
def test_a_binding_survives_clear_and_outranks_the_environment(solo, project, runtime):
    joined(solo, project, runtime, "alice", "bob")
    with (
        ProcessSession(solo, "s1", runtime, project, GITBUS_AGENT="alice") as one,
        ProcessSession(solo, "s2", runtime, project, GITBUS_AGENT="alice") as two,
    ):
        two.gitbus("bind", "bob")
        for number, (session, name) in enumerate([(two, "bob"), (one, "alice")] * 2):
            session.id = f"cleared-{number}"
            text = session.fire("SessionStart", source="clear")
            if runtime == "gemini":  # which drops what is printed then
                assert not text
                text = session.fire("BeforeAgent")
            assert f"the agent {name}@" in text and text.count("| for") == text.count(f"| for {name}") == (number < 2)
            assert who(session) == name


def test_a_runtime_under_another_name_is_known_by_the_process_id_that_it_gives(solo):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as runtime:
        for id, env in (("s1", {"GITBUS_AGENT": "bob"}), ("s2", {})):
            session = Session(solo, id, CLAUDE_CODE_SESSION_ID=id, CLAUDE_PID=str(runtime.pid), **env)
            assert "the agent bob@" in session.fire("SessionStart", source="clear")


def test_bind_in_a_runtime_that_an_agent_started_leaves_that_agent_alone(solo):
    outer = Session(solo, "s1")
    outer.gitbus("bind", "alice")
    with ProcessSession(solo, "g1", "gemini", CLAUDE_CODE_SESSION_ID="s1") as inner:
        assert "gemini session is now bob" in inner.gitbus("bind", "bob")
        assert (who(outer), who(inner)) == ("alice", "bob")


def test_a_second_terminal_does_not_take_a_running_agents_mail(solo, project):
    joined(solo, project, "claude-code", "alice")
    with ProcessSession(solo, "s1", cwd=project) as first, ProcessSession(solo, "s2", cwd=project) as second:
        first.fire("SessionStart")
        solo.client("carol").send("alice", "next")
        assert "alice is already running" in second.fire("SessionStart") and second.fire("Stop") == ""
        first.kill()
        assert "| next" in second.fire("UserPromptSubmit")


def test_a_runtime_opened_beside_a_launched_agent_is_not_that_agent(solo, project):
    joined(solo, project, "claude-code", "alice")
    with ProcessSession(solo, "s1", cwd=project, under=(GITBUS, "run", "alice", "--")) as launched:
        assert who(launched) == "alice"
        assert "alice is already running" in Session(solo, "s2", cwd=project).fire("SessionStart")


def test_an_agent_with_no_runtime_fits_any_unless_it_is_a_script(solo, project):
    joined(solo, project, None, "alice", "bob")
    solo.run("join", "bob", "--notify-command", "true")
    assert "| for alice" in Session(solo, "s1", cwd=project).fire("SessionStart")


def test_the_only_codex_agent_keeps_its_name_in_a_new_thread(solo):
    for id in ("t1", "t2"):
        assert "the agent bob@" in Session(solo, id, "codex", GITBUS_AGENT="bob").fire("SessionStart")
    solo.client().call("join", name="alice", runtime="codex", directory=os.environ["HOME"])
    assert "gitbus bind NAME" in Session(solo, "t3", "codex", GITBUS_AGENT="bob").fire("SessionStart")


def test_a_runtime_started_by_an_agent_does_not_inherit_its_mail(solo, project):
    with ProcessSession(solo, "s1", cwd=project, GITBUS_AGENT="alice") as parent:
        parent.fire("SessionStart")
        solo.client("carol").send("alice", "private")
        event = json.dumps({"session_id": "child", "hook_event_name": "SessionStart"})
        request = json.dumps([["gitbus-hook", "claude-code"], event, {}])
        _, stdout, _ = parent.execute(parent.process.args, request)
        assert json.loads(stdout) == [0, "", ""]
        assert "| private" in parent.fire("Stop")


def test_codex_threads_do_not_trust_the_environment_that_they_share(solo, project):
    joined(solo, project, "codex", "alice", "bob")
    first, second = (Session(solo, id, "codex", project, GITBUS_AGENT="alice") for id in ("t1", "t2"))
    assert "| for alice" in first.fire("SessionStart")
    solo.client("carol").send("alice", "more")
    assert "ambiguous_sender" in second.gitbus("inbox", exit=3)
    assert "| " not in second.fire("SessionStart") and second.fire("Stop") == ""
    assert "ambiguous_sender" in second.gitbus("inbox", exit=3)
    second.gitbus("bind", "bob")
    assert "| for bob" in second.fire("Stop") and who(second) == "bob"
    assert "| more" in first.fire("Stop")


def test_run_names_its_command_even_where_the_environment_is_stripped(solo):
    outer = Session(solo, "s1", GITBUS_AGENT="alice")
    outer.fire("SessionStart")
    script = 'echo "$GITBUS_AGENT"; env -u GITBUS_AGENT gitbus whoami; gitbus whoami; exit 7'
    name, *answers = outer.gitbus("run", "Bob", "--", "sh", "-c", script, exit=7).splitlines()
    assert name == "bob" and [answer.split("@")[0] for answer in answers] == ["bob", "bob"]
    assert "Did you mean bob" in outer.gitbus("run", "bobb", "--", "true", exit=3)
    assert "not a program" in outer.gitbus("run", "bob", "--", "no-such-program", exit=3)
    assert solo.refused("whoami")["code"] == "unknown_sender"


def test_run_keeps_codex_out_of_the_shared_daemon(solo, scratch):
    (scratch / "codex").write_text('#!/bin/sh\necho "$@"\n')
    (scratch / "codex").chmod(0o755)
    assert solo.text("run", "bob", "--", scratch / "codex", "resume", "--last") == "--no-daemon resume --last"


def test_bind_outside_a_runtime_ties_the_shell(solo):
    script = f"{GITBUS} bind bob; sh -c '{GITBUS} whoami; true'"
    done = subprocess.run(["sh", "-c", script], env={**os.environ, **solo.env}, capture_output=True, text=True)
    assert "This shell" in done.stdout and "bob@laptop" in done.stdout
    assert solo.refused("whoami")["code"] == "unknown_sender"


def test_a_session_cannot_act_as_a_human(solo, project):
    solo.client().call("join", name="owner", human=True)
    joined(solo, project, "gemini", "bob")
    [held] = solo.client("alice").send("carol", "deploy?", needs_human=True)
    claude = Session(solo, "s1", GITBUS_AGENT="alice")
    with ProcessSession(solo, "g1", "gemini", project, GITBUS_AGENT="owner") as gemini:
        for session in (claude, gemini):
            assert "the agent owner" not in session.fire("SessionStart")
            assert "not_allowed" in session.gitbus("release", held.id, "--as", "owner", exit=3)
            assert "not_allowed" in session.gitbus("bind", "owner", exit=3)
        assert who(gemini) == "bob"
    assert b"not_allowed" in solo.run("run", "bob", "--", "gitbus", "inbox", "--as", "owner", exit=3).stderr
    solo.run("release", held.id, "--as", "owner")


def test_a_name_that_joins_again_is_not_the_bound_agent(solo):
    session = Session(solo, "s1")
    session.gitbus("bind", "bob")
    solo.run("retire", "bob")
    solo.run("join", "bob")
    assert "has left this machine" in session.gitbus("inbox", exit=3)


def test_damaged_bindings_are_forgotten(solo):
    session = Session(solo, "s1")
    session.gitbus("bind", "bob")
    solo.stop()
    (solo.home / "sessions.json").write_text('{"bindings": [{"agent"')
    assert "unknown_sender" in session.gitbus("inbox", exit=3)


@pytest.mark.parametrize("runtime", ["claude-code", "codex", "gemini"])
def test_a_session_that_gets_no_mail_cannot_act_as_the_agent_of_its_directory(solo, project, runtime):
    joined(solo, project, runtime, "alice")
    with ProcessSession(solo, "s1", runtime, project) as first, ProcessSession(solo, "s2", runtime, project) as second:
        assert "| for alice" in first.fire("SessionStart")
        assert "gets no mail" in second.fire("SessionStart")
        solo.client("carol").send("alice", "later")
        for words in (["inbox"], ["send", "carol", "hi"], ["whoami"]):
            assert "alice is already running" in second.gitbus(*words, exit=3)
        assert "later" in first.gitbus("inbox")


def test_a_second_runtime_is_refused_even_if_no_hook_of_its_own_has_run(solo, project):
    joined(solo, project, "codex", "alice")
    with ProcessSession(solo, "s1", "codex", project) as first, ProcessSession(solo, "s2", "codex", project) as second:
        first.fire("SessionStart")
        assert "alice is already running" in second.gitbus("inbox", exit=3)


@pytest.mark.parametrize(
    ("program", "env"),
    [
        ("copilot", {}),
        ("copilot", {"GITBUS_AGENT": "alice"}),
        ("editor", {}),
        ("editor", {"EDITOR_SESSION_ID": "s1", "GITBUS_AGENT": "alice"}),
        ("editor", {"CLAUDE_CODE_SESSION_ID": "the one that started it"}),
    ],
)
def test_another_program_that_runs_the_hooks_gets_no_mail_and_leaves_no_waiter(solo, project, program, env):
    joined(solo, project, "claude-code", "alice")
    with ProcessSession(solo, "s1", cwd=project, program=program, **env) as other:
        for event in ("SessionStart", "UserPromptSubmit", "PostToolUse", "Stop"):
            assert "for alice" not in other.fire(event)
        assert other.execute([HOOK, "claude-code", "--wait"], other.event("Stop")) == [0, "", ""]
        assert "| for alice" in Session(solo, "s2", cwd=project).fire("SessionStart")


def test_two_sessions_with_one_name_are_both_warned_once_and_status_says_so(solo):
    with ProcessSession(solo, "s1", GITBUS_AGENT="bob") as one:
        assert "warning" not in one.fire("SessionStart")
        with ProcessSession(solo, "s2", GITBUS_AGENT="bob") as two:
            assert "another session is running as bob" in two.fire("SessionStart")
            assert "another session is running as bob" in one.fire("UserPromptSubmit")
            assert one.fire("UserPromptSubmit") == two.fire("UserPromptSubmit") == ""
            [problem] = solo.json("status", exit=6)["findings"]
            assert problem["code"] == "shared_agent" and "2 sessions are running as bob" in problem["message"]
            two.gitbus("join", "bob2")
            two.gitbus("bind", "bob2")
            assert solo.json("status")["ok"]


def test_a_session_keeps_its_agent_when_it_moves_or_is_resumed_elsewhere(solo, project, scratch):
    (other := scratch / "other").mkdir()
    joined(solo, project, "claude-code", "alice")
    joined(solo, other, "claude-code", "bob")
    with ProcessSession(solo, "s1", cwd=project) as session:
        session.fire("SessionStart")
        session.cwd = str(other)
        for session.id, source in (("s1", "compact"), ("s2", "clear"), ("s3", "resume")):
            assert "the agent alice@" in session.fire("SessionStart", source=source)
    with ProcessSession(solo, "s1", cwd=other) as resumed:
        assert "the agent alice@" in resumed.fire("SessionStart", source="resume")
        solo.run("retire", "alice")
        assert "was alice, who has left" in resumed.fire("SessionStart", source="resume")
        assert resumed.fire("UserPromptSubmit") == "" and "has left" in resumed.gitbus("inbox", exit=3)
