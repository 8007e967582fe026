"""Where the demo runs: machines that are folders of one temporary directory, and shells on them.

Commands get an environment that is made from nothing, so none of the caller's settings, buses, sessions or agent
CLIs reach them.

A signal takes effect between commands. Nothing is then half started, and a second Ctrl-C cannot cut the clean-up short.
"""

import os
import shutil
import signal
import site
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gitbus.api.errors import NeedsAttention
from gitbus.client import lifecycle
from gitbus.home import DEFAULT_BUS, Home
from gitbus.install.launch import own_programs
from gitbus.sessions import processes

# What Python and git may need in order to start.
_INHERITED = ("PYTHON", "LD_LIBRARY_PATH", "DYLD_", "GIT_EXEC_PATH", "LANG", "LC_")
# Under a longer one, a committer's socket would not fit in its home, and would be made outside the demo's directory.
_LONGEST_TMPDIR = 40


class Stage:
    def __init__(self, root: Path, say: Callable[[str], None], interrupted: threading.Event) -> None:
        self.root = root
        self.say = say
        self.interrupted = interrupted
        folders = dict.fromkeys(map(os.path.abspath, filter(None, [own_programs(), *os.get_exec_path()])))
        agent_clis = {binary for manifest in processes.manifests() for binary in manifest.binaries}
        self.path = os.pathsep.join(self._without(agent_clis, folder) for folder in folders)

    def machine(self, name: str) -> "Shell":
        """Return a shell in the home directory of a new machine."""
        (self.root / name).mkdir()
        return Shell(self, name)

    def stop_committers(self) -> None:
        for home in map(Home, self.root.glob(f"*/gitbus/{DEFAULT_BUS}")):
            if home.exists():
                lifecycle.stop(home)

    def _without(self, programs: set[str], folder: str) -> str:
        """Return a folder for PATH that lacks these programs. A committer would run an agent CLI for its version."""
        if not any(shutil.which(program, path=folder) for program in programs):
            return folder
        links = tempfile.mkdtemp(prefix="bin-", dir=self.root)
        for name in set(os.listdir(folder)) - programs:
            os.symlink(os.path.join(folder, name), os.path.join(links, name))
        return links


@contextmanager
def temporary(say: Callable[[str], None]) -> Iterator[Stage]:
    """Yield an empty stage. Afterwards its committers have stopped, and its directory is gone."""
    parent = tempfile.gettempdir() if len(os.path.realpath(tempfile.gettempdir())) <= _LONGEST_TMPDIR else "/tmp"
    interrupted = threading.Event()
    with ExitStack() as cleanup:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            former = signal.signal(number, lambda *_: interrupted.set())
            cleanup.callback(signal.signal, number, former)
        directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="gitbus-demo-", dir=parent))
        stage = Stage(Path(directory).resolve(), say, interrupted)
        cleanup.callback(stage.stop_committers)
        yield stage


@dataclass(frozen=True)
class Shell:
    stage: Stage
    machine: str
    directory: str = ""  # below the machine's home directory

    def cd(self, directory: str) -> "Shell":
        return Shell(self.stage, self.machine, directory)

    def show(self, line: str, exit: int = 0) -> str:
        """Run a command line as `run` does, and print it and its output."""
        self.stage.say(f"{self.machine}:{Path('~', self.directory)}$ {line}")
        printed = self.run(line, exit)
        for row in printed.replace(str(self._home), "~").splitlines():
            self.stage.say(f"    {row}")
        return printed

    def run(self, line: str, exit: int = 0) -> str:
        """Return all that a command line printed. The demo fails unless it exits with `exit`."""
        done = subprocess.run(
            line,
            shell=True,
            cwd=self._home / self.directory,
            env=self._environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,  # out of Ctrl-C's reach
        )
        if self.stage.interrupted.is_set():
            raise KeyboardInterrupt
        if done.returncode != exit:
            raise NeedsAttention("demo_failed", f"`{line}` exited with {done.returncode}: {done.stdout.strip()}")
        return done.stdout.strip()

    @property
    def _home(self) -> Path:
        return self.stage.root / self.machine

    def _environment(self) -> dict[str, str]:
        return {
            **{name: value for name, value in os.environ.items() if name.startswith(_INHERITED)},
            "PATH": self.stage.path,
            "PYTHONUSERBASE": site.getuserbase(),  # `pip install --user` put gitbus under the real HOME
            "HOME": str(self._home),
            "XDG_DATA_HOME": str(self._home),  # keeps the path of the socket short
            "TMPDIR": str(self.stage.root),
            "USER": "owner",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
