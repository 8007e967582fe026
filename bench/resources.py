"""What `audit`, an idle committer and a large attachment cost."""

import json
import os
import random
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

import gitbus

from .rig import GITBUS, Rig, Row, committer_of, megabytes, ms, peak_bytes, timed
from .writes import BODY

_AUDITED = 20_000
_SHOWN = 60
_IDLE_S = 30
_ATTACHMENT_BYTES = 64 * 1024 * 1024


def measure_audit(rig: Rig) -> Iterator[Row]:
    home = rig.machine(["alice", "bob"])
    with gitbus.Client("alice", home) as client:
        for _ in range(_AUDITED // 1000):
            client.send_many([{"to": "bob", "body": BODY}] * 1000)
    rig.stop_machines()

    def stock_git() -> None:
        shown = rig.git(home / "bus.git", "log", "--show-signature", f"-{_SHOWN}", "inbox/bob")
        if shown.count('Good "git" signature for alice') != _SHOWN:
            raise RuntimeError(shown)

    rounds = [(timed(lambda: rig.run(GITBUS, "audit", home=home)), timed(stock_git)) for _ in range(3)]
    ours_s, theirs_s = map(statistics.median, zip(*rounds, strict=True))
    ours, theirs = _AUDITED / ours_s, _SHOWN / theirs_s
    baseline = f"`git log --show-signature`: {theirs:.0f}/s"
    yield Row(f"`audit` of {_AUDITED:,}", f"{ours:,.0f}/s", baseline, f"{ours / theirs:.0f}x the rate", "60x")


def measure_idle(rig: Rig) -> Iterator[Row]:
    home = rig.machine(["alice"], rig.root / "hub.git")
    rig.run(GITBUS, "join", "script", "--mailbox", rig.root / "mailbox", home=home)
    event = {"session_id": "s", "hook_event_name": "SessionStart", "cwd": str(rig.root)}
    environment = {**os.environ, "GITBUS_HOME": str(home), "GITBUS_AGENT": "alice"}
    hook = [Path(GITBUS).with_name("gitbus-hook"), "claude-code"]
    subprocess.run(hook, input=json.dumps(event).encode(), env=environment, capture_output=True, check=True)
    if "alice" not in (home / "sessions.json").read_text():
        raise RuntimeError("the hook bound no session")
    rig.run(GITBUS, "sync", home=home)
    time.sleep(3)
    committer = committer_of(home)

    def so_far() -> tuple[float, int]:
        return sum(committer.cpu_times()[:4]), int(rig.git(home / "bus.git", "rev-list", "--all", "--count"))

    before = so_far()
    time.sleep(_IDLE_S)
    cpu_s, commits = (now - then for now, then in zip(so_far(), before, strict=True))
    yield Row("Idle committer, with its polls", f"{cpu_s / _IDLE_S:.2%} of a core", "", "", "under 0.5%")
    yield Row("Idle committer: new commits", f"{commits} in {_IDLE_S} s", "", "", "none")


def measure_attachment(rig: Rig) -> Iterator[Row]:
    homes = [rig.machine(agents, rig.root / "hub.git") for agents in (["alice", "carol"], ["bob"])]
    rig.run(GITBUS, "policy", "set", "max-attachment", _ATTACHMENT_BYTES, home=homes[0])
    (file := rig.root / "large").write_bytes(content := random.Random(0).randbytes(_ATTACHMENT_BYTES))
    sender, receiver = committers = [committer_of(home) for home in homes]

    def carry() -> str:
        with gitbus.Client("alice", homes[0]) as alice, gitbus.Client("bob", homes[1]) as bob:
            alice.send("bob", "The dump", attach=[file])
            return bob.wait(timeout=120)[0].id

    peaks = dict.fromkeys(committers, 0)
    with gitbus.Client("carol", homes[0]) as carol, ThreadPoolExecutor(1) as pool:
        quiet = [timed(lambda: carol.send("alice", BODY)) for _ in range(50)]
        carried, busy = pool.submit(carry), []
        while not carried.done():
            busy.append(timed(lambda: carol.send("alice", BODY)))
            peaks = {committer: max(peak, _largest_child_bytes(committer)) for committer, peak in peaks.items()}
            time.sleep(0.02)
    figures = {"sender": peak_bytes(sender), "sender's git": peaks[sender]}
    figures |= {"receiver": peak_bytes(receiver), "receiver's git": peaks[receiver]}
    rig.run(GITBUS, "show", carried.result(), "--save", rig.root / "saved", "--as", "bob", home=homes[1])
    rig.run(GITBUS, "show", carried.result(), "--save", rig.root / "saved", "--as", "bob", home=homes[1])
    if (rig.root / "saved/large").read_bytes() != content:
        raise RuntimeError("the attachment changed on its way")
    for who, peak in {**figures, "`show --save`": peak_bytes(receiver)}.items():
        ratio = f"{peak / _ATTACHMENT_BYTES:.1f}x its size"
        yield Row(f"64 MiB attachment, peak memory: {who}", megabytes(peak), "", ratio, "under 3x")
    quiet_s, busy_s = statistics.median(quiet), statistics.median(busy)
    figure, ratio = f"{ms(busy_s)}, at worst {ms(max(busy))}", f"{busy_s / quiet_s:.1f}x the time"
    yield Row("64 MiB attachment: other sends", figure, f"before: {ms(quiet_s)}", ratio, "")


def _largest_child_bytes(process: psutil.Process) -> int:
    peak = 0
    for child in process.children(recursive=True):
        with suppress(OSError, IndexError, psutil.Error):  # it has ended
            peak = max(peak, peak_bytes(child) if child.name().startswith("git") else 0)
    return peak
