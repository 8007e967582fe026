"""Wakes local agents once their mail is durable.

What is owed comes from the index, as unread mail with no `woken` mark, so a crash forgets no wake.
Each agent's wakes run on a thread of their own: a command that hangs delays nobody else.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from gitbus.format import records
from gitbus.format.records import Mark
from gitbus.log import queries
from gitbus.log.bus import Bus
from gitbus.log.events import HELD, REGISTRY_CHANGED
from gitbus.log.waking import wake_settings
from gitbus.log.writer import Writer
from gitbus.protocol import Json
from gitbus_notify import Wake, WakeError, load_adapter
from gitbus_registry.entries import Agent

logger = logging.getLogger(__name__)

TIMEOUT_S = 10.0
_SETTLE_S = 0.05
# While an agent has not read what it was woken for, more mail is not worth waking it quickly.
_UNHEEDED_GAP_S = 3.0
_FIRST_RETRY_S = 0.5
_LONGEST_RETRY_S = 300.0
# Senders are told of a failure after this long. Retries carry on.
_REPORT_AFTER_S = 1.4


class Due(NamedTuple):
    agent: Agent
    wake: Wake
    messages: list[str]  # those that it covers


@dataclass
class _AgentWakes:
    busy: bool = False
    error: str | None = None
    over_budget: bool = False
    times: deque[float] = field(default_factory=deque)
    changed: threading.Event = field(default_factory=threading.Event)


class Notifier:
    def __init__(self, bus: Bus, writer: Writer) -> None:
        self._bus = bus
        self._writer = writer
        self._agents: dict[str, _AgentWakes] = {}
        self._running = False
        # Set by `renotify` inside a command, which wakes agents only after it has released the lock.
        self.asked_for: list[Due] = []

    def start(self) -> None:
        self._running = True
        self._bus.events.listeners.append(self._on_change)
        self.reconsider()

    def stop(self) -> None:
        self._running = False

    def reconsider(self) -> None:
        """Look at every agent again, as after a change to how one is woken."""
        with self._bus.lock:
            for wakes in self._agents.values():
                wakes.changed.set()
            self._on_change({REGISTRY_CHANGED})

    def problems(self) -> dict[str, str]:
        budget = "it has used up wakes-per-hour"
        found = {agent: budget if wakes.over_budget else wakes.error for agent, wakes in self._agents.items()}
        return {self._bus.state.agents[agent].name: problem for agent, problem in found.items() if problem}

    def owed(self, agent: Agent, again: bool = False) -> Due | None:
        settings = wake_settings(self._bus, agent)
        if not settings or not (messages := queries.to_wake_for(self._bus, agent, again)):
            return None
        unread = queries.unread_count(self._bus, agent)
        return Due(agent, Wake(self._bus.home.path, agent.name, unread, messages[-1], TIMEOUT_S, settings), messages)

    def record(self, agent: Agent, messages: list[str], error: str | None) -> None:
        self._agents.setdefault(agent.id, _AgentWakes()).error = error
        marks = [Mark(records.WAKE_FAILED if error else records.WOKEN, agent.id, message) for message in messages]
        self._writer.submit(lambda batch: batch.append_marks(marks))

    def _on_change(self, topics: set[str]) -> None:
        state = self._bus.state
        everyone = REGISTRY_CHANGED in topics or HELD in topics
        for agent in self._bus.local_agents() if everyone else filter(None, map(state.agents.get, topics)):
            if self._running and wake_settings(self._bus, agent):
                wakes = self._agents.setdefault(agent.id, _AgentWakes())
                if not wakes.busy:
                    wakes.busy = True
                    threading.Thread(target=self._serve, args=(agent.id, wakes), name="wake", daemon=True).start()

    def _serve(self, agent_id: str, wakes: _AgentWakes) -> None:
        failing_since, pause = None, _SETTLE_S
        while self._running:
            wakes.changed.wait(pause)
            wakes.changed.clear()
            try:
                with self._bus.lock:
                    agent = self._bus.state.agents[agent_id]
                    owed = None if agent.retired else self.owed(agent)
                    if not owed:
                        wakes.busy, wakes.error, wakes.over_budget = False, None, False
                        return
                _, wake, messages = owed
                if wait_s := self._wait_needed(wakes, unheeded=wake.unread > len(messages)):
                    pause = min(wait_s, 1.0)
                    continue
                started, error = time.monotonic(), deliver(wake)
                if not self._running:
                    return
                if error is None:
                    wakes.times.append(started)
                    failing_since, pause = None, _SETTLE_S
                else:
                    pause = min(2 * pause, _LONGEST_RETRY_S) if failing_since else _FIRST_RETRY_S
                    failing_since = failing_since or started
                if not failing_since or time.monotonic() - failing_since > _REPORT_AFTER_S:
                    self.record(agent, messages, error)
            except Exception:
                logger.exception("could not record a wake")
                pause = min(max(2 * pause, _UNHEEDED_GAP_S), _LONGEST_RETRY_S)

    def _wait_needed(self, wakes: _AgentWakes, unheeded: bool) -> float:
        now, budget = time.monotonic(), self._bus.state.policy["wakes-per-hour"]
        while wakes.times and wakes.times[0] < now - 3600:
            wakes.times.popleft()
        wakes.over_budget = 0 < budget <= len(wakes.times)
        if wakes.over_budget:
            return wakes.times[0] + 3600 - now
        return max(0, wakes.times[-1] + _UNHEEDED_GAP_S - now) if unheeded and wakes.times else 0


def deliver(wake: Wake) -> str | None:
    """Run the adapter. Returns why it failed, if it did."""
    try:
        load_adapter(wake.settings["adapter"]).wake(wake)
    except Exception as error:  # an adapter is someone else's code
        reason = str(error) if isinstance(error, WakeError) else repr(error)
        logger.warning("could not wake %s: %s", wake.agent, reason)
        return reason
    return None


def deliver_all(owed: Sequence[Due]) -> list[str | None]:
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(deliver, [due.wake for due in owed]))


def outcomes(owed: Sequence[Due], errors: Sequence[str | None]) -> list[Json]:
    return [
        {"agent": due.agent.name, "unread": due.wake.unread, "notify": "failed" if error else "sent", "error": error}
        for due, error in zip(owed, errors, strict=True)
    ]
