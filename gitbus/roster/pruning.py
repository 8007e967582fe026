"""Keeps the roster short: `prune`, and retiring an automatic agent once its worktree is gone."""

from collections.abc import Callable

from gitbus.api.roster import Prune, Pruned
from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.sessions import places
from gitbus.sessions.bindings import Sessions
from gitbus.sync.ledger_writer import LedgerWriter
from gitbus.sync.syncer import Syncer
from gitbus_registry import changes
from gitbus_registry.entries import Agent
from gitbus_registry.state import State

from .agents import retirement_subject
from .chores import Chores

# Gives the reason to retire an agent, if there is one.
Rule = Callable[[Agent], str | None]


class Pruner:
    def __init__(self, bus: Bus, sessions: Sessions, syncer: Syncer, ledgers: LedgerWriter, chores: Chores) -> None:
        self._bus = bus
        self._sessions = sessions
        self._syncer = syncer
        self._ledgers = ledgers
        self._chores = chores

    def tend(self) -> None:
        """Follow the worktrees that have moved, and retire the automatic agents of those that are gone."""
        bus = self._bus
        for agent in bus.local_agents():
            if moved := places.moved_to(settings := bus.config.agent(agent.name)):
                bus.config.set_agent(agent.name, {**settings, **places.settings_for(moved)})
        if not (self._syncer.remote and self._syncer.health.error):
            self.retire(lambda agent: self.if_gone(agent) if places.is_automatic(bus, agent) else None)

    def retire(self, rule: Rule, dry_run: bool = False) -> list[Pruned]:
        """Retire this machine's agents for which the rule gives a reason. People are never among them."""
        bus = self._bus
        found = {agent.id: why for agent in bus.local_agents() if not agent.human and (why := rule(agent))}
        agents = sorted((bus.state.agents[id] for id in found), key=lambda agent: agent.name)
        unread = {agent.id: index.unread.count(bus.index, agent) for agent in agents}

        def end(state: State) -> State:  # a session may have started while the remote was awaited
            due = [agent for agent in state.agents_on(bus.machine_id) if agent.id in found and rule(agent)]
            return state.put(*(changes.retired(agent, self._ledgers.last_commits) for agent in due))

        if agents and not dry_run:
            self._ledgers.change_registry(retirement_subject([agent.name for agent in agents]), end)
            agents = [agent for agent in agents if bus.state.agents[agent.id].retired]
            places.forget_automatic(bus, (agent.name for agent in agents))
            self._chores.run()
        return [{"name": agent.name, "reason": found[agent.id], "unread": unread[agent.id]} for agent in agents]

    def if_gone(self, agent: Agent) -> str | None:
        settings = self._bus.config.agent(agent.name)
        return f"{settings['dir']} is gone" if places.is_gone(settings) and not self._is_running(agent) else None

    def if_stopped(self, agent: Agent, idle_s: float) -> str | None:
        """An agent that has never had a session, such as a script's, has not stopped."""
        if self._is_running(agent) or not (bindings := self._sessions.of(agent.id)):
            return None
        stopped_at = max(max(binding.active_at, binding.ended_at) for binding in bindings)
        is_stopped = not any(binding.is_live and binding.kind == "shell" for binding in bindings)
        is_idle = is_stopped and self._bus.time.surely_since(stopped_at) >= idle_s
        return "it has been stopped that long" if is_idle else None

    def _is_running(self, agent: Agent) -> bool:
        self._sessions.end_dead()
        return bool(self._sessions.running(agent.id))


@Prune.handler
def prune(request: Prune, bus: Bus, pruner: Pruner) -> list[Pruned]:
    def rule(agent: Agent) -> str | None:
        if request.project:
            is_its = bus.config.agent(agent.name).get(places.AUTOMATIC) == request.project
            return f"it was named in {request.project}" if is_its else None
        return pruner.if_gone(agent) or (None if request.idle_s is None else pruner.if_stopped(agent, request.idle_s))

    if not request.project:  # a project must be able to leave a bus on which this machine has been revoked
        bus.require_member()
    return pruner.retire(rule, request.dry_run)
