"""Which registry changes are valid. No clock is consulted: expiry is the writer's to check.

For everyone, admins included:
- an entry or a key is never removed, a retired entry never returns, and an ended key stays ended;
- only the machine that will hold a private key can register it, so nobody signs as someone else;
- the format never falls, and what an invite grants never changes;
- volumes are rolled and dropped one at a time, and the record of a drop never changes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from . import drops
from .entries import Agent, Channel, Entry, Invite, KeyHolder, Machine
from .errors import RegistryError
from .files import ALLOWED_SIGNERS, entry_path, signers_path
from .names import name_of
from .state import State, principal


class Room(NamedTuple):
    files: int
    bytes: int


# What a reader accepts of a whole registry, by format.
ROOM = {1: Room(50_000, 64 * 1024 * 1024), 2: Room(800_000, 1024 * 1024 * 1024)}
# A member may use about a quarter of that, so that an admin always has room to record a revocation.
MEMBER_ROOM = {1: Room(50_000, 16 * 1024 * 1024), 2: Room(200_000, 256 * 1024 * 1024)}
MEMBER_FILE_BYTES = 256 * 1024


def check_first(state: State, public: str) -> None:
    """Raise RegistryError unless the bus's first commit holds one admin machine, and is signed by it."""
    _check_consistent(state, state.entries, state.given)
    _check_has_admin(state)
    if state.volume > 1:
        raise RegistryError("not_allowed", "A bus begins with its first volume.")
    holder, key = state.keys.get(public, (None, None))
    if list(state.entries.values()) != [holder] or not holder or not key or key.principal != principal(holder):
        raise RegistryError("not_allowed", "The first commit must hold only the machine that signed it.")


def check_change(before: State, after: State, signer: KeyHolder) -> None:
    """Raise RegistryError unless `signer` may turn `before` into `after`.

    `before` must be valid, since only what the change can affect is looked at.
    """
    touched = after.given.changes_since(before.given)
    changed = _changed_among(touched, before, after)
    _check_consistent(after, _affected(after, changed) if after.format == before.format else after.entries, touched)
    if after.format < before.format:
        raise RegistryError("not_allowed", "The format cannot be lowered.")
    _check_volumes(before, after, changed)
    for path in changed:
        old, new = before.entries.get(path), after.entries.get(path)
        if old and not new:
            raise RegistryError("not_allowed", f"{path} cannot be removed.")
        if isinstance(new, KeyHolder):
            _check_history(old if isinstance(old, KeyHolder) else None, new, signer)
        _check_same_grant(old, new, before)
    if isinstance(signer, Invite):
        _check_admission(before, after, changed, signer)
    elif not isinstance(signer, Machine):
        raise RegistryError("not_allowed", "An agent's key cannot change the registry.")
    elif not signer.admin:
        for path in changed:
            if not member_may(before, after, path, signer):
                admins = ", ".join(name for name, m in before.machines_by_name.items() if m.admin)
                raise RegistryError(
                    "not_allowed",
                    f"{signer.name} may not change {path}. Run this on an admin machine: {admins}.",
                )
    if not signer.admin:
        _check_room(after, changed)
    _check_has_admin(after)


def check_repair(sides: Sequence[State], after: State, signer: KeyHolder, public: str) -> None:
    """Raise RegistryError unless `after` may join the sides of a forked registry.

    The signer must be an admin on every side, so a machine that was revoked on one cannot sign from another.
    """
    _check_consistent(after, after.entries, after.given)
    if after.format != max(side.format for side in sides):
        raise RegistryError("not_allowed", "A repair must have the highest format of its sides.")
    if (after.volume, after.dropped) != (max(side.volume for side in sides), max(side.dropped for side in sides)):
        raise RegistryError("not_allowed", "A repair must have the highest volume and the latest drop of its sides.")
    for volume in range(1, after.dropped + 1):
        if not any(side.dropped >= volume and drops.read(side, volume) == drops.read(after, volume) for side in sides):
            raise RegistryError("not_allowed", f"A repair must keep the record of volume {volume}.")
    for side in sides:
        if not is_admin(side, signer.id, public):
            raise RegistryError("not_allowed", "A repair needs a machine that is an admin on every side.")
        for path, old in sorted(side.entries.items()):
            new = after.entries.get(path)
            if not new or (_is_retired(old) and not _is_retired(new)):
                raise RegistryError("not_allowed", f"A repair cannot remove or revive {path}.")
            _check_same_grant(old, new, side)
        for key in side.keys:
            if key not in after.keys or (_has_ended(side, key) and not _has_ended(after, key)):
                raise RegistryError("not_allowed", "A repair must keep every key, and ended keys ended.")
    for key, (holder, _) in after.keys.items():
        if not any(key in side.keys and side.keys[key][0].id == holder.id for side in sides):
            raise RegistryError("not_allowed", "A repair cannot add a key.")
    _check_has_admin(after)


def is_admin(state: State, machine_id: str, public: str) -> bool:
    """Whether a machine is a current admin, and this key has not ended. The key may be newer than the state."""
    machine = state.machines.get(machine_id)
    return bool(machine and machine.admin and not machine.retired and not _has_ended(state, public))


def changed_paths(before: State, after: State) -> list[str]:
    """Return the files whose contents differ. Moving an entry to the archive is no change."""
    return _changed_among(after.given.changes_since(before.given), before, after)


def _changed_among(touched: Iterable[str], before: State, after: State) -> list[str]:
    paths = {entry_path(path) for path in touched if path != signers_path(path)}
    return sorted(path for path in paths if before.read(path) != after.read(path))


def _has_ended(state: State, public: str) -> bool:
    return public in state.keys and state.keys[public][1].ended


def _is_retired(entry: Entry) -> bool:
    return isinstance(entry, KeyHolder) and entry.retired


def _affected(state: State, changed: list[str]) -> Iterable[str]:
    """The entries that a change to these files may have made inconsistent."""
    if state.has_clash or any(state.read(path) is None for path in changed):
        return state.entries
    entries = [state.entries[path] for path in changed if path in state.entries]
    entries += [state.channels[entry.name] for entry in entries if entry.name in state.channels]
    if invites := {entry.id for entry in entries if isinstance(entry, Invite)}:
        entries += [machine for machine in state.machines_by_name.values() if machine.invite in invites]
    if machines := {entry.id for entry in entries if isinstance(entry, Machine)}:
        tenants: list[Agent | Invite] = [*state.agents_by_name.values(), *state.current_invites.values()]
        entries += [tenant for tenant in tenants if tenant.machine in machines]
    return {entry.path for entry in entries}


def _check_volumes(before: State, after: State, changed: list[str]) -> None:
    if after.volume - before.volume not in (0, 1) or after.dropped - before.dropped not in (0, 1):
        raise RegistryError("not_allowed", "Volumes are rolled and dropped one at a time, and never go back.")
    if after.dropped > before.dropped:
        drops.read(after, after.dropped)
    for path in changed if after.format > 1 else ():
        # A hub takes such a file for permission to delete, so none may be there before its drop.
        if (volume := drops.volume_of(path)) and not before.dropped < volume <= after.dropped:
            raise RegistryError("not_allowed", f"{path} can be written only by the drop of that volume.")


def _check_consistent(state: State, paths: Iterable[str], touched: Iterable[str]) -> None:
    """Check the entries at `paths`, and each allowed_signers that lists the keys in one of the `touched` files."""
    entries = [state.entries[path] for path in sorted(paths)]
    for holder in (entry for entry in entries if isinstance(entry, KeyHolder)):
        _check_holder(state, holder)
        if not holder.retired:
            _check_rights(state, holder)
    for channel in (entry for entry in entries if isinstance(entry, Channel)):
        if channel.name in state.agents_by_name:
            raise RegistryError("taken", f"The name {channel.name} is taken.")
        if len({member for member in channel.members if member in state.agents}) != len(channel.members):
            raise RegistryError("inconsistent", f"{channel.name} lists an unknown or repeated member.")
    if state.has_clash:  # and not one of names, which has been refused by now
        raise RegistryError("inconsistent", "A key or an entry is listed twice.")
    for path in sorted({ALLOWED_SIGNERS, *map(signers_path, touched)}):
        if state.given.get(path, b"") != state.signers_for(path):
            raise RegistryError("inconsistent", f"{path} does not match.")


def _check_holder(state: State, holder: KeyHolder) -> None:
    live_keys = len(holder.current_keys)
    # An agent that was just moved has no key until its new machine makes one.
    allowed = (0,) if holder.retired else (0, 1) if isinstance(holder, Agent) else (1,)
    if live_keys not in allowed:
        raise RegistryError("inconsistent", f"{holder.id} has {live_keys} current keys.")
    if isinstance(holder, Agent | Invite):
        home = state.machines.get(holder.machine)
        if not home or (home.retired and not holder.retired):
            raise RegistryError("inconsistent", f"{holder.id} has no current machine.")
    if not holder.retired and not isinstance(holder, Invite):
        named = state.agents_by_name if isinstance(holder, Agent) else state.machines_by_name
        if named[holder.name] is not holder:
            raise RegistryError("taken", f"The name {holder.name} is taken.")


def _check_rights(state: State, holder: KeyHolder) -> None:
    """Refuse a current entry that has more rights than an invite has granted, or may grant."""
    if isinstance(holder, Machine) and holder.admin and state.is_limited(holder.id):
        raise RegistryError("not_allowed", f"{holder.name} is a limited machine, so it cannot be an admin.")
    if isinstance(holder, Agent) and holder.human and state.is_limited(holder.machine):
        raise RegistryError("not_allowed", f"{name_of(holder.machine)} is a limited machine, so no human can be on it.")
    if isinstance(holder, Invite):
        if holder.admin and (holder.limited or holder.uses > 1 or not state.machines[holder.machine].admin):
            raise RegistryError("not_allowed", "An admin invite is an admin's, has one use, and is not limited.")
        if holder.to and not holder.limited:
            raise RegistryError("inconsistent", f"{holder.id} lists addresses, but is not limited.")


def _check_same_grant(old: Entry | None, new: Entry | None, before: State) -> None:
    """Refuse a change to what an invite grants, or to which invite admitted a machine.

    What a machine may do is fixed at its admission.
    """
    if before.format == 1:
        return
    if isinstance(old, Invite) and isinstance(new, Invite) and (old.grant, old.machine) != (new.grant, new.machine):
        raise RegistryError("not_allowed", f"{new.id}: an invite's issuer, and what it grants, cannot change.")
    if isinstance(old, Machine) and isinstance(new, Machine) and old.invite != new.invite:
        raise RegistryError("not_allowed", f"{new.id}: the invite that admitted a machine cannot change.")


def _check_room(state: State, changed: list[str]) -> None:
    for path in changed:
        if len(state.read(path) or b"") > MEMBER_FILE_BYTES:
            raise RegistryError("too_large", f"Only an admin can write {path} at over {MEMBER_FILE_BYTES} bytes.")
    room = MEMBER_ROOM[state.format]
    if state.files.size > room.bytes or len(state.files) > room.files:
        limits = f"{room.bytes} bytes or {room.files} files"
        raise RegistryError("too_large", f"Only an admin can change a registry of over {limits}.")


def _check_has_admin(state: State) -> None:
    if not any(machine.admin for machine in state.machines_by_name.values()):
        raise RegistryError(
            "last_admin", "That would leave the bus without an admin. First run: gitbus admin add MACHINE"
        )


def _check_history(old: KeyHolder | None, new: KeyHolder, signer: KeyHolder) -> None:
    """Refuse a change that rewrites a holder's past keys, or adds a key that the signer will not hold."""

    def refuse(what: str) -> RegistryError:
        return RegistryError("not_allowed", f"{new.id}: {what}.")

    kept = old.keys if old else ()
    if old and old.retired:
        raise refuse("a retired entry cannot change")
    if len(new.keys) < len(kept):
        raise refuse("a key cannot be removed")
    for was, now in zip(kept, new.keys, strict=False):
        if now != was and (was.ended or replace(now, accepted=None) != was):
            raise refuse("a key can only be ended, once")
        if not now.ended and now.principal != principal(new):
            raise refuse("a move must end the agent's key")
    if isinstance(old, Machine) and isinstance(new, Machine) and old.invite != new.invite:
        raise refuse("the invite that admitted a machine cannot change")
    for key in new.keys[len(kept) :]:
        keeper = new.machine if isinstance(new, Agent | Invite) else new.id
        being_admitted = old is None and isinstance(new, Machine) and isinstance(signer, Invite)
        if key.ended or key.principal != principal(new) or not (keeper == signer.id or being_admitted):
            raise refuse("only its own machine can give it a key, under its own name")


def _check_admission(before: State, after: State, changed: list[str], invite: Invite) -> None:
    """Refuse a change signed by an invite, unless it adds exactly one machine and the invite has a use left."""
    machine = after.entries.get(changed[0]) if len(changed) == 1 else None
    if not isinstance(machine, Machine) or machine.id in before.machines or machine.admin != invite.admin:
        kind = "admin" if invite.admin else "ordinary"
        raise RegistryError("not_allowed", f"An invite can only add one {kind} machine.")
    if machine.invite != invite.id or before.uses_left(invite) < 1:
        raise RegistryError("invite_used", "This invite has been used up. Ask an admin for: gitbus invite")


def member_may(before: State, after: State, path: str, signer: Machine) -> bool:
    """Whether this change to one file needs no admin."""
    limited = signer.id in before.limited_machines

    def retires_sibling(machine_id: str) -> bool:
        # Ephemeral machines from one invite share its secret, so they may clear up after each other.
        machine = before.machines.get(machine_id)
        if limited or not machine or not machine.expires or not machine.invite or machine.invite != signer.invite:
            return False
        return after.machines[machine_id].retired

    old, new = before.entries.get(path), after.entries.get(path)
    if isinstance(old, Machine) and isinstance(new, Machine):
        same_rights = (old.admin, old.expires) == (new.admin, new.expires)
        return same_rights and (old.id == signer.id or retires_sibling(old.id))
    if isinstance(new, Agent):
        owner = old.machine if isinstance(old, Agent) else new.machine
        if limited and new.machine != signer.id:  # elsewhere, its agent would have no limits
            return False
        return owner == signer.id or (new.retired and retires_sibling(owner))
    if isinstance(new, Channel) and not limited:
        members = old.members if isinstance(old, Channel) else new.members
        return any(agent.id in members for agent in before.agents_on(signer.id))
    return False
