"""Conditions for sync tests: remotes without hooks, slow or silent ones, and committers with odd clocks."""

import json
import os
import socket
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from gitbus.sync.transport.remote import NAME as REMOTE
from support.harness import bodies, eventually, git

NO_DAEMON = {"GITBUS_NO_DAEMON": "1"}
NO_POLLING = "from gitbus.sync import pace\npace.poll_interval_s = lambda *_: 1e6"


def plain_remote(path):
    """A bare repository that runs no gitbus hooks, as on a hosting service."""
    git(path.parent, "init", "--quiet", "--bare", path)
    return path


def remote_tips(path):
    lines = git(path, "for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads").splitlines()
    return dict(line.split() for line in lines)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def record_pushes(remote):
    """Returns a function that lists the branches of each push that a plain remote has taken."""
    log = remote / "pushes"
    log.touch()
    script(remote / "hooks/post-receive", "echo $(cut -d/ -f3-) >>pushes")
    return lambda: [line.split() for line in log.read_text().splitlines()]


def restart(machine, python="", **env):
    """Restart the committer with more environment, and with `python` run before it starts."""
    directory = machine.home.with_name(f"{machine.name}-site")
    directory.mkdir(exist_ok=True)
    (directory / "sitecustomize.py").write_text(python)
    machine.stop()
    machine.run("daemon", "start", env={"PYTHONPATH": str(directory), "PYTHONDONTWRITEBYTECODE": "1", **env})


def shift_clock(machine, seconds):
    restart(machine, f"import time\nreal = time.time\ntime.time = lambda: real() + {seconds}\n")


def pass_time(machine, seconds):
    """As if that long had gone by while the committer was stopped."""
    Clocks(machine).sleep(seconds)
    machine.stop()
    machine.run("daemon", "start")


class Clocks:
    """Moves the clocks of a machine's commands and committer while they run."""

    _PATCH = """
import json, pathlib, time
def moved(which): return json.loads(pathlib.Path({path!r}).read_text())[which]
wall, gettime = time.time, time.clock_gettime
time.time = lambda: wall() + moved("step") + moved("sleep")
time.clock_gettime = lambda which: gettime(which) + moved("sleep")
if hasattr(time, "CLOCK_BOOTTIME"):
    import psutil._pslinux as linux
    booted = linux.boot_time
    linux.boot_time = lambda: booted() + moved("step")
"""

    def __init__(self, machine):
        site = machine.home.with_name(f"{machine.name}-clocks")
        site.mkdir()
        self._file, self._moved = site / "moved.json", {"step": 0, "sleep": 0}
        self.step(0)
        (site / "sitecustomize.py").write_text(self._PATCH.format(path=str(self._file)))
        machine.run("daemon", "stop", exit=None)
        machine.env.update(PYTHONPATH=str(site), PYTHONDONTWRITEBYTECODE="1")
        machine.run("agents", exit=None)  # there may be no bus yet

    def step(self, seconds):
        self._move("step", seconds)

    def sleep(self, seconds):
        self._move("sleep", seconds)

    def _move(self, which, seconds):
        self._moved[which] += seconds
        new = self._file.with_suffix(".new")
        new.write_text(json.dumps(self._moved))
        new.rename(self._file)


def never_poll(machine, ring):
    """After this, only that ring can bring mail unprompted."""
    restart(machine, NO_POLLING)
    eventually(lambda: ring in status(machine)["rings"])


def status(machine):
    with machine.client() as client:
        return client.call("status")


def codes(report):
    return {finding["code"] for finding in report["findings"]}


def arrives(machine, agent, *expected):
    """Wait, without asking for a sync, until the agent's unread mail is exactly this."""
    with machine.client(agent) as client:
        eventually(lambda: bodies(client.inbox()) == list(expected))


def converge(remote, *machines):
    """Wait, without asking for a sync, until all have the remote's branches and it has no others."""
    eventually(lambda: all(machine.tips() == remote_tips(remote) for machine in machines), timeout=90)


@contextmanager
def unplugged(remote):
    away = remote.rename(remote.with_suffix(".away"))
    try:
        yield
    finally:
        for lock in away.glob("**/*.lock"):  # of a push that was under way, and lost its directory
            lock.unlink(missing_ok=True)
        away.rename(remote)


@contextmanager
def cut_off(machine):
    """Only this machine cannot reach its remote."""
    setting = f"remote.{REMOTE}.url"
    url = machine.git("config", setting)
    machine.stop()
    machine.git("config", setting, f"{url}.nowhere")
    try:
        yield
    finally:
        machine.stop()
        machine.git("config", setting, url)


@contextmanager
def hanging(remote):
    """Git reaches, instead of the remote, a server that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(45)
        section = f"url.git://127.0.0.1:{server.getsockname()[1]}/bus"
        git(Path.home(), "config", "--global", f"{section}.insteadOf", remote)
        try:
            yield server
        finally:
            git(Path.home(), "config", "--global", "--remove-section", section)


def alive(processes, where=lambda process: True):
    """Those that still run and pass `where`. Any may end meanwhile, and an orphan that nothing reaps is a zombie."""
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE and where(process):
                running.append(process)
    return running


def files_holding(secret, directory):
    found = (Path(parent, name) for parent, _, names in os.walk(directory) for name in names)
    holding = set()
    for path in found:
        with suppress(FileNotFoundError):
            if path.is_file() and secret.encode() in path.read_bytes():
                holding.add(str(path.relative_to(directory)))
    return holding
