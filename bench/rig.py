"""A scratch directory with its own HOME, in which benchmarks make machines and plain repositories."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from gitbus.client import lifecycle
from gitbus.home import Home

GITBUS = str(Path(sys.executable).with_name("gitbus"))


class Row(NamedTuple):
    work: str
    gitbus: str
    baseline: str
    ratio: str
    target: str


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_s(work: Callable[[], object], times: int) -> float:
    return statistics.median(timed(work) for _ in range(times))


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 0.1 else f"{seconds * 1000:.0f} ms"


class Rig:
    def __enter__(self) -> Self:
        self.root = Path(tempfile.mkdtemp(prefix="gitbus-bench-"))
        self._homes: list[Path] = []
        for name in [name for name in os.environ if name.startswith(("GIT", "XDG_"))]:
            del os.environ[name]
        os.environ.update(HOME=str(self.root), GIT_CONFIG_NOSYSTEM="1")
        (self.root / ".gitconfig").write_text(
            "[user]\nname = b\nemail = b@example.invalid\n[core]\nfsync = all\n[gc]\nauto = 0\n"
        )
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_machines()
        shutil.rmtree(self.root, ignore_errors=True)

    def stop_machines(self) -> None:
        for home in self._homes:
            lifecycle.stop(Home(home))

    def run(self, *words: object, home: Path | None = None) -> str:
        environment = {**os.environ, "GITBUS_HOME": str(home)} if home else None
        done = subprocess.run(list(map(str, words)), env=environment, cwd=self.root, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{words}: {done.stderr}")
        return done.stdout.strip()

    def git(self, repository: Path, *words: object) -> str:
        return self.run("git", "-C", repository, *words)

    def machine(self, agents: Sequence[str], hub: Path | None = None) -> Path:
        """The first machine makes the bus, and later ones connect to it."""
        home = self.root / f"m{len(self._homes)}"
        if self._homes:
            self.run(
                GITBUS, "connect", self.run(GITBUS, "invite", home=self._homes[0]), "--machine", home.name, home=home
            )
        else:
            if hub:
                self.run(GITBUS, "hub", "create", hub)
            self.run(GITBUS, "init", "--machine", home.name, *(["--remote", hub] if hub else []), home=home)
            self.run(GITBUS, "policy", "set", "rate-per-minute", 0, home=home)
        self._homes.append(home)
        for agent in agents:
            self.run(GITBUS, "join", agent, home=home)
        return home
