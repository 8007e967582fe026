"""Other ways for agents to pass messages on one machine. Neither signs anything."""

import json
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import gitbus

from . import writes
from .rig import GITBUS, Rig, Row, median_s, ms, timed
from .writes import BODY, SENDERS

_ROUNDS = 3
# Runs each line of its stdin, and prints how long that took, so that entering the namespace is not counted.
_STOPWATCH = """
import json, subprocess, sys, time
for line in sys.stdin:
    started = time.perf_counter()
    done = subprocess.run(json.loads(line), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    print(json.dumps([time.perf_counter() - started, done.returncode, done.stdout + done.stderr]), flush=True)
"""


def programs() -> tuple[str, str]:
    redis, hcom = shutil.which("redis-server"), Path(sys.executable).with_name("hcom")
    if not redis:
        raise SystemExit("The peers need redis-server. On Debian: apt-get install redis-server")
    if not hcom.exists():
        raise SystemExit(f"The peers need hcom. Run: {hcom.with_name('pip')} install --editable '.[bench]'")
    return redis, str(hcom)


def measure(rig: Rig) -> Iterator[Row]:
    redis, hcom = programs()
    names = [f"agent{number}" for number in range(SENDERS)]
    home = rig.machine(["alice", "bob", "carol", *names])
    with _hcom(rig, hcom) as run:
        yield from _against_hcom(rig, home, run)
    with _redis_server(rig, redis) as path:
        yield from _against_redis(home, names, path)


def _row(work: str, ours_s: float, peer: str, theirs_s: float, show: Callable[[float], str] = ms) -> Row:
    ratio = f"{ours_s / theirs_s:.1f}x slower" if ours_s > theirs_s else f"{theirs_s / ours_s:.1f}x faster"
    return Row(work, show(ours_s), f"{peer}: {show(theirs_s)}", ratio, "")


def _against_hcom(rig: Rig, home: Path, hcom: Callable[..., float]) -> Iterator[Row]:
    for name in ("alice", "carol"):
        hcom("start", "--as", name)
    rounds = [
        (
            timed(lambda: rig.run(GITBUS, "send", "carol", BODY, "--as", "alice", home=home)),
            hcom("send", "@carol", "--name", "alice", "--", BODY),
            timed(lambda: rig.run(GITBUS, "inbox", "--as", "carol", home=home)),
            hcom("listen", "1", "--name", "carol", prints="retry path"),
        )
        for _ in range(21)
    ]
    send_s, their_send_s, read_s, their_read_s = map(statistics.median, zip(*rounds, strict=True))
    yield _row("CLI `send`", send_s, "`hcom send`", their_send_s)
    yield _row("CLI `inbox`", read_s, "`hcom listen`", their_read_s)


@contextmanager
def _hcom(rig: Rig, program: str) -> Iterator[Callable[..., float]]:
    """With a scratch HOME, none of our environment and no network."""
    home = rig.root / "hcom"
    (flags := home / ".hcom/.tmp/flags").mkdir(parents=True)
    (flags / "update_check").touch()  # it looks for an update only when this is old
    environment = {"HOME": str(home), "PATH": "/usr/bin:/bin", "HCOM_RELAY_ENABLED": "0"}
    words, pipe = ["unshare", "--map-root-user", "--net", sys.executable, "-c", _STOPWATCH], subprocess.PIPE
    with subprocess.Popen(words, env=environment, cwd=home, stdin=pipe, stdout=pipe, text=True) as stopwatch:

        def run(*arguments: str, prints: str = "") -> float:
            print(json.dumps([program, *arguments]), file=stopwatch.stdin, flush=True)
            seconds, status, output = json.loads(stopwatch.stdout.readline() or '[0, 1, "no network namespace"]')
            if status or prints not in output:
                raise RuntimeError(f"hcom {arguments}: {output}")
            return seconds

        yield run


def _against_redis(home: Path, names: list[str], path: Path) -> Iterator[Row]:
    def ours(name: str) -> AbstractContextManager[Callable[..., object]]:
        return writes.sender(home, name, "bob")

    def theirs(name: str) -> AbstractContextManager[Callable[..., object]]:
        return _stream(path, name)

    rounds = []
    with gitbus.Client("alice", home) as client, theirs("alice") as add:
        for _ in range(_ROUNDS):
            one = median_s(lambda: client.send("bob", BODY), 100), median_s(add, 100)
            many = [1 / writes.concurrent_rate([partial(side, name) for name in names]) for side in (ours, theirs)]
            thousands = partial(client.send_many, [{"to": "bob", "body": BODY}] * 1000), partial(add, 1000)
            rounds.append((*one, *many, *(1 / writes.batched_rate(thousand) for thousand in thousands)))
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    yield _row("One `Client.send`", medians[0], "Redis `XADD`", medians[1])
    for work, peer, at in [("64 senders, one channel", "Redis `XADD`", 2), ("`send_many` of 1,000", "Redis, piped", 4)]:
        yield _row(work, medians[at], peer, medians[at + 1], lambda seconds: f"{1 / seconds:,.0f}/s")


@contextmanager
def _redis_server(rig: Rig, program: str) -> Iterator[Path]:
    path = rig.root / "redis.sock"
    options = ["--port", "0", "--unixsocket", path, "--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    with subprocess.Popen([program, *options, "--dir", rig.root], stdout=subprocess.DEVNULL) as server:
        try:
            while not path.exists():
                if server.poll() is not None:
                    raise RuntimeError("redis-server did not start")
                time.sleep(0.05)
            yield path
        finally:
            server.terminate()


@contextmanager
def _stream(path: Path, sender: str) -> Iterator[Callable[..., None]]:
    """A bare socket, so that no client library counts against Redis."""
    words = [word.encode() for word in ("XADD", "bob", "*", "from", sender, "body", BODY)]
    command = b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
    with socket.socket(socket.AF_UNIX) as line, line.makefile("rb") as answers:
        line.connect(str(path))

        def add(count: int = 1) -> None:
            line.sendall(command * count)
            for _ in range(count):
                if not (answer := answers.readline()).startswith(b"$"):
                    raise RuntimeError(f"Redis answered {answer!r}")
                answers.readline()

        yield add
