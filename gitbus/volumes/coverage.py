"""Which of a machine's own commits a dropped volume's tips covered.

A machine that was offline may never get those tips. So the drop records, for each machine, the last commits of that
machine's own that they held. Every machine has its own commits, and can walk back from them.
"""

from collections import defaultdict
from collections.abc import Iterator

from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.log.index.commits import short_key
from gitbus.log.index.volumes import Commit
from gitbus_registry.drops import Drop
from gitbus_registry.entries import Agent
from gitbus_registry.state import State


def last_commits(bus: Bus, volume: int) -> dict[tuple[str, str], tuple[str, ...]]:
    """Return, by current machine and branch, the fewest commits whose history holds all that it has written there."""
    machines = _machines_by_signer(bus.state)
    covered: dict[tuple[str, str], frozenset[str]] = {}  # by commit, the machines that have a listed one after it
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
    # A home that was restored from a backup lacks its own later commits, which covered all that had synced.
    unknown = {branch for branch, id in reached if index.commits.is_synced(bus.index, branch, id) is None}
    for commit in index.volumes.newest_first(bus.index, drop.volume):
        if (commit.branch, commit.id) in reached or (commit.synced and commit.branch in unknown):
            reached.discard((commit.branch, commit.id))
            reached.update((commit.branch, parent) for parent in commit.parents.split())
        elif commit.signer in ours and not commit.is_merge:
            yield commit


def _machines_by_signer(state: State) -> dict[str, str]:
    """Return the name of the machine that holds each key, by the key's end. Only current machines are listed."""
    found = {}
    for public, (holder, key) in state.keys.items():
        machine = key.principal.partition("@")[2]
        # An agent's key stays on the machine that made it, even after a move. A retired machine's name may be reused.
        owner = state.machines[holder.machine] if isinstance(holder, Agent) else holder
        if machine in state.machines_by_name and not (owner.retired and owner.name == machine):
            found[short_key(public)] = machine
    return found
