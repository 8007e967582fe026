"""One machine's share of the pushes and fetches that a host allows. It reads no clock: the caller supplies the time.

Machines cannot ask each other what they have spent, so each keeps to an equal share.
"""

import math
import random
from typing import NamedTuple

from gitbus_registry.state import State

# GitHub's "Repository limits" recommends at most 6 pushes a minute and 15 reads a second for one repository.
HOST_PUSHES_PER_MINUTE = {"github.com": 6, "ssh.github.com": 6}
# Half of those reads, which leaves room for commands and for people. It is also within GitLab's 600 SSH reads a minute.
FETCHES_PER_MINUTE = 450
# A budget holds on average over any stretch of this length.
_WINDOW_S = 600
_LARGEST_BURST = 10
# Machines that ran out together should not come back together, since all but one would lose a race.
_MOST_JITTER = 0.1


class Share(NamedTuple):
    """After a quiet spell, `burst` calls may go at once. Each is earned back in `gap_s`."""

    burst: int
    gap_s: float


UNLIMITED = Share(1, 0.0)


def _share(per_minute: int, state: State) -> Share:
    """Divide a budget so that a full burst, and all that is earned in the window after it, fit within the window."""
    calls = per_minute * _WINDOW_S / 60 / max(len(state.machines_by_name), 1)
    if calls < 2:
        return Share(1, _WINDOW_S / calls)
    burst = min(math.ceil(calls / 4) + 1, _LARGEST_BURST)
    return Share(burst, _WINDOW_S / (math.floor(calls) - burst + 1))


def push_share(state: State, host: str) -> Share:
    per_minute = state.policy["pushes-per-minute"] or HOST_PUSHES_PER_MINUTE.get(host)
    return _share(per_minute, state) if per_minute else UNLIMITED


def fetch_share(state: State, is_hub: bool) -> Share:
    return UNLIMITED if is_hub else _share(FETCHES_PER_MINUTE, state)


class Bucket:
    """A token bucket. The share is passed to each call, because it changes as machines come and go."""

    def __init__(self) -> None:
        self._spent = 0.0  # tokens that were missing at the last call
        self._at = float("-inf")

    def ready_at(self, share: Share) -> float:
        """Return when the next call may go."""
        missing = min(self._spent, share.burst + _MOST_JITTER)
        return self._at + (missing + 1 - share.burst) * share.gap_s

    def spend(self, share: Share, now: float) -> None:
        """Record a call. One that a user asked for may find the bucket empty, and leaves no debt."""
        missing = max(self._spent - (now - self._at) / share.gap_s, 0) if share.gap_s else 0
        self._spent, self._at = min(missing + 1, share.burst), now
        if self._spent > share.burst - 1:
            self._spent += random.uniform(0, _MOST_JITTER)
