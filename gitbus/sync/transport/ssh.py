"""Keeps one SSH connection to the remote, for every fetch, push and ring to share.

A new connection costs about ten round trips. OpenSSH does the sharing: this module runs its control master, unless the
user's own settings name one. On a hub it also keeps spare sessions open, which saves each call one round trip more.
"""

import math
import os
import re
import secrets
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import gitbus_process as process
from gitbus.home import Home
from gitbus.store.git_program import environment

from . import failures, git
from .failures import Unreachable

# The master ends after six silent seconds, as after sleep or a change of network.
_MASTER_OPTIONS = (
    *("ControlMaster=yes", "ControlPersist=no", "ClearAllForwardings=yes"),
    *("ServerAliveInterval=2", "ServerAliveCountMax=2"),
)
# The first ssh on a user's socket becomes its master. Unless that goes into the background, git would wait for every
# session that joined it, and ending it would cut them off, the user's own included.
_DETACH_USERS_MASTER = ("-o", "ControlPersist=60")
_MENTIONS_SHARING = re.compile(r"(?i:control(master|path))|\s-[MS]")
_FOREVER_S = 1e9
_TICK_S = 0.005
_TEMPORARY_SUFFIX = 17  # characters, which ssh adds to its socket's name while it binds it
# One for a fetch, and one for the push that answers it.
_SPARES = 2
_AWAIT_COMMAND = """exec sh -c 'read -r command && eval "exec $command"'"""
# Stands in for ssh: it passes git's last argument, which is the command, to a spare session, and then relays.
_RELAY = (
    "relay() {{ for command; do :; done; cat /dev/fd/{output} 2>/dev/null & "
    """exec >/dev/fd/{input}; printf '%s\\n' "$command"; exec cat; }}; relay"""
)


class Client(NamedTuple):
    """The ssh that git would run for a URL."""

    command: str  # for a shell
    destination: tuple[str, ...]
    settings: Mapping[str, str]  # empty unless it is OpenSSH

    @classmethod
    def for_url(cls, repository: str, url: str) -> "Client":
        variables = environment()
        command = variables.get("GIT_SSH_COMMAND") or git.run(repository, "config", "core.sshCommand").stdout.strip()
        parts = dict(
            re.findall(r"^Diag: (\w+)=(.*)$", git.run(repository, "fetch-pack", "--diag-url", url).stdout, re.M)
        )
        port = ("-p", parts["port"]) if parts.get("port", "NONE") != "NONE" else ()
        client = cls(
            command or shlex.quote(variables.get("GIT_SSH") or "ssh"), (*port, parts.get("userandhost", "")), {}
        )
        if client.destination[-1].startswith("-"):  # git refuses it too
            return client
        shown = process.run(client.words("-G"), env=environment(), cwd="/", limit_s=5).stdout  # connects to nothing
        return client._replace(settings=dict(re.findall(r"^(\w+) (.+)$", shown, re.M)))

    def words(self, *options: str, run: str | None = None) -> list[str]:
        return ["/bin/sh", "-c", f'{self.command} "$@"', "ssh", *options, *self.destination, *filter(None, [run])]

    def route(self, options: tuple[str, ...]) -> git.Route:
        """Make git run this ssh with more options."""
        variables = {"GIT_SSH_COMMAND": f"{self.command} {shlex.join(options)}", "GIT_SSH_VARIANT": "ssh"}
        return git.Route(variables if options else {})

    @property
    def can_share(self) -> bool:
        return self.leaves_sharing_to_us or "controlpath" in self.settings

    @property
    def leaves_sharing_to_us(self) -> bool:
        is_openssh = "controlmaster" in self.settings
        return is_openssh and "controlpath" not in self.settings and not _MENTIONS_SHARING.search(self.command)

    @property
    def options_for_users_socket(self) -> tuple[str, ...]:
        stays_in_front = "controlpath" in self.settings and self.settings.get("controlpersist") == "no"
        return _DETACH_USERS_MASTER if stays_in_front else ()


class _Master:
    """One run of `ssh -M`. It ends with the committer, as everything that `process.run` starts does."""

    def __init__(self, client: Client, socket: str) -> None:
        self._socket = socket
        self._stopping = False
        self._outcome: process.Outcome | None = None
        self.options = ("-S", socket.replace("%", "%%"))
        own = (*_MASTER_OPTIONS, f"ConnectTimeout={math.ceil(git.network_silence_s())}")
        words = client.words(*self.options, "-N", *(word for option in own for word in ("-o", option)))
        self._thread = threading.Thread(target=self._run, args=(words,), name="ssh", daemon=True)
        self._thread.start()

    @property
    def is_up(self) -> bool:
        return self._thread.is_alive() and os.path.exists(self._socket)

    def wait_until_up(self, timeout_s: float) -> None:
        """Raises Unreachable with what ssh said, so that a refused key costs one login and not two."""
        deadline = time.monotonic() + timeout_s
        while not self.is_up:
            if not self._thread.is_alive() or time.monotonic() > deadline:
                self.stop()
                raise Unreachable(failures.reason(self._outcome) if self._outcome else "ssh could not be run")
            self._thread.join(_TICK_S)

    def stop(self) -> None:
        self._stopping = True
        self._thread.join()

    def _run(self, words: list[str]) -> None:
        try:
            self._outcome = process.run(
                words, env=environment(), cwd="/", limit_s=_FOREVER_S, cancelled=lambda: self._stopping
            )
        finally:
            with suppress(OSError):
                os.unlink(self._socket)


class _Spare:
    """An open session, whose shell waits to be told what to run. It ends once its input is closed."""

    def __init__(self, client: Client, options: tuple[str, ...]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the session)
        self._ssh = subprocess.Popen(
            client.words(*options, "-T", run=_AWAIT_COMMAND),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=environment(),
            cwd="/",
            start_new_session=True,
        )

    @property
    def is_open(self) -> bool:
        return self._ssh.poll() is None

    @property
    def route(self) -> git.Route:
        assert self._ssh.stdin and self._ssh.stdout
        ends = {"input": self._ssh.stdin.fileno(), "output": self._ssh.stdout.fileno()}
        variables = {"GIT_SSH_COMMAND": _RELAY.format(**ends), "GIT_SSH_VARIANT": "ssh"}
        return git.Route(variables, tuple(ends.values()))

    def close(self) -> str:
        """Returns what the session wrote to stderr."""
        with self._ssh, self._errors:
            if self.is_open:
                os.killpg(self._ssh.pid, signal.SIGKILL)
            self._errors.seek(0)
            return self._errors.read().decode(errors="replace")


class Connection:
    """One thread at a time may call `run` or `close`. Any may call `route`."""

    def __init__(self, home: Home, repository: str, url: str) -> None:
        self._home = home
        self._repository = repository
        self._url = url
        self._client: Client | None = None
        self._master: _Master | None = None
        self._spares: list[_Spare] = []
        self.has_shell = False  # whether the remote is known to run other commands than git's

    def run(self, call: Callable[[git.Route], process.Outcome], timeout_s: float) -> process.Outcome:
        """Make a call of git over this connection, connecting first if need be. Raises Unreachable."""
        if not (route := self.route()):
            self._connect(timeout_s)
            route = self.route() or git.Route()
        spare = self._take_spare()
        try:
            outcome = call(spare.route if spare else route)
        finally:
            said = spare.close() if spare else ""
        if outcome.timed_out:  # the connection may be at fault
            self.close()
        elif self.has_shell and self._client and self._client.can_share and self.route():
            options = self._master.options if self._master else self._client.options_for_users_socket
            self._spares += [_Spare(self._client, options) for _ in range(_SPARES - len(self._spares))]
        return outcome._replace(stderr=said + outcome.stderr)

    def route(self) -> git.Route | None:
        """How git reaches the remote now, or None while that would need a new connection of ours."""
        client, master = self._client, self._master
        if client and not client.leaves_sharing_to_us:
            return client.route(client.options_for_users_socket)
        if client and master and master.is_up:
            return client.route((*master.options, "-o", "ControlMaster=no"))
        return None

    def close(self) -> None:
        while self._spares:
            self._spares.pop().close()
        if self._master:
            self._master.stop()
        self._client = self._master = None

    def _connect(self, timeout_s: float) -> None:
        self.close()
        client = Client.for_url(self._repository, self._url)  # anew, since the user may have mended their settings
        if client.leaves_sharing_to_us:
            # The name is new each time, since the last committer's master may still be removing its own.
            self._master = _Master(
                client, self._home.socket_path(f"ssh-{secrets.token_hex(3)}", room=_TEMPORARY_SUFFIX)
            )
            self._master.wait_until_up(timeout_s)
        self._client = client

    def _take_spare(self) -> _Spare | None:
        while self._spares:
            if (spare := self._spares.pop(0)).is_open:
                return spare
            spare.close()
        return None
