"""Drives a kitty window, through kitty's remote control."""

import json
import re

from . import NotNow, WakeError, process, ttys
from .panes import Pane, Screen, Unreachable
from .typist import Typist

# What --add-cursor appends: whether the cursor is visible, its row and column from 1, and then its shape.
_CURSOR = re.compile(r"\x1b\[\?25[hl]\x1b\[(\d+);(\d+)H")
# A row that wrapped ends in a carriage return. Any other ends in a newline, which may follow one.
_ROW_END = re.compile(r"\r?\n|\r")
_TURN_ON = (
    "Put these two lines in kitty.conf, and start kitty again: "
    "`allow_remote_control socket-only` and `listen_on unix:~/.kitty-control`"
)


class KittyWindow(Pane):
    program, noun = "kitty", "window"
    pane_variable, socket_variable = "KITTY_WINDOW_ID", "KITTY_LISTEN_ON"

    @classmethod
    def problem_with(cls, target: str, socket: str) -> str | None:
        if not (target.isascii() and target.isdecimal()):
            return f"A kitty window is named by its number, as in $KITTY_WINDOW_ID. Not: {target[:40]!r}"
        if not socket:
            return f"KITTY_LISTEN_ON is not set. Run this inside that kitty, with its remote control on. {_TURN_ON}"
        return None

    def device(self) -> str:
        windows = (window for top in json.loads(self._kitty("ls")) for tab in top["tabs"] for window in tab["windows"])
        # Only an exact id gets past here. `--match` would also take an expression that fits several windows.
        if not (window := next((window for window in windows if str(window["id"]) == self.target), None)):
            raise self.gone("kitty has no window with that id")
        if not (tty := ttys.of(window["pid"])):
            raise self.gone("its program has exited")
        return tty.device

    def look(self) -> Screen:
        shown = self._text("screen")
        # kitty gives the rows that are in view, but the cursor of the unscrolled screen.
        if not self._text("all").endswith(shown):
            raise NotNow(f"{self} is scrolled, or changing")
        if not (cursor := _CURSOR.search(shown)):
            raise WakeError(f"kitty did not say where the cursor of {self} is")
        row, column = int(cursor[1]) - 1, int(cursor[2]) - 1
        rows = _ROW_END.split(shown[: cursor.start()])
        return Screen(rows + [""] * (row + 1 - len(rows)), row, column)

    def type(self, text: str) -> None:
        self._kitty("send-text", f"--match=id:{self.target}", "--", text.replace("\\", "\\\\"))

    def press_enter(self) -> None:
        self._kitty("send-text", f"--match=id:{self.target}", r"\r")

    def _text(self, extent: str) -> str:
        options = (f"--match=id:{self.target}", f"--extent={extent}", "--add-cursor", "--add-wrap-markers")
        return self._kitty("get-text", *options)

    def _kitty(self, *words: str) -> str:
        if not self.socket or self.socket.startswith("fd:"):  # a descriptor is of use only inside the window
            raise Unreachable("kitty's remote control is off, or has no socket", _TURN_ON)
        try:
            return process.run_for(self.wake, ["kitty", "@", f"--to={self.socket}", "--use-password=never", *words])
        except WakeError as error:
            if "Remote control is" in str(error):
                raise Unreachable("kitty refuses remote control without a password", _TURN_ON) from None
            raise self.gone(str(error).splitlines()[-1]) from None


class KittyAdapter(Typist):
    kinds = (KittyWindow,)
