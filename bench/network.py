"""Delivery, claims and idling over SSH and HTTP, with a 50 ms round trip to the remote."""

import statistics
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

import gitbus

from . import delivery, servers
from .delivery import PlainClone
from .rig import GITBUS, Rig, Row, committer_of, ms, timed
from .servers import ROUND_TRIP_S

_CLAIMS = 12
# Long enough for the mail about the last claim to have been pushed.
_SETTLE_S = 1.0
# Polls have slowed to their idle pace by then.
_QUIET_S = 130
_IDLE_S = 60


def measure_ssh(rig: Rig) -> Iterator[Row]:
    with servers.sshd(rig) as proxy:
        homes = _pair(rig, f"far:{rig.root}/hub.git")
        plain = [PlainClone(rig, name, f"far:{rig.root}") for name in "ab"]
        before = proxy.connections
        ours, bare = delivery.times(homes, *plain)
        yield Row(
            "SSH: send to `wait`",
            f"{ms(ours)}, or {ours / ROUND_TRIP_S:.1f} round trips",
            f"push and fetch: {ms(bare)}",
            f"{ours / bare:.2f}x the time",
            "0.3x",
        )
        new = proxy.connections - before - 2 * delivery.MESSAGES  # the baseline makes two for each
        yield Row("SSH: new connections", f"{new} for {delivery.MESSAGES} messages", "2 for each", "", "none")
        yield _claims(homes, plain[0])
        yield Row("SSH: idle", f"{_idle_share(homes[1]):.2%} of a core", "", "", "under 0.5%")


def measure_ssh_contention(rig: Rig) -> Iterator[Row]:
    with servers.sshd(rig):
        # The baseline shares its connections too, so that only the contention differs.
        shared = f"ssh -F {rig.root}/ssh/client -o ControlMaster=auto -o ControlPersist=5 -o ControlPath="
        for row in delivery.measure_contention(rig, f"far:{rig.root}", shared):
            yield row._replace(work=f"SSH: {row.work}", target="2x" if row.work.endswith("p99") else row.target)


def measure_http(rig: Rig) -> Iterator[Row]:
    with servers.HttpRemote(rig.root) as remote, servers.nats() as ring:
        rig.run("git", "init", "-q", "--bare", rig.root / "host.git")
        homes = _pair(rig, f"{remote.url}/host.git", is_hub=False)
        plain = [PlainClone(rig, name, remote.url) for name in "ab"]
        for label, policy in (("no ring", "none"), ("NATS ring", ring)):
            rig.run(GITBUS, "policy", "set", "ring", policy, home=homes[0])
            rig.run(GITBUS, "sync", home=homes[1])
            ours, bare = delivery.times(homes, *plain)
            _check_ring(homes[1])
            baseline, ratio = f"push and fetch: {ms(bare)}", f"{ours / bare:.1f}x the time"
            yield Row(f"HTTP, {label}: send to `wait`", ms(ours), baseline, ratio, "")
            time.sleep(_QUIET_S)
            before, share = remote.requests, _idle_share(homes[1])
            hourly = (remote.requests - before) * 3600 / _IDLE_S / len(homes)
            yield Row(
                f"HTTP, {label}: idle", f"{share:.2%} of a core, {hourly:.0f} requests an hour", "", "", "under 0.5%"
            )


def _check_ring(home: Path) -> None:
    """Stop if a ring is set and not heard. Polls still deliver the mail, and their time would pass for the ring's."""
    with gitbus.Client(home=home) as client:
        [ring] = [check for check in client.call("doctor") if check["check"] == "ring"]
    for problem in ring["findings"]:
        raise SystemExit(f"{problem['message']} {problem['remedy']}")


def _pair(rig: Rig, url: str, is_hub: bool = True) -> list[Path]:
    homes = [rig.machine([name], rig.root / "hub.git" if is_hub else None, url) for name in ("alice", "bob")]
    time.sleep(3)  # for the rings
    return homes


def _claims(homes: list[Path], plain: PlainClone) -> Row:
    ours, baseline = [], []
    with gitbus.Client("alice", homes[0]) as alice, gitbus.Client("bob", homes[1]) as bob:
        for number in range(_CLAIMS):
            alice.task_submit("bob", f"Task {number}")
        alice.sync()
        bob.sync()
        for _ in range(_CLAIMS):
            time.sleep(_SETTLE_S)
            plain.commit("claim")
            baseline.append(timed(plain.push))
            ours.append(timed(bob.task_claim))
    claim, push = statistics.median(ours), statistics.median(baseline)
    return Row("SSH: one claim", ms(claim), f"one push: {ms(push)}", f"{claim / push:.2f}x the time", "0.5x")


def _idle_share(home: Path) -> float:
    """The share of a core that a committer uses, with its git and ssh."""
    committer = committer_of(home)

    def so_far() -> float:
        total = 0.0
        for process in (committer, *committer.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total

    time.sleep(3)
    before = so_far()
    time.sleep(_IDLE_S - 3)
    return (so_far() - before) / (_IDLE_S - 3)
