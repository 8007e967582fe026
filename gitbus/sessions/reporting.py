"""Reports this machine's presence, runtimes and usage to the other machines, on its receipts branch."""

import logging
import threading
import time
from collections.abc import Mapping
from itertools import islice

from gitbus.api.errors import Error
from gitbus.format.presence import (
    MOST_ACTIVITIES,
    MOST_PROGRAMS,
    Activity,
    Presence,
    Program,
    branches_that_fit,
)
from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.log.writer import Writer
from gitbus_registry.entries import Machine
from gitbus_registry.policy import FORMAT

from . import processes, programs
from .bindings import Sessions
from .presence import activity_of, branch_in, directory_of, of_local

logger = logging.getLogger(__name__)
# A turn is two changes, and each costs a commit and a push.
_LEAST_GAP_S = 10
_USAGE_GAP_S = 60
_USAGE_REPORTED = "usage reported"  # a note of the clock's, so that a restart does not shorten that gap
_LOOK_FOR_RUNTIMES_EVERY_S = 60


class PresencePublisher:
    """Tells the other machines of changes, and writes nothing while there are none."""

    def __init__(self, bus: Bus, sessions: Sessions, writer: Writer, may_run_programs: bool = False) -> None:
        """`may_run_programs` lets it ask runtimes for their versions, which no command should have to wait for."""
        self._bus = bus
        self._sessions = sessions
        self._writer = writer
        self._may_run_programs = may_run_programs
        self._lock = threading.Lock()
        self._programs: dict[str, Program] = {}
        self._looked_at = self._published_at = float("-inf")

    def runtimes_on(self, machine: Machine) -> tuple[str, ...]:
        is_local = machine.id == self._bus.machine_id
        return tuple(self._installed(fresh=True, may_run=False)) if is_local else self._reported(machine).runtimes

    def programs_on(self, machine: Machine) -> Mapping[str, Program]:
        is_local = machine.id == self._bus.machine_id
        return self._installed(fresh=True, may_run=True) if is_local else self._reported(machine).programs

    def _installed(self, fresh: bool, may_run: bool) -> dict[str, Program]:
        if fresh or time.monotonic() - self._looked_at > _LOOK_FOR_RUNTIMES_EVERY_S:
            self._programs = {m.name: programs.describe(m, may_run) for m in processes.manifests() if m.program()}
            self._looked_at = time.monotonic()
        return self._programs

    def publish(self, now: bool = False) -> None:
        with self._lock:
            if self._bus.is_member and (now or time.monotonic() - self._published_at > _LEAST_GAP_S):
                try:
                    self._report(self._with_usage(self._current(now)))
                except (Error, OSError, index.DatabaseError) as error:  # mail meets the same fault, and reports it
                    logger.warning("could not record presence: %s", error)

    def _report(self, current: Presence) -> None:
        last, clock = self._reported(self._bus.machine), self._bus.time
        if current != last:
            self._published_at = time.monotonic()
            self._writer.submit(lambda batch: batch.append_presence(current))
            if current.totals or current.activities != last.activities:
                self._sessions.meter.mark_sent(current.totals)
                clock.note(_USAGE_REPORTED, clock.now(), _USAGE_GAP_S)
                clock.save_if_due()

    def _with_usage(self, report: Presence) -> Presence:
        """Add usage, which changes with every response. Within a minute of the last, it stays as it was."""
        bus, meter = self._bus, self._sessions.meter
        if bus.config.keeps_usage_private:
            return report
        if (last := bus.time.noted(_USAGE_REPORTED)) is not None and 0 <= bus.time.now() - last < _USAGE_GAP_S:
            return report._replace(activities=self._reported(bus.machine).activities)
        doing = ((agent.id, *activity_of(self._sessions, agent)) for agent in bus.local_agents())
        activities = (
            (id, Activity(None if context is None else round(100 * context), tool))
            for id, context, tool in doing
            if context is not None or tool
        )
        return report._replace(activities=dict(islice(activities, MOST_ACTIVITIES)), totals=meter.unsent())

    def _current(self, fresh: bool) -> Presence:
        self._sessions.end_dead()
        bound = {binding.agent for binding in self._sessions.bindings.values()}
        agents = self._bus.local_agents()
        states = {agent.id: of_local(self._sessions, agent) for agent in agents if agent.id in bound}
        policy = self._bus.state.policy
        # A report is never sealed, and a branch's name tells what someone works on.
        named = () if policy.encrypts else agents
        branches = {agent.id: branch_in(directory_of(self._bus, self._sessions, agent)) for agent in named}
        last = self._reported(self._bus.machine)
        installed = self._installed(fresh, self._may_run_programs and not fresh)
        # A version that could not be asked for now is taken to be as it was.
        versions = {name: (p.version or last.programs.get(name, p).version) for name, p in installed.items()}
        return Presence(
            tuple(installed),
            {agent: state for agent, state in states.items() if state != "unknown"},
            branches_that_fit({agent: name for agent, name in sorted(branches.items()) if name}),
            # Only `upgrade` reads this. On a bus that is up to date, a change to it is not worth a commit.
            FORMAT if policy.format < FORMAT else last.reads_format,
            programs={name: p._replace(version=versions[name]) for name, p in islice(installed.items(), MOST_PROGRAMS)},
        )

    def _reported(self, machine: Machine) -> Presence:
        return index.presence.own_report(self._bus.index, machine)
