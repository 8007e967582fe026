"""One task on its way through a runtime: what goes in, and what is known of it so far."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from gitbus.api.errors import Refused
from gitbus.api.mail import MessageView
from gitbus.api.tasks import TaskView
from gitbus.api.usage import RunUsage
from gitbus.format import secrets

from .settings import Program, Settings

# Takes the event's name, a line for people, and further fields for programs.
Emit = Callable[..., None]
FINISHED = "end_turn"


class Ending(NamedTuple):
    """Why a run or an attempt ended. `problem` continues a sentence that starts with the runtime's name."""

    stop_reason: str  # one of ACP's, or of the worker's own
    problem: str = ""


# Returns why the work must stop now, if it must.
Interruption = Callable[[], Ending | None]


@dataclass(frozen=True)
class Options:
    """The options of `gitbus worker`."""

    runtime: str | None
    headless: bool
    timeout_s: float
    ttl_s: float
    once: bool
    jobs: int = 1
    worktree: bool = False
    ask_timeout_s: float = 900


@dataclass
class Job:
    task: TaskView
    message: MessageView  # the request
    agent: str
    directory: str
    environment: dict[str, str]
    program: Program
    settings: Settings
    emit: Emit
    # `Attempt` sets these. It also moves `directory` and $PWD to the worktree, if there is one.
    branch: str | None = None  # if it runs in a worktree of its own
    files: list[str] = field(default_factory=list)  # its attachments, once saved
    failed_check: str = ""  # what `verify` printed after the last run
    is_verified: bool = False
    remarks: list[str] = field(default_factory=list)  # the worker's own lines under the result
    news: str = ""  # the latest thing worth a progress message. Any step may set it, and `ClaimKeeper` sends it.
    denials: list[str] = field(default_factory=list)  # added by `deny`
    # These describe the latest run. `runner` sets them, itself or through `conversation` or `headless`.
    prompted: bool = False
    answer: str = ""
    stderr: str = ""
    used: list[RunUsage] = field(default_factory=list)
    context: float | None = None
    tool: str | None = None

    @property
    def claim(self) -> str:
        return self.task["claim"] or ""

    def deny(self, kind: str, what: str) -> None:
        self.news = f"Permission denied ({kind}): {what}"
        self.denials.append(self.news)
        self.emit("denied", self.news, kind=kind)


def brief(text: str) -> str:
    """Shorten text to one line of 200 characters. It cuts between words: the secrets guard would miss half a key."""
    return textwrap.shorten(text[:2000], 200, placeholder=" ...", break_long_words=False, break_on_hyphens=False)


def tail(output: bytes, most_bytes: int) -> str:
    """Return the end of a program's output, or a placeholder if any of it seems to hold a secret.

    All of it is checked, since the cut could remove what marks a secret and leave the rest.
    """
    try:
        secrets.refuse_secrets(output, "output")
    except Refused:
        return "(withheld, since it seems to hold a secret)"
    return output[-most_bytes:].decode(errors="replace").strip()
