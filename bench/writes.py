"""Signed, flushed writes on one machine, and the cost of starting the CLI."""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Iterator
from multiprocessing.synchronize import Barrier
from pathlib import Path

import gitbus

from .rig import GITBUS, Rig, Row, median_s, ms, timed

BODY = "The retry path drops the old token.\nPlease look at the refresh before the release."
_ROUNDS = 5
_SENDERS = 64
_EACH = 100


def measure(rig: Rig) -> Iterator[Row]:
    """The rounds alternate, so that a change in the machine's load falls on both sides."""
    names = [f"agent{number}" for number in range(_SENDERS)]
    home, plain = rig.machine(["bob", *names]), _signing_repository(rig)
    baseline, single, one_channel, many_channels, batched = [], [], [], [], []
    with gitbus.Client(agent=names[0], home=home) as client:
        for _ in range(_ROUNDS):
            baseline.append(median_s(lambda: rig.git(plain, "commit", "-q", "-S", "--allow-empty", "-m", BODY), 40))
            single.append(median_s(lambda: client.send("bob", BODY), 200))
            one_channel.append(_concurrent_rate(home, [(name, "bob") for name in names]))
            many_channels.append(_concurrent_rate(home, list(zip(names, reversed(names), strict=True))))
            batched.append(1000 / timed(lambda: client.send_many([{"to": "bob", "body": BODY}] * 1000)))
    commit_s, send_s = statistics.median(baseline), statistics.median(single)
    yield Row(
        "One `Client.send`", ms(send_s), f"`git commit -S`: {ms(commit_s)}", f"{commit_s / send_s:.1f}x faster", "3x"
    )
    for work, rates, target in [
        ("64 senders, one channel", one_channel, "35x"),
        ("64 senders, 64 channels", many_channels, ""),
        ("`send_many` of 1,000", batched, ""),
    ]:
        rate = statistics.median(rates)
        yield Row(
            work, f"{rate:,.0f}/s", f"`git commit -S`: {1 / commit_s:.0f}/s", f"{rate * commit_s:.0f}x the rate", target
        )


def measure_startup(rig: Rig) -> Iterator[Row]:
    home = rig.machine(["alice", "bob"])
    commands = {
        "baseline": [sys.executable, "-c", "import click"],
        "send": [GITBUS, "send", "bob", BODY, "--as", "alice"],
        "inbox": [GITBUS, "inbox", "--as", "bob"],
    }
    rounds = [
        {name: timed(lambda w=words: rig.run(*w, home=home)) for name, words in commands.items()} for _ in range(40)
    ]
    medians = {name: statistics.median(times[name] for times in rounds) for name in commands}
    for name in ("send", "inbox"):
        ratio = medians[name] / medians["baseline"]
        yield Row(
            f"CLI `{name}`",
            ms(medians[name]),
            f"`import click`: {ms(medians['baseline'])}",
            f"{ratio:.2f}x the time",
            "",
        )


def _signing_repository(rig: Rig) -> Path:
    repository, key = rig.root / "plain", rig.root / "key"
    rig.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    rig.run("git", "init", "-q", repository)
    for name, value in {"gpg.format": "ssh", "user.signingKey": key}.items():
        rig.git(repository, "config", name, value)
    return repository


def _concurrent_rate(home: Path, pairs: list[tuple[str, str]]) -> float:
    """Each sender is a process that waits for one answer before it sends again."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(len(pairs) + 1, timeout=300)
    senders = [context.Process(target=_send, args=(home, *pair, barrier)) for pair in pairs]
    for sender in senders:
        sender.start()
    barrier.wait()
    started = time.perf_counter()
    barrier.wait()
    elapsed = time.perf_counter() - started
    for sender in senders:
        sender.join()
    return len(pairs) * _EACH / elapsed


def _send(home: Path, agent: str, to: str, barrier: Barrier) -> None:
    with gitbus.Client(agent=agent, home=home) as client:
        client.send(to, BODY)  # connect, and load the code
        barrier.wait()
        for _ in range(_EACH):
            client.send(to, BODY)
        barrier.wait()
