"""`join`: adding an agent to the registry, and setting how it works on this machine."""

import getpass
import math
import os
from dataclasses import replace

from gitbus.api.errors import Refused, UsageError
from gitbus.api.protocol import Json
from gitbus.api.roster import Join
from gitbus.api.sessions import AgentView
from gitbus.log.bus import Bus
from gitbus.sessions import places
from gitbus.sessions.agents import describe
from gitbus.sessions.bind import bind_caller
from gitbus.sessions.bindings import Sessions
from gitbus.sessions.identity import Identity
from gitbus.sessions.mailboxes import Mailboxes
from gitbus.sessions.naming import free_name
from gitbus.store.config import dollars
from gitbus.sync.fresh import BRIEF_FETCH_S
from gitbus.sync.ledger_writer import LedgerWriter
from gitbus.sync.syncer import Syncer
from gitbus.waking.budget import WakeBudget
from gitbus.waking.notifier import Notifier
from gitbus.waking.settings import chosen_wake, command_settings
from gitbus_registry import changes, names
from gitbus_registry.entries import Agent
from gitbus_registry.state import State, principal


@Join.handler
def join(
    request: Join,
    identity: Identity,
    bus: Bus,
    sessions: Sessions,
    syncer: Syncer,
    ledgers: LedgerWriter,
    notifier: Notifier,
    mailboxes: Mailboxes,
    budget: WakeBudget,
) -> AgentView:
    runtime, cwd = request.runtime and names.normalise(request.runtime), identity.caller.cwd
    bus.require_member()
    if request.name is None:
        syncer.try_fetch(BRIEF_FETCH_S)  # to learn which names are taken
        name, place = _name_and_directory(request, runtime, identity, bus, sessions)
    else:
        # A runtime is started in its project, so that is where its agent works unless told otherwise.
        name, place = names.normalise(request.name), cwd if runtime else None
    known = bus.state.agents_by_name.get(name)
    settings = dict(bus.config.agent(name)) if known else {}
    if request.budget is not None:
        settings["budget"] = _checked_budget(request.budget, name, bus.config.budget(name) if known else None, identity)
    settings = _settings(request, name, _with_directory(settings, request.directory, place), cwd, mailboxes)

    def wanted(agent: Agent) -> Agent:
        human = agent.human if request.human is None else request.human
        return replace(agent, runtime=runtime or agent.runtime, human=human)

    def register(state: State) -> State:
        _require_free(bus, state, name)
        agent = wanted(state.agents_by_name.get(name) or Agent(id=names.new_id(name), machine=bus.machine_id))
        return state.put(agent if agent.key else changes.with_key(agent, bus.keys.create().public))

    # A change to local settings alone needs no remote.
    if not (known and known.machine == bus.machine_id and known.key and wanted(known) == known):
        ledgers.change_registry(f"Join {name}@{bus.machine.name}", register)
    bus.config.set_agent(name, settings)
    if request.name is None and not (agent := bus.state.agent(name)).human and identity.is_unnamed_session():
        bind_caller(identity, sessions, agent)
    if request.budget is not None:
        budget.warn_of_spending()
    notifier.reconsider()
    mailboxes.reconsider()
    return describe(bus, sessions, bus.state.agent(name))


def _name_and_directory(
    request: Join, runtime: str | None, identity: Identity, bus: Bus, sessions: Sessions
) -> tuple[str, str | None]:
    """The name for a join that gives none, and the directory that is to be that agent's."""
    if request.human:
        people = [agent.name for agent in bus.local_agents() if agent.human]
        return people[0] if len(people) == 1 else free_name(bus.state, getpass.getuser()), None
    if not (directory := request.directory or identity.caller.cwd):
        raise Refused("bad_directory", "This directory is gone, so no agent can be named after it. Give a name.")
    if not request.directory and (own := identity.session_agent()):
        return own.name, None
    sessions.end_dead()
    agent = places.named_for(bus, os.path.realpath(directory), runtime)
    if agent and not agent.human and not (sessions.running(agent.id) and identity.is_unnamed_session()):
        return agent.name, None
    checkout = None if request.directory else places.checkout_of(directory)
    top = checkout.top if checkout else os.path.realpath(directory)
    # With two agents in one directory, no later session there would know which it is.
    return free_name(bus.state, os.path.basename(top)), None if agent else top


def _with_directory(settings: Json, given: str | None, here: str | None) -> Json:
    """An agent's settings with its directory, which moves `here` only if it is gone or in another checkout."""
    if given is not None and not os.path.isdir(given):
        raise Refused("bad_directory", f"{given} is not a directory. Check --dir.")
    if here and os.path.isdir(old := settings.get("dir", "")):
        was, now = places.checkout_of(old), places.checkout_of(here)
        here = here if was and now and was.top != now.top else None
    if not (directory := given or here):
        return settings
    return {**settings, **places.settings_for(directory), places.AUTOMATIC: None}


def _checked_budget(typed: str, name: str, present: float | None, identity: Identity) -> str | None:
    """Return a new budget as config.yaml keeps it, or None for no limit. An agent may only lower the `present` one."""
    amount = math.inf if typed.strip().lower() in ("", "none") else dollars(typed)
    if amount is None:
        raise UsageError("bad_value", f"A budget is dollars for a day, such as 5 or 0.50, or none. Not: {typed[:40]!r}")
    if present is not None and amount > present and (identity.is_in_a_runtime() or identity.confinement):
        raise Refused("not_allowed", f"Only a person raises the budget of {name}. Ask your user.")
    return None if amount == math.inf else typed.strip()


def _settings(request: Join, name: str, settings: Json, cwd: str | None, mailboxes: Mailboxes) -> Json:
    """An agent's section of config.yaml, once the request has been applied to its present `settings`."""
    pane = request.pane or request.tmux
    if request.notify_command is not None or request.wake or pane:
        settings["notify"] = chosen_wake(request.notify_command, cwd, request.wake, pane)
    if request.launch_command is not None:
        settings["launch"] = command_settings(request.launch_command, cwd, "--launch-command")
    if request.mailbox is not None:
        settings["mailbox"] = mailboxes.prepare(name, request.mailbox) if request.mailbox else None
    return settings


def _require_free(bus: Bus, state: State, name: str) -> None:
    """Refuse a name that another machine's agent or a channel has."""
    agent = state.agents_by_name.get(name)
    if agent and agent.machine != bus.machine_id and state.machines[agent.machine].expires:
        other = names.name_of(agent.machine)
        raise Refused(
            "taken",
            f"{name} is taken by a job on {other}. Give each job its own name, such as {name}-$RUN_ID. "
            f"If that job is over, run: gitbus revoke {other}",
        )
    if agent and agent.machine != bus.machine_id:
        remedy = f"Choose another name, or run there: gitbus move {name} {bus.machine.name}"
        raise Refused("taken", f"{name} is taken by {principal(agent)}. {remedy}")
    if name in state.channels or name in names.RESERVED:
        raise Refused("taken", f"{name} is the name of a channel, or reserved. Choose another.")
