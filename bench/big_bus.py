"""A bus with a long history, written through the library like any other."""

import random
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gitbus

from .rig import GITBUS, Rig

AGENTS = 500
NAMES = [f"agent{number}" for number in range(AGENTS)]
HOARDER = NAMES[0]  # never reads its mail
_WRITERS = 8
_BATCH = 1000
_RECIPIENTS = 10
_MOST_PER_JOIN = 20
_REPORT_EVERY = 50_000
_STARTED = time.monotonic()
_WORDS = [f"word{number}" for number in range(5000)]


def report(step: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - _STARTED), 60)
    print(f"[{minutes:2}:{seconds:02}] {step}", file=sys.stderr, flush=True)


def grow(rig: Rig, sizes: Sequence[int], agents: int = AGENTS) -> Iterator[int]:
    """A machine and its hub. Yields each size once both hold that many messages."""
    names = NAMES[:agents]
    home, written = _enrol(rig, names, min(sizes[0] // agents, _MOST_PER_JOIN))
    rig.run(GITBUS, "hub", "create", rig.root / "hub.git")
    rig.run(GITBUS, "remote", "set", rig.root / "hub.git", home=home)
    for size in sizes:
        # A few large pushes leave the processor to the writers.
        rig.run(GITBUS, "policy", "set", "pushes-per-minute", 1, home=home)
        _fill(home, names, written, size)
        report("Pushing the rest")
        with gitbus.Client(home=home) as admin:
            admin.sync()
        rig.run(GITBUS, "policy", "set", "pushes-per-minute", 0, home=home)
        yield (written := size)


def _enrol(rig: Rig, names: list[str], per_join: int) -> tuple[Path, int]:
    """Mail flows while the agents join, so it cites every state of the registry. Returns how much, too."""
    report(f"{len(names)} agents join")
    home = rig.machine([])
    with gitbus.Client(home=home) as admin:
        for number, name in enumerate(names):
            admin.call("join", name=name)
            _write(home, names[: number + 1], per_join, seed=number)
    return home, per_join * len(names)


def _fill(home: Path, names: list[str], start: int, end: int) -> None:
    """Several writers at once share their flushes."""

    def write(done: int) -> None:
        if done == start or done % _REPORT_EVERY < _BATCH:
            report(f"Writing: {done:,} of {end:,}")
        _write(home, names, min(_BATCH, end - done), seed=done)

    with ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(write, range(start, end, _BATCH)))


def _write(home: Path, names: list[str], count: int, seed: int) -> None:
    generator = random.Random(seed)
    recipients = generator.choices(names[1:] or names, k=_RECIPIENTS)
    drafts = [
        {
            "to": generator.choice(recipients) if number % 20 else HOARDER,
            "body": " ".join(generator.choices(_WORDS, k=12)),
        }
        for number in range(count)
    ]
    with gitbus.Client(generator.choice(names), home) as sender:
        sent = sender.send_many(drafts)
    for name in {message.to for message in sent} - {HOARDER}:
        with gitbus.Client(name, home) as reader:
            reader.ack(*(message.id for message in sent if message.to == name))
