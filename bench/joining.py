"""What a new machine pays for the bus's past: for agents that have come and gone, and for old mail."""

import os
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gitbus
from gitbus.client import lifecycle
from gitbus.home import Home

from . import big_bus
from .history import fill
from .rig import GITBUS, Rig, Row, committer_of, ms, timed

_AGENTS = (500, 5000)
_MESSAGES = 100_000
_JOINED_MESSAGES, _JOINED_AGENTS = 20_000, 100


def measure_connect(rig: Rig) -> Iterator[Row]:
    with Rig() as other:
        few, many = _in_turns(3, *map(_after_agents, (rig, other), _AGENTS))
    work, baseline = f"`connect` after {_AGENTS[1]:,} agents", f"after {_AGENTS[0]}: {ms(few)}"
    yield Row(work, ms(many), baseline, f"{many / few:.1f}x the time", "at most 12x")


def measure_job(rig: Rig) -> Iterator[Row]:
    with Rig() as other:
        new, old = _in_turns(9, _after_mail(rig, 0), _after_mail(other, _MESSAGES))
    yield Row(f"A CI job, at {_MESSAGES:,}", ms(old), f"new bus: {ms(new)}", f"{old / new:.2f}x the time", "at most 2x")


def measure_join(rig: Rig) -> Iterator[Row]:
    list(big_bus.grow(rig, [_JOINED_MESSAGES], _JOINED_AGENTS))
    token = rig.run(GITBUS, "invite", "--uses", 100, home=rig.homes[0])
    rig.stop_machines()
    rounds = [_join_and_audit(rig, token) for _ in range(3)]
    medians = [statistics.median(times) / _JOINED_MESSAGES * 1000 for times in zip(*rounds, strict=True)]
    for what, join, audit in zip(("time", "processor time"), medians[:2], medians[2:], strict=True):
        work = f"Joining a bus of {_JOINED_MESSAGES:,}: {what} for each"
        yield Row(work, f"{join:.2f} ms", f"`audit`: {audit:.2f} ms", f"{join / audit:.2f}x the time", "at most 2x")


def _join_and_audit(rig: Rig, token: str) -> list[float]:
    """Return the time and the processor time that a new machine takes to verify everything, then those of `audit`."""

    def now() -> tuple[float, float]:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), children.ru_utime + children.ru_stime

    rig.homes.append(home := Path(tempfile.mkdtemp(dir=rig.root)))
    start = now()
    rig.run(GITBUS, "connect", token, home=home)
    rig.run(GITBUS, "sync", home=home)
    joined, committer_s = now(), sum(committer_of(home).cpu_times()[:4])
    lifecycle.stop(Home(home))
    stopped = now()
    rig.run(GITBUS, "audit", home=home)
    end = now()
    return [joined[0] - start[0], joined[1] - start[1] + committer_s, end[0] - stopped[0], end[1] - stopped[1]]


def _in_turns(rounds: int, *works: Callable[[], object]) -> list[float]:
    times = [[timed(work) for work in works] for _ in range(rounds)]
    return [statistics.median(its_times) for its_times in zip(*times, strict=True)]


def _after_agents(rig: Rig, count: int) -> Callable[[], object]:
    """Each agent joins and retires by itself, so the registry has two commits for each."""
    home = rig.machine([])
    with gitbus.Client(home=home) as admin:
        for number in range(count):
            admin.call("join", name=f"agent{number}")
            admin.call("retire", name=f"agent{number}")
    return partial(_in_new_home, rig, "connect", _publish(rig, home), GITBUS_NO_DAEMON="1")


def _after_mail(rig: Rig, count: int) -> Callable[[], object]:
    """Half of the mail is in the inbox that the job sends to."""
    home = rig.machine(["alice", "bob"])
    with gitbus.Client(agent="alice", home=home) as alice:
        fill(alice, count)
    return partial(
        _in_new_home, rig, "send", "bob", "The build passed", GITBUS_INVITE=_publish(rig, home, "--to", "bob")
    )


def _publish(rig: Rig, home: Path, *limits: str) -> str:
    """Put the bus on a hub, stop its machine and return an invite."""
    rig.run(GITBUS, "hub", "create", rig.root / "hub.git")
    rig.run(GITBUS, "remote", "set", rig.root / "hub.git", home=home)
    token = rig.run(GITBUS, "invite", "--uses", 100, *limits, home=home)
    rig.run(GITBUS, "sync", home=home)
    lifecycle.stop(Home(home))
    return token


def _in_new_home(rig: Rig, *words: str, **variables: str) -> None:
    environment = {**os.environ, **variables, "GITBUS_HOME": tempfile.mkdtemp(dir=rig.root)}
    subprocess.run([GITBUS, *words], env=environment, cwd=rig.root, check=True, stdout=subprocess.DEVNULL)
