"""The file that has a service manager keep a committer running: a systemd user unit, or a launchd agent."""

import hashlib
import os
import plistlib
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from gitbus.home import Home


class Service(NamedTuple):
    """A service's file, and the shell commands that enable and disable it."""

    path: Path
    content: bytes
    enable: str
    disable: str


def service_for(home: Home, manager: str) -> Service:
    name = f"gitbus-{hashlib.sha256(os.fsencode(home.path)).hexdigest()[:8]}"  # one for each bus
    words = [sys.executable, "-P", "-m", "gitbus", "daemon", "run", "--replace"]
    # A service starts with a bare PATH, and the committer runs git, ssh and whatever wakes an agent.
    kept = {variable: os.environ[variable] for variable in ("PATH", "XDG_CONFIG_HOME") if variable in os.environ}
    return (_launchd if manager == "launchd" else _systemd)(name, words, {"GITBUS_HOME": home.path, **kept})


def _systemd(name: str, words: list[str], environment: dict[str, str]) -> Service:
    lines = [
        "[Unit]",
        "Description=gitbus committer",
        "",
        "[Service]",
        f"ExecStart={' '.join(map(_quoted, words))}",
        *(f"Environment={_quoted(f'{variable}={value}')}" for variable, value in environment.items()),
        "Restart=on-failure",
        "RestartSec=5",
        "",
        "[Install]",
        "WantedBy=default.target\n",
    ]
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user")
    enable = f"systemctl --user daemon-reload && systemctl --user enable --now {name}"
    content = os.fsencode("\n".join(lines))
    return Service(folder / f"{name}.service", content, enable, f"systemctl --user disable --now {name}")


def _launchd(name: str, words: list[str], environment: dict[str, str]) -> Service:
    agent = {
        "Label": name,
        "ProgramArguments": words,
        "EnvironmentVariables": environment,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
    }
    path, domain = Path.home() / f"Library/LaunchAgents/{name}.plist", f"gui/{os.getuid()}"
    enable = f"launchctl bootstrap {domain} {shlex.quote(str(path))}"
    return Service(path, plistlib.dumps(agent), enable, f"launchctl bootout {domain}/{name}")


def _quoted(word: str) -> str:
    return '"' + word.translate({ord("\\"): "\\\\", ord('"'): '\\"', ord("%"): "%%", ord("\n"): "\\n"}) + '"'
