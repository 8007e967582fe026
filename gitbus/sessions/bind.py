"""`bind` and `run`, which tie a session, a shell or a program to an agent, and finding that agent's processes."""

import os
from dataclasses import replace

from gitbus.api.errors import Refused
from gitbus.api.sessions import Bind, BindLaunch, Bound, Launching, LaunchOf, LaunchView, NotePresence
from gitbus.log.bus import Bus
from gitbus.projects import Checkout
from gitbus_notify import terminal
from gitbus_registry.entries import Agent
from gitbus_registry.names import name_of

from . import places, processes
from .binder import wake_environment
from .bindings import Binding, Sessions
from .identity import Identity
from .naming import Namer
from .terminals import adapter_for
from .workspace import Workspace


@Bind.handler
def bind(request: Bind, identity: Identity, bus: Bus, sessions: Sessions) -> Bound:
    if identity.confinement:
        _check_from_mailbox(identity, bus, sessions, identity.require_owner(identity.named(request.name)))
    agent = identity.bindable(request.name)
    target = bind_caller(identity, sessions, agent)
    pid = target.process.pid if target.process else None
    return {"agent": agent.name, "runtime": target.runtime, "session": target.session or None, "pid": pid}


def bind_caller(identity: Identity, sessions: Sessions, agent: Agent) -> Binding:
    with sessions.lock:
        sessions.end_dead()
        target = _target(identity, sessions, agent)
        sessions.bind(target, agent.id, identity.caller.environment)
    return target


def _check_from_mailbox(identity: Identity, bus: Bus, sessions: Sessions, owner: Agent) -> None:
    """Refuse to take over a session that works elsewhere, since its directory would join the owner's workspace."""
    workspace = Workspace(bus, sessions, identity)
    for held in filter(None, map(sessions.bindings.get, identity.caller.sessions.values())):
        place = held.directory or bus.config.agent(name_of(held.agent)).get("dir", "/")
        if held.agent != owner.id and not workspace.holds(place):
            message = f"That session is {name_of(held.agent)}, outside the workspace of {owner.name}."
            raise Refused("not_allowed", f"{message} Run gitbus bind NAME outside the sandbox.")


def _target(identity: Identity, sessions: Sessions, agent: Agent) -> Binding:
    """What to bind: the session that a variable names, else the runtime above the caller, else its shell."""
    known, ancestors = sessions.bindings, identity.lineage[1:]
    runner, given = processes.nearest_runtime(ancestors), identity.caller.sessions
    named = [(m.name, v) for m in processes.manifests() for v in m.session.variables if v in given]
    if runner:  # a runtime that another one started has that one's variable too
        inherited = processes.environment_of(runner.process)
        named = [pair for pair in named if inherited.get(pair[1]) != given[pair[1]]]
    if len(named) > 1 and not (named := [pair for pair in named if pair[0] == agent.runtime]):
        raise Refused("ambiguous_sender", f"Several session ids are set: {', '.join(given)}. Unset all but one.")
    if named:
        runtime, variable = named[0]
        found = known.get(given[variable]) or Binding(agent=agent.id, runtime=runtime, session=given[variable])
        if runner and runner.manifest.name == runtime and processes.started_by(ancestors, runner.manifest):
            found = replace(found, process=runner.process, shared=runner.is_shared)
        return replace(found, variable=variable, activity="busy" if not found.is_live else found.activity)
    if runner and not runner.is_shared:
        mine = (b for b in known.values() if b.is_live and b.session and processes.same(b.process, runner.process))
        return next(mine, Binding(agent=agent.id, runtime=runner.manifest.name, process=runner.process))
    if runner or not ancestors:
        remedy = f"Use --as {agent.name}, or start one with: gitbus run {agent.name} -- COMMAND"
        raise Refused("no_session", f"There is no session here to bind. {remedy}")
    return Binding(agent=agent.id, kind="shell", process=ancestors[0])


@BindLaunch.handler
def bind_launch(request: BindLaunch, identity: Identity, bus: Bus, sessions: Sessions, namer: Namer) -> Launching:
    known, words, cwd = processes.manifests(), list(request.words), identity.caller.cwd
    manifest = next((m for m in known if words and os.path.basename(words[0]) in m.binaries), None)
    agent = None if request.name is None else identity.bindable(request.name)
    if not identity.lineage:
        raise Refused("no_session", "The committer cannot see this process. Set GITBUS_AGENT instead.")

    def launch(agent: Agent) -> None:
        environment = wake_environment(request.environment, (), shared=False)
        process = identity.lineage[0]
        binding = Binding(agent=agent.id, kind="run", process=process, directory=cwd, environment=environment)
        # Typing is the one way to wake that needs no hook to have run.
        if manifest and adapter_for(manifest, environment, process) == terminal.NAME:
            binding = replace(binding, runtime=manifest.name, adapter=terminal.NAME)
        sessions.observe(binding)

    runtime = manifest.name if manifest else None
    with sessions.lock:
        sessions.end_dead()
        if not agent and (joined := places.named_for(bus, cwd, runtime)):
            agent = None if joined.human or sessions.running(joined.id) else joined
        if agent:
            launch(agent)
    if not agent:
        if not cwd:
            raise Refused("bad_directory", "This directory is gone, so no agent can be named after it. Give a name.")
        agent = namer.launch(places.checkout_of(cwd) or Checkout(cwd), runtime, launch)
    if manifest and not set(private := manifest.session.private_arguments) & set(words):
        words = [words[0], *private, *words[1:]]
    return {"agent": agent.name, "words": words, "session_variables": [v for m in known for v in m.session.variables]}


@NotePresence.handler
def note_presence(request: NotePresence, identity: Identity, sessions: Sessions) -> None:
    if launched := identity.ancestor("run"):
        sessions.note_activity(launched, "busy" if request.busy else "idle")


@LaunchOf.handler
def launch_of(request: LaunchOf, identity: Identity, bus: Bus, sessions: Sessions) -> LaunchView:
    agent = identity.bindable(request.name)
    sessions.end_dead()
    own: list[int] = []
    spared = {os.getpid(), identity.pid}
    for binding in sessions.bindings.values():
        if binding.is_live and binding.kind != "shell" and (process := binding.own_process):
            if binding.agent == agent.id:
                own.append(process.pid)
            else:
                spared.add(process.pid)
    settings = bus.config.agent(agent.name)
    return {
        "agent": agent.name,
        "command": settings.get("launch", {}).get("command"),
        "dir": settings.get("dir") or settings.get("launch", {}).get("dir") or "/",
        "pids": processes.with_descendants(own, spared),
    }
