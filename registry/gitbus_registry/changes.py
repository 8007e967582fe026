"""The edits behind the registry commands. Each returns a new state, for `rules` to judge."""

from collections.abc import Callable
from dataclasses import replace
from importlib import resources
from typing import TypeVar

from . import documents, policy
from .entries import Accepted, Invite, Key, KeyHolder, Machine
from .policy import Policy
from .state import State, principal

# With the longest branch names, this many take up a third of a file, which leaves room for what a member wrote.
_MOST_LAST_COMMITS = 3000

Holder = TypeVar("Holder", bound=KeyHolder)
# Given a public key, the last commits that it signed.
LastCommits = Callable[[str], Accepted]


def first_state(machine: Machine, first_policy: Policy | None = None) -> State:
    return State({policy.PATH: documents.dump((first_policy or Policy()).document()), **_readme()}).put(machine)


def upgraded(state: State) -> State:
    """Return the state in the newest format. The README is renewed, since it says how to check signatures."""
    if state.format == policy.FORMAT:
        return state
    return State(state.given.changed(_readme()), like=state).put(replace(state.policy, format=policy.FORMAT))


def _readme() -> dict[str, bytes]:
    return {"README.md": resources.files(__package__).joinpath("bus_readme.md").read_bytes()}


def with_key(holder: Holder, public: str) -> Holder:
    return replace(holder, keys=(*holder.keys, Key(public, principal(holder))))


def without_key(holder: Holder, last_commits: LastCommits) -> Holder:
    """Return the holder with its current key ended. The commits that `last_commits` names stay valid."""
    keys = (key if key.ended else replace(key, accepted=last_commits(key.public)) for key in holder.keys)
    return replace(holder, keys=tuple(keys))


def retired(holder: Holder, last_commits: LastCommits) -> Holder:
    # Unknown fields go, so that nothing planted in them can make the entry impossible to write back.
    keys = tuple(replace(key, extra={}) for key in without_key(holder, last_commits).keys)
    return replace(holder, keys=keys, retired=True, extra={})


def _bounded(accepted: Accepted) -> Accepted:
    """Keep at most _MOST_LAST_COMMITS commits, so that the entry fits in a file. Each branch's first comes first."""
    ranked = sorted((rank, branch, commit) for branch, last in accepted.items() for rank, commit in enumerate(last))
    kept: dict[str, tuple[str, ...]] = {}
    for _, branch, commit in ranked[:_MOST_LAST_COMMITS]:
        kept[branch] = (*kept.get(branch, ()), commit)
    return kept


def revoke(state: State, machine: Machine, last_commits: LastCommits) -> State:
    """Retire a machine, with its agents and invites."""
    # The machine comes last, since pushing its agents' mail can make it sign merges.
    holders: list[KeyHolder] = [*state.agents_on(machine.id), *_invites_of(state, machine), machine]
    # A machine could otherwise sign so many unrelated commits that they cannot be listed, and so never be revoked.
    return state.put(*(retired(holder, lambda public: _bounded(last_commits(public))) for holder in holders))


def set_admin(state: State, machine: Machine, admin: bool) -> State:
    # A former admin must not go on admitting machines through invites that it still holds.
    invites = [] if admin else _invites_of(state, machine)
    return state.put(replace(machine, admin=admin), *(retired(invite, lambda _: {}) for invite in invites))


def _invites_of(state: State, machine: Machine) -> list[Invite]:
    return [invite for invite in state.current_invites.values() if invite.machine == machine.id]
