"""Signed, flushed writes on one machine."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from multiprocessing.synchronize import Barrier
from pathlib import Path

import gitbus

from .rig import Rig, Row, median_s, ms, timed

BODY = "The retry path drops the old token.\nPlease look at the refresh before the release."
_ROUNDS = 3
SENDERS = 64
_EACH = 100
_BATCHES = 12

Opener = Callable[[], AbstractContextManager[Callable[[], object]]]


def measure(rig: Rig) -> Iterator[Row]:
    """The rounds alternate, so that a change in the machine's load falls on both sides."""
    names = [f"agent{number}" for number in range(SENDERS)]
    home, plain = rig.machine(["bob", *names]), _signing_repository(rig)
    baseline, single, one_channel, many_channels, batched = [], [], [], [], []
    with gitbus.Client(agent=names[0], home=home) as client:
        for _ in range(_ROUNDS):
            baseline.append(median_s(lambda: rig.git(plain, "commit", "-q", "-S", "--allow-empty", "-m", BODY), 40))
            single.append(median_s(lambda: client.send("bob", BODY), 200))
            one_channel.append(concurrent_rate([partial(sender, home, name, "bob") for name in names]))
            pairs = zip(names, reversed(names), strict=True)
            many_channels.append(concurrent_rate([partial(sender, home, *pair) for pair in pairs]))
            batched.append(batched_rate(lambda: client.send_many([{"to": "bob", "body": BODY}] * 1000)))
    commit_s, send_s = statistics.median(baseline), statistics.median(single)
    yield Row(
        "One `Client.send`", ms(send_s), f"`git commit -S`: {ms(commit_s)}", f"{commit_s / send_s:.1f}x faster", "4x"
    )
    for work, rates, target in [
        ("64 senders, one channel", one_channel, "40x"),
        ("64 senders, 64 channels", many_channels, "15x"),
        ("`send_many` of 1,000", batched, "80x"),
    ]:
        rate = statistics.median(rates)
        yield Row(
            work, f"{rate:,.0f}/s", f"`git commit -S`: {1 / commit_s:.0f}/s", f"{rate * commit_s:.0f}x the rate", target
        )


def _signing_repository(rig: Rig) -> Path:
    repository, key = rig.root / "plain", rig.root / "key"
    rig.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    rig.run("git", "init", "-q", repository)
    for name, value in {"gpg.format": "ssh", "user.signingKey": key}.items():
        rig.git(repository, "config", name, value)
    return repository


def batched_rate(send_thousand: Callable[[], object]) -> float:
    """Over enough calls to include a slow one: about one in a dozen takes twice as long."""
    return 1000 * _BATCHES / sum(timed(send_thousand) for _ in range(_BATCHES))


def concurrent_rate(openers: Sequence[Opener]) -> float:
    """Each sender is a process that waits for one answer before it sends again."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(len(openers) + 1, timeout=300)
    senders = [context.Process(target=_send, args=(opener, barrier)) for opener in openers]
    for process in senders:
        process.start()
    barrier.wait()
    started = time.perf_counter()
    barrier.wait()
    elapsed = time.perf_counter() - started
    for process in senders:
        process.join()
    return len(openers) * _EACH / elapsed


@contextmanager
def sender(home: Path, agent: str, to: str) -> Iterator[Callable[[], object]]:
    with gitbus.Client(agent=agent, home=home) as client:
        yield partial(client.send, to, BODY)


def _send(opener: Opener, barrier: Barrier) -> None:
    with opener() as send:
        send()  # connect, and load the code
        barrier.wait()
        for _ in range(_EACH):
            send()
        barrier.wait()
