"""Waking by typing into a real tmux pane, with a stand-in for the runtime."""

import os
import signal
import subprocess
import sys

import pytest

from gitbus_notify import ttys
from gitbus_registry import runtimes
from support.harness import eventually
from support.hooking import recorder
from support.installing import write
from support.kitty import line_reader


class Pane:
    def __init__(self, socket):
        self.socket = socket

    def __call__(self, *words):
        command = ["tmux", "-S", self.socket, "-f", "/dev/null", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def start(self, machine, program, shown, *variables):
        words = ["gitbus", "run", "bob", "--", sys.executable, "-c", program]
        self("new-session", "-d", "-x", 40, "env", f"GITBUS_HOME={machine.home}", *variables, *words)
        self.shows(shown)

    def shows(self, text):
        eventually(lambda: text in self("capture-pane", "-p"))


@pytest.fixture
def pane(solo, scratch):
    solo.run("join", "bob", "--wake", "tmux")
    yield (tmux := Pane(scratch / "tmux"))
    tmux("kill-server")


@pytest.mark.parametrize("prompt", ["> ", ""])
def test_tmux_types_its_line_only_once_the_draft_is_gone(solo, scratch, pane, prompt):
    program = f"print('ready')\nwhile True: print(input({prompt!r}), file=open('{scratch}/lines', 'a'), flush=True)"
    pane.start(solo, program, f"ready\n{prompt.strip()}")
    pane("send-keys", "-l", "half a thought")
    pane.shows("half a thought")
    solo.run("send", "bob", "$(touch pwned)", "--as", "alice", "--wait", "notified", exit=6)
    assert "is not empty" in solo.text("status", exit=6)
    assert pane("capture-pane", "-p").strip() == f"ready\n{prompt}half a thought"
    pane("send-keys", "C-u")
    expected = ["gitbus: 1 unread for bob. Run: gitbus inbox --as bob"]
    eventually(lambda: (scratch / "lines").exists() and (scratch / "lines").read_text().splitlines() == expected)


def test_tmux_types_nothing_into_a_runtime_that_has_yet_to_draw_its_prompt(solo, scratch, pane):
    solo.run("join", "bob", "--runtime", "gemini")
    recorder(scratch, "gemini")
    program = (
        "import os, time\nprint('starting')\n"
        f"while not os.path.exists('{scratch}/loaded'): time.sleep(0.05)\n"
        f"print(input('> '), file=open('{scratch}/lines', 'w'), flush=True)\ninput()"
    )
    pane.start(solo, program, "starting", f"PATH={scratch}/bin:{os.environ['PATH']}")
    solo.run("send", "bob", "x", "--as", "alice", "--wait", "notified", exit=6)
    assert pane("capture-pane", "-p").split() == ["starting"]
    (scratch / "loaded").touch()
    expected = "gitbus: 1 unread for bob. Run: gitbus inbox --as bob\n"
    eventually(lambda: (scratch / "lines").exists() and (scratch / "lines").read_text() == expected)


def test_tmux_does_not_answer_a_question_that_takes_one_key(solo, scratch, pane):
    program = f"import os, tty; tty.setcbreak(0); print('1. Yes'); os.read(0, 1); open('{scratch}/answered', 'w')"
    pane.start(solo, program, "1. Yes")
    solo.run("send", "bob", "x", "--as", "alice", "--wait", "notified", exit=6)
    assert not (scratch / "answered").exists()


def test_a_suspended_runtime_is_not_woken_through_the_shell_that_shows_in_its_place(solo, scratch, pane):
    solo.run("join", "bob", "--wake", "auto")
    program, typed = line_reader(scratch)
    pane("new-session", "-d", "env", f"GITBUS_HOME={solo.home}", "PS1=$ ", "bash", "--norc")
    pane("send-keys", f"gitbus run bob -- {program}", "Enter")
    pane.shows("ready\n>")
    [pid] = [agent["pid"] for agent in solo.json("agents") if agent["name"] == "bob"]
    device = pane("display", "-p", "#{pane_tty}").strip()
    assert ttys.from_ps(pid) == ttys.from_proc(pid) == (device, True, False)
    os.kill(pid, signal.SIGTSTP)
    pane.shows("Stopped")
    assert ttys.from_ps(pid) == ttys.from_proc(pid) == (device, False, True)
    solo.client("alice").send("bob", "x")
    assert "is suspended" in solo.json("renotify", "bob", exit=None)[0]["error"]
    pane("send-keys", "fg", "Enter")
    eventually(lambda: ttys.from_proc(pid) == (device, True, False))
    pane("send-keys", "Enter")  # for it to draw its prompt again
    eventually(lambda: "gitbus: 1 unread for bob. Run: gitbus inbox --as bob" in typed())


def test_a_pane_whose_variables_were_only_inherited_is_not_typed_into(solo, scratch, pane):
    program, _ = line_reader(scratch)
    pane("new-session", "-d", "cat")
    pane("new-window", "env", f"GITBUS_HOME={solo.home}", "TMUX_PANE=%0", "gitbus", "run", "bob", "--", program)
    pane.shows("ready\n>")
    solo.client("alice").send("bob", "x")
    assert "does not run there" in solo.json("renotify", "bob", exit=None)[0]["error"]
    assert not pane("capture-pane", "-p", "-t", "%0").strip()
    solo.run("join", "bob", "--runtime", "unheard-of")
    report = solo.json("doctor", exit=6)
    assert [finding["agents"] for finding in report["findings"] if finding["code"] == "no_terminal"] == [["bob"]]
    assert report["agents"][0]["ok"] is False


def test_a_launched_runtime_with_no_placeholder_is_not_typed_into_while_it_starts(solo, scratch, pane):
    solo.run("join", "bob", "--wake", "auto")
    write(runtimes.user_directory() / "acme.yaml", "binaries: [acme]\nwake: {adapter: terminal}\n")
    (program := write(scratch / "acme", "#!/bin/sh\necho starting; cat\n")).chmod(0o755)
    pane("new-session", "-d", "env", f"GITBUS_HOME={solo.home}", "gitbus", "run", "bob", "--", program)
    pane.shows("starting")
    solo.client("alice").send("bob", "x")
    assert "is not empty" in solo.json("renotify", "bob", exit=None)[0]["error"]
    assert pane("capture-pane", "-p").split() == ["starting"]
