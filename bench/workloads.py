"""`python -m bench.workloads NAME` does one piece of work on the bus in GITBUS_HOME, and prints its seconds a message.

It runs under the release too, so it uses only what that has.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gitbus

from .rig import median_s, timed
from .writes import BODY, SENDERS, batched_rate, concurrent_rate, sender

_AUDITED = 20_000
_NAMES = [f"agent{number}" for number in range(SENDERS)]


class Workload(NamedTuple):
    title: str
    target: float
    seconds_each: Callable[[], float]


def _command(*words: str) -> None:
    subprocess.run([sys.executable, "-P", "-m", "gitbus", *words], stdout=subprocess.DEVNULL, check=True)


def _prepare() -> None:
    _command("init")
    _command("policy", "set", "rate-per-minute", "0")
    with gitbus.Client(_NAMES[0]) as client:
        for name in ("bob", *_NAMES):
            client.call("join", name=name)
        for _ in range(_AUDITED // 1000):
            client.send_many([{"to": "bob", "body": BODY}] * 1000)


def _audit() -> float:
    return timed(lambda: _command("audit")) / _AUDITED


def _send() -> float:
    with gitbus.Client(_NAMES[0]) as client:
        return median_s(lambda: client.send("bob", BODY), 300)


def _senders() -> float:
    return 1 / concurrent_rate([partial(sender, Path(os.environ["GITBUS_HOME"]), name, "bob") for name in _NAMES])


def _send_many() -> float:
    with gitbus.Client(_NAMES[0]) as client:
        return 1 / batched_rate(lambda: client.send_many([{"to": "bob", "body": BODY}] * 1000))


# `audit` comes first, while the bus holds only what `_prepare` wrote.
WORKLOADS = {
    "audit": Workload(f"`audit` of {_AUDITED:,}", 1.3, _audit),
    "send": Workload("One `Client.send`", 1.3, _send),
    "senders": Workload("64 senders, one channel", 1.5, _senders),
    "send_many": Workload("`send_many` of 1,000", 1.3, _send_many),
}

if __name__ == "__main__":
    print(_prepare() if sys.argv[1] == "prepare" else WORKLOADS[sys.argv[1]].seconds_each())
