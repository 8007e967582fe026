"""Someone who types a page's commands. They are alice on every machine, and start on `laptop`, in `~/shop`.

These comments after a command are acted on:

- `in another terminal`: it runs in a new one, and is left running
- `after you quit ...`: those terminals are closed first
- `while the server is down`, `once the server is back`: the SSH server is stopped or started first
- `exits N`: that is its exit code, and not 0
"""

import os
import re
import shutil
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import yaml

from gitbus.client import lifecycle
from gitbus.home import Home
from support.harness import GITBUS, git
from support.servers import Sshd, keygen

from .pages import Copies, File
from .terminal import Terminal

PATIENCE_S = 90  # only bounds a failure
# These change nothing and show what happens in the background, so a reader would run them again.
_LOOKS = re.compile(r"gitbus (agents|status|log|task graph)\b")
_SESSION = re.compile(r"\b(claude|codex)\b")


def _merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


class Reader(ExitStack):
    def __init__(self, root):
        super().__init__()
        self._root, self._terminals, self._copies = root, {}, Copies()
        self.callback(self._stop_committers)
        self._server = self.enter_context(Sshd(root / "sshd"))
        self._server.authorized_keys.write_text(keygen(root / "key"))
        (root / "known_hosts").write_text(self._server.known_host)
        (root / "ssh_config").write_text(
            f"Host server\nHostName 127.0.0.1\nPort {self._server.port}\nUser {self._server.user}\n"
            f"IdentityFile {root}/key\nIdentitiesOnly yes\nUserKnownHostsFile {root}/known_hosts\n"
            "KexAlgorithms curve25519-sha256\n"
        )
        # Bound but not listening, so that the gateway can take the port and nobody else is given it.
        reservation = self.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        self._stand_ins = {"/srv/": f"{root}/srv/", "8737": str(reservation.getsockname()[1])}
        self._other_terminals = self.enter_context(ExitStack())
        (root / "bin").mkdir()
        for name in ("claude", "codex", "gemini"):
            (root / "bin" / name).write_text(
                f"#!{sys.executable}\nimport sys\nsys.path.append({str(Path(__file__).parents[2])!r})\n"
                "from support.manual.agent_cli import main\nmain()\n"
            )
            (root / "bin" / name).chmod(0o755)

    def follow(self, step):
        if isinstance(step, File):
            return self._write(step)
        machine, typed = step.machine or "laptop", self._copies.fill(step.typed)
        for written, real in self._stand_ins.items():
            typed = typed.replace(written, real)
        if "after you quit" in step.comment:
            self._other_terminals.close()
        if "while the server is down" in step.comment:
            self._server.stop()
        if "once the server is back" in step.comment:
            self._server.start()
        if "in another terminal" in step.comment:
            return self._leave_running(machine, typed, step)
        expected = int(code[1]) if (code := re.search(r"exits (\d)", step.comment)) else 0

        def as_shown():
            self._terminal(machine).type(typed)
            self._exit, self._printed = self._terminal(machine).finish(step.answers)
            return self._matches(machine, step, self._printed) and self._exit == expected

        self._check(step, as_shown, again=_LOOKS.match(typed))

    def prepare(self, machine, line):
        """Run a command that the page takes as done."""
        self._terminal(machine).type(line.replace("/srv/", self._stand_ins["/srv/"]))
        code, printed = self._terminal(machine).finish()
        assert code == 0, printed

    def _leave_running(self, machine, typed, step):
        terminal = Terminal(machine, self._terminal(machine).directory, self._environment(machine))
        self._other_terminals.callback(terminal.close)
        terminal.type(typed)

        def started():
            self._exit, self._printed = None, terminal.screen()
            return "ready" in self._printed if _SESSION.search(typed) else self._matches(machine, step, self._printed)

        self._check(step, started, again=True)

    def _check(self, step, holds, again):
        deadline = time.monotonic() + (PATIENCE_S if again else 0)
        while not holds():
            report = [f"$ {step.line}", "The page shows:", *step.shown, f"It exits {self._exit}, with:", self._printed]
            assert time.monotonic() < deadline, "\n".join(report)
            time.sleep(0.5)

    def _matches(self, machine, step, printed):
        self._printed = printed.replace(f"{self._root}/{machine}", "/home/alice").replace(f"{self._root}/srv", "/srv")
        return self._copies.match(step.shown, self._printed)

    def _write(self, file):
        path = Path(self._terminal("laptop").directory, file.path.replace("~", f"{self._root}/laptop"))
        text = file.text
        if path.exists():
            text = yaml.safe_dump(_merged(yaml.safe_load(path.read_text()), yaml.safe_load(text)))
        path.write_text(text)

    def _terminal(self, machine):
        if machine not in self._terminals:
            (shop := self._root / machine / "shop").mkdir(parents=True)
            (shop.parent / ".gitconfig").write_text(
                "[user]\nname = alice\nemail = alice@example.invalid\n"
                f"[core]\nsshCommand = ssh -F {self._root}/ssh_config\n"
            )
            (shop / "Makefile").write_text("test:\n\ttest -f Makefile\n")
            for words in ("init --initial-branch=main", "add Makefile", "commit --message=Start"):
                git(shop, *words.split())
            self._terminals[machine] = Terminal(machine, shop, self._environment(machine))
            self.callback(self._terminals[machine].close)
        return self._terminals[machine]

    def _environment(self, machine):
        programs = [self._root / "bin", Path(GITBUS).parent, Path(shutil.which("git")).parent, os.defpath]
        return {
            "HOME": str(self._root / machine),
            "LOGNAME": "alice",
            "PATH": os.pathsep.join(map(str, programs)),
            "LANG": "C.UTF-8",
            "TERM": "xterm",
            "PAGER": "cat",
            "GIT_CONFIG_NOSYSTEM": "1",
        }

    def _stop_committers(self):
        for bus_file in self._root.rglob("bus-id"):
            lifecycle.stop(Home(bus_file.parent))
