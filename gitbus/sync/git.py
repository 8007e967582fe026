"""Runs the git program on the bus's repository, with the user's own configuration but never a prompt."""

import os
import re
import subprocess
import time
from collections.abc import Callable
from typing import BinaryIO

from gitbus_notify import process

TIMEOUT_VARIABLE = "GITBUS_NETWORK_TIMEOUT"
DEFAULT_SILENCE_S = 20.0
_LONGEST_CALL_S = 3600.0
_WALK_S = 0.0002  # for one object, with room for a slow machine
_SECONDS = re.compile(r"[0-9]{0,6}\.?[0-9]{1,3}")
_OBJECT_COUNT = re.compile(rb"(?:Receiving|Writing) objects: 100% \(([0-9]{1,10})/")

# Variables that aim git at another repository. Hooks and agents' shells often export them.
_REPOSITORY_VARIABLES = re.compile(
    r"GIT_(DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|NAMESPACE|PREFIX|"
    r"QUARANTINE_PATH|SHALLOW_FILE|GRAFT_FILE|REPLACE_REF_BASE|IMPLICIT_WORK_TREE|CONFIG|DEFAULT_HASH|TRACE.*|"
    r"CURL_VERBOSE)"
)
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
_SETTINGS = {
    "core.fsync": "all",
    "core.hooksPath": os.devnull,
    "gc.auto": "0",
    "maintenance.auto": "false",
    # Without it, one new message on a dormant branch makes git list the whole history.
    "fetch.negotiationAlgorithm": "skipping",
    # One pack per fetch leaves one directory to flush.
    "fetch.unpackLimit": "1",
    # A malformed commit is ours to quarantine. Git would refuse the whole fetch.
    "fetch.fsckObjects": "false",
    "fetch.writeCommitGraph": "false",
    # Attachments are streamed, and never compared for deltas.
    "core.bigFileThreshold": "4m",
    "push.gpgSign": "false",
    "push.followTags": "false",
    "color.ui": "false",
}
_OPTIONS = [word for name, value in _SETTINGS.items() for word in ("-c", f"{name}={value}")]


def environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(name)}
    return {**kept, **_NO_PROMPTS, "LC_ALL": "C"}


def chosen_silence_s() -> float | None:
    """None if the variable is unset or unusable. `doctor` reports the second, and mail carries on."""
    typed = os.environ.get(TIMEOUT_VARIABLE, "")
    return float(typed) if _SECONDS.fullmatch(typed) and float(typed) > 0 else None


def network_silence_s() -> float:
    return chosen_silence_s() or DEFAULT_SILENCE_S


def run(
    repository: str,
    *arguments: str,
    silence_s: float | None = None,
    limit_s: float = _LONGEST_CALL_S,
    on_stderr: Callable[[bytes], None] | None = None,
    cancelled: Callable[[], bool] = lambda: False,
) -> process.Outcome:
    """A transfer that reports progress may take long. One that falls silent is ended."""
    return process.run(
        ["git", f"--git-dir={repository}", *_OPTIONS, *arguments],
        env=environment(),
        cwd="/",
        limit_s=limit_s,
        silence_s=silence_s or network_silence_s(),
        on_stderr=on_stderr,
        cancelled=cancelled,
    )


class Patience:
    """Git says nothing while it walks the objects that came, so many objects earn a longer silence."""

    def __init__(self, objects: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._objects = objects
        self._clock = clock
        self._silence_s = network_silence_s()
        self._heard_at = clock()

    def hear(self, output: bytes) -> None:
        self._heard_at = self._clock()
        self._objects = max([self._objects, *map(int, _OBJECT_COUNT.findall(output))])

    def has_run_out(self) -> bool:
        return self._clock() - self._heard_at > self._silence_s + self._objects * _WALK_S


def transfer(repository: str, *arguments: str, unchecked: int = 0) -> process.Outcome:
    """A fetch or push. `unchecked` objects are here already, and may have to be walked."""
    patience = Patience(unchecked)
    return run(
        repository, *arguments, silence_s=_LONGEST_CALL_S, on_stderr=patience.hear, cancelled=patience.has_run_out
    )


def copy_blob(repository: str, blob: str, file: BinaryIO) -> str | None:
    """Git streams it, where libgit2 would hold it in memory twice. Returns why it failed, if it did."""
    words = ["git", f"--git-dir={repository}", *_OPTIONS, "cat-file", "blob", blob]
    done = subprocess.run(words, stdout=file, stderr=subprocess.PIPE, env=environment(), cwd="/")
    return (done.stderr.decode(errors="replace").strip() or "git failed") if done.returncode else None


def ssh_host_name(repository: str, alias: str) -> str:
    """Ask the ssh that git would use. `-G` prints its configuration, and connects to nothing."""
    chosen = os.environ.get("GIT_SSH_COMMAND") or run(repository, "config", "core.sshCommand").stdout.strip()
    words = ["/bin/sh", "-c", f'{chosen or "ssh"} -G -- "$0"', alias]
    found = re.search(
        r"^hostname (.+)$", process.run(words, env=environment(), cwd="/", limit_s=5).stdout, re.MULTILINE
    )
    return found[1].lower() if found else alias
