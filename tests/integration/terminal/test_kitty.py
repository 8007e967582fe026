"""Waking through a real kitty: first with a stand-in for the runtime, then with Gemini CLI."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.agents import Gemini, Say, Shell
from support.harness import eventually
from support.kitty import Kitty, line_reader

LINE = "gitbus: 1 unread for bob. Run: gitbus inbox --as bob"
RUN = ("gitbus", "run", "bob", "--")


@pytest.fixture
def kitty(solo, scratch):
    with Kitty(scratch, env={**os.environ, **solo.env}) as kitty:
        yield kitty


@pytest.fixture
def tmux(scratch):
    """The words that reach a private tmux server."""
    yield (words := ["tmux", "-S", str(scratch / "tmux"), "-f", "/dev/null"])
    subprocess.run([*words, "kill-server"], capture_output=True)


def send(machine, exit=0):
    machine.run("send", "bob", "hello", "--as", "alice", "--wait", "notified", exit=exit)


def terminal_findings(machine):
    return [each for each in machine.json("doctor", exit=None)["findings"] if each["check"] == "terminal of bob"]


def is_running(machine):
    return any(agent["name"] == "bob" and agent["pid"] for agent in machine.json("agents"))


def test_a_blank_line_is_a_prompt_only_in_a_program_that_reads_lines(solo, scratch, kitty):
    solo.run("join", "bob", "--wake", "kitty")
    program = (
        "import os, termios, tty; lines = termios.tcgetattr(0); tty.setcbreak(0); print('1. Yes')\n"
        "key = os.read(0, 1).decode(); termios.tcsetattr(0, termios.TCSANOW, lines)\n"
        f"print(key, input(), file=open('{scratch}/typed', 'w'), flush=True); input()"
    )
    kitty.start(*RUN, sys.executable, "-c", program)
    kitty.shows("1. Yes")
    send(solo, exit=6)
    kitty.send("n")
    eventually(lambda: (scratch / "typed").exists() and (scratch / "typed").read_text() == f"n {LINE}\n")


def test_nothing_is_typed_while_the_window_is_scrolled(solo, scratch, kitty):
    program, typed = line_reader(scratch)
    # Every row that scrolling brings under the cursor looks like an empty prompt.
    kitty.start("sh", "-c", f"yes '> ' | head -60; exec {' '.join(RUN)} {program}")
    kitty.shows("ready\n>")
    kitty("scroll-window", "--match=id:1", "start")
    send(solo, exit=6)
    assert "kitty window 1 is scrolled" in solo.text("status", exit=6) and not typed()
    kitty("scroll-window", "--match=id:1", "end")
    eventually(lambda: typed() == [LINE])


def test_tmux_inside_kitty_is_woken_in_its_own_pane_and_not_the_one_in_view(solo, scratch, kitty, tmux):
    program, typed = line_reader(scratch)
    kitty.start(*tmux, "new-session", *RUN, program, ";", "new-window", "echo other; cat")
    kitty.shows("other")
    eventually(lambda: is_running(solo))
    send(solo)
    eventually(lambda: typed() == [LINE])
    assert "unread" not in kitty.screen()


def test_kitty_started_from_tmux_is_woken_and_not_the_pane_that_it_inherited(solo, scratch, kitty, tmux):
    program, typed = line_reader(scratch)
    subprocess.run([*tmux, "new-session", "-d", "cat"], check=True)
    kitty.start(*RUN, program, env={"TMUX": f"{scratch}/tmux,1,0", "TMUX_PANE": "%0"})
    kitty.shows("ready\n>")
    send(solo)
    eventually(lambda: typed() == [LINE])
    assert not subprocess.run([*tmux, "capture-pane", "-p"], capture_output=True, check=True).stdout.strip()


def test_the_same_window_id_in_a_restarted_kitty_is_not_typed_into(solo, scratch, kitty, tmux):
    program, typed = line_reader(scratch)
    solo.run("join", "bob", "--wake", "kitty")
    stale = {**os.environ, **solo.env, "KITTY_WINDOW_ID": "1", "KITTY_LISTEN_ON": kitty.socket}
    subprocess.run([*tmux, "new-session", "-d", *RUN, program], env=stale, check=True)
    eventually(lambda: is_running(solo))
    [gone] = terminal_findings(solo)
    assert "kitty window 1 cannot be reached" in gone["message"]
    kitty.start("sh", "-c", "echo other; cat")
    kitty.shows("other")
    send(solo, exit=6)
    [other] = terminal_findings(solo)
    assert "has the variables of a kitty window, but does not run there" in other["message"]
    assert kitty.screen().strip() == "other" and not typed()


def test_pane_names_a_window(solo, scratch, kitty):
    program, typed = line_reader(scratch)
    kitty.start("sh", "-c", "echo other; cat")
    kitty.shows("other")
    window = kitty("launch", "--type=tab", "--keep-focus", program).strip()
    kitty.shows("ready\n>", window)
    inside = {"KITTY_LISTEN_ON": kitty.socket}
    solo.run("join", "bob", "--wake", "kitty", "--pane", "99", env=inside)
    [finding] = terminal_findings(solo)
    assert "no window with that id" in finding["message"]
    solo.run(*finding["remedy"].partition("gitbus ")[2].replace("TARGET", window).split(), env=inside)
    send(solo)
    eventually(lambda: typed() == [LINE])
    assert kitty.screen().strip() == "other"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("", "remote control is off"),
        ("allow_remote_control yes\n", "has no socket"),
        ("allow_remote_control password\nlisten_on unix:~/socket\n", "without a password"),
    ],
)
def test_doctors_advice_turns_remote_control_on(solo, scratch, kitty, settings, cause):
    program, typed = line_reader(scratch)
    config = Path.home() / ".config/kitty/kitty.conf"
    config.parent.mkdir(parents=True)
    config.write_text(settings)
    kitty.start(*RUN, program, options=())
    eventually(lambda: is_running(solo))
    [finding] = terminal_findings(solo)
    assert finding["code"] == "no_terminal" and cause in finding["message"]
    kitty.quit()
    config.write_text(settings + "\n".join(re.findall("`(.*?)`", finding["remedy"])))
    kitty.start(*RUN, program, options=())
    eventually(lambda: "terminal of bob" in solo.json("doctor", exit=None)["passed"])
    send(solo)
    eventually(lambda: typed() == [LINE])


def test_gemini_is_woken_through_kitty_but_not_over_a_draft_or_a_dialog(lab, solo):
    gemini = Gemini(lab, solo).install()
    solo.client().call("join", name="bob", runtime=gemini.name, directory=str(gemini.project))
    with Kitty(lab.root, lab.prefix, gemini.env) as kitty:
        kitty.start("gemini", cwd=gemini.project, size=(120, 40))
        kitty.shows(gemini.ready_text)
        gemini.model.script(Shell("touch approved"), Say("standing by"))
        kitty.type("make a file")
        time.sleep(0.5)  # An Enter that follows at once is taken for part of a paste.
        kitty.send(r"\r")
        kitty.shows("Allow once")
        solo.client("alice").send("bob", "during the dialog")
        [outcome] = solo.json("renotify", "bob", exit=None)
        assert "is not empty" in outcome["error"] and not (gemini.project / "approved").exists()
        kitty.send(r"\r")
        gemini.model.saw("| during the dialog")
        eventually(lambda: [a["presence"] for a in solo.json("agents") if a["name"] == "bob"] == ["idle"])
        kitty.type("half a thought")
        solo.run("send", "bob", "wake up", "--as", "alice", "--wait", "notified", exit=6)
        assert "is not empty" in solo.text("status", exit=6) and "unread for bob" not in kitty.screen()
        kitty.send(r"\x15")
        assert "gitbus: 1 unread for bob" in gemini.model.saw("| wake up").news
        assert "terminal of bob" in solo.json("doctor", exit=None)["passed"]
