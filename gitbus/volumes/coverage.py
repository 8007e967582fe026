"""Works out which of a machine's commits a drop covered, and which it left out.

A commit is *covered* if the admin had it when the volume was dropped. The volume's tips would show that, but a machine
that was offline can no longer fetch them. So the drop also records each machine's last covered commits on each branch.
A machine has all of its own commits: those that it reaches by walking back from these are covered, and no others.
"""

from collections import defaultdict
from collections.abc import Iterator

from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.log.index.commits import short_key
from gitbus.log.index.volumes import Commit
from gitbus_registry.drops import Drop
from gitbus_registry.entries import Agent, Key
from gitbus_registry.state import State


def last_commits(bus: Bus, volume: int) -> dict[tuple[str, str], tuple[str, ...]]:
    """Return what a drop records: by machine and branch, the machine's commits that no later one of its builds on."""
    machines = _machines_by_signer(bus.state)
    covered: dict[tuple[str, str], frozenset[str]] = {}  # by branch and commit: who has a later commit in `last`
    last = defaultdict(list)
    for commit in index.volumes.newest_first(bus.index, volume):
        have_later = covered.pop((commit.branch, commit.id), frozenset())
        machine = machines.get(commit.signer or "")
        if machine and machine not in have_later and not commit.is_merge:
            last[machine, commit.branch].append(commit.id)
            have_later |= {machine}
        for parent in commit.parents.split():
            covered[commit.branch, parent] = covered.get((commit.branch, parent), frozenset()) | have_later
    return {place: tuple(commits) for place, commits in last.items()}


def left_out(bus: Bus, drop: Drop) -> list[Commit]:
    """Return the commits that this machine wrote in a volume and that its drop did not see, oldest first."""
    return [*_left_out(bus, drop)][::-1]


def _left_out(bus: Bus, drop: Drop) -> Iterator[Commit]:
    name = bus.machine.name
    ours = {signer for signer, machine in _machines_by_signer(bus.state).items() if machine == name}
    reached = {(branch, id) for (machine, branch), ids in drop.last.items() if machine == name for id in ids}
    # A home that was restored from a backup may lack a recorded commit. On that branch, all that had synced is covered.
    unknown = {branch for branch, id in reached if index.commits.is_synced(bus.index, branch, id) is None}
    for commit in index.volumes.newest_first(bus.index, drop.volume):
        if (commit.branch, commit.id) in reached or (commit.synced and commit.branch in unknown):
            reached.discard((commit.branch, commit.id))
            reached.update((commit.branch, parent) for parent in commit.parents.split())
        elif commit.signer in ours and not commit.is_merge:
            yield commit


def machine_of(key: Key) -> str:
    """Return the name of the machine that made a key. An agent's key stays there, even if the agent moves."""
    return key.principal.partition("@")[2]


def _machines_by_signer(state: State) -> dict[str, str]:
    """Map each key, as the index stores it, to the name of the machine that made it. Retired machines are left out."""
    found = {}
    for public, (holder, key) in state.keys.items():
        machine = machine_of(key)
        # A current machine may have taken the name of a retired one.
        owner = state.machines[holder.machine] if isinstance(holder, Agent) else holder
        if machine in state.machines_by_name and not (owner.retired and owner.name == machine):
            found[short_key(public)] = machine
    return found
