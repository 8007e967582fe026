"""Which agent a runtime's session is, decided when one of its hooks runs.

The order is that of `evidence`. Mail given to the wrong session is hidden from the right one, so in doubt a session is
bound to NOBODY. The reason is kept, and its commands are refused with it.
"""

from dataclasses import dataclass, replace

from gitbus.api.errors import Refused
from gitbus.log.bus import Bus
from gitbus.projects import Checkout
from gitbus_notify import terminal
from gitbus_registry.entries import Agent
from gitbus_registry.names import name_of
from gitbus_registry.runtimes import Manifest

from . import places, processes
from .bindings import NOBODY, Binding, Sessions
from .evidence import Evidence, strongest
from .identity import Identity, taken
from .processes import Process
from .terminals import Terminal, adapter_for, prompted_in


@dataclass
class Event:
    """One run of a hook. `moment` is start, prompt, tool, wait, stop or end."""

    name: str
    moment: str
    session: str
    source: str  # of a start: startup, resume, clear or compact
    environment: dict[str, str]
    subagent: str  # its id, if the event is a subagent's
    tool: str = ""
    transcript: str = ""


class Binder:
    """Works out the binding for one hook event. Use it with the sessions locked."""

    def __init__(self, bus: Bus, sessions: Sessions, identity: Identity, manifest: Manifest, event: Event) -> None:
        self._bus = bus
        self._sessions = sessions
        self._identity = identity
        self._manifest = manifest
        self._event = event
        self.runner = processes.started_by(identity.lineage[1:], manifest)
        if not self.runner and event.session in map(identity.caller.sessions.get, manifest.session.variables):
            self.runner = processes.named_by(event.environment, manifest)
        self._process = self.runner and self.runner.process
        self._terminal: Process | None = None
        self._may_be_named = False  # it is the runtime's own session, and nothing but its directory says who it is
        self.is_nested = False
        self._shared = self.runner.is_shared if self.runner else bool(manifest.session.shared_process)

    def binding(self) -> Binding:
        """Return the session's binding. Raises Refused if its agent has left: only `bind` may give it another."""
        self._sessions.end_dead()
        known = self._sessions.bindings.get(self._event.session)
        if known and known.process and not processes.same(known.process, self._process) and self._launched():
            known = None  # resumed under `gitbus run`, which says who it is now
        self._terminal = known.terminal if known and known.is_live else None
        if known and known.agent != NOBODY and not self._agent_of(known):
            raise Refused("unknown_sender", f"This session was {name_of(known.agent)}, who has left this machine.")
        inherited = self._identity.caller.environment
        try:
            agent = self._choose(known)
        except Refused as unclear:
            base = Binding(agent=NOBODY, overrides=inherited, refusal=[unclear.code, unclear.message])
        else:
            overrides = None if agent and (inherited or "").lower() == agent.name else inherited
            base = Binding(agent=agent.id if agent else NOBODY, overrides=overrides)
        if base.agent == NOBODY and self._may_be_named and (checkout := self._checkout()):
            base = replace(base, worktree=checkout.top, refusal=["unknown_sender", "This session has no name yet."])
        wake, environment = self._manifest.wake, self._event.environment
        attended = not wake.attended_variable or environment.get(wake.attended_variable) == "1"
        for_task = bool(environment.get("GITBUS_TASK"))
        if known and known.agent == base.agent:
            base = replace(known, refusal=base.refusal, worktree=base.worktree)
        return replace(
            base,
            runtime=self._manifest.name,
            session=self._event.session,
            variable=next(iter(self._manifest.session.variables), None),
            process=self._process,
            shared=self._shared,
            terminal=self._terminal,
            directory=base.directory or self._identity.caller.cwd,
            for_task=for_task,
            adapter=adapter_for(self._manifest, environment, None if self._shared else self._process)
            if attended and not for_task
            else None,
            environment=wake_environment(environment, wake.variables, self._shared),
        )

    def is_foreign(self) -> bool:
        """Whether another program ran the hook, having read this runtime's settings. It may drop what it is handed."""
        if self._is_proven():
            return False
        ours = (self._manifest.hooks.session_variable, *self._manifest.session.variables)
        sessions = self._identity.caller.sessions.items()
        has_its_own_variable = any(value == self._event.session and name not in ours for name, value in sessions)
        others = self._manifest.hooks.also_run_by
        return has_its_own_variable or processes.is_started_by(self._identity.lineage[1:], others)

    def _is_proven(self) -> bool:
        """Whether the runtime itself is known to have run the hook."""
        own_id = self._event.environment.get(self._manifest.hooks.session_variable or "")
        return bool(self.runner) or own_id == self._event.session

    def _choose(self, known: Binding | None) -> Agent | None:
        if self.is_foreign():
            raise Refused("unknown_sender", f"Another program runs the hooks of {self._manifest.title} here.")
        return strongest(
            {
                Evidence.SESSION: lambda: self._agent_of(known),
                Evidence.PROCESS: lambda: self._agent_of(self._sibling()),
                Evidence.ENVIRONMENT: lambda: self._unless_nested(self._of_environment()),
                Evidence.ANCESTOR: lambda: self._unless_nested(
                    self._agent_of(self._cleared() or self._launched("shell"))
                ),
                Evidence.DIRECTORY: self._of_directory,
            }
        )

    def _sibling(self) -> Binding | None:
        """The process's latest other session. A server may open new ones for other directories, which are unrelated."""
        is_new = self._event.moment == "start" and self._event.source in ("startup", "new", "")
        found = [
            binding
            for binding in self._sessions.bindings.values()
            if processes.same(binding.process, self._process) and not self._shared and binding.agent != NOBODY
            if not is_new or binding.directory in (None, self._identity.caller.cwd)
        ]
        return max(found, key=lambda binding: binding.active_at, default=None)

    def _unless_nested(self, agent: Agent | None) -> Agent | None:
        """Refuse a runtime that this very agent has started. It inherits everything that points to the agent."""
        parent = None if self._shared or not agent else self._identity.ancestor("session", agents_only=True)
        if agent and parent and parent.agent == agent.id and not processes.same(parent.process, self._process):
            self.is_nested = True
            raise Refused("taken", f"This session was started by {agent.name}, and is not that agent.")
        return agent

    def _launched(self, *other_kinds: str) -> Binding | None:
        return None if self._shared else self._identity.ancestor("run", *other_kinds)

    def _of_environment(self) -> Agent | None:
        """The agent that GITBUS_AGENT names, as far as that variable can be trusted here.

        1. The process serves only this session: trust it.
        2. The process is a daemon, with some other terminal's variables: at a start, look for the right terminal.
        3. The process is shared: trust it, unless that agent has a session already and this could be another agent.
        """
        if not self._shared:  # 1
            return self._named(self._identity.caller.environment)
        if self.runner and self.runner.is_daemon:  # 2
            return self._of_terminal() if self._event.moment == "start" else None
        agent = self._named(self._identity.caller.environment)  # 3
        rivals = [
            other for other in self._bus.local_agents() if other != agent and other.runtime == self._manifest.name
        ]
        held = agent and any(binding.kind == "session" for binding in self._sessions.live(agent.id))
        here = places.agents_at(self._bus, self._identity.caller.cwd, rivals)
        if agent and held and rivals and not self._cleared() and not here:
            raise Refused("ambiguous_sender", f"GITBUS_AGENT says {agent.name}, but so it does in another session.")
        return None if held and rivals else agent

    def _of_terminal(self) -> Agent | None:
        """The agent of the terminal in which a daemon's new session is shown. Refuses if it could be several."""
        shown = {t: self._shown_in(t) for t in prompted_in(self._identity.caller.cwd, self._manifest)}
        # A terminal's first session is a startup, and /clear follows some other.
        likely = [t for t, session in shown.items() if bool(session) == (self._event.source == "clear")] or list(shown)
        agents = [self._agent_of(shown[t]) if shown[t] else self._named(t.agent) for t in likely]
        if len(names := {agent.name if agent else "no agent" for agent in agents}) > 1:
            raise Refused("ambiguous_sender", f"This may be the terminal of {' or of '.join(sorted(names))}.")
        if len(likely) == 1:
            self._terminal = likely[0].process
            if replaced := shown[likely[0]]:  # the daemon runs no hook when a terminal leaves a session
                self._sessions.end(replaced)
        return next(iter(agents), None)

    def _shown_in(self, shown: Terminal) -> Binding | None:
        bindings = self._sessions.bindings.values()
        return next((b for b in bindings if b.is_live and processes.same(b.terminal, shown.process)), None)

    def _cleared(self) -> Binding | None:
        """After /clear, the session that this one replaces. None if several in this directory could be that."""
        latest = (next(iter(self._sessions.of(agent.id)), None) for agent in self._bus.local_agents())
        here = (self._manifest.name, self._identity.caller.cwd, self._process and self._process.pid)
        ended = [
            binding
            for binding in latest
            if binding and not binding.is_live
            if (binding.runtime, binding.directory, binding.process and binding.process.pid) == here
        ]
        return ended[0] if self._event.source == "clear" and len(ended) == 1 else None

    def _of_directory(self) -> Agent | None:
        """The agent that was joined for this directory. Refuses if another session is running as it."""
        cwd, manifest = self._identity.caller.cwd, self._manifest
        agent = self._unless_nested(places.named_for(self._bus, cwd, manifest.name))
        if manifest.hooks.session_variable and not self._is_proven():
            if agent or self._checkout():
                raise Refused("unknown_sender", f"Nothing shows that this is a session of {manifest.title}.")
            return None
        parent = self._agent_of(None if self._shared else self._identity.ancestor("session", agents_only=True))
        if parent and places.agents_at(self._bus, cwd, [parent]):
            self._unless_nested(parent)
        self._may_be_named = bool(self._event.session)
        if agent and self._identity.holder(agent, self._process, self._terminal):
            raise taken(agent)
        return agent

    def _checkout(self) -> Checkout | None:
        return places.set_up_checkout(self._bus, self._identity.caller.cwd)

    def _named(self, name: str | None) -> Agent | None:
        """The agent that GITBUS_AGENT names. A human's name means nothing here: their runtimes only inherit it."""
        agent = self._identity.named(name) if name else None
        return None if agent and agent.human else agent

    def _agent_of(self, binding: Binding | None) -> Agent | None:
        """A binding's agent, if it is still on this machine."""
        return next((agent for agent in self._bus.local_agents() if binding and agent.id == binding.agent), None)


def wake_environment(environment: dict[str, str], variables: tuple[str, ...], shared: bool) -> dict[str, str]:
    """What an adapter needs to reach a session. An empty value hides the committer's own."""
    kept = {
        name: environment[name]
        for name in ("PATH", "HOME", *(() if shared else terminal.VARIABLES))
        if name in environment
    }
    return kept | {name: environment.get(name, "") for name in variables}
