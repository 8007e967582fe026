"""Shows a machine's side of a forked registry to the admins, who may hold only the remote's side.

The side waits in a lane of that machine's, which nothing but `repair` and `audit` reads.
"""

import contextlib

from gitbus.format import branches
from gitbus.format.branches import REGISTRY

from .remote import Unreachable
from .syncer import Syncer

# Two parts, like a channel, so that a hub lets the lane be deleted.
_SIDE = f"fork/{REGISTRY}"


class Forks:
    def __init__(self, syncer: Syncer) -> None:
        self._syncer = syncer
        self._bus = syncer.bus
        self._refused: list[tuple[object, str | None]] = []

    def share_our_side(self) -> None:
        """Push it while the fork lasts, and delete it afterwards."""
        syncer, lane = self._syncer, branches.lane(self._bus.machine.name, _SIDE)
        if REGISTRY not in syncer.forks and lane not in syncer.theirs:
            return
        with syncer.exclusive(), contextlib.suppress(Unreachable):  # the next fetch brings us back
            wanted = self._bus.registry.tip if REGISTRY in syncer.forks else None
            attempt = (syncer.remote, wanted)
            if syncer.theirs.get(lane) == wanted or attempt in self._refused:
                return
            if syncer.push({lane: wanted})[lane].result != "taken":
                self._refused.append(attempt)
                syncer.health.set_rejected(lane, None)

    def other_side(self) -> str | None:
        """A tip that our registry lacks: the remote's, or one that another machine has shared."""
        shared = (
            tip for name, tip in self._syncer.theirs.items() if name.split("/", 2)[::2] == [branches.LANES, _SIDE]
        )
        unknown = (tip for tip in shared if tip not in self._bus.registry.records)
        return self._syncer.forks.get(REGISTRY) or next(unknown, None)
