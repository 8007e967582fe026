"""Decides when an ephemeral machine's life is over. Retiring it is final, so no single wall clock may decide that.

A machine's lifetime runs from the date of the commit that admitted it to its `expires`. Its own clock gave both, so the
length is right even if that clock is wrong. The lifetime is over in either of two cases:

1. This machine has seen that much time pass since it first heard of the other.
2. The dates of the registry's commits span that much, even if any one machine's clock is wrong.
"""

import time
from bisect import bisect_left
from collections.abc import Iterable
from datetime import datetime

from gitbus.format import objects
from gitbus.log import views
from gitbus.log.bus import Bus
from gitbus_registry.entries import Machine
from gitbus_registry.state import State

# An ephemeral machine stops writing when it expires. This allows for its last push.
_GRACE_S = 600
_REMEMBERED_S = 30 * 24 * 3600


class Expiry:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._admitted_by: dict[str, str] = {}  # by machine id, the registry commit

    def expired(self, state: State) -> list[Machine]:
        """The expired machines that this one may retire: any if it is an admin, else those of its own invite.

        A limited machine retires none, since it may lack the history that ending another's keys needs.
        """
        clock, us = self._bus.time, state.machines[self._bus.machine_id]
        if us.id in state.limited_machines:
            return []
        others = (machine for machine in state.machines_by_name.values() if machine is not us)
        ephemeral = [m for m in others if m.expires and (us.admin or m.invite == us.invite)]
        for machine in ephemeral:
            if clock.noted(machine.id) is None:
                clock.note(machine.id, clock.now(), _REMEMBERED_S)
        clock.save_if_due()
        cutoff = views.iso_time(max(time.time(), clock.now()) - _GRACE_S)
        return [m for m in ephemeral if m.expires and m.expires < cutoff and self._has_outlived(m, m.expires)]

    def _has_outlived(self, machine: Machine, expires: str) -> bool:
        bus, registry = self._bus, self._bus.registry
        history = [
            id for id in registry.history(registry.records, bus.registry_head) if not registry.records[id].reason
        ]
        admission = self._admission(machine, history)
        connected, later = objects.verify_commit(registry.raw(admission)).date, history[history.index(admission) + 1 :]
        try:
            needed_s = datetime.fromisoformat(expires).timestamp() - connected + _GRACE_S
        except ValueError:  # it has the form of a time, but is none
            return False
        if bus.time.surely_since(bus.time.noted(machine.id) or bus.time.now()) >= needed_s:  # 1
            return True
        # 2. Each end of the span is taken from whichever of two machines' clocks makes it shorter.
        began, ended = self._date_not_by(machine, later, history), self._date_not_by(bus.machine, later[::-1], history)
        return bool(began and ended and min(ended, time.time()) - max(began, connected) >= needed_s)

    def _date_not_by(self, machine: Machine, commits: Iterable[str], history: list[str]) -> int | None:
        """The date of the first of these commits that another machine wrote."""
        admission, keys = self._admission(machine, history), {key.public for key in machine.keys}
        found = (objects.verify_commit(self._bus.registry.raw(id)) for id in commits if id != admission)
        return next((commit.date for commit in found if commit.public not in keys), None)

    def _admission(self, machine: Machine, history: list[str]) -> str:
        if machine.id not in self._admitted_by:
            at = bisect_left(history, True, key=lambda id: machine.id in self._bus.registry.state_at(id).machines)
            self._admitted_by[machine.id] = history[at]
        return self._admitted_by[machine.id]
