"""Recognises a remote that holds another bus, and undoes a fetch from one."""

from collections.abc import Mapping

from gitbus.api.errors import Refused
from gitbus.format import order
from gitbus.format.branches import REGISTRY
from gitbus.log.bus import Bus
from gitbus.store.refs import Move
from gitbus.trust.ledger import Ledger

from .transport.remote import TRACKING


def is_in(bus: Bus, tips: Mapping[str, str]) -> bool:
    """Whether these branches are another bus's: their registry begins with its first commit, and not with ours.

    A registry that was replaced by something that is no bus is a fork, which `repair` mends.
    """
    tip, repository = tips.get(REGISTRY), bus.repository
    if not tip or ((known := bus.registry.records.get(tip)) and known.heads) or repository.contains(tip, bus.id):
        return False
    history = order.parents_first([tip], repository.parents, lambda _: False)
    return any(_begins_a_bus(bus, commit) for commit in history if not repository.parents(commit))


def _begins_a_bus(bus: Bus, commit: str) -> bool:
    try:
        return bool(Ledger(bus.repository, commit).examine(commit)[commit].heads)
    except Refused:  # one of a newer format
        return True


def undo_fetch(bus: Bus, before: Mapping[str, str]) -> None:
    """Put the tracking refs back. The registry goes last, so that after a crash `is_in` is still true."""
    repository, fetched = bus.repository, bus.repository.refs(TRACKING)
    changed = {name for name, _ in fetched.items() ^ before.items()}
    for names in (changed - {REGISTRY}, changed & {REGISTRY}):
        for name in names - before.keys():
            repository.delete_ref(TRACKING + name)
        moves = {TRACKING + name: Move(fetched.get(name), before[name]) for name in names & before.keys()}
        with repository.moving_refs(moves):
            pass
