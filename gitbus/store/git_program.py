"""How the git program is started on a bus's repository: with the user's own configuration, and no terminal prompt."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from typing import IO

# Variables that aim git at another repository. Hooks and agents' shells often export them.
_REPOSITORY_VARIABLES = re.compile(
    r"GIT_(DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|NAMESPACE|PREFIX|"
    r"QUARANTINE_PATH|SHALLOW_FILE|GRAFT_FILE|REPLACE_REF_BASE|IMPLICIT_WORK_TREE|CONFIG|DEFAULT_HASH|TRACE.*|"
    r"CURL_VERBOSE)"
)
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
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
    # An empty value clears the list. A remote that takes no options would refuse every push.
    "push.pushOption": "",
    # It would open a second session, which a kept connection does not have ready.
    "push.negotiate": "false",
    # It would fetch the tags of a repository that the bus shares with code.
    "fetch.pruneTags": "false",
    **dict.fromkeys(("color.ui", "color.push", "color.remote", "color.transport"), "false"),
}
_OPTIONS = [word for name, value in _SETTINGS.items() for word in ("-c", f"{name}={value}")]
_user_environment: Mapping[str, str] = os.environ


def user_environment() -> Mapping[str, str]:
    return _user_environment


def run_in(variables: Mapping[str, str]) -> None:
    """From now on, git and ssh start from these variables. Other programs keep those of this process."""
    global _user_environment
    _user_environment = variables


def environment(variables: Mapping[str, str] | None = None) -> dict[str, str]:
    given = _user_environment if variables is None else variables
    kept = {name: value for name, value in given.items() if not _REPOSITORY_VARIABLES.fullmatch(name)}
    # With no GIT_ASKPASS at all, git would turn to core.askPass and SSH_ASKPASS, which open dialogs.
    return {"GIT_ASKPASS": "", **kept, **_NO_PROMPTS, "LC_ALL": "C"}


def command(repository: str, *arguments: str) -> list[str]:
    return ["git", f"--git-dir={repository}", *_OPTIONS, *arguments]


def output(repository: str, *arguments: str, lines: Iterable[str] = ()) -> str:
    """Run a command that needs no remote, with these lines as its input. Raises OSError."""
    given = "".join(f"{line}\n" for line in lines)
    words = command(repository, *arguments)
    done = subprocess.run(words, input=given, capture_output=True, errors="replace", env=environment(), cwd="/")
    if done.returncode:
        raise OSError(" ".join(done.stderr.split()) or "git failed")
    return done.stdout.strip()


def copy_blob(repository: str, blob: str, file: IO[bytes]) -> str | None:
    """Write a blob to a file, and return why that failed, if it did.

    Git streams the blob, where libgit2 would hold it in memory twice.
    """
    words = command(repository, "cat-file", "blob", blob)
    done = subprocess.run(words, stdout=file, stderr=subprocess.PIPE, env=environment(), cwd="/")
    return (done.stderr.decode(errors="replace").strip() or "git failed") if done.returncode else None
