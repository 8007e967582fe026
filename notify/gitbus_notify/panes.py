"""What a terminal must be able to do for a wake to be typed into it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from . import Wake, WakeError


class Unreachable(WakeError):
    """A pane cannot be found or driven until its user does something."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}. {remedy}")
        self.cause = cause
        self.remedy = remedy


class Screen(NamedTuple):
    rows: list[str]
    row: int  # of the cursor, from 0
    column: int


class Pane(ABC):
    """The part of a terminal in which one program runs. Its methods raise WakeError."""

    program: ClassVar[str]  # also the name of its wake adapter
    noun: ClassVar[str]  # the terminal's own word for a pane
    # Where a program that runs in the terminal finds its pane's id, and the terminal's address.
    pane_variable: ClassVar[str]
    socket_variable: ClassVar[str]

    def __init__(self, wake: Wake, target: str, socket: str) -> None:
        self.wake = wake
        self.target = target
        self.socket = socket

    def __str__(self) -> str:
        return f"{self.program} {self.noun} {self.target}"

    @classmethod
    def socket_in(cls, environment: Mapping[str, str]) -> str:
        return environment.get(cls.socket_variable, "")

    @classmethod
    def problem_with(cls, target: str, socket: str) -> str | None:
        """Why a pane that a user has named could never be reached."""
        return None

    @abstractmethod
    def device(self) -> str:
        """The path of its terminal device."""

    @abstractmethod
    def look(self) -> Screen:
        """What it shows. Raises NotNow while its person has scrolled away from the prompt."""

    @abstractmethod
    def type(self, text: str) -> None:
        """Send text as it is, with no word of it taken for a key's name or an escape."""

    @abstractmethod
    def press_enter(self) -> None: ...

    def gone(self, detail: str) -> Unreachable:
        """Return the error for a pane that cannot be reached, with the remedy that fits how it was chosen."""
        if self.wake.settings.get("pane"):
            remedy = f"Name another with: gitbus join {self.wake.agent} --wake {self.program} --pane TARGET"
        else:
            remedy = f"Start it again in {self.program}, with: gitbus run {self.wake.agent} -- COMMAND"
        return Unreachable(f"{self} cannot be reached ({detail})", remedy)
