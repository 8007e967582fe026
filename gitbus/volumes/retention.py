"""Removes a volume from this machine, once the registry records its drop.

1. In one batch: delete the volume's index rows, write again this machine's mail that the drop left out, and tell
   senders what a forced drop took.
2. Delete the volume's refs. After a crash before this, step 1 is repeated, and adds nothing twice.
3. Later, and in either order: prune its objects, and delete its branches on the remote.
"""

import logging
import threading
import time

from gitbus.format import branches
from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.log.events import LEASES_CHANGED
from gitbus.store import pruning
from gitbus.store.repository import HEADS
from gitbus.sync import candidates
from gitbus.sync.candidates import CANDIDATES
from gitbus.sync.syncer import Syncer
from gitbus.sync.transport.failures import Unreachable
from gitbus.sync.transport.remote import TRACKING, Answer
from gitbus_registry import drops

from . import notices, rewriting

logger = logging.getLogger(__name__)
# In the repository's configuration: the last volume that has been removed here, and whether its objects remain.
_REMOVED, _UNPRUNED = "gitbus.removedVolume", "gitbus.unpruned"
# A stale clone or a restored backup can put dropped branches back on the remote.
_LOOK_AGAIN_S = 3600.0
# Time for another machine's deletion of the same branches to finish.
_RIVAL_S = 1.0


class Retention:
    def __init__(self, bus: Bus, syncer: Syncer) -> None:
        self._bus = bus
        self._syncer = syncer
        self.dropping = threading.Lock()  # held by a drop, since two would write one archive
        self._removed = int(bus.repository.setting(_REMOVED) or 0)
        self._begun = bus.state.dropped  # the last volume whose removal has begun, here or in an earlier process
        self._checked = 0  # the last dropped volume of which this process has made sure that nothing is left
        self._is_unpruned = bus.repository.setting(_UNPRUNED) == "true"
        # When to look for dropped branches on the remote. A command looks only if it has just removed a volume.
        self._look_at = 0.0 if syncer.mode.is_daemon else float("inf")

    def remove_dropped(self, theirs: dict[str, str]) -> None:
        """Remove any volume that has been dropped since the last call. The caller holds the remote.

        `theirs` are the remote's tips as they were before the drop.
        """
        bus = self._bus
        if (dropped := bus.state.dropped) != self._checked and bus.is_member:
            candidates.guard_keys(bus)  # a change that was about to end a key has lost to the drop
            self._remove(theirs)
            self._checked = dropped
            self._syncer.forget_dropped_branches()

    def remove_dropped_now(self) -> None:
        """As `remove_dropped`, for a caller that does not hold the remote."""
        if self._bus.state.dropped != self._checked:
            with self._syncer.access.exclusive():
                self.remove_dropped(self._syncer.theirs)

    def _remove(self, theirs: dict[str, str]) -> None:
        """Take the dropped volumes out of the index and the refs: steps 1 and 2."""
        bus = self._bus
        state = bus.state
        with bus.lock:
            refs = self._refs_of_dropped()
            if not refs and self._removed == state.dropped:
                return
            on_remote = branches.channel_tips(theirs)
            local = {branches.volume_of(name) for name in bus.branches}
            news = range(self._removed + 1, state.dropped + 1)
            records = [drops.read(state, v) for v in range(1, state.dropped + 1) if v in local or v in news]
            # A removal that was cut off may have taken with it the record of what had been pushed.
            may_have_left = self._syncer.health.push_in_doubt or self._begun > self._removed
            self._begun = state.dropped
            with bus.batch() as batch:
                # A rebuilt index learns what was pushed from a fetch, and no fetch will bring these branches again.
                for channel, tip in on_remote:
                    if branches.is_dropped(channel, state.dropped):
                        batch.indexer.mark_synced(channel, [tip])
                left_out = rewriting.collect(bus, records, may_have_left)
                batch.indexer.drop_volumes(state.dropped)
                rewriting.write_again(bus, batch, left_out)
                notices.tell_of_unfinished(bus, batch, [record for record in records if record.volume in news])
            bus.forget_branches(lambda name: branches.is_dropped(name, state.dropped))
            if refs:  # a new machine has none, and nothing to prune
                self._note_unpruned(True)
                bus.repository.delete_refs(refs)
        # It takes a retry across a roll, so this is rare. A rebuild is slow, so mail carries on meanwhile.
        if index.volumes.hides_a_last_copy(bus.index):
            logger.warning("rebuilding the index: a dropped message has a copy in a later volume")
            bus.rebuild_aside(on_remote)
        with bus.lock:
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
        """Delete the remote's branches of dropped volumes. Returns how many are left, and why.

        Every machine does this as it hears of a drop. So after a failure, look again: another may have been first.
        """
        left: list[str] = []
        if not self._bus.state.dropped:
            return 0, None
        try:
            with self._syncer.access.exclusive():
                self._look_at = time.monotonic() + _LOOK_AGAIN_S
                left = self.on_remote()
                while failure := self._push_deletions(left):
                    before, left = left, self.on_remote()
                    if failure.result == "raced" and len(left) >= len(before):  # the other may still be at work
                        time.sleep(_RIVAL_S)
                        left = self.on_remote()
                    if len(left) >= len(before):
                        return len(left), failure.reason or "its registry has changed meanwhile"
        except Unreachable as error:
            return len(left), str(error)
        return 0, None

    def _push_deletions(self, names: list[str]) -> Answer | None:
        """Delete these branches on the remote, and return its answer for the first that it did not delete."""
        # Try one alone first. If the host forbids deletions, a push of all would be retried branch by branch.
        for some in filter(None, (names[:1], names[1:])):
            for answer in self._syncer.push(dict.fromkeys(some)).values():
                if answer.result != "taken":
                    return answer
        return None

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
