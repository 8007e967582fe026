"""Wakes any runtime by typing a fixed line into its tmux pane, but only at a prompt that is seen to be empty.

Anything else may be a person's draft, or a question that a keystroke would answer.
"""

import os
import re
import termios
import time
from typing import NamedTuple

from . import NotNow, Wake, WakeError, process

# One word that ends in a prompt's sign, perhaps inside a box.
_PROMPT = re.compile(r"[\s\u2502]*\S*[>$%#*\u276f\u203a\u00bb]\s+")
_BORDER = re.compile(r"[\s\u2500-\u259f]*")
# An Enter that follows at once is taken for part of a paste.
_PAUSE_S = 0.5


class _View(NamedTuple):
    before: str  # the cursor's line up to the cursor
    after: str
    above: list[str]
    device: str


class TmuxAdapter:
    def wake(self, wake: Wake) -> None:
        pane = _Pane(wake)
        view = pane.look()
        if not _is_empty_prompt(view, wake):
            raise NotNow(f"the prompt in tmux pane {pane.target} is not empty")
        pane.tmux("send-keys", "-t", pane.target, "-l", wake.text)
        time.sleep(_PAUSE_S)
        deadline = time.monotonic() + wake.timeout_s / 2
        while not _holds_only(pane.look(), view.before, wake.text):
            if time.monotonic() > deadline:
                raise WakeError(f"tmux pane {pane.target} changed while the line was typed, so it was not submitted")
            time.sleep(0.1)
        pane.tmux("send-keys", "-t", pane.target, "Enter")


class _Pane:
    def __init__(self, wake: Wake) -> None:
        self._wake = wake
        self.target = wake.settings.get("pane") or wake.environment.get("TMUX_PANE", "")
        self._socket = wake.settings.get("socket") or wake.environment.get("TMUX", "").rsplit(",", 2)[0]
        if not self.target:
            raise WakeError(f"its tmux pane is not known. Start it in tmux with: gitbus run {wake.agent} -- COMMAND")

    def tmux(self, *words: str) -> str:
        return process.run_for(self._wake, ["tmux", "-u", *(["-S", self._socket] if self._socket else []), *words])

    def look(self) -> _View:
        where = "#{cursor_x} #{cursor_y} #{pane_in_mode} #{pane_dead} #{pane_tty}"
        output = self.tmux("capture-pane", "-p", "-t", self.target, ";", "display", "-p", "-t", self.target, where)
        *lines, status = output.removesuffix("\n").split("\n")
        *numbers, device = status.split(" ")
        column, row, in_mode, dead = map(int, numbers)
        if dead:
            raise WakeError(f"the program in tmux pane {self.target} has exited")
        if in_mode:
            raise NotNow(f"tmux pane {self.target} is being scrolled")
        below = lines[row + 1] if row + 1 < len(lines) and not _BORDER.fullmatch(lines[row + 1]) else ""
        return _View(lines[row][:column].ljust(column), lines[row][column:] + below, lines[:row], device)


def _is_empty_prompt(view: _View, wake: Wake) -> bool:
    if not (_BORDER.fullmatch(view.after) or (wake.empty_prompt and view.after.strip().startswith(wake.empty_prompt))):
        return False
    if view.before:
        return bool(_PROMPT.fullmatch(view.before))
    # A runtime that draws its own prompt reads whole lines only while it is starting.
    return not (wake.empty_prompt and wake.program) and _reads_lines(view.device)


def _reads_lines(device: str) -> bool:
    """A blank line is an empty prompt only in a program that waits for whole lines, not for single keys."""
    terminal = os.open(device, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    try:
        modes = termios.tcgetattr(terminal)[3]
    finally:
        os.close(terminal)
    return bool(modes & termios.ICANON and modes & termios.ECHO)


def _holds_only(view: _View, prompt: str, text: str) -> bool:
    """The line may have wrapped, inside a box."""
    shown = _BORDER.sub("", "".join([*view.above, view.before]))
    return shown.endswith(_BORDER.sub("", prompt + text)) and bool(_BORDER.fullmatch(view.after))
