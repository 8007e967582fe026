"""Keeps track of *candidates*: ledger commits that are stored here, and may or may not have reached the remote.

A candidate is pushed again until the remote takes it or moves on. Meanwhile, keys that it ends sign nothing.
Only this module changes `Bus.ending_keys`, the list of those.
"""

from gitbus.format import objects
from gitbus.format.branches import REGISTRY, is_ledger
from gitbus.log.bus import Bus

CANDIDATES = "refs/gitbus/candidates/"


def propose(bus: Bus, ledger: str, commit: str) -> None:
    bus.repository.set_ref(CANDIDATES + ledger, commit)


def unsettled(bus: Bus) -> dict[str, str]:
    return {name: commit for name in bus.ledger_tips() if (commit := bus.repository.ref(CANDIDATES + name))}


def drop(bus: Bus, ledger: str, commit: str) -> None:
    if is_ledger(ledger) and bus.repository.ref(CANDIDATES + ledger) == commit:
        bus.repository.delete_ref(CANDIDATES + ledger)
        guard_keys(bus)


def settle(bus: Bus, ledger: str) -> None:
    """Drop the candidate if the ledger has moved, since it is then either in the ledger or has lost."""
    commit = bus.repository.ref(CANDIDATES + ledger)
    if commit and next(iter(bus.repository.parents(commit)), None) != bus.ledger_tips()[ledger]:
        drop(bus, ledger, commit)


def stop_signing(bus: Bus, public: str) -> None:
    """Stop a key from signing while a change that ends it is being decided. The next `guard_keys` undoes this."""
    with bus.lock:
        bus.ending_keys = {*bus.ending_keys, public}


def guard_keys(bus: Bus) -> None:
    """Stop the keys that a registry candidate would end from signing, and let all others sign."""
    commit, ending = bus.repository.ref(CANDIDATES + REGISTRY), set()
    if commit:
        state = bus.registry.rules.load(objects.tree_and_text(bus.registry.raw(commit))[0])
        ending = {public for public, (_, key) in state.keys.items() if key.ended}
    bus.ending_keys = ending
