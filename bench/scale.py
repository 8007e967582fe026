"""python -m bench.scale [MESSAGES [DIRECTORY]]: a bus with a long history, against a new one.

With DIRECTORY the big bus is kept there, and a later run uses it again. Progress goes to stderr.
"""

import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import gitbus
from gitbus.client import lifecycle
from gitbus.home import Home

from . import big_bus
from .big_bus import AGENTS, HOARDER, report
from .rig import GITBUS, Rig, Row, committer_of, megabytes, ms, peak_bytes, print_table, timed
from .writes import BODY

_SETTLE_S = 0.6  # lets receipts pass


class Pair:
    """Two machines and their hub. `agent1` and `agent2` are on the first, and `newcomer` on the second."""

    def __init__(self, stack: ExitStack, rig: Rig) -> None:
        self.rig, self.home = rig, rig.homes[0]
        self.sender, self.reader = (stack.enter_context(gitbus.Client(f"agent{n}", self.home)) for n in (1, 2))
        self.hoarder = stack.enter_context(gitbus.Client(HOARDER, self.home))
        self.far = stack.enter_context(gitbus.Client(_newcomer(rig.homes[-1]), rig.homes[-1]))

    def send(self) -> float:
        return timed(lambda: self.sender.send("agent3", BODY))

    def check(self) -> float:
        return timed(self.reader.inbox)

    def check_hoard(self) -> float:
        return timed(lambda: self.hoarder.inbox(limit=1))

    def roster(self) -> float:
        return timed(lambda: self.reader.call("agents"))

    def start(self) -> float:
        lifecycle.stop(Home(self.home))
        taken = timed(self.reader.inbox)
        time.sleep(_SETTLE_S)
        return taken

    def sync(self) -> float:
        time.sleep(_SETTLE_S)
        started = time.perf_counter()
        self.sender.send(_newcomer(self.rig.homes[-1]), BODY)
        [message] = self.far.wait(timeout=60)
        taken = time.perf_counter() - started
        self.far.ack(message.id)
        return taken


def measure(messages: int, kept: Path | None) -> Iterator[Row]:
    with ExitStack() as stack:
        rig = stack.enter_context(Rig(kept and kept / str(messages)))
        finished = rig.root / "finished"
        if rig.homes and not finished.exists():
            sys.exit(f"An earlier run did not finish writing {rig.root}. Delete it.")
        sizes = [messages] if rig.homes else big_bus.grow(rig, [messages // 100, messages // 10, messages])
        for size in sizes:
            if size == messages:
                finished.touch()
            yield from _join(rig, size)
        yield from _sizes(rig, messages)
        yield from _against_a_new_bus(stack, rig)
    report("Done")


def _against_a_new_bus(stack: ExitStack, rig: Rig) -> Iterator[Row]:
    report("Comparing with a new bus")
    fresh = stack.enter_context(Rig())
    fresh.machine([HOARDER, "agent1", "agent2", "agent3"], fresh.root / "hub.git")
    fresh.machine(["newcomer-m1"])
    new, big = Pair(stack, fresh), Pair(stack, rig)
    new.sender.send(HOARDER, BODY)
    for pair in (new, big):
        for client in (pair.sender, pair.far, pair.sender):
            client.sync()
        for client in (pair.far, pair.reader):
            client.ack(*(message.id for message in client.inbox()))
    unread = big.hoarder.call("inbox", limit=0)["total"]
    works: list[tuple[str, Callable[[Pair], float], int, str]] = [
        ("Unread check", Pair.check, 500, "at most 1.5x"),
        (f"The first of {unread:,} unread, and their count", Pair.check_hoard, 21, "at most 2x"),
        (f"`agents`, listing {AGENTS} and not 5", Pair.roster, 11, ""),
        ("Committer start, to its first answer", Pair.start, 9, "at most 1.5x"),
        ("One-message sync", Pair.sync, 21, "at most 1.5x"),
        ("One `Client.send`", Pair.send, 300, "at most 1.5x"),
    ]
    for name, work, times, target in works:
        new_s, big_s = map(statistics.median, zip(*[(work(new), work(big)) for _ in range(times)], strict=True))
        yield Row(name, ms(big_s), f"new bus: {ms(new_s)}", f"{big_s / new_s:.2f}x the time", target)
    new_peak, big_peak = (peak_bytes(committer_of(pair.home)) for pair in (new, big))
    yield Row("Committer's peak memory", megabytes(big_peak), f"new bus: {megabytes(new_peak)}", "", "under 200 MB")
    yield _sends_during_search(big)


def _sends_during_search(big: Pair) -> Row:
    """The search would index all the text, so it is cut short."""
    for file in big.home.glob("search.sqlite*"):
        file.unlink()
    quiet_s = statistics.median(big.send() for _ in range(200))
    with subprocess.Popen(
        [GITBUS, "search", "word1"], env={**os.environ, "GITBUS_HOME": str(big.home)}, stdout=subprocess.DEVNULL
    ) as search:
        time.sleep(1)
        times = [big.send() for _ in range(200)]
        search.terminate()
    busy_s = statistics.median(times)
    figure = f"{ms(busy_s)}, at worst {ms(max(times))}"
    return Row(
        "A send during the first `search`", figure, f"before: {ms(quiet_s)}", f"{busy_s / quiet_s:.1f}x the time", ""
    )


def _newcomer(home: Path) -> str:
    return f"newcomer-{home.name}"


def _join(rig: Rig, size: int) -> Iterator[Row]:
    report(f"A new machine fetches {size:,} messages")
    started = time.perf_counter()
    home = rig.machine([])
    report("It verifies them")
    rig.run(GITBUS, "join", _newcomer(home), home=home)
    with gitbus.Client(_newcomer(home), home) as client:
        [message] = client.send(HOARDER, BODY)
        with warnings.catch_warnings(action="ignore"):  # that old mail is still being verified
            client.wait_for(message.id, "synced", timeout=600)
        sent_s = time.perf_counter() - started
        client.sync()
    whole_s, peak = time.perf_counter() - started, peak_bytes(committer_of(home))
    lifecycle.stop(Home(home))
    yield Row(
        f"A new machine verifies {size:,}",
        f"{whole_s:.0f} s, in {megabytes(peak)}",
        "",
        f"{whole_s / size * 1000:.2f} ms each",
        "linear",
    )
    yield Row("Its first message is on the hub after", f"{sent_s:.0f} s", "", f"{sent_s / whole_s:.0%} of that", "")


def _sizes(rig: Rig, messages: int) -> Iterator[Row]:
    def size(*paths: Path) -> int:
        return sum(file.stat().st_blocks * 512 for path in paths for file in (path, *path.rglob("*")))

    first, joined = rig.homes[0], rig.homes[-1]
    for what, total in [
        ("on disk, in the writer's git", size(first / "bus.git")),
        ("on disk, in the index", size(*first.glob("index.sqlite*"))),
        ("on the wire, joining", max(map(size, joined.glob("bus.git/objects/pack/*.pack")))),
    ]:
        yield Row(f"Bytes per message {what}", f"{total / messages:,.0f}", "", "", "")


if __name__ == "__main__":
    count, directory = [*sys.argv[1:], None, None][:2]
    print_table(measure(int(count or 1_000_000), Path(directory).resolve() if directory else None))
