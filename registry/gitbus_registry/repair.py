"""The state that joins two sides of a forked registry.

1. A file that only one side changed comes from that side; if both did, from ours.
2. A change is void if its key has ended on the other side, if it needed admin rights that the other
   side took away, or if a void change gave it that key or those rights. What it added is kept,
   retired, with no mail accepted. The repairing machine's own changes on our side always count.
3. Every key is kept, and one that ended on either side is ended.
4. Of two entries that took one name, ours keeps it and the other is retired with its mail intact.
5. The format, the volume and the last drop are the higher of the two, and encryption is on if it is on either side.
   Void or not, a drop stays: its branches may be gone. Its record is ours if we have one.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from . import documents, drops, policy
from .changes import LastCommits, retired
from .entries import Agent, Channel, Entry, Invite, Key, KeyHolder, Machine
from .files import entry_path, signers_path
from .rules import changed_paths, member_may
from .state import State, principal


class Step(NamedTuple):
    """One commit on a side of the fork."""

    public: str  # the key that signed it
    before: State
    after: State


class Side(NamedTuple):
    state: State
    steps: Sequence[Step]  # its commits since the fork, oldest first


def join(base: State, ours: Side, theirs: Side, repairer: str, last_commits: LastCommits) -> State:
    """Return the joined state, by the rules above. `base` is the state at the fork, and `repairer` a machine's id."""
    ours_void, theirs_void = _void_paths(base, ours, theirs.state, repairer), _void_paths(base, theirs, ours.state)
    ours_changed = set(changed_paths(base, ours.state)) - ours_void
    theirs_changed = set(changed_paths(base, theirs.state)) - theirs_void
    paths = {entry_path(path) for side in (ours, theirs) for path in side.state.files if path != signers_path(path)}
    files: dict[str, bytes] = {}
    joined: list[Entry] = []
    for path in sorted(paths):
        sides = [(ours.state, path in ours_void), (theirs.state, path in theirs_void)]
        if path not in ours_changed and (path in theirs_changed or path in ours_void):
            sides.reverse()
        if volume := drops.volume_of(path):
            sides = [(ours.state if volume <= ours.state.dropped else theirs.state, False)]
            if sides[0][0].read(path) is None:
                continue
        files[path] = next(data for state, _ in sides if (data := state.read(path)) is not None)
        versions = [(state.entries[path], void) for state, void in sides if path in state.entries]
        holders = [(entry, void) for entry, void in versions if isinstance(entry, KeyHolder)]
        if holders:
            joined.append(_join_holder(holders, last_commits))
        elif path in ours_changed & theirs_changed and versions:
            joined.append(_join_members(base.entries.get(path), [entry for entry, _ in versions]))
    encrypts = ours.state.policy.encrypts or theirs.state.policy.encrypts
    newest = max(ours.state.format, theirs.state.format)
    chosen = replace(policy.parse_policy(files[policy.PATH]), format=newest, encrypts=encrypts)
    chosen = replace(
        chosen,
        volume=max(ours.state.volume, theirs.state.volume),
        dropped=max(ours.state.dropped, theirs.state.dropped),
    )
    if chosen != policy.parse_policy(files[policy.PATH]):
        files[policy.PATH] = documents.dump(chosen.document())
    return _retire_conflicts(State(files).put(*joined), ours.state, last_commits)


def _void_paths(base: State, side: Side, other: State, trusted: str | None = None) -> set[str]:
    """Return the files that one side changed with a key or with rights that the other side took away (rule 2)."""
    ended = {public for public, (_, key) in other.keys.items() if key.ended}
    demoted = _admins(base) - _admins(other)
    void: set[str] = set()
    for public, before, after in side.steps:
        signer, paths = after.keys[public][0], changed_paths(before, after)
        if signer.id == trusted:
            continue
        if public not in ended:
            if not isinstance(signer, Machine) or signer.id not in demoted:
                continue
            paths = [path for path in paths if not member_may(before, after, path, signer)]
        void.update(paths)
        ended.update(_new_keys(before, after, paths))
        demoted |= _admins(after) - _admins(before) - _admins(other)
    return void


def _new_keys(before: State, after: State, paths: Sequence[str]) -> set[str]:
    holders = (entry for path in paths if isinstance(entry := after.entries.get(path), KeyHolder))
    return {key.public for holder in holders for key in holder.keys if key.public not in before.keys}


def _admins(state: State) -> set[str]:
    return {machine.id for machine in state.machines.values() if machine.admin}


def _join_holder(versions: list[tuple[KeyHolder, bool]], last_commits: LastCommits) -> KeyHolder:
    """Join the versions of one machine, agent or invite, each with whether it is void (rule 3). The first wins."""
    chosen, only_void = versions[0][0], all(void for _, void in versions)
    keys: dict[str, Key] = {}
    for holder, void in versions:
        for key in holder.keys:
            known = keys.get(key.public)
            if known is None:
                keys[key.public] = replace(key, accepted={}) if void else key
            elif key.ended and not known.ended:
                keys[key.public] = replace(key, accepted=last_commits(key.public)) if void else key
    live = [key for key in keys.values() if not key.ended]
    keeps = next((key for key in live if key.principal == principal(chosen)), None)
    keys.update({k.public: replace(k, accepted=last_commits(k.public)) for k in live if k is not keeps})
    chosen = replace(chosen, keys=tuple(keys.values()))
    keyless = keeps is None and not isinstance(chosen, Agent)
    if only_void or keyless or any(holder.retired for holder, _ in versions):
        return retired(chosen, last_commits)
    return chosen


def _join_members(base: Entry | None, versions: list[Entry]) -> Channel:
    """Join two versions of a channel: it has the members of both, less those that either side removed."""
    channels = [entry for entry in versions if isinstance(entry, Channel)]
    before = base.members if isinstance(base, Channel) else ()
    removed = {member for channel in channels for member in before if member not in channel.members}
    members = dict.fromkeys(member for channel in channels for member in channel.members)
    return replace(channels[0], members=tuple(member for member in members if member not in removed))


def _retire_conflicts(state: State, ours: State, last_commits: LastCommits) -> State:
    """Retire each entry whose name another has (rule 4), or whose machine is gone or may no longer issue it."""
    taken = {(Agent.folder, name) for name in state.channels}
    gone = {machine.id for machine in state.machines.values() if machine.retired}
    losers = []
    # Machines come first, because agents and invites fall with theirs.
    for holder in sorted(state.holders(), key=lambda h: (not isinstance(h, Machine), h.path not in ours.entries)):
        if holder.retired:
            continue
        claim = (holder.folder, holder.id if isinstance(holder, Invite) else holder.name)
        lost_its_issuer = isinstance(holder, Invite) and holder.admin and not state.machines[holder.machine].admin
        if claim in taken or lost_its_issuer or (isinstance(holder, Agent | Invite) and holder.machine in gone):
            losers.append(retired(holder, last_commits))
            gone.add(holder.id)
        else:
            taken.add(claim)
    return state.put(*losers)
