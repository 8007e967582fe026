"""Reconciles the index with git: at start, after a failed write, and when a ref was moved from outside."""

import logging

from gitbus.api.errors import Refused
from gitbus.format import branches
from gitbus.format.branches import REGISTRY
from gitbus.store.repository import HEADS
from gitbus.trust.ledger import Ledger

from . import behind, index, intake, leases, ledgers
from .index.branches import NO_BRANCH, Branch
from .replica import Replica

logger = logging.getLogger(__name__)


def load(bus: Replica) -> None:
    generation, bus.clock = bus.generation, max(index.branches.clock(bus.index), bus.clock)
    indexed, unfinished = index.branches.load(bus.index), index.branches.catching_up(bus.index)
    on_disk = bus.repository.refs(HEADS)
    differing = {
        name
        for name in indexed.keys() | on_disk.keys()
        if indexed.get(name, NO_BRANCH).ref != on_disk.get(name) or name in unfinished
    }
    heads = (head for name in differing for head in indexed.get(name, NO_BRANCH).heads)
    if not all(bus.repository.size(head, "commit") for head in heads):
        logger.warning("rebuilding the index: it lists commits that the repository lacks")
        return bus.index.rebuild()

    bus.branches = {
        name: Branch(indexed.get(name, NO_BRANCH).heads, on_disk.get(name))
        for name in filter(branches.is_channel, indexed.keys() | on_disk.keys())
    }
    bus.leases_tips = {name: ref for name, (_, ref) in indexed.items() if ref and branches.is_leases(name)}
    bus.closed_ledgers = index.leases.closed(bus.index)
    _load_registry(bus, indexed.get(REGISTRY, NO_BRANCH).ref, on_disk.get(REGISTRY))
    if bus.generation == generation:  # otherwise an ended key has just caused a rebuild
        behind.note(bus, filter(branches.is_channel, differing))
        if bus.behind and bus.may_stay_behind:
            behind.follow_clocks(bus)
        else:
            finish(bus)


def finish(bus: Replica) -> None:
    """Index the channels that are behind, and then the `leases` ledgers."""
    behind.catch_up(bus)
    intake.settle_pending(bus)
    on_disk = bus.repository.refs(HEADS)
    for name in sorted(filter(branches.is_leases, on_disk.keys() | bus.leases_tips.keys()), key=branches.split):
        if disk_tip := on_disk.get(name):
            leases.advance(bus, name, disk_tip)
        if (tip := bus.leases_tips.get(name)) and tip != disk_tip:
            logger.warning("%s was moved back from outside; restoring it", name)
            bus.repository.set_ref(HEADS + name, tip)


def _load_registry(bus: Replica, indexed_tip: str | None, disk_tip: str | None) -> None:
    ledger = Ledger(bus.repository, bus.id)
    ledger.records, ledger.tip = index.branches.registry_records(bus.index), indexed_tip
    found = ledger.examine(disk_tip) if disk_tip else {}
    if disk_tip and ledger.continues(disk_tip, found) and {**ledger.records, **found}[disk_tip].heads:
        ledgers.adopt(bus, ledger, disk_tip, found)
    elif indexed_tip:
        logger.warning("registry was moved back from outside; restoring it")
        ledgers.adopt(bus, ledger, indexed_tip, {})
    else:
        raise Refused(
            "bad_registry",
            f"The registry branch in {bus.repository.path} is missing, forked or another bus's. "
            "Restore it from the remote or a backup.",
        )
