"""Reading history on a bus of 100,000 messages, against one of 1,000."""

import os
import random
import statistics
import subprocess
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import gitbus

from .rig import GITBUS, Rig, Row, ms, timed

_SIZES = (1_000, 100_000)
_UNREAD = (10, 50_000)
_BATCH = 500
_ROUNDS = 21
_WORDS = [f"word{number}" for number in range(5000)]
_QUERY = "the refresh_token"  # a word that every message holds, and a term that ten do


def measure(rig: Rig) -> Iterator[Row]:
    """The two buses take turns, so that a change in the machine's load falls on both.

    Starting a command costs more than most answers do, so the operations are also timed alone.
    """
    with ExitStack() as stack:
        small, large = (_reads(stack, stack.enter_context(Rig()) if n else rig, size) for n, size in enumerate(_SIZES))
        first = [timed(reads["`search` operation"]) for reads in (small, large)]
        yield _row("First `search`, which indexes all the text", *first, target="")
        for work in small:
            rounds = [(timed(small[work]), timed(large[work])) for _ in range(_ROUNDS)]
            yield _row(work, *map(statistics.median, zip(*rounds, strict=True)), target="at most 2x")


def measure_unread(rig: Rig) -> Iterator[Row]:
    """Half of the mail is in the reader's inbox, and half in a group."""
    with ExitStack() as stack:
        readers = []
        for its_rig, count in zip((rig, stack.enter_context(Rig())), _UNREAD, strict=True):
            home = its_rig.machine(["alice", "bob"])
            alice, bob = (stack.enter_context(gitbus.Client(agent=name, home=home)) for name in ("alice", "bob"))
            fill(alice, count)
            readers.append(bob)
        for work, waiting in (("`inbox`", {}), ("`wait`", {"timeout": 5})):
            rounds = [[timed(partial(bob.call, "inbox", limit=1, **waiting)) for bob in readers] for _ in range(201)]
            few, many = map(statistics.median, zip(*rounds, strict=True))
            name, baseline = f"{work} for the first of {_UNREAD[1]:,} unread", f"of {_UNREAD[0]}: {few * 1000:.2f} ms"
            yield Row(name, f"{many * 1000:.2f} ms", baseline, f"{many / few:.2f}x the time", "at most 2x")


def _row(work: str, small_s: float, large_s: float, target: str) -> Row:
    baseline = f"at {_SIZES[0]:,}: {ms(small_s)}"
    return Row(f"{work}, at {_SIZES[1]:,}", ms(large_s), baseline, f"{large_s / small_s:.2f}x the time", target)


def _reads(stack: ExitStack, rig: Rig, size: int) -> dict[str, Callable[[], object]]:
    home = rig.machine(["alice", "bob"])
    rig.run(GITBUS, "join", "carol", "--human", home=home)
    alice, bob = (stack.enter_context(gitbus.Client(agent=name, home=home)) for name in ("alice", "bob"))
    fill(alice, (size - 10) // 2)
    [last] = alice.send("bob", "Review the refresh_token", act="request")
    for number in range(9):
        last = (bob, alice)[number % 2].reply(last.id, f"About the refresh_token, {number}", act="query")
    fill(alice, (size - 10) // 2)
    command, url = partial(rig.run, GITBUS, home=home), stack.enter_context(_web(home))
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return {
        "CLI `log --limit 50`": lambda: command("log", "--limit", 50),
        "CLI `thread`": lambda: command("thread", last.id),
        "CLI `search`": lambda: command("search", _QUERY),
        "`log` operation": lambda: alice.log(limit=50),
        "`thread` operation": lambda: alice.thread(last.id),
        "`search` operation": lambda: alice.call("search", query=_QUERY),
        "The web page's first load": lambda: browser.open(url).read(),
    }


def fill(client: gitbus.Client, count: int) -> None:
    generator = random.Random(count)
    for start in range(0, count, _BATCH):
        bodies = (" ".join(generator.choices(_WORDS, k=20)) for _ in range(min(_BATCH, count - start)))
        client.send_many([{"to": generator.choice(("bob", "all")), "body": f"On the {body}"} for body in bodies])


@contextmanager
def _web(home: Path) -> Iterator[str]:
    environment = {**os.environ, "GITBUS_HOME": str(home)}
    words = [GITBUS, "web", "--port", "0"]
    with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()
