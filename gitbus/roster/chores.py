"""Runs the upkeep that no command asks for: after a fetch, and when a claim runs out or an agent leaves."""

import logging

from gitbus.api.errors import Error
from gitbus.knowledge.pins import PinCopier
from gitbus.log.bus import Bus
from gitbus.mail.returns import Returns
from gitbus.sync.ledger_writer import LedgerWriter
from gitbus.tasks.ledger import TaskLedger
from gitbus.volumes.retention import Retention
from gitbus_registry import changes
from gitbus_registry.errors import RegistryError
from gitbus_registry.state import State

from .expiry import Expiry

logger = logging.getLogger(__name__)


class Chores:
    def __init__(
        self,
        bus: Bus,
        ledgers: LedgerWriter,
        tasks: TaskLedger,
        returns: Returns,
        pins: PinCopier,
        retention: Retention,
    ) -> None:
        self._retention = retention
        self._bus = bus
        self._ledgers = ledgers
        self._tasks = tasks
        self._returns = returns
        self._pins = pins
        self._expiry = Expiry(bus)

    def run(self) -> None:
        """Finish changes that were cut off, give keys to agents that moved here, return mail, end what has expired."""
        self._bus.time.save_if_due()
        if not self._bus.is_member:
            return
        self._returns.run()  # it needs no remote, so no failure below may put it off
        try:
            self._ledgers.forks.share_our_side()
            self._ledgers.settle()
            self._ledgers.make_missing_keys()
            if self._expiry.expired(self._bus.state):
                self._ledgers.change_registry("Retire expired machines", self._retire_expired)
            self._returns.run()
            self._tasks.record_lapses()
            self._pins.run()
            self._retention.tend_remote()
        except (Error, RegistryError) as error:
            logger.warning("put off a registry change: %s", error)

    def _retire_expired(self, state: State) -> State:
        for machine in self._expiry.expired(state):
            state = changes.revoke(state, machine, self._ledgers.last_commits)
        return state
