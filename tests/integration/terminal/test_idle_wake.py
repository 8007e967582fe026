"""Real Claude Code, Codex and Gemini CLI, idle in a terminal."""

import re
import uuid

from support.agents import ClaudeCode, Codex, Gemini, Say, Shell
from support.harness import eventually


def join(machine, runtime, *names, **options):
    for name in names:
        machine.client().call("join", name=name, runtime=runtime.name, directory=str(runtime.project), **options)


def prompt(runtime, terminal, text):
    """Returns the request that it led to, once the turn is over."""
    runtime.model.default = Say(answer := f"finished {text}")
    terminal.submit(text)
    terminal.shows(answer)
    return runtime.model.saw(text)


def only_own_mail(machine, runtime, marks):
    """`marks` has, for each agent, a text that only its session's requests hold."""
    for name, mark in marks.items():
        machine.client("carol").send(name, body := f"mail for {name}, {uuid.uuid4()}")
        request = runtime.model.saw(f"| {body}")
        assert f"finished {mark}" in request.text
        assert not any(f"mail for {other}" in request.text for other in marks.keys() - {name})


def test_claude_code_asks_and_an_idle_codex_on_another_machine_answers(lab, pair):
    laptop, mini = pair
    claude, codex = ClaudeCode(lab, laptop).install(), Codex(lab, mini).install()
    join(laptop, claude, "alice")
    join(mini, codex, "bob")
    lab.host(mini, codex.env)
    laptop.client().sync()
    answering = codex.terminal()
    assert "you are the agent bob@mini" in prompt(codex, answering, "stand by").text
    answering.type("a draft in codex")

    def reply(request):
        [id] = re.findall(r"Answer: gitbus reply (\w+) TEXT", request.news)
        return Shell(f"touch {mini.home}/probe; gitbus reply {id} 'Port 8443' && echo sent-$((6*7))")

    codex.model.script(reply, Say("answered"))
    claude.model.script(Shell("gitbus send bob 'Which port does staging use?' --act request"), Say("asked and idle"))
    asking = claude.terminal()
    asking.submit("ask bob")
    assert "from alice: a peer on the bus" in codex.model.saw("| Which port does staging use?").news
    assert "Read-only file system" in codex.model.saw("sent-42").news
    woken = claude.model.saw("| Port 8443")
    assert "from bob: a peer on the bus" in woken.news and "1 unread for alice" in woken.news
    assert "a draft in codex" in answering.screen()
    eventually(lambda: [m.state for m in laptop.client().log()] == ["answered", "read"])


def test_two_claude_codes_in_one_directory_keep_their_mail_across_clear(lab, solo):
    claude = ClaudeCode(lab, solo).install()
    join(solo, claude, "alice", "bob")
    alice, bob = claude.terminal(under=("gitbus", "run", "alice", "--")), claude.terminal()
    claude.model.script(Shell("gitbus bind bob"))
    assert "Several agents work here: alice, bob" in prompt(claude, bob, "you are bob").text
    prompt(claude, alice, "first-a")
    only_own_mail(solo, claude, {"alice": "first-a", "bob": "you are bob"})
    for terminal, text in [(alice, "second-a"), (bob, "second-b")]:
        eventually(lambda t=terminal: "esc to interrupt" not in t.screen())
        terminal.submit("/clear")
        eventually(lambda t=terminal: "finished" not in t.screen())
        prompt(claude, terminal, text)
    bob.type("half a thought")
    only_own_mail(solo, claude, {"alice": "second-a", "bob": "second-b"})
    assert "half a thought" in bob.screen()
    # Each turn starts a waiter, and the one that it replaces takes a moment to exit.
    eventually(lambda: len(lab.processes_with("--wait")) <= 2)


def test_claude_code_acts_on_mail_that_waited_for_its_start(lab, solo):
    claude = ClaudeCode(lab, solo).install()
    join(solo, claude, "bob")
    solo.client("alice").send("bob", "sent overnight", act="request")
    claude.terminal()
    assert "shown at the start of this session" in claude.model.saw("| sent overnight").text


def test_two_codexes_under_the_shared_daemon_keep_their_mail(lab, solo):
    codex = Codex(lab, solo).install()
    join(solo, codex, "alice", "bob")
    lab.host(solo, codex.env)
    terminals = {}
    for name in ("alice", "bob"):
        terminals[name] = codex.terminal(env={"GITBUS_AGENT": name})
        assert f"you are the agent {name}@" in prompt(codex, terminals[name], f"first-{name}").text
    assert lab.processes_with("--managed-daemon")
    only_own_mail(solo, codex, {"alice": "first-alice", "bob": "first-bob"})
    # Both terminals were just typed in, so nothing says which one was cleared.
    terminals["alice"].type("x")
    terminals["bob"].submit("/clear")
    eventually(lambda: "finished" not in terminals["bob"].screen())
    codex.model.script(Shell("gitbus inbox; gitbus bind bob"))
    assert "may be the terminal of alice or of bob" in prompt(codex, terminals["bob"], "second-bob").text
    assert "ambiguous_sender" in codex.model.saw("codex session is now bob").news
    only_own_mail(solo, codex, {"alice": "first-alice", "bob": "second-bob"})
    # The daemon would run a turn for a closed terminal, where nobody sees it.
    eventually(lambda: '"busy"' not in (solo.home / "sessions.json").read_text())
    for name, terminal in terminals.items():
        pid = int(lab.tmux("display", "-p", "-t", terminal.pane, "#{pane_pid}"))
        terminal.close()
        eventually(lambda pid=pid: pid not in [process.pid for process in lab.processes()])
        solo.run("send", name, "nobody is there", "--as", "carol", "--wait", "notified", exit=6)


def test_two_codexes_launched_by_run_keep_their_mail_across_clear(lab, solo):
    codex = Codex(lab, solo).install()
    join(solo, codex, "alice", "bob")
    lab.host(solo, codex.env)
    alice, bob = (codex.terminal(under=("gitbus", "run", name, "--")) for name in ("alice", "bob"))
    prompt(codex, alice, "first-a")
    prompt(codex, bob, "first-b")
    bob.submit("/clear")
    eventually(lambda: "finished" not in bob.screen())
    assert "you are the agent bob@" in prompt(codex, bob, "second-b").text
    only_own_mail(solo, codex, {"alice": "first-a", "bob": "second-b"})
    solo.client("alice").send("carol", "headless too")
    codex.headless("go", under=("gitbus", "run", "carol", "--"))
    assert "you are the agent carol@" in codex.model.saw("| headless too").text


def test_gemini_is_woken_through_tmux_but_not_over_a_draft(lab, solo):
    gemini = Gemini(lab, solo).install()
    join(solo, gemini, "bob")
    (gemini.project / "secret.txt").write_text("the contents of a file")
    terminal = gemini.terminal()
    prompt(gemini, terminal, "stand by")
    terminal.type("half a thought")
    solo.run("send", "bob", "wake up", "--as", "alice", "--wait", "notified", exit=6)
    assert "is not empty" in solo.text("status", exit=6) and "unread for bob" not in terminal.screen()
    gemini.model.script(lambda _: solo.client("alice").send("bob", "read @secret.txt") and Say("woken"))
    terminal.press("C-u")
    assert "gitbus: 1 unread for bob" in gemini.model.saw("| wake up").news
    # The end of a turn presents mail as the user's prompt, where @ could name a file to include.
    assert "the contents of a file" not in gemini.model.saw("| read @secret.txt").text
