"""Drives a tmux pane."""

from collections.abc import Mapping

from . import NotNow, WakeError, process
from .panes import Pane, Screen
from .typist import Typist


class TmuxPane(Pane):
    program, noun = "tmux", "pane"
    pane_variable, socket_variable = "TMUX_PANE", "TMUX"

    @classmethod
    def socket_in(cls, environment: Mapping[str, str]) -> str:
        return super().socket_in(environment).rsplit(",", 2)[0]

    def device(self) -> str:
        return self._capture("#{pane_tty}")[1]

    def look(self) -> Screen:
        rows, status = self._capture("#{cursor_x} #{cursor_y} #{pane_in_mode}")
        column, row, in_mode = map(int, status.split())
        if in_mode:
            raise NotNow(f"{self} is being scrolled")
        return Screen(rows, row, column)

    def type(self, text: str) -> None:
        self._tmux("send-keys", "-t", self.target, "-l", text)

    def press_enter(self) -> None:
        self._tmux("send-keys", "-t", self.target, "Enter")

    def _capture(self, fields: str) -> tuple[list[str], str]:
        """Its rows, and these fields as of the same moment. `display` alone succeeds for a pane that does not exist."""
        where = ("-p", "-t", self.target)
        output = self._tmux("capture-pane", *where, ";", "display", *where, f"#{{pane_dead}} {fields}")
        *rows, last = output.removesuffix("\n").split("\n")
        dead, _, status = last.partition(" ")
        if dead == "1":
            raise self.gone("its program has exited")
        return rows, status

    def _tmux(self, *words: str) -> str:
        try:
            return process.run_for(self.wake, ["tmux", "-u", *(["-S", self.socket] if self.socket else []), *words])
        except WakeError as error:
            raise self.gone(str(error)) from None


class TmuxAdapter(Typist):
    kinds = (TmuxPane,)
