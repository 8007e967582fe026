"""Listing and revoking machines, making them admins, and rotating keys."""

from dataclasses import replace

from gitbus.api.errors import Refused
from gitbus.api.roster import Admin, Departed, KeyRotate, Machines, MachineView, NewKey, ProgramView, Revoke, Warned
from gitbus.format.presence import Program
from gitbus.log.bus import Bus
from gitbus.sessions.reporting import PresencePublisher
from gitbus.sync.ledger_writer import LedgerWriter
from gitbus_registry import changes, names, rules
from gitbus_registry.entries import Agent, Machine
from gitbus_registry.state import State

from .agents import waiting_for
from .chores import Chores
from .invites import recovery_keys


@Machines.handler
def machines(request: Machines, bus: Bus, presence: PresencePublisher) -> list[MachineView]:
    return [_view(bus, presence, machine) for _, machine in sorted(bus.state.machines_by_name.items())]


@Revoke.handler
def revoke(request: Revoke, bus: Bus, ledgers: LedgerWriter, chores: Chores) -> Departed:
    name, leaving = names.normalise(request.machine), list[Agent]()
    before = bus.state

    def end(state: State) -> State:
        ended = [machine.id for machine in state.machines.values() if machine.name == name]
        if ended and name not in state.machines_by_name:
            leaving[:] = [agent for agent in state.agents.values() if agent.machine in ended]
            return state
        machine = state.machine(name)
        leaving[:] = state.agents_on(machine.id)
        if state.machines[bus.machine_id].admin and machine.id != bus.machine_id:
            # It is revoked and has not merely expired, so its invite must not vouch for the tasks that it leaves.
            machine = replace(machine, expires=None)
        return changes.revoke(state, machine, ledgers.last_commits)

    ledgers.change_registry(f"Revoke {name}", end)
    waiting = waiting_for(bus, leaving)
    chores.run()
    return {"name": name, "waiting": waiting, **_recovery_warning(bus, before)}


@Admin.handler
def admin(request: Admin, bus: Bus, ledgers: LedgerWriter, presence: PresencePublisher) -> MachineView:
    name, before = names.normalise(request.machine), bus.state

    def apply(state: State) -> State:
        if request.grant and state.machine(name).expires:
            raise Refused("not_allowed", f"{name} is ephemeral, so it cannot be an admin.")
        return changes.set_admin(state, state.machine(name), request.grant)

    ledgers.change_registry(f"{'Add' if request.grant else 'Remove'} the admin {name}", apply)
    return {**_view(bus, presence, bus.state.machine(name)), **_recovery_warning(bus, before)}


@KeyRotate.handler
def key_rotate(request: KeyRotate, bus: Bus, ledgers: LedgerWriter) -> NewKey:
    name, holder_id = names.split_address(request.name)[0], ""

    def rotate(state: State) -> State:
        nonlocal holder_id
        is_machine = request.machine or (name in state.machines_by_name and name not in state.agents_by_name)
        holder = state.machine(request.name) if is_machine else state.agent(request.name)
        holder_id, keeper = holder.id, holder.machine if isinstance(holder, Agent) else holder.id
        if keeper != bus.machine_id:
            raise Refused(
                "not_local",
                f"That key lives on {names.name_of(keeper)}. Rotate it there. If it is lost: gitbus revoke MACHINE",
            )
        return state.put(changes.with_key(changes.without_key(holder, ledgers.last_commits), bus.keys.create().public))

    ledgers.change_registry(f"Rotate the key of {name}", rotate)
    key = (bus.state.agents.get(holder_id) or bus.machine).key
    return {"name": name, "public": key.public if key else None}


def _view(bus: Bus, presence: PresencePublisher, machine: Machine) -> MachineView:
    programs, runtimes = presence.programs_on(machine), presence.runtimes_on(machine)
    return {
        "name": machine.name,
        "id": machine.id,
        "admin": machine.admin,
        "limited": machine.id in bus.state.limited_machines,
        "local": machine.id == bus.machine_id,
        "expires": machine.expires,
        "runtimes": list(runtimes),
        "programs": [_program(name, programs.get(name)) for name in runtimes],
        "agents": sorted(agent.name for agent in bus.state.agents_on(machine.id)),
    }


def _program(name: str, program: Program | None) -> ProgramView:
    if not program:
        return {"name": name, "version": None, "runs_tasks": None, "modes": []}
    return {"name": name, "version": program.version, "runs_tasks": bool(program.modes), "modes": list(program.modes)}


def _recovery_warning(bus: Bus, before: State) -> Warned:
    """Say so if a change to the admins has left the bus with no recovery key."""
    state = bus.state
    lost_an_admin = any(m.admin and not rules.is_admin(state, m.id, "") for m in before.machines_by_name.values())
    if recovery_keys(state) or not lost_an_admin or state.format == 1:
        return {}
    return {"warning": "No recovery key is left. On an admin machine, make one to keep offline: gitbus invite --admin"}
