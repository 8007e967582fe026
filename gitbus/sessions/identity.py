"""Works out which agent is making a request. If the evidence conflicts, it refuses and does not guess."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from gitbus.api.errors import Refused
from gitbus.api.operation import Caller
from gitbus.log.bus import Bus
from gitbus_registry.entries import Agent
from gitbus_registry.errors import RegistryError
from gitbus_registry.names import name_of

from . import places, processes
from .bindings import NOBODY, Binding, Sessions
from .evidence import Evidence, strongest
from .processes import Process

_CHOOSE = "Choose an agent with --as NAME, or for this session: gitbus bind NAME"


class Confinement(NamedTuple):
    """Marks a caller that may act as only one agent: its `owner`, or over MCP, where there is none, the calling one."""

    owner: str | None = None  # the id of the agent whose mailbox or token the request came through
    directory: str | None = None  # where that mailbox's agent works
    is_remote: bool = False  # it came with a token, so this machine's files are none of its business
    is_model: bool = False  # it came over MCP


class Identity:
    """The caller of one request."""

    def __init__(
        self, bus: Bus, sessions: Sessions, caller: Caller, pid: int | None, confinement: Confinement | None = None
    ) -> None:
        self._bus = bus
        self._sessions = sessions
        self.caller = caller
        self.pid = pid  # as the kernel gives it, so it holds across process namespaces
        self.confinement = confinement

    @property
    def is_model(self) -> bool:
        """Whether the request is a model's tool call."""
        return self.confinement is not None and self.confinement.is_model

    @property
    def is_remote(self) -> bool:
        return self.confinement is not None and self.confinement.is_remote

    @cached_property
    def lineage(self) -> list[Process]:
        return processes.lineage(self.pid)

    def agent(self) -> Agent:
        """The calling agent, by the strongest evidence that there is."""
        self._bus.require_member()
        agent = strongest(
            {
                Evidence.NAME: lambda: None if self.caller.name is None else self.named(self.caller.name),
                Evidence.SESSION: lambda: self._bound(self._session()),
                Evidence.PROCESS: lambda: self._bound(self._overriding_environment()),
                Evidence.ENVIRONMENT: self._agent_of_environment,
                Evidence.ANCESTOR: lambda: None if self._unbound else self._bound(self.ancestor()),
                Evidence.DIRECTORY: self._agent_of_directory,
                Evidence.TERMINAL: lambda: self._person() if self.caller.terminal else None,
            }
        )
        if not agent:
            why = "Without a terminal, a command is not taken to be yours. " if self._person() else ""
            raise Refused("unknown_sender", f"{why}Say who you are, with --as NAME or GITBUS_AGENT. {self._choices()}")
        session = agent.human and (self._session() or self.ancestor("session", "run"))
        if session and (session.agent != NOBODY or session.refusal):
            who = f"the agent {name_of(session.agent)}" if session.agent != NOBODY else "a model's"
            message = f"This session is {who}, so it cannot act as the human {agent.name}."
            raise Refused("not_allowed", f"{message} Ask them to run it in their own terminal.")
        return self.require_owner(agent)

    def session_agent(self) -> Agent | None:
        """The agent that the calling session or launched program is, if it is one."""
        return self._bound(self._session() or self.ancestor("session", "run"))

    def is_unnamed_session(self) -> bool:
        """Whether the caller is in a session whose hook has found it to be no agent."""
        return self._unbound is not None

    def is_only_a_person(self) -> bool:
        """Whether the caller names no agent, and is neither confined nor inside a runtime."""
        is_named = self.caller.name is not None or self.caller.environment is not None
        return not (is_named or self.confinement or self.is_in_a_runtime())

    def acting_as(self, name: str) -> Agent:
        """The agent that this caller would be with --as."""
        return Identity(self._bus, self._sessions, self.caller.replace(name=name), self.pid, self.confinement).agent()

    def require_owner(self, agent: Agent) -> Agent:
        """Refuse any agent but the owner of the mailbox that the request came through."""
        if self.confinement and (owner := self.confinement.owner) and agent.id != owner:
            message = f"This mailbox acts only as {name_of(owner)}, not as {agent.name}."
            raise Refused("wrong_mailbox", message, agent=agent.name)
        return agent

    def follow_process(self) -> None:
        """Replace the caller's session ids by that of the runtime above it.

        An MCP server keeps the id that it started with, which /clear outdates.
        """
        current = self.ancestor("session")
        named = filter(None, map(self._sessions.bindings.get, self.caller.sessions.values()))
        if current and all(not b.is_live or processes.same(b.process, current.process) for b in named):
            self.caller.sessions = {current.variable or "": current.key}

    def bindable(self, name: str) -> Agent:
        """The local agent with this name, provided that a session may be it."""
        self._bus.require_member()
        if (agent := self.named(name)).human:
            raise Refused(
                "not_allowed", f"{agent.name} is a human, and a session cannot act as one. Use --as yourself."
            )
        return agent

    def named(self, name: str) -> Agent:
        """The agent with this name, which must be on this machine."""
        try:
            agent = self._bus.state.agent(name, "unknown_sender")
        except RegistryError as error:
            raise as_unknown(error, "unknown_sender") from None
        if agent.machine != self._bus.machine_id:
            raise Refused("unknown_sender", f"{agent.name} is on {name_of(agent.machine)}, not here. {self._choices()}")
        return agent

    def ancestor(self, *kinds: str, agents_only: bool = False) -> Binding | None:
        """The binding of the nearest process that has one, the caller included."""
        bindings = [
            binding
            for binding in self._sessions.bindings.values()
            if binding.process and binding.is_live and not binding.shared and binding.kind in (kinds or [binding.kind])
            if binding.agent != NOBODY or not agents_only
        ]
        for process in self.lineage if bindings else ():
            if found := [binding for binding in bindings if processes.same(binding.process, process)]:
                return max(found, key=lambda binding: binding.active_at)
        return None

    def holder(self, agent: Agent, process: Process | None, terminal: Process | None) -> Binding | None:
        """What is running as this agent, other than the caller's runtime, its terminal and its launcher."""
        for binding in self._sessions.live(agent.id):
            if binding.shared and binding.terminal:
                is_ours = processes.same(binding.terminal, terminal)
            else:
                launchers = self.lineage if binding.kind == "run" else []
                is_ours = any(processes.same(binding.process, ours) for ours in [process, *launchers])
            if binding.process and binding.kind != "shell" and not is_ours:
                return binding
        return None

    def _session(self) -> Binding | None:
        """The binding of the session that the caller's variables name. It may be to NOBODY."""
        known = self._sessions.bindings
        found = [known[session] for session in self.caller.sessions.values() if session in known]
        # A runtime with no variable of its own may have been started by one that has.
        if found and any(not b.variable and b.runtime and b.is_live for b in known.values()):
            nearest = self.ancestor("session")
            found += [nearest] if nearest and not nearest.variable else []
        if len({binding.agent for binding in found}) < 2:
            return next(iter(found), None)
        # One runtime was started by another, and inherited its variable.
        for process in self.lineage:
            for binding in found:
                if processes.same(binding.process, process):
                    return binding
        # No process settles it, as in a sandbox. A session that its hook turned away was started by the others.
        found = [b for b in found if b.refusal] or [b for b in found if b.agent != NOBODY]
        if len({binding.agent for binding in found}) < 2:
            return found[0]
        raise _ambiguous("This process has the session ids of several agents", (name_of(b.agent) for b in found))

    @cached_property
    def _unbound(self) -> Binding | None:
        """The calling session, if its hook found it to be no agent."""
        binding = self._session() or (self.ancestor() if self._sessions.live(NOBODY) else None)
        return binding if binding and binding.agent == NOBODY else None

    def _overriding_environment(self) -> Binding | None:
        """The binding that `bind` put in place of the caller's GITBUS_AGENT, in a runtime with no session variable."""
        named = self.caller.environment
        if named is None or not any(binding.overrides == named for binding in self._sessions.bindings.values()):
            return None
        binding = self.ancestor()
        return binding if binding and binding.overrides == named else None

    def _agent_of_environment(self) -> Agent | None:
        name = self.caller.environment
        if name is None or (self._unbound and (self._unbound.shared or self._unbound.overrides == name)):
            return None
        agent = self.named(name)
        for holder in self._sessions.live(agent.id) if self.caller.sessions else ():
            if holder.shared and holder.variable in self.caller.sessions:
                raise Refused(
                    "ambiguous_sender",
                    f"GITBUS_AGENT says {agent.name}, but that is another {holder.runtime} session, and these "
                    f"share one environment. Run: gitbus bind NAME. {self._choices()}",
                )
        return agent

    def _bound(self, binding: Binding | None) -> Agent | None:
        if not binding or binding.agent == NOBODY:
            return None
        agent = self._bus.state.agents.get(binding.agent)
        if not agent or agent.retired or agent.machine != self._bus.machine_id:
            message = f"This session was {name_of(binding.agent)}, who has left this machine. Run: gitbus bind NAME."
            raise Refused("unknown_sender", f"{message} {self._choices()}")
        return agent

    def _agent_of_directory(self) -> Agent | None:
        """The agent that works in the caller's directory. In a session, its hook must agree, or this refuses."""
        session = self._unbound
        try:
            if session and session.refusal:
                raise Refused(*session.refusal)
            agent = places.named_for(self._bus, self.caller.cwd, session.runtime if session else None)
            if agent and self._sessions.live(agent.id) and self.is_in_a_runtime():
                self._sessions.end_dead()
                runner = session or processes.nearest_runtime(self.lineage[1:])
                if self.holder(agent, runner.process if runner else None, session.terminal if session else None):
                    raise taken(agent)
        except Refused as unclear:
            raise Refused(unclear.code, f"{unclear.message} {_CHOOSE}") from None
        return agent

    def _person(self) -> Agent | None:
        """The machine's only human, if the caller is in a project that is set up and outside any agent's session."""
        humans = [agent for agent in self._bus.local_agents() if agent.human]
        if len(humans) != 1 or self.confinement or self.is_in_a_runtime():
            return None
        return humans[0] if places.set_up_checkout(self._bus, self.caller.cwd) else None

    def is_in_a_runtime(self) -> bool:
        """Whether the caller is a model, or a program that an agent's runtime has started."""
        variables = (variable for manifest in processes.manifests() for variable in manifest.session.variables)
        has_session = self._unbound or any(variable in self.caller.sessions for variable in variables)
        return bool(has_session or self.is_model or processes.nearest_runtime(self.lineage[1:]))

    def _choices(self) -> str:
        names = ", ".join(sorted(agent.name for agent in self._bus.local_agents()))
        return f"On this machine: {names}." if names else "This machine has no agents yet. Run: gitbus join NAME"


def as_unknown(error: RegistryError, code: str) -> Refused:
    """The refusal for a failed look-up. A name that is not even valid is reported as unknown, with `code`."""
    if error.code != "bad_name":
        return Refused(error.code, error.message)
    return Refused(code, f"{error.message} See: gitbus agents")


def taken(agent: Agent) -> Refused:
    return Refused("taken", f"{agent.name} is already running in another session.")


def _ambiguous(problem: str, names: Iterable[str]) -> Refused:
    return Refused("ambiguous_sender", f"{problem}: {', '.join(sorted(names))}. {_CHOOSE}")
