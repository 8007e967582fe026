"""The demo tells its whole story, and leaves the caller's machine as it found it."""

import os
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from support.harness import GITBUS, git
from support.hooking import ProcessSession, recorder
from support.processes import started


def processes_in(directory):
    found = (process.info for process in psutil.process_iter(["cmdline", "cwd", "environ"]))
    ours = (info for info in found if str(directory) in str([info["cmdline"], info["cwd"], info["environ"]]))
    return [info["cmdline"] for info in ours]


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def stage_of(shown):
    return Path(re.search(r"folders in (.*)\.", shown)[1])


def test_it_tells_the_whole_story_inside_a_session_and_touches_nothing_of_the_callers(world, scratch):
    calls = recorder(scratch, "claude")
    git(scratch, "init", "project")
    (temporary := scratch / "project/t t").mkdir()
    elsewhere = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "GIT_DIR", "CLAUDE_PROJECT_DIR")
    caller = {
        **{name: str(scratch / name) for name in elsewhere},
        "PATH": f"{scratch}/bin:{os.environ['PATH']}",
        "TMPDIR": str(temporary),
        "GITBUS_AGENT": "carol",
        "GITBUS_NO_DAEMON": "1",
    }
    with ProcessSession(world.blank("user"), "s1", cwd="project") as session:
        before = contents(scratch)
        shown = session.gitbus("demo", **caller)

    assert "Joined as login@laptop" in shown and "Joined as review@laptop" in shown
    assert "login -> review" in shown and "bob -> login" in shown and "\n    woken\n" in shown
    assert re.search(r"ship +bob +blocked.*claimed by bob.*The token is kept now", shown, re.DOTALL)
    assert re.search(r"'Sealed message' objects\n +[1-9]\d*\n.*token objects\n +0\n", shown)
    assert 'Good "git" signature for bob@mini' in shown and "all verified" in shown
    assert contents(scratch) == before and calls() == []
    assert not stage_of(shown).exists() and processes_in(stage_of(shown)) == []


@pytest.mark.parametrize(("number", "at"), [(signal.SIGINT, b"gitbus setup"), (signal.SIGHUP, b"gitbus init")])
def test_a_signal_stops_all_that_it_started(world, number, at):
    with started(world.blank("user"), "demo", start_new_session=True) as demo:
        stage = stage_of(demo.stdout.readline().decode())
        assert any(at in line for line in demo.stdout)
        os.killpg(demo.pid, number)
        rest, errors = demo.communicate()
    assert (demo.returncode, errors.strip()) == (1, b"Aborted!") and b"audit" not in rest
    assert not stage.exists() and processes_in(stage) == []


def test_it_says_which_command_failed(scratch):
    done = subprocess.run([GITBUS, "demo"], env={"PATH": str(scratch)}, capture_output=True, text=True)
    assert done.returncode == 6 and re.search("demo_failed: `git init.*git.* not found", done.stderr)
    assert not stage_of(done.stdout).exists()
