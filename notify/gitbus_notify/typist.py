"""Wakes any runtime by typing a fixed line into its terminal, but only at a prompt that is seen to be empty.

Anything else may be a person's draft, or a question that a keystroke would answer. A `Pane` drives one kind of
terminal, and everything that decides whether to type is here.
"""

import contextlib
import os
import re
import termios
import time
from collections.abc import Mapping, Sequence
from typing import ClassVar

from . import NotNow, Wake, WakeError, ttys
from .panes import Pane, Screen, Unreachable

# One word that ends in a prompt's sign, perhaps inside a box.
_PROMPT = re.compile(r"[\s\u2502]*\S*[>$%#*\u276f\u203a\u00bb]\s+")
_BORDER = re.compile(r"[\s\u2500-\u259f]*")
# An Enter that follows at once is taken for part of a paste.
_PAUSE_S = 0.5


class Typist:
    """A wake adapter for the kinds of terminal that a subclass lists."""

    kinds: ClassVar[Sequence[type[Pane]]]

    def wake(self, wake: Wake) -> None:
        pane = self.find(wake)
        if _is_in_background(wake):
            raise NotNow(f"its program is suspended or in the background of {pane}")
        screen = pane.look()
        if not _is_empty_prompt(screen, pane, wake):
            raise NotNow(f"the prompt in {pane} is not empty")
        pane.type(wake.text)
        time.sleep(_PAUSE_S)
        deadline = time.monotonic() + wake.timeout_s / 2
        while not _holds_only(pane, _before_cursor(screen) + wake.text):
            if time.monotonic() > deadline:
                raise WakeError(f"{pane} changed while the line was typed, so it was not submitted")
            time.sleep(0.1)
        pane.press_enter()

    def find(self, wake: Wake) -> Pane:
        """The pane that the settings name, else the one that the agent's process is in. Raises WakeError.

        A session's variables only suggest panes. It also inherits those of any outer terminal, and a restarted
        terminal gives out the same ids again. So a pane counts only if the process runs on its device.
        """
        if (target := wake.settings.get("pane")) and len(self.kinds) == 1:
            kind = self.kinds[0]
            named = kind(wake, target, wake.settings.get("socket") or kind.socket_in(wake.environment))
            named.device()
            return named
        own = ttys.of(wake.pid) if wake.pid else None
        failures: list[WakeError] = []
        for kind in self.kinds_in(wake.environment):
            socket = wake.settings.get("socket") or kind.socket_in(wake.environment)
            pane = kind(wake, wake.environment[kind.pane_variable], socket)
            try:
                device = pane.device()
            except WakeError as error:
                failures.append(error)
                continue
            if not wake.pid or (own and own.device == device):
                return pane
        raise failures[0] if failures else self._not_found(wake)

    @classmethod
    def kinds_in(cls, environment: Mapping[str, str]) -> list[type[Pane]]:
        return [kind for kind in cls.kinds if environment.get(kind.pane_variable)]

    def _not_found(self, wake: Wake) -> Unreachable:
        programs = " or ".join(kind.program for kind in self.kinds)
        if inherited := self.kinds_in(wake.environment):
            cause = f"it has the variables of a {inherited[0].program} {inherited[0].noun}, but does not run there"
        else:
            cause = f"its {' or '.join(f'{kind.program} {kind.noun}' for kind in self.kinds)} is not known"
        return Unreachable(cause, f"Start it in {programs} with: gitbus run {wake.agent} -- COMMAND")


def _is_in_background(wake: Wake) -> bool:
    """Whether the agent's process is suspended or in the background, so that typing would reach a shell.

    Without a session only suspension counts, since a launched program may itself be a shell that runs jobs.
    """
    own = ttys.of(wake.pid) if wake.pid and not wake.settings.get("pane") else None
    return bool(own and (own.is_stopped or (wake.session and not own.is_foreground)))


def _before_cursor(screen: Screen) -> str:
    return screen.rows[screen.row][: screen.column].ljust(screen.column)


def _after_cursor(screen: Screen) -> str:
    """The rest of the cursor's row, and the next row, where a draft may go on."""
    below = "".join(screen.rows[screen.row + 1 : screen.row + 2])
    return screen.rows[screen.row][screen.column :] + ("" if _BORDER.fullmatch(below) else below)


def _is_empty_prompt(screen: Screen, pane: Pane, wake: Wake) -> bool:
    before, after = _before_cursor(screen), _after_cursor(screen)
    if not (_BORDER.fullmatch(after) or (wake.empty_prompt and after.strip().startswith(wake.empty_prompt))):
        return False
    if before:
        return bool(_PROMPT.fullmatch(before))
    return not wake.draws_prompt and _reads_lines(pane.device())


def _reads_lines(device: str) -> bool:
    """Whether the program on a terminal waits for whole lines. Only then is a blank line an empty prompt."""
    terminal = os.open(device, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    try:
        modes = termios.tcgetattr(terminal)[3]
    finally:
        os.close(terminal)
    return bool(modes & termios.ICANON and modes & termios.ECHO)


def _holds_only(pane: Pane, line: str) -> bool:
    """Whether the cursor follows this line and nothing else. The line may have wrapped, inside a box."""
    with contextlib.suppress(NotNow):
        screen = pane.look()
        shown = _BORDER.sub("", "".join([*screen.rows[: screen.row], _before_cursor(screen)]))
        return shown.endswith(_BORDER.sub("", line)) and bool(_BORDER.fullmatch(_after_cursor(screen)))
    return False
