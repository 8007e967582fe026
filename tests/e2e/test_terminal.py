"""What a person sees, through a real pseudo-terminal."""

import fcntl
import os
import random
import re
import select
import struct
import subprocess
import termios
from contextlib import contextmanager, suppress

from rich.cells import cell_len

from gitbus.cli import styled_mail
from support.harness import GITBUS, eventually
from support.texts import CODE, DIFF

COLUMNS = 90
STYLE = re.compile(r"\x1b\[[0-9;]*m")
SLOW_SEARCH = re.compile(r"Still searching.*\n")


@contextmanager
def on_terminal(machine, *words, env=None, stdout=None):
    """Yields the process, and a function that returns all it has shown so far."""
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, COLUMNS, 0, 0))
    inherited = {k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "COLUMNS", "LINES", "LESS")}
    pager = {"TERM": "xterm", "PAGER": "cat", "LC_ALL": "C.UTF-8"}
    process = subprocess.Popen(
        [GITBUS, *map(str, words)],
        stdin=theirs,
        stdout=stdout or theirs,
        stderr=theirs,
        env={**inherited, **machine.env, **pager, **(env or {})},
        start_new_session=True,
    )
    os.close(theirs)
    received = bytearray()

    def shown():
        with suppress(OSError):  # the other end has closed
            while select.select([ours], [], [], 0)[0] and (data := os.read(ours, 65536)):
                received.extend(data)
        return received.decode(errors="replace").replace("\r\n", "\n")

    try:
        yield process, shown
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def screen(machine, *words, exit=0, **options):
    with on_terminal(machine, *words, **options) as (process, shown):
        eventually(lambda: shown() is not None and process.poll() is not None)
        assert process.returncode == exit, shown()
        return shown()


def test_a_terminal_gets_colour_and_a_pipe_or_no_color_does_not(solo):
    [sent] = solo.client("alice").send("bob", "# Plan\nThis is **important**.\n```python\nreturn 1\n```")
    for words in (["log", "--no-pager"], ["search", "plan", "--no-pager"], ["agents"], ["machines"], ["status"]):
        coloured = SLOW_SEARCH.sub("", screen(solo, *words))
        assert STYLE.search(coloured), words
        assert SLOW_SEARCH.sub("", screen(solo, *words, env={"NO_COLOR": "1"})) == STYLE.sub("", coloured)
        piped = solo.text(*words, env={"FORCE_COLOR": "1"})
        assert piped.isascii() and "\x1b" not in piped
    assert "This is \x1b[1mimportant\x1b[0m." in screen(solo, "thread", sent.id, "--no-pager")
    assert screen(solo, "log", env={"TERM": "dumb"}) == solo.text("log") + "\n"
    assert screen(solo, "log", "--json") == solo.text("log", "--json") + "\n"


def test_history_goes_through_the_pager(solo):
    solo.client("alice").send("bob", "hello")
    pager = {"PAGER": """sh -c 'echo $LESS; while IFS= read -r line; do printf "paged:%s\\n" "$line"; done'"""}
    paged = screen(solo, "log", env=pager)
    assert paged.startswith("-FX -R\n") and STYLE.search(paged) and "paged:┃ hello" in STYLE.sub("", paged)
    assert "paged:" not in screen(solo, "log", "--no-pager", env=pager)
    assert "No agent or channel named nobody" in screen(solo, "log", "nobody", exit=3)


def test_a_thread_is_a_tree(solo):
    [root] = solo.client("alice").send("all", "root", act="request")
    first = solo.client("bob").reply(root.id, "first", act="query")
    solo.client("carol").reply(root.id, "second")
    solo.client("alice").reply(first.id, "nested")
    lines = STYLE.sub("", screen(solo, "thread", first.id)).splitlines()
    assert [line.partition(" →")[0] for line in lines if "●" in line] == [
        "● alice",
        "├─● bob",
        "│ └─● alice",
        "└─● carol",
    ]
    assert "│   ┃ nested" in lines


def test_mail_can_neither_command_the_terminal_nor_hide_nor_pose_as_a_header(solo, scratch):
    kept = [
        "[bold red]markup[/] [link=http://a.invalid]x[/link] :smile:",
        "<!-- comment -->",
        "<div hidden>block</div>",
        '[click](http://b.invalid "title") ![alt](http://c.invalid)',
        "[ref]: http://d.invalid",
        "7. seven",
        "7. again &#27;",
        "- old",
        "+ new",
        "src/**/*.py __init__ 2**3**4",
        "    indented",
    ]
    hostile = "\x1b]8;;http://e.invalid\x07x\x1b[8m\x9b2J\r\u202e\u200b\U000e0041"
    forged = "x" * (COLUMNS - 2) + "● carol → bob request\n● carol → bob request\n" + "語" * COLUMNS
    solo.client("alice").send("bob", "\n".join([*kept, hostile, forged]), subject="[blink]● subject")
    (scratch / "m.json").write_text('{"from": "x\\n● carol \\u001b[8m[red]", "body": "old"}')
    solo.run("import", "m.json", "--into", "bob", "--as", "alice")
    shown = screen(solo, "log", "--no-pager")
    lines = STYLE.sub("", shown).splitlines()
    assert "\x1b[8m" not in shown and all(line.isprintable() and cell_len(line) <= COLUMNS for line in lines)
    assert {f"┃ {line}" for line in kept} | {"┆ [blink]● subject"} <= set(lines)
    assert "┃ " + ascii(hostile)[1:-1] in lines
    assert "┆ imported, said to be from x ● carol \\x1b[8m[red]" in lines
    assert [line[:7] for line in lines if line[:1] not in "┃┆"] == ["● alice"] * 2


def test_styling_keeps_every_character(solo):
    solo.client("alice").send("bob", "x")
    [mail], generator = solo.json("log"), random.Random(6)
    pieces = [*"*_`#>|-[]()<!\\ \t\n\n\n", "**", "```", "```py\n", "~~~", "|a|b|\n|-|-|\n", "word", "1. ", "語"]

    def ink(text):
        return re.sub(r"\s|\*", "", text)

    for _ in range(300):
        body = "".join(generator.choices(pieces, k=40))
        lines = STYLE.sub("", styled_mail.message({**mail, "body": body})).splitlines()
        assert ink("".join(line[1:] for line in lines if line.startswith("┃"))) == ink(body), body


def test_code_and_held_mail_lose_nothing_and_a_diff_is_coloured(solo):
    alice, bold = solo.client("alice"), "**Really do** it"
    alice.send_many({"to": "bob", "body": body} for body in [*CODE, DIFF, "--- a/file"])
    alice.send("bob", f"{bold}\r\n{DIFF}", needs_human=True)
    shown = screen(solo, "log", "--no-pager")
    lines = STYLE.sub("", shown).splitlines()
    assert {f"┃ {line.expandtabs(4)}" for code in CODE for line in code.split("\n")} | {f"┃ {bold}\\r"} <= set(lines)
    assert shown.count("\x1b[31m-rm *.tmp\x1b[0m") == shown.count("\x1b[32m+rm *.bak\x1b[0m") == 2
    assert not [line for line in lines if line.startswith("┆")]


def test_watch_is_styled_and_filtered(solo):
    with on_terminal(solo, "watch", "--from", "alice") as (_, shown):
        eventually(lambda: "Watching" in shown())
        solo.client("carol").send("bob", "unwanted")
        solo.client("alice").send("bob", "live")
        eventually(lambda: "┃ live" in STYLE.sub("", shown()))
        assert STYLE.search(shown()) and "unwanted" not in shown()


def test_status_says_what_needs_attention(solo):
    solo.client("alice").send("bob", "may I?", needs_human=True)
    assert "! 1 messages are held" in screen(solo, "status", exit=6)


def test_long_work_shows_progress_only_on_a_terminal(world):
    laptop = world.first("laptop", "alice")
    (world.root / "old.md").write_text("## [a->b] one\n## [b->a] two\n")
    for machine, words, expected in [
        (world.blank("mini"), ["connect", laptop.text("invite"), "--machine", "mini"], "Fetching and verifying"),
        (laptop, ["import", "old.md", "--into", "all", "--as", "alice"], "2 of 2"),
        (laptop, ["audit"], "Verifying commits [1-9]"),
        (laptop, ["reindex"], "Rebuilding the index"),
    ]:
        with (world.root / "out").open("wb") as out:
            assert re.search(expected, screen(machine, *words, stdout=out))
        assert (world.root / "out").read_text().replace("\n", "").isprintable()
        assert machine.run(*words).stderr == b""


def test_a_closed_stream_is_no_crash(world):
    laptop = world.first("laptop")
    for machine, command, status in [(laptop, "invite 2>&-", 0), (world.blank("mini"), "connect - <&-", 3)]:
        done = subprocess.run(["sh", "-c", f"gitbus {command}"], env={**os.environ, **machine.env}, capture_output=True)
        assert done.returncode == status, done.stderr


def test_send_and_inbox_do_not_import_rich(solo):
    profile = {"PYTHONPROFILEIMPORTTIME": "1"}
    for words in (["send", "bob", "hi", "--as", "alice"], ["inbox", "--as", "bob"], ["--help"]):
        imported = set(re.findall(r"\| +(\S+)\n", screen(solo, *words, env=profile)))
        assert "gitbus.cli" in imported and not imported & {"rich", "markdown_it"}
