"""What every machine does about a drop, once the registry records it.

In one batch it deletes the volume's rows, writes again what of its own the drop left out, and tells senders what a
forced drop took. Then it deletes the branches. A crash in between repeats the batch, which adds nothing twice.
Pruning the objects, and deleting the branches on the remote, can wait.
"""

import logging
import threading
import time

from gitbus.format import branches
from gitbus.log.bus import Bus
from gitbus.log.events import LEASES_CHANGED
from gitbus.store import pruning
from gitbus.store.repository import HEADS
from gitbus.sync.candidates import CANDIDATES
from gitbus.sync.syncer import Syncer
from gitbus.sync.transport.failures import Unreachable
from gitbus.sync.transport.remote import TRACKING
from gitbus_registry import drops

from . import rewriting

logger = logging.getLogger(__name__)
# In the repository's configuration: the last volume that has been removed here, and whether its objects remain.
_REMOVED, _UNPRUNED = "gitbus.removedVolume", "gitbus.unpruned"
# A stale clone or a restored backup can put dropped branches back on the remote.
_LOOK_AGAIN_S = 3600.0


class Retention:
    def __init__(self, bus: Bus, syncer: Syncer) -> None:
        self._bus = bus
        self._syncer = syncer
        self.dropping = threading.Lock()  # held by a drop, since two would write one archive
        self._removed = int(bus.repository.setting(_REMOVED) or 0)
        self._begun = bus.state.dropped  # the last volume whose removal has begun, here or in an earlier process
        self._is_unpruned = bus.repository.setting(_UNPRUNED) == "true"
        # A command that has learned of no drop has no cause to look.
        self._look_at = 0.0 if syncer.mode.is_daemon else float("inf")

    def remove_dropped(self, theirs: dict[str, str]) -> None:
        """Take the dropped volumes out of the index and the refs. The caller holds the remote."""
        bus = self._bus
        state = bus.state
        with bus.lock:
            refs = self._refs_of_dropped()
            if not refs and self._removed == state.dropped:
                return
            local = {branches.volume_of(name) for name in bus.branches}
            news = range(self._removed + 1, state.dropped + 1)
            records = [drops.read(state, v) for v in range(1, state.dropped + 1) if v in local or v in news]
            # A removal that was cut off may have taken with it the record of what had been pushed.
            may_have_left = self._syncer.health.push_in_doubt or self._begun > self._removed
            self._begun = state.dropped
            with bus.batch() as batch:
                # An index that has just been rebuilt does not know what had reached the remote, which has now lost it.
                for name, tip in theirs.items():
                    if (channel := branches.channel_of(name)) and branches.is_dropped(channel, state.dropped):
                        batch.indexer.mark_synced(channel, [tip])
                left_out = rewriting.collect(bus, records, may_have_left)
                batch.indexer.drop_volumes(state.dropped)
                rewriting.write_again(bus, batch, left_out)
                rewriting.tell_senders(bus, batch, [record for record in records if record.volume in news])
            bus.forget_branches(lambda name: branches.is_dropped(name, state.dropped))
            if refs:  # a new machine has none, and nothing to prune
                self._note_unpruned(True)
                bus.repository.delete_refs(refs)
            bus.repository.configure({_REMOVED: str(state.dropped)})
            self._removed, self._look_at = state.dropped, 0.0
        bus.events.publish([LEASES_CHANGED])

    def prune(self) -> None:
        """Remove what is left of dropped volumes from the repository's objects and the index's file."""
        bus = self._bus
        if not self._is_unpruned:
            return
        with bus.repository.packing:
            with bus.lock:  # so not in the middle of a removal
                removed = self._removed if self._is_unpruned else 0
            if removed and removed == bus.state.dropped:
                bus.index.shrink()
                with pruning.pruning(bus.repository, self._syncer.access.exclusive, lambda: bus.lock):
                    bus.has_empty_tree = False
                    self._syncer.refusals.forget_merges()
                    if self._removed == removed:  # otherwise a later drop needs another round
                        self._note_unpruned(False)

    def tend_remote(self, now: bool = False) -> None:
        """Delete dropped branches on the remote, if it is time to look for them."""
        if (now or time.monotonic() >= self._look_at) and (problem := self.delete_on_remote()[1]):
            logger.warning("could not delete the branches of a dropped volume: %s", problem)

    def delete_on_remote(self) -> tuple[int, str | None]:
        """Delete the remote's branches of dropped volumes. Returns how many are left, and why."""
        syncer, left = self._syncer, []
        if not self._bus.state.dropped:
            return 0, None
        try:
            with syncer.access.exclusive():
                self._look_at = time.monotonic() + _LOOK_AGAIN_S
                # One goes first, since a push that is refused is then tried branch by branch.
                left = self.on_remote()
                for some in (left[:1], left[1:]):
                    answers = syncer.push(dict.fromkeys(some)) if some else {}
                    left = [name for name in left if name not in answers or answers[name].result != "taken"]
                    for answer in (answer for answer in answers.values() if answer.result != "taken"):
                        return len(left), answer.reason or "its registry has changed meanwhile"
        except Unreachable as error:
            return len(left), str(error)
        return 0, None

    def on_remote(self) -> list[str]:
        """List the remote's branches of dropped volumes, which are never fetched. Raises Unreachable."""
        bus, remote = self._bus, self._syncer.remote
        if not (remote and bus.state.dropped and bus.is_member) or bus.is_narrow:
            return []
        return [name for name in remote.list_branches() if branches.is_dropped(name, bus.state.dropped)]

    def _note_unpruned(self, is_unpruned: bool) -> None:
        self._bus.repository.configure({_UNPRUNED: str(is_unpruned).lower()})
        self._is_unpruned = is_unpruned

    def _refs_of_dropped(self) -> list[str]:
        repository, dropped = self._bus.repository, self._bus.state.dropped
        found = ((folder, name) for folder in (HEADS, TRACKING, CANDIDATES) for name in repository.refs(folder))
        return [folder + name for folder, name in found if branches.is_dropped(name, dropped)]
