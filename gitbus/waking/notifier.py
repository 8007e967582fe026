"""Wakes local agents once their mail is durable.

What is owed comes from the index, as unread mail with no `woken` mark, so a crash forgets no wake.
Each agent's wakes run on a thread of their own: a command that hangs delays nobody else.
"""

import contextlib
import logging
import threading
import time
from dataclasses import dataclass, field, replace
from functools import partial

from gitbus.api.protocol import Json
from gitbus.format import records
from gitbus.format.records import Mark
from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.log.events import HELD, REGISTRY_CHANGED
from gitbus.log.writer import Writer
from gitbus.mode import Mode
from gitbus.sessions.bindings import Sessions
from gitbus_notify import NotNow, Wake, terminal
from gitbus_registry import runtimes
from gitbus_registry.entries import Agent
from gitbus_registry.errors import RegistryError

from .budget import WakeBudget
from .delivery import Due, deliver
from .settings import wake_settings

logger = logging.getLogger(__name__)

# For one run of an adapter.
TIMEOUT_S = 10.0
# A burst of mail shares one wake.
_SETTLE_S = 0.05
# While an agent has not read what it was woken for, more mail is not worth waking it quickly.
_UNREAD_GAP_S = 3.0
_FIRST_RETRY_S = 0.5
_LONGEST_RETRY_S = 300.0
# Senders are told of a failure after this long. Retries carry on.
_REPORT_AFTER_S = 1.4
# A session in the middle of a turn gets its mail from a hook at the end. But no hook runs when a turn is
# interrupted, so one that has been silent for this long is woken anyway.
_BUSY_FOR_S = 90.0
# Hooks for one event start together, and the one that waits for a wake may be the last.
_HOOKS_SETTLE_S = 0.5
# A prompt given on the command line follows the start of its session at once.
_PROMPT_FOLLOWS_S = 1.5


@dataclass
class _AgentWakes:
    busy: bool = False  # it has a thread
    has_news: bool = False  # something has changed since that thread last looked
    error: str | None = None
    woken_at: float = -_UNREAD_GAP_S
    changed: threading.Event = field(default_factory=threading.Event)


class Notifier:
    def __init__(self, bus: Bus, sessions: Sessions, writer: Writer, budget: WakeBudget, mode: Mode) -> None:
        self._bus = bus
        self._sessions = sessions
        self._writer = writer
        self._budget = budget
        self._mode = mode
        self._lock = threading.Lock()  # guards `busy` and `has_news`
        self._agents: dict[str, _AgentWakes] = {}
        # What `renotify` asked for inside a command, which wakes agents only after it has released the lock.
        self.postponed: list[Due] = []
        bus.can_wake = lambda agent: bool(self.settings(agent))

    def start(self) -> None:
        self._bus.events.listeners.append(self._on_change)
        self._sessions.on_bind.append(self.reconsider)
        self.reconsider()

    def settings(self, agent: Agent) -> Json | None:
        return wake_settings(self._bus, self._sessions, agent)

    def reconsider(self, agent_id: str | None = None) -> None:
        """Look again at one agent or at all, as after a change to how it is woken."""
        for known, wakes in list(self._agents.items()):
            if agent_id in (None, known):
                wakes.changed.set()
        self._on_change({agent_id or REGISTRY_CHANGED})

    def problems(self) -> dict[str, str]:
        """By agent's name, why its mail has not been surfaced."""
        found = {}
        for agent in self._bus.local_agents():
            if self._budget.wait_s(agent) and index.unread.to_wake_for(self._bus.index, agent, False):
                found[agent.name] = f"it has used up {self._budget.used_up(agent)}"
            elif (wakes := self._agents.get(agent.id)) and wakes.error:
                found[agent.name] = wakes.error
        return found

    def owed(self, agent: Agent, again: bool = False) -> Due | None:
        """The wake for an agent's unread mail that no wake has covered. With `again`, for all of it."""
        if self._sessions.live(agent.id):
            self._sessions.end_dead()
        if not (settings := self.settings(agent)) or not (messages := self._to_wake_for(agent, again)):
            return None
        unread = index.unread.count(self._bus.index, agent)
        wake = Wake(self._bus.home.path, agent.name, unread, messages[-1], TIMEOUT_S, settings)
        return Due(agent, self._with_session(agent, wake), messages)

    def trial(self, agent: Agent) -> Wake | None:
        """A wake for no mail, with which an adapter can check that it would reach the agent."""
        settings = self.settings(agent)
        return (
            self._with_session(agent, Wake(self._bus.home.path, agent.name, 0, "", TIMEOUT_S, settings))
            if settings
            else None
        )

    def _to_wake_for(self, agent: Agent, again: bool) -> list[str]:
        by_hook = self._is_woken_for_its_hooks(agent)
        left_by_hooks = [id for session in self._sessions.live(agent.id) if by_hook for id in session.owed]
        return list(dict.fromkeys([*left_by_hooks, *index.unread.to_wake_for(self._bus.index, agent, again)]))

    def _is_woken_for_its_hooks(self, agent: Agent) -> bool:
        """Whether a wake serves to make a session run its hooks. A notify command's does not: it is for all mail."""
        return (self.settings(agent) or {}).get("adapter") != "command"

    def may_wake(self, agent: Agent) -> bool:
        """Whether its session has been quiet for long enough, and its budget allows. The bus must not be locked."""
        latest = next((b for b in self._sessions.live(agent.id) if b.kind == "session"), None)
        if latest and self._is_woken_for_its_hooks(agent):
            if latest.activity in ("busy", "waiting"):
                quiet_s = _BUSY_FOR_S
            elif latest.unseen:
                quiet_s = _PROMPT_FOLLOWS_S
            else:  # a committer inside a command has no later chance
                quiet_s = _HOOKS_SETTLE_S if self._mode.is_daemon else 0
            if 0 <= self._bus.time.now() - latest.active_at < quiet_s:
                return False
        return self._budget.allows(agent)

    def record(self, agent: Agent, messages: list[str], error: str | None) -> None:
        """Note how a wake went, in receipts that its senders can see."""
        self._agents.setdefault(agent.id, _AgentWakes()).error = error
        if error is None:
            self._budget.spend(agent)
            self._sessions.note_wake(agent.id)
        self._mark(agent, messages, error)

    def _mark(self, agent: Agent, messages: list[str], error: str | None) -> None:
        marks = [Mark(records.WAKE_FAILED if error else records.WOKEN, agent.id, message) for message in messages]
        self._writer.submit(lambda batch: batch.append_marks(marks))

    def _with_session(self, agent: Agent, wake: Wake) -> Wake:
        if not self._is_woken_for_its_hooks(agent):
            return wake
        live = self._sessions.live(agent.id)
        session = next((b for b in live if b.adapter == wake.settings["adapter"]), next(iter(live), None))
        if session:
            fifo = self._sessions.fifo_of(session)
            wake = replace(wake, session=session.session or None, fifo=fifo, environment=session.environment)
            wake = replace(wake, pid=session.own_process.pid if session.own_process else None)
        with contextlib.suppress(RegistryError):  # `join --runtime` takes any name
            manifest = runtimes.load((session and session.runtime) or agent.runtime or "")
            program = manifest.program(wake.environment.get("PATH"))
            wake = replace(wake, runtime=manifest.name, program=program, empty_prompt=manifest.wake.empty_prompt)
            is_typed_into = manifest.wake.empty_prompt or manifest.wake.adapter == terminal.NAME
            wake = replace(wake, draws_prompt=bool(is_typed_into and (program or (session and session.runtime))))
        return wake

    def _on_change(self, topics: set[str]) -> None:
        state = self._bus.state
        everyone = REGISTRY_CHANGED in topics or HELD in topics
        for agent in self._bus.local_agents() if everyone else filter(None, map(state.agents.get, topics)):
            if self._mode.running and self.settings(agent):
                with self._lock:
                    wakes = self._agents.setdefault(agent.id, _AgentWakes())
                    was_busy, wakes.busy, wakes.has_news = wakes.busy, True, True
                if not was_busy:
                    self._mode.spawn("wake", partial(self._serve, agent.id, wakes))

    def _serve(self, agent_id: str, wakes: _AgentWakes) -> None:
        """One agent's thread: wake it for as long as a wake is due, and back off while that fails."""
        failing_since, pause = None, _SETTLE_S
        while self._mode.running:
            wakes.changed.wait(pause)
            wakes.changed.clear()
            try:
                if not (due := self._next_or_finish(agent_id, wakes)):
                    return
                agent, wake, messages = due
                is_too_soon = wake.unread > len(messages) and time.monotonic() - wakes.woken_at < _UNREAD_GAP_S
                if is_too_soon or not self.may_wake(agent):
                    pause = _HOOKS_SETTLE_S
                    continue
                started, error = time.monotonic(), deliver(wake)
                if not self._mode.running:
                    return
                if error is None:
                    wakes.woken_at = started
                    failing_since, pause = None, _SETTLE_S
                else:
                    longest_s = _UNREAD_GAP_S if isinstance(error, NotNow) else _LONGEST_RETRY_S
                    pause = min(2 * pause, longest_s) if failing_since else _FIRST_RETRY_S
                    failing_since = failing_since or started
                if not failing_since or time.monotonic() - failing_since > _REPORT_AFTER_S:
                    self.record(agent, messages, str(error) if error else None)
            except Exception:
                logger.exception("could not record a wake")
                pause = min(max(2 * pause, _UNREAD_GAP_S), _LONGEST_RETRY_S)

    def _next_or_finish(self, agent_id: str, wakes: _AgentWakes) -> Due | None:
        """The wake that is due, or None if the thread is to end. It ends only if nothing has changed as it looked."""
        while True:
            wakes.has_news = False
            agent = self._bus.state.agents[agent_id]
            if not agent.retired and (due := self.owed(agent)):
                return due
            abandoned = [] if agent.retired else index.unread.to_wake_for(self._bus.index, agent, False)
            with self._lock:
                if not wakes.has_news:
                    wakes.busy, wakes.error = False, None
                    break
        if abandoned:  # its session has ended, and senders may be waiting to hear
            self._mark(agent, abandoned, "nothing wakes it")
        return None
