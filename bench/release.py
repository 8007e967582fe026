"""Writing and verifying, against the same work done by the last release. It needs this repository's history."""

import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .rig import Rig, Row, ms
from .workloads import WORKLOADS

COMMIT, VERSION = "b89fc6a", "0.1.0"
_CHECKOUT = Path(__file__).parents[1]
_ROUNDS = 5


def measure(rig: Rig) -> Iterator[Row]:
    """The two versions take turns, each on a bus of its own, so that a change in the machine's load falls on both."""
    sides = {rig.root / "now": _CHECKOUT, rig.root / "then": _unpack_release(rig)}
    rig.homes += sides
    for home, source in sides.items():
        _run(source, home, "prepare")
    for name, workload in WORKLOADS.items():
        rounds = [[float(_run(source, home, name)) for home, source in sides.items()] for _ in range(_ROUNDS)]
        now_s, then_s = map(statistics.median, zip(*rounds, strict=True))
        gains = sorted(then / now for now, then in rounds)
        shown = ms if name == "send" else lambda seconds: f"{1 / seconds:,.0f}/s"
        ratio = f"{statistics.median(gains):.2f}x as fast ({gains[0]:.2f} to {gains[-1]:.2f})"
        yield Row(workload.title, shown(now_s), f"{VERSION}: {shown(then_s)}", ratio, f"{workload.target}x")


def _unpack_release(rig: Rig) -> Path:
    """Return the release's source, compiled, with today's benchmarks in the place of its own."""
    source = rig.root / "release"
    rig.git(_CHECKOUT, "archive", "-o", rig.root / "release.tar", COMMIT)
    shutil.unpack_archive(rig.root / "release.tar", source, filter="tar")
    shutil.rmtree(source / "bench")
    (source / "bench").symlink_to(_CHECKOUT / "bench")
    rig.run(sys.executable, "-m", "compileall", "-q", source / "gitbus", source / "registry", source / "notify")
    return source


def _run(source: Path, home: Path, work: str) -> str:
    path = os.pathsep.join(str(source / folder) for folder in ("", "registry", "notify"))
    environment = {**os.environ, "PYTHONPATH": path, "GITBUS_HOME": str(home)}
    command = [sys.executable, "-P", "-m", "bench.workloads", work]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
