"""`volume drop`, on the admin's machine. Each step can be repeated, so a drop that was cut off is simply run again.

1. Sync, and refuse if the volume is still wanted.
2. Write and verify the archive.
3. Record the tips and the archive's hash in the registry. This is the point of no return.
4. As every machine does once it sees that: remove the volume here, and delete its branches on the remote.
"""

import os
import time

from gitbus.api.errors import NeedsAttention, Refused
from gitbus.api.volumes import Dropped, DropPreview, VolumeDrop, VolumePreview
from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.mail.returns import Returns
from gitbus.sync.exchange import sync_now
from gitbus.sync.ledger_writer import LedgerWriter
from gitbus.sync.syncer import Syncer
from gitbus_registry import drops
from gitbus_registry.drops import Drop
from gitbus_registry.state import State

from . import archives, blockers, coverage, listing
from .retention import Retention
from .rolling import require_admin

_MOST_ARCHIVES = 5


class _VolumeMoved(Exception):
    """The volume has gained commits since its archive was written."""


@VolumePreview.handler
def preview(request: VolumePreview, bus: Bus, syncer: Syncer, ledgers: LedgerWriter, returns: Returns) -> DropPreview:
    _prepare(bus, syncer, ledgers, request.volume)
    is_kept = request.volume > bus.state.dropped
    return {
        "volume": listing.present(bus, request.volume),
        "branches": len(listing.tips_of(bus, request.volume)),
        "blockers": blockers.present(blockers.find(bus, returns, request.volume)) if is_kept else [],
    }


@VolumeDrop.handler
def drop(
    request: VolumeDrop, bus: Bus, syncer: Syncer, ledgers: LedgerWriter, returns: Returns, retention: Retention
) -> Dropped:
    volume, path = request.volume, request.archive
    with retention.dropping:
        _prepare(bus, syncer, ledgers, volume)
        if volume > bus.state.dropped:
            _record(request, bus, syncer, ledgers, returns)
    retention.remove_dropped_now()
    retention.prune()
    undeleted, problem = retention.delete_on_remote()
    recorded = drops.read(bus.state, volume).archive
    if path and not (os.path.isfile(path) and archives.sha256_of(path) == recorded):
        where = f"Its archive has the SHA-256 {recorded}" if recorded else "It was dropped with no archive"
        raise Refused("already_dropped", f"Volume {volume} was dropped before, and {path} is not its archive. {where}.")
    return {"volume": listing.present(bus, volume), "undeleted": undeleted, "problem": problem}


def _prepare(bus: Bus, syncer: Syncer, ledgers: LedgerWriter, volume: int) -> None:
    """Catch up with the remote, which also settles an earlier try whose outcome was unknown, and check the request."""
    ledgers.settle()
    try:
        sync_now(syncer, insist=True)
    except NeedsAttention as problem:
        if problem.code != "branch_rejected":  # a host that is full refuses mail, and a drop is the cure
            raise
    require_admin(bus, "Dropping a volume")
    state = bus.state
    if not 1 <= volume <= state.volume:
        raise Refused("unknown_volume", f"There is no volume {volume}. See: gitbus volume list")
    if volume > state.dropped + 1:
        raise Refused("not_oldest", f"Volumes are dropped oldest first. Drop volume {state.dropped + 1} before it.")
    if volume == state.volume:
        raise Refused("current_volume", f"New mail still goes in volume {volume}. First run: gitbus volume roll")


def _record(request: VolumeDrop, bus: Bus, syncer: Syncer, ledgers: LedgerWriter, returns: Returns) -> None:
    """Write the archive, and record the drop in the registry. If the volume gains commits in between, start again."""
    volume, archive = request.volume, None

    def still_wanted() -> blockers.Wanted:
        returns.run()
        if (wanted := blockers.find(bus, returns, volume)) and not request.force:
            found = blockers.present(wanted)
            reasons = "; ".join(f"{each['message'].lower()}: {each['count']}" for each in found)
            message = f"Volume {volume} is still wanted ({reasons}). With --force it goes, and their senders are told."
            raise Refused("volume_in_use", message, blockers=found)
        return wanted

    def with_drop(state: State) -> State:
        if state.dropped >= volume:  # another admin was first
            return state
        syncer.catch_up()
        wanted, tips = still_wanted(), listing.tips_of(bus, volume)
        if archive and archive.tips != tips:
            raise _VolumeMoved
        messages = index.volumes.sizes(bus.index).get(volume, (0,))[0]
        facts = tips, coverage.last_commits(bus, volume), blockers.by_sender(bus, wanted)
        return drops.recorded(state, Drop(volume, int(time.time()), messages, archive and archive.sha256, *facts))

    if request.archive:
        archives.check_place(bus, volume, request.archive)
        still_wanted()  # before the slow part
    for _ in range(_MOST_ARCHIVES):
        archive = archives.write(bus, volume, request.archive) if request.archive else None
        try:
            return ledgers.change_registry(f"Drop volume {volume}", with_drop)
        except _VolumeMoved:
            continue
    raise Refused("contended", f"Machines keep adding to volume {volume}, so nothing was dropped. Try again later.")
