"""Start-up: opens the bus, and builds every part that operations can ask for."""

import logging
from functools import partial

from gitbus.api.errors import Error
from gitbus.health.status import StatusReporter
from gitbus.home import Home
from gitbus.knowledge.pins import PinCopier
from gitbus.log.bus import Bus
from gitbus.log.failures import guarded
from gitbus.log.writer import Writer
from gitbus.mail.posting import Post
from gitbus.mail.rates import SendRates
from gitbus.mail.refusals import tell_senders
from gitbus.mail.returns import Returns
from gitbus.mailbox.job import Backend
from gitbus.mailbox.service import MailboxService
from gitbus.mode import Mode
from gitbus.roster.chores import Chores
from gitbus.roster.pruning import Pruner
from gitbus.sessions.agents import held_tasks
from gitbus.sessions.bindings import Sessions
from gitbus.sessions.naming import Namer
from gitbus.sessions.reporting import PresencePublisher
from gitbus.sync.ledger_writer import LedgerWriter
from gitbus.sync.syncer import Syncer
from gitbus.tasks.ledger import TaskLedger
from gitbus.volumes.retention import Retention
from gitbus.waking.budget import WakeBudget
from gitbus.waking.duplicates import DuplicateHooks
from gitbus.waking.handover import Handover
from gitbus.waking.notifier import Notifier

from . import upkeep
from .dispatch import Dispatcher
from .gate import IndexGate


class Committer:
    """Only the server and `in_command` hold one. An operation gets the parts that it names."""

    def __init__(self, home: Home, bus_id: str, mode: Mode, may_stay_behind: bool = False) -> None:
        """With `may_stay_behind` it does not wait for the index, and the caller must see to `gate`."""
        self.mode = mode
        self.bus = bus = Bus(home, bus_id, may_stay_behind)
        self.gate = IndexGate(bus)
        self.writer = writer = Writer(bus)
        sessions, rates = Sessions(home, bus.time), SendRates(bus)
        self.syncer = syncer = Syncer(bus, mode)
        ledgers = LedgerWriter(syncer)
        self.presence = PresencePublisher(bus, sessions, writer, may_run_programs=mode.is_daemon)
        self.post = Post(bus, writer, syncer, ledgers, rates, sessions)
        returns = Returns(bus, writer)
        syncer.refusals.tell = partial(tell_senders, bus, writer, syncer.refusals)
        tasks = TaskLedger(bus, writer, syncer, ledgers, returns)
        budget = WakeBudget(bus, sessions, writer)
        self.meter = sessions.meter
        self.meter.held_tasks = partial(held_tasks, bus)
        self.meter.on_change += [budget.warn_of_spending, bus.events.publish]
        self.notifier = Notifier(bus, sessions, writer, budget, mode)
        self.retention = Retention(bus, syncer)
        syncer.remove_dropped = self.retention.remove_dropped
        self.chores = Chores(bus, ledgers, tasks, returns, PinCopier(bus, writer), self.retention)
        self.dispatcher = Dispatcher(bus, sessions, syncer, self.chores, self.presence, self.gate)
        self.mailboxes = MailboxService(Backend(bus, sessions, syncer, self.post, self.dispatcher.handle), mode)
        self.dispatcher.provide(mode, bus, sessions, writer, rates, syncer, ledgers, self.presence, self.post, tasks)
        self.dispatcher.provide(budget, Handover(bus, sessions, budget), self.notifier, self.chores, self.mailboxes)
        self.dispatcher.provide(StatusReporter(syncer, ledgers, rates, returns, self.notifier, self.mailboxes))
        self._namer = Namer(bus, sessions, syncer, ledgers)
        self._pruner = Pruner(bus, sessions, syncer, ledgers, self.chores)
        self.dispatcher.provide(self._namer, self._pruner, DuplicateHooks(bus, mode), returns, self.retention)

    def tidy(self) -> None:
        """Finish removing any dropped volume, and keep the repository compact."""
        self.retention.remove_dropped_now()
        self.retention.prune()
        upkeep.tidy(self.bus.repository)

    def tend_roster(self) -> bool:
        """Name the sessions that wait for a name, and retire the automatic agents whose worktree is gone.

        Returns whether that went well.
        """

        def tend() -> None:
            if self.bus.is_member:
                self.bus.config.refresh()
                self._namer.name_all()
                self._pruner.tend()

        try:
            guarded(self.bus, tend)
        except Error as error:
            logging.getLogger(__name__).warning("put off tending the roster: %s", error)
            return False
        return True

    def close(self) -> None:
        self.meter.close()
        self.bus.close()
