"""Types a wake into whichever terminal the agent turns out to be in."""

from .kitty import KittyWindow
from .panes import Pane
from .tmux import TmuxPane
from .typist import Typist

NAME = "terminal"
# By the name of its adapter. One that can run inside another comes first.
KINDS: dict[str, type[Pane]] = {kind.program: kind for kind in (TmuxPane, KittyWindow)}
# What tells a program which pane it is in. A process that runs elsewhere must not pass them on.
VARIABLES = tuple(name for kind in KINDS.values() for name in (kind.pane_variable, kind.socket_variable))


def kind_of(adapter: str | None) -> type[Pane]:
    """The kind of pane that goes with this choice of adapter. It is tmux's, unless another terminal is named."""
    return KINDS.get((adapter or "").lower(), TmuxPane)


class TerminalAdapter(Typist):
    kinds = tuple(KINDS.values())
