"""A machine near the remote would win every race for a ledger, and never know. So a run of wins earns a pause."""

from collections.abc import Callable

_LONGEST_PAUSE_S = 3.0


def growing(pauses: int) -> int:
    return 4 * pauses


def mostly_short(pauses: int) -> int:
    """2, 4, 2, 8, 2, 4, 2, 16: a distant rival gets its long gap in time, and a lone writer loses little."""
    return 2 * (pauses & -pauses)


class Turns:
    def __init__(self, run: int, gap: int, length: Callable[[int], int]) -> None:
        """Pause after every `run` wins that came within `gap` of each other. `length` gives the nth pause.

        Both are multiples of the time that a win takes.
        """
        self._run = run
        self._gap = gap
        self._length = length
        self._last_win = ""
        self._wins = 0
        self._paused_until = self._won_at = 0.0

    def wait_s(self, now: float) -> float:
        return max(0, self._paused_until - now)

    def won(self, parent: str | None, commit: str, started: float, now: float) -> None:
        took_s = now - started
        in_a_run = parent == self._last_win and started - max(self._won_at, self._paused_until) < self._gap * took_s
        self._wins = self._wins + 1 if in_a_run else 1
        self._last_win, self._won_at = commit, now
        if self._wins % self._run == 0:
            self._paused_until = now + min(self._length(self._wins // self._run) * took_s, _LONGEST_PAUSE_S)
