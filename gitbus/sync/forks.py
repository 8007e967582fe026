"""Pushes this machine's side of a forked ledger, so that an admin who has only the remote's side can repair it.

It goes to a lane of this machine's, which only `repair` and `audit` read.
"""

import contextlib

from gitbus.format import branches
from gitbus.log import ledgers

from .syncer import Syncer
from .transport.failures import Unreachable


class Forks:
    def __init__(self, syncer: Syncer) -> None:
        self._syncer = syncer
        self._bus = syncer.bus
        self._refused: list[tuple[object, str, str | None]] = []

    def other_side(self, ledger: str) -> str | None:
        """A tip that our ledger lacks: the remote's, or one that another machine has shared."""
        shared = (tip for name, tip in self._syncer.theirs.items() if branches.forked_ledger(name) == ledger)
        unknown = (tip for tip in shared if not ledgers.holds(self._bus, ledger, tip))
        return self._syncer.forks.get(ledger) or next(unknown, None)

    def share_our_side(self) -> None:
        """Push our side of each forked ledger to its lane, and delete that lane once the fork is repaired."""
        syncer = self._syncer
        for ledger in self._bus.ledger_tips():
            lane = branches.fork_lane(self._bus.machine.name, ledger)
            if ledger not in syncer.forks and lane not in syncer.theirs:
                continue
            with syncer.access.exclusive(), contextlib.suppress(Unreachable):  # the next fetch brings us back
                wanted = self._bus.ledger_tips()[ledger] if ledger in syncer.forks else None
                attempt = (syncer.remote, lane, wanted)
                is_due = syncer.theirs.get(lane) != wanted and attempt not in self._refused
                if is_due and syncer.push({lane: wanted})[lane].result in ("raced", "rejected"):
                    self._refused.append(attempt)
                    syncer.health.set_rejected(lane, None)
