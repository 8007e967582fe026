"""Advancing a local ledger, and what follows when the registry changes."""

import logging
from collections.abc import Mapping
from pathlib import Path

from gitbus.format import Invalid, order
from gitbus.format.branches import REGISTRY
from gitbus.store import durable
from gitbus.store.repository import HEADS
from gitbus.trust.ledger import Ledger, Record
from gitbus_registry.entries import Accepted
from gitbus_registry.files import ALLOWED_SIGNERS
from gitbus_registry.state import State

from . import index, leases
from .events import REGISTRY_CHANGED
from .replica import Replica

logger = logging.getLogger(__name__)


def holds(bus: Replica, branch: str, commit: str) -> bool:
    return commit in bus.registry.records if branch == REGISTRY else index.leases.has_commit(bus.index, commit, branch)


def follow(bus: Replica, branch: str, tip: str, absent_at: float = 0) -> bool:
    """Take in a ledger's commits up to `tip`. Returns False, with nothing changed, if that is a fork."""
    if holds(bus, branch, tip):
        return True
    if branch != REGISTRY:
        return leases.advance(bus, branch, tip, absent_at)
    registry = bus.registry
    found = registry.examine(tip)
    if continues := registry.continues(tip, found):
        adopt(bus, registry, tip, found)
    return continues


def adopt(bus: Replica, ledger: Ledger, tip: str, found: Mapping[str, Record]) -> None:
    with bus.lock:
        before, advanced = ledger.head, tip != ledger.tip
        if bus.repository.ref(HEADS + REGISTRY) != tip:
            bus.repository.set_ref(HEADS + REGISTRY, tip)
        with bus.index.transaction():
            ledger.adopt(tip, found)
            index.branches.save_registry_records(bus.index, found)
            if advanced:
                index.branches.save_ledger_tip(bus.index, REGISTRY, tip)
            assert ledger.head
            bus.registry, bus.registry_head, bus.state = ledger, ledger.head, ledger.state_at(ledger.head)
            _save_allowed_signers(bus)
            if advanced:
                holders = map(bus.state.agents.get, index.leases.holders(bus.index))
                index.leases.end_claims(bus.index, [agent.id for agent in holders if agent and agent.retired])
            if before and advanced and _disowns_indexed_commits(bus, ledger.state_at(before)):
                logger.warning("rebuilding the index: a key has ended without some of its commits")
                return bus.index.rebuild()
            bus.index.commit()
        bus.events.publish([REGISTRY_CHANGED])


def last_commits(bus: Replica, public: str) -> Accepted:
    """By branch, the fewest commits whose history holds everything valid that this key signed."""
    signed: dict[str, list[str]] = {}
    for branch, commit in index.commits.signed_by(bus.index, public):
        signed.setdefault(branch, []).append(commit)
    accepted = {}
    for branch, commits in signed.items():
        last: list[str] = []
        covered: set[str] = set()
        for commit in commits:
            if commit not in covered:
                last.append(commit)
                covered.update(list(order.parents_first([commit], bus.repository.parents, covered.__contains__)))
        accepted[branch] = tuple(last)
    return accepted


def _save_allowed_signers(bus: Replica) -> None:
    """So that `git log --show-signature` works in the repository with no set-up, even after it moves."""
    signers, wanted = Path(bus.repository.path, ALLOWED_SIGNERS), bus.state.allowed_signers()
    if not signers.exists() or signers.read_bytes() != wanted:
        durable.save(str(signers), wanted)
    bus.repository.configure({"gpg.ssh.allowedSignersFile": str(signers)})


def _disowns_indexed_commits(bus: Replica, before: State) -> bool:
    judge = bus.judge()
    for public, (_, key) in before.keys.items():
        if key.accepted != bus.state.keys[public][1].accepted:
            try:
                for branch, commit in index.commits.signed_by(bus.index, public):
                    judge.check_not_disowned(branch, commit, public)
            except Invalid:
                return True
            if key.ended:  # a repair changed what an ended key is good for
                return True
    return False
