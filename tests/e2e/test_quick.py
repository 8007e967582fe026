"""The quick way of running send, reply, inbox, ack and wait, and the `gitbus` program that starts it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gitbus.version import __version__

QUICK = "from gitbus.cli import main; main()"
CLICK = "from gitbus.cli import main, quick; quick.run = lambda words: False; main()"
HEAVY = {"click", "typing", "re", "json", "enum", "collections", "functools", "contextlib", "pathlib", "socket"}
ALICE, BOB = ("--as", "alice"), ("--as", "bob")


def run(machine, program, *words, stdin=b"from stdin"):
    """The exit code, stdout and stderr, and the modules that the program imported."""
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", program, *words],
        input=stdin,
        env={**os.environ, **machine.env},
        capture_output=True,
    )
    said, modules = [], set()
    for line in done.stderr.decode().splitlines():
        if line.startswith("import time:"):
            modules.add(line.split("|")[-1].strip())
        else:
            said.append(line)
    return (done.returncode, done.stdout, said), modules


def test_both_ways_give_the_same_output(solo):
    asked = solo.client("alice").send("bob", "tab\there, caf\xe9, \x1b[31m", act="request")[0].id
    cases = [  # each can be repeated without changing its output
        (0, "send", "bob", "hi", "--key", "a", *ALICE),
        (0, "send", "--json", "--key=b", "--urgent", "bob", "--act", "query", *ALICE),
        (0, "reply", asked[:12], "--key", "c", "--wait", "stored", *BOB, "--", "-1"),
        (0, "inbox", "--peek", "--limit", "2", *BOB),
        (0, "wait", "--peek", "--json", *BOB),
        (0, "ack", asked, *BOB),
        (2, "send", "bob", "hi", "--file", "x", *ALICE),
        (2, "inbox", "--limit", "-1"),
        (3, "send", "nobody", "hi", "--json", *ALICE),
        (3, "send", "bob", b"\xff", *ALICE),
        (3, "inbox"),
        (5, "send", "bob", "hi", "--key", "a", "--wait", "answered", "--timeout", "0", *ALICE),
    ]
    for exit, *words in cases:
        (quickly, modules), (with_click, _) = (run(solo, program, *words) for program in (QUICK, CLICK))
        assert quickly == with_click, words
        assert quickly[0] == exit and ("click" in modules) == (exit == 2), (words, quickly)


def test_the_quick_way_imports_nothing_heavy(solo):
    asked = solo.client("bob").send("alice", "Why?", act="query")[0].id
    _, bare = run(solo, "pass")
    for words in [
        ("send", "bob", *ALICE),
        ("inbox", *BOB),
        ("reply", asked, "Because.", "--json", *ALICE),
        ("wait", "--timeout", "1m", *BOB),
        ("ack", asked, *ALICE),
    ]:
        (exit, printed, _), modules = run(solo, QUICK, *words)
        assert exit == 0 and b"No unread" not in printed and "gitbus.cli.quick" in modules
        assert not HEAVY & (modules - bare), words


@pytest.mark.parametrize(
    ("folder", "first_lines"),
    [
        ("with space", "#!{python}"),  # as pip writes it
        ("with space", "#!/bin/sh\n'''exec' '{python}' \"$0\" \"$@\"\n' '''"),  # as uv does
        ("plain", "#!{python} -E"),
    ],
)
def test_the_program_finds_its_python_through_a_link(scratch, folder, first_lines):
    (programs := scratch / folder).mkdir()
    (python := programs / "python").write_text(f'#!/bin/sh\necho started; exec "{sys.executable}" "$@"\n')
    (programs / "gitbus-hook").write_text(first_lines.format(python=python) + "\n")
    (programs / "gitbus").write_bytes((Path(__file__).parents[2] / "gitbus/cli/gitbus").read_bytes())
    for program in programs.iterdir():
        program.chmod(0o755)
    (scratch / "link").symlink_to(programs / "gitbus")
    for program in (programs / "gitbus", scratch / "link"):
        printed = subprocess.check_output([program, "--version"], env={"PATH": ""}, text=True)
        assert printed == f"started\ngitbus {__version__}\n"
