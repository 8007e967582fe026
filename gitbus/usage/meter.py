"""Keeps this machine's usage up to date. A hook only leaves a note, and the reading is done on another thread.

The *record* is usage.sqlite, which has a row for each response of a model.
Nothing here takes the bus's lock while it reads, and no fault in a transcript or in the record can stop mail.
"""

import logging
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

from gitbus.format import usage
from gitbus.format.usage import NANODOLLARS, NOTHING, Key, Tally
from gitbus.home import Home
from gitbus.log import index
from gitbus.log.index.responses import Gap, Responses, Session
from gitbus_registry.runtimes.transcripts import PARSERS

from .counting import SessionCount, day_of, id_of

logger = logging.getLogger(__name__)
# A runtime may write after its hook has run, so its files are watched for a while longer.
_WATCHED_S = 120
_LOOK_EVERY_S = 3.0
_LEAST_GAP_S = 0.3
_MOST_NOTES = 10_000
_GIVE_WAY_S = 0.002
_CONTEXT_KEPT_S = 7 * 86400
T = TypeVar("T")


class Today(NamedTuple):
    """Each agent's figures, by its id. It is replaced and never changed, so it may be read freely."""

    day: str
    tallies: Mapping[str, Tally]
    known_costs: Mapping[str, int]
    contexts: Mapping[str, float | None]


class Meter:
    def __init__(self, home: Home) -> None:
        self.held_tasks: Callable[[], Mapping[str | None, str]] = dict  # by agent
        self.on_change: list[Callable[[], None]] = []
        self.fault: str | None = None  # why the record cannot be used
        # These two are known only to a running committer, by agent.
        self._tools: dict[str, str] = {}
        self._worker_contexts: dict[str, float] = {}
        self.path = home.file("usage.sqlite")
        self._record: Responses | None = None
        self._parsers = {name: parser() for name, parser in PARSERS.items()}
        self._notes: deque[tuple[Session, bool]] = deque(maxlen=_MOST_NOTES)
        self._latest: dict[str, Session] = {}  # by agent
        self._news = threading.Event()
        self._lock = threading.RLock()
        self._today: Today | None = None
        self._has_unsent = True  # until it has looked

    def note(self, session: Session, is_start: bool = False) -> None:
        """Note that a transcript may have grown. It does no I/O, since a hook is waiting."""
        self._notes.append((session, is_start))
        self._latest[session.agent] = session
        self._news.set()

    def note_tool(self, agent: str, kind: str) -> None:
        self._tools[agent] = kind

    def note_worker_context(self, agent: str, context: float | None) -> None:
        """Note how full a worker says that its runtime's context is, or with None that the run has ended."""
        if context is None:
            self._worker_contexts.pop(agent, None)
        else:
            self._worker_contexts[agent] = context

    def look_again(self, agent: str) -> None:
        """Keep watching an agent's latest session, one of whose subagents is at work."""
        if session := self._latest.get(agent):
            self.note(session._replace(noted=time.time()))

    def run(self, is_running: Callable[[], bool]) -> None:
        """The committer's thread. With no session to watch, it sleeps until a hook runs."""
        while is_running():
            self._news.clear()
            try:
                is_watching = self.update()
            except Exception:
                logger.exception("could not update usage")
                is_watching = False
            time.sleep(_LEAST_GAP_S)
            self._news.wait(_LOOK_EVERY_S if is_watching else None)

    def save_notes(self) -> list[Session]:
        """Store what hooks have noted, and return the sessions that are being watched."""

        def save(record: Responses) -> list[Session]:
            while self._notes:
                record.note(*self._notes.popleft())
            return record.unsettled()

        return self._use(save, create=bool(self._notes)) or []

    def update(self) -> bool:
        """Count all that has been added to the transcripts. Returns whether any is still being watched."""
        if not (sessions := self.save_notes()):
            return False
        held, before = self.held_tasks(), self.today
        for session in sessions:
            while self._use(partial(self._advance, session, held.get(session.agent))):
                time.sleep(_GIVE_WAY_S)
        self._refresh(before)
        return True

    def add_run(self, id: str, agent: str, task: str, since: float, tallies: Mapping[str, Tally]) -> None:
        """Count what a runtime told its worker about one run, by model, unless its transcript has been counted."""

        def add(record: Responses) -> None:
            for model, tally in () if record.has_transcript(task, since) else tallies.items():
                if not record.counted(its_id := id_of(f"run {id} {model}")):
                    record.count(its_id, Key(agent, day_of(time.time()), task, model), tally)

        self.update()
        before = self.today
        self._use(add, create=True)
        self._refresh(before)

    @property
    def today(self) -> Today:
        day = day_of(time.time())
        if not (today := self._today) or today.day != day:
            today = self._today = self._load(day)
        return today

    def cost_today(self, agent: str) -> float | None:
        """Return an agent's cost in dollars. It is None if that is unknown, as for one whose usage is never read."""
        today = self.today
        return today.tallies.get(agent, NOTHING if agent in today.contexts else usage.UNKNOWN).cost_usd

    def known_cost_today(self, agent: str) -> float:
        return self.today.known_costs.get(agent, 0) / NANODOLLARS

    def context(self, agent: str) -> float | None:
        """Return how full an agent's context window is, from 0 to 1."""
        return self._worker_contexts.get(agent, self.today.contexts.get(agent))

    def last_tool(self, agent: str) -> str | None:
        return self._tools.get(agent)

    def cost_of(self, task: str) -> int | None:
        """Return what a task has cost on this machine, in nanodollars."""
        rows = self._use(lambda record: record.totals_of(task))
        return usage.total(tally for _, tally in rows).cost if rows else None

    def totals(self, since_day: str) -> list[tuple[Key, Tally]]:
        return self._use(lambda record: record.totals(since_day)) or []

    def gaps(self) -> list[Gap]:
        return self._use(lambda record: record.gaps(day_of(time.time()))) or []

    def unsent(self) -> dict[Key, Tally]:
        with self._lock:
            rows = dict(self._use(lambda record: record.unsent(usage.MOST_ROWS)) or ()) if self._has_unsent else {}
            self._has_unsent = bool(rows)
        return rows

    def mark_sent(self, rows: Mapping[Key, Tally]) -> None:
        self._use(lambda record: record.mark_sent(rows))

    def close(self) -> None:
        with self._lock:
            if self._record:
                self._record.close()
            self._record = None

    def _advance(self, session: Session, held_task: str | None, record: Responses) -> bool:
        has_more = SessionCount(record, self._parsers[session.parser], session, held_task).advance()
        if not has_more and abs(time.time() - session.noted) > _WATCHED_S:
            record.settle(session.path)
        return has_more

    def _refresh(self, before: Today) -> None:
        with self._lock:
            self._today, self._has_unsent = self._load(day_of(time.time())), True
        if self._today != before:
            for listener in self.on_change:
                listener()

    def _load(self, day: str) -> Today:
        def load(record: Responses) -> Today:
            tallies = by_agent((key, tally) for key, tally in record.totals(day) if key.day == day)
            return Today(day, tallies, record.known_costs(day), record.contexts(time.time() - _CONTEXT_KEPT_S))

        return self._use(load) or Today(day, {}, {}, {})

    def _use(self, work: Callable[[Responses], T], create: bool = False) -> T | None:
        """Do some work in one transaction. Returns None if there is no record yet, or it fails: `fault` says why."""
        with self._lock:
            try:
                if not self._record and (create or os.path.exists(self.path)):
                    self._record, self.fault = Responses(self.path), None
                if self._record:
                    with self._record.transaction():
                        return work(self._record)
            except index.DatabaseError as error:
                if str(error) != self.fault:
                    logger.warning("cannot use %s: %s", self.path, error)
                self.fault = str(error)
                self.close()
        return None


def by_agent(rows: Iterable[tuple[Key, Tally]]) -> dict[str, Tally]:
    grouped = defaultdict(list)
    for key, tally in rows:
        grouped[key.agent].append(tally)
    return {agent: usage.total(tallies) for agent, tallies in grouped.items()}
