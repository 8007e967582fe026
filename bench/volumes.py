"""python -m bench.volumes [MESSAGES [PER_VOLUME]]: a bus that keeps two volumes, late in its life and early.

The young bus is written in the same way and stopped at two volumes, so that both can be timed in turns.
Progress goes to stderr.
"""

import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import gitbus
from gitbus.client import lifecycle
from gitbus.home import Home

from . import big_bus
from .big_bus import report
from .rig import GITBUS, Rig, Row, megabytes, ms, print_table, timed
from .writes import BODY

_KEPT = 2
_SENDS, _JOINS = 500, 3
_TARGET = "at most 1.3x"
_QUIET_S = 2.5  # the hub's next round of pruning begins within a second of the last


def measure(messages: int, per_volume: int) -> Iterator[Row]:
    early = _KEPT * per_volume
    if messages <= early or messages % per_volume:
        sys.exit(f"MESSAGES must be a whole number of volumes, and more than {_KEPT}.")

    def compared(work: str, figures: Sequence[float], shown: Callable[[float], str]) -> Row:
        then, now = figures
        return Row(
            f"{work}, at {messages:,}", shown(now), f"at {early:,}: {shown(then)}", f"{now / then:.2f}x", _TARGET
        )

    with Rig() as young, Rig() as old:
        _grow(young, early, per_volume)
        for phase, times in _grow(old, messages, per_volume).items():
            spread = f"first {_seconds(times[0])}, last {_seconds(times[-1])}"
            yield Row(phase, _seconds(statistics.median(times)), spread, "", "")
        rigs = young, old
        yield compared("The writer's home", [_disk_use(rig.homes[0]) for rig in rigs], megabytes)
        yield compared("The hub", [_disk_use(rig.root / "hub.git") for rig in rigs], megabytes)
        yield compared("One `Client.send`", _sends(rigs), ms)
        yield compared("A new machine joins", _in_turns(_JOINS, [partial(_join, rig) for rig in rigs]), _seconds)
    report("Done")


def _grow(rig: Rig, messages: int, per_volume: int) -> dict[str, list[float]]:
    """Write a bus that ends with two full volumes, and stop its machine. Returns each phase's times."""
    phases = defaultdict(list)
    started = time.perf_counter()
    for size in big_bus.grow(rig, range(per_volume, messages + 1, per_volume)):
        if size > per_volume:  # the agents join during the first
            phases[f"Writing and pushing {per_volume:,}"].append(time.perf_counter() - started)
        if size < messages:
            report("Rolling")
            phases["`volume roll`"].append(timed(partial(rig.run, GITBUS, "volume", "roll", home=rig.homes[0])))
            if (oldest := size // per_volume + 1 - _KEPT) > 0:
                report(f"Dropping volume {oldest}")
                phases["`volume drop`, which archives and prunes the home"].append(_drop(rig, oldest))
                phases["The hub prunes, after that"].append(_until_pruned(rig.root / "hub.git"))
        started = time.perf_counter()
    rig.stop_machines()
    return phases


def _drop(rig: Rig, volume: int) -> float:
    """It is forced, since one agent never reads its mail."""
    archive = rig.root / "archive.bundle"
    words = "volume", "drop", volume, "--archive", archive, "--force", "--yes"
    taken = timed(partial(rig.run, GITBUS, *words, home=rig.homes[0]))
    archive.unlink()
    return taken


def _until_pruned(hub: Path) -> float:
    started = last_seen = time.perf_counter()
    while time.perf_counter() - last_seen < _QUIET_S:
        if (hub / "pruning").exists():
            last_seen = time.perf_counter()
        time.sleep(0.1)
    return last_seen - started


def _disk_use(folder: Path) -> int:
    return sum(file.lstat().st_blocks * 512 for file in folder.rglob("*"))


def _sends(rigs: Sequence[Rig]) -> list[float]:
    report("Sending on both")
    with ExitStack() as stack:
        senders = [stack.enter_context(gitbus.Client("agent1", rig.homes[0])) for rig in rigs]
        for sender in senders:
            sender.sync()
        medians = _in_turns(_SENDS, [partial(timed, partial(sender.send, "agent3", BODY)) for sender in senders])
        for sender in senders:
            sender.sync()
    return medians


def _join(rig: Rig) -> float:
    """Time a new machine from its invite until it has verified everything, and then stop it."""
    report("A new machine joins")
    started = time.perf_counter()
    home = rig.machine([])
    rig.run(GITBUS, "sync", home=home)
    taken = time.perf_counter() - started
    lifecycle.stop(Home(home))
    return taken


def _in_turns(rounds: int, works: Sequence[Callable[[], float]]) -> list[float]:
    times = [[work() for work in works] for _ in range(rounds)]
    return [statistics.median(its_times) for its_times in zip(*times, strict=True)]


def _seconds(seconds: float) -> str:
    return f"{seconds:.1f} s"


if __name__ == "__main__":
    total = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    print_table(measure(total, int(sys.argv[2]) if sys.argv[2:] else total // 10))
