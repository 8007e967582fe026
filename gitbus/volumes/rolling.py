"""`volume roll`: from now on, new commits go on the branches of the next volume."""

from dataclasses import replace

from gitbus.api.errors import Refused
from gitbus.api.volumes import VolumeRoll, VolumeView
from gitbus.format import branches, leases
from gitbus.format.leases import Change
from gitbus.log.bus import Bus
from gitbus.sync.ledger_writer import LedgerWriter
from gitbus.sync.syncer import Syncer
from gitbus.sync.transport.failures import Unreachable
from gitbus.sync.transport.remote import Remote
from gitbus_registry.state import State

from . import listing


@VolumeRoll.handler
def roll(request: VolumeRoll, bus: Bus, syncer: Syncer, ledgers: LedgerWriter) -> VolumeView:
    """First close the old ledger to path leases, then change the registry. Stopping in between does no harm."""
    if failure := syncer.try_fetch(None):
        raise failure.as_error(syncer.shown_remote, "Nothing changed.")
    require_admin(bus, "Rolling to a new volume")
    old = bus.state.volume
    if syncer.remote:
        _check_names_are_free(syncer.remote, old + 1)

    def close() -> tuple[str, Change] | None:
        is_open = old > bus.state.dropped and branches.in_volume(old, branches.LEASES) not in bus.closed_ledgers
        return (f"Close volume {old} to path leases", Change(leases.CLOSE, volume=old)) if is_open else None

    def start_next(state: State) -> State:
        """Raise the volume's number, unless another admin has just done so."""
        return state.put(replace(state.policy, volume=old + 1)) if state.volume == old else state

    ledgers.change_leases(close)
    ledgers.change_registry(f"Roll to volume {old + 1}", start_next)
    return listing.present(bus, bus.state.volume)


def require_admin(bus: Bus, doing: str) -> None:
    bus.require_member()
    bus.state.policy.require_format(2, doing)
    if not bus.machine.admin:
        admins = ", ".join(name for name, machine in bus.state.machines_by_name.items() if machine.admin)
        raise Refused("not_allowed", f"{doing} needs an admin machine. Run it on: {admins}.")


def _check_names_are_free(remote: Remote, volume: int) -> None:
    """Refuse if the remote has a branch of someone else's where the volume's would go.

    In a shared repository, a branch named `v2` would make git refuse all of that volume's mail.
    """
    stem = branches.in_volume(volume, "")
    try:
        names = remote.list_branches()
    except Unreachable as error:
        raise error.as_error(remote.shown, "Nothing changed.") from None
    for name in names:
        if f"{name}/".startswith(stem) and branches.volume_of(name) != volume:
            raise Refused(
                "branch_in_the_way",
                f"{remote.shown} has the branch {remote.prefix}{name}, where volume {volume} would go. Rename it.",
            )
