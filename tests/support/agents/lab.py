"""A computer for agent CLIs: a network namespace with only loopback, a scratch HOME and a private tmux server."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from support.harness import GITBUS, eventually
from support.network import alive
from support.servers import program

# Read at import, before a test replaces HOME.
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gitbus-ci")
PACKAGES, NODE = _CACHE / "runtimes/node_modules", _CACHE / "node/bin"

_HAND_OVER_LISTENER = """
import socket
listener = socket.create_server(("127.0.0.1", 0))
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])
"""


class Lab:
    """A context manager. On the way out it ends every process in its namespace."""

    def __init__(self):
        # Not under /tmp, which sandboxes leave writable and where Codex refuses to keep its helpers.
        self.root = Path(tempfile.mkdtemp(prefix="gitbus-lab-", dir="/var/tmp")).resolve()
        self.home = self.root / "home"
        for folder in (self.home, self.root / "tmp"):
            folder.mkdir()
        (self.home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
        path = [Path(GITBUS).parent, PACKAGES / ".bin", NODE, "/usr/bin", "/bin"]
        self.env = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join(map(str, path)),
            "TMPDIR": str(self.root / "tmp"),
            "TMUX_TMPDIR": str(self.root / "tmp"),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
        }
        self.models = []
        as_root = os.geteuid() == 0
        unshare = [program("unshare"), "--net", *([] if as_root else ["--map-current-user", "--keep-caps"])]
        self._holder = subprocess.Popen(
            [*unshare, "sh", "-c", f"{program('ip')} link set lo up && echo up && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"up\n", "cannot create a network namespace"
        self._namespace = _namespace_of(self._holder.pid)
        assert self._namespace not in (None, _namespace_of(os.getpid()))
        as_user = [] if as_root else ["--user", "--preserve-credentials"]
        self.prefix = [program("nsenter"), f"--target={self._holder.pid}", "--net", *as_user]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with ExitStack() as last:
            last.callback(shutil.rmtree, self.root, ignore_errors=True)
            for model in self.models:
                last.callback(model.close)
            eventually(lambda: not self._kill_all())
            self._holder.communicate()

    def listener(self):
        """A socket that listens inside the namespace, for this process to serve."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            subprocess.run([*self.prefix, sys.executable, "-c", _HAND_OVER_LISTENER], stdin=theirs, check=True)
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

    def run(self, *words, env=None, cwd=None, stdin="", exit=0, timeout=240):
        """Run a program inside, and check its exit code (None: any)."""
        # Files, since a daemon that it leaves behind could hold a pipe open.
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            command, env = [*self.prefix, *map(str, words)], {**self.env, **(env or {})}
            done = subprocess.run(
                command, env=env, cwd=cwd or self.root, input=stdin.encode(), stdout=out, stderr=err, timeout=timeout
            )
            out.seek(0), err.seek(0)
            done.stdout, done.stderr = out.read(), err.read()
        assert exit in (None, done.returncode), (words, done.returncode, done.stdout[-3000:], done.stderr[-3000:])
        return done

    def host(self, machine, env=None):
        """Restart a machine's committer inside, where it may run agent CLIs."""
        machine.stop()
        self.run("gitbus", "daemon", "start", env={**machine.env, **(env or {})})

    def tmux(self, *words, **options):
        return self.run(program("tmux"), "-u", "-f", "/dev/null", *words, **options).stdout

    def terminal(self, *words, env=None, cwd=None):
        variables = [f"{name}={value}" for name, value in {**self.env, **(env or {})}.items()]
        size, where = ["-x", 160, "-y", 50], ["-c", cwd or self.root]
        stay = ["start-server", ";", "set-option", "-g", "remain-on-exit", "on", ";"]
        new = ["new-session", "-d", "-P", "-F", "#{pane_id}", *size, *where]
        return Terminal(self, self.tmux(*stay, *new, "env", *variables, *words).strip())

    def processes(self):
        """Those in the namespace, and their children, which a sandbox may have moved to another."""
        inside = {each for each in psutil.process_iter() if _namespace_of(each.pid) == self._namespace}
        for process in list(inside):
            with suppress(psutil.NoSuchProcess):
                inside.update(process.children(recursive=True))
        return alive(process for process in inside if process.pid != self._holder.pid)

    def processes_with(self, argument):
        return alive(self.processes(), lambda process: argument in process.cmdline())

    def _kill_all(self):
        for process in (found := self.processes()):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return found


def _namespace_of(pid):
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")


class Terminal:
    def __init__(self, lab, pane):
        self.lab, self.pane = lab, pane

    def screen(self):
        return self.lab.tmux("capture-pane", "-p", "-J", "-t", self.pane)

    def shows(self, text, timeout=90):
        with suppress(AssertionError):
            return eventually(lambda: text in self.screen(), timeout)
        raise AssertionError(f"{text!r} never appeared on:\n{self.screen()}")

    def press(self, *keys):
        self.lab.tmux("send-keys", "-t", self.pane, *keys)

    def type(self, text):
        self.press("-l", "--", text)
        self.shows(text[-30:])

    def submit(self, text):
        self.type(text)
        time.sleep(0.5)  # An Enter that follows at once is taken for part of a paste.
        self.press("Enter")

    def accept_dialogs(self, until):
        """Press Enter until this text appears. Some dialogs take several, and some ignore an early one."""

        def press_and_watch():
            self.press("Enter")
            with suppress(AssertionError):  # Codex opens a dialog only after a second in which no key was pressed
                return self.shows(until, timeout=2)

        with suppress(AssertionError):
            eventually(press_and_watch)
        self.shows(until, timeout=0)

    def close(self):
        self.lab.tmux("kill-pane", "-t", self.pane)
