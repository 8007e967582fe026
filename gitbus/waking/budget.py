"""Limits how often an agent is woken: by the policy wakes-per-hour, and by its own budget in dollars for a day.

A turn that a hook continues counts too, or two agents could keep each other going for good.
"""

import logging
import time
from functools import partial

from gitbus.api.errors import Error, Refused
from gitbus.format.message import Message
from gitbus.log import index
from gitbus.log.batch import Batch
from gitbus.log.bus import Bus
from gitbus.log.writer import Writer
from gitbus.mail import storing
from gitbus.sessions.agents import is_over_budget
from gitbus.sessions.bindings import Sessions
from gitbus.trust.addressing import allowed_addresses
from gitbus_registry.entries import Agent
from gitbus_registry.names import HUMAN

logger = logging.getLogger(__name__)
_POLICY = "wakes-per-hour"
_HOUR_S, _DAY_S = 3600, 86400
_WARN_AT = 0.8


class WakeBudget:
    def __init__(self, bus: Bus, sessions: Sessions, writer: Writer) -> None:
        self._bus = bus
        self._writer = writer
        self._sessions = sessions

    def wait_s(self, agent: Agent) -> float:
        """How long until it may be woken again."""
        if is_over_budget(self._bus, self._sessions, agent):
            return _DAY_S - time.time() % _DAY_S
        most, recent = self._bus.state.policy[_POLICY], self._recent(agent)
        return recent[-most] + _HOUR_S - self._bus.time.now() if 0 < most <= len(recent) else 0

    def used_up(self, agent: Agent) -> str:
        """Name the limit that keeps it from being woken."""
        return "its budget for today" if is_over_budget(self._bus, self._sessions, agent) else _POLICY

    def warn_of_spending(self) -> None:
        """Tell the humans, once a day, of each agent that has spent most of its budget."""
        bus, meter = self._bus, self._sessions.meter
        for agent in bus.local_agents() if bus.is_member else ():
            budget = bus.config.budget(agent.name)
            if budget and meter.known_cost_today(agent.id) >= _WARN_AT * budget:
                key = f"budget:{meter.today.day}:{budget:g}"
                try:
                    if not index.messages.with_key(bus.index, key, agent.id):
                        self._writer.submit(partial(self._tell_of_spending, agent, budget, key))
                except (Error, OSError) as error:
                    logger.warning("could not tell the humans about %s: %s", agent.name, error)

    def spend(self, agent: Agent) -> None:
        if self._bus.state.policy[_POLICY]:
            with self._sessions.lock:
                self._sessions.set_wakes(agent.id, [*self._recent(agent), self._bus.time.now()])

    def spend_on_wait(self, agent: Agent) -> None:
        """Count a wait that brought mail as a wake, or refuse it. Nothing else stops a model's loop of waits."""
        if not self.allows(agent):
            raise Refused(
                "rate_limited",
                f"{agent.name} has used up {self.used_up(agent)}, and may be in a loop. "
                "Its mail is kept. Tell your user.",
                retry_after=round(self.wait_s(agent)),
            )
        self.spend(agent)

    def allows(self, agent: Agent) -> bool:
        """Whether it may be woken now. Ask only when it has mail: a refusal tells the humans, at most once an hour."""
        if not self.wait_s(agent):
            return True
        if is_over_budget(self._bus, self._sessions, agent):
            self.warn_of_spending()  # its budget may have been lowered since it last spent anything
            return False
        with self._sessions.lock:
            if agent.human or 0 <= self._bus.time.now() - self._sessions.told.get(agent.id, 0) < _HOUR_S:
                return False
            self._sessions.set_told(agent.id, self._bus.time.now())
        try:
            self._writer.submit(lambda batch: self._tell_humans(batch, agent))
        except (Error, OSError) as error:
            logger.warning("could not tell the humans about %s: %s", agent.name, error)
            self._sessions.set_told(agent.id, 0)  # as if never
        return False

    def _recent(self, agent: Agent) -> list[float]:
        now = self._bus.time.now()
        return [moment for moment in self._sessions.wakes.get(agent.id, ()) if 0 <= now - moment < _HOUR_S]

    def _tell_humans(self, batch: Batch, agent: Agent) -> None:
        state = self._bus.state
        subject = f"gitbus: {agent.name} has used up {_POLICY} ({state.policy[_POLICY]})"
        body = (
            f"{subject}, and may be in a loop. Its mail is still stored, but it is not woken until its count drops.\n"
            f"Look: gitbus log {agent.name} --limit 20\n"
            f"Wake it anyway, on {self._bus.machine.name}: gitbus renotify {agent.name}"
        )
        self._notify(batch, agent, _POLICY, f"{_POLICY}-{time.time_ns()}", subject, body)

    def _tell_of_spending(self, agent: Agent, budget: float, key: str, batch: Batch) -> None:
        subject = f"gitbus: {agent.name} has used {_WARN_AT:.0%} of its budget for today"
        spent = self._sessions.meter.known_cost_today(agent.id)
        amounts = (
            "" if self._bus.config.keeps_usage_private else f": about ${spent:.2f} of ${budget:.2f}, at list prices"
        )
        body = (
            f"{subject}{amounts}. At 100% it is not woken, and its worker takes no tasks, until midnight UTC. Its mail "
            f"waits.\nTo raise it, on {self._bus.machine.name}: gitbus join {agent.name} --budget DOLLARS"
        )
        if not index.messages.with_key(batch.index, key, agent.id):
            self._notify(batch, agent, "budget", key, subject, body)

    def _notify(self, batch: Batch, agent: Agent, notice: str, key: str, subject: str, body: str) -> None:
        """Write a notice to #human. Only agents sign mail, so it is signed by the agent that it is about."""
        state, agent = self._bus.state, self._bus.state.agents[agent.id]
        if (allowed := allowed_addresses(agent, state)) and HUMAN not in allowed:
            return logger.warning("%s, and its machine's invite does not let it tell the humans", subject)
        message = Message(channel="channel/human", subject=subject, body=body, key=key, labels={"Notice": notice})
        storing.append(self._bus, batch, agent, [message])
