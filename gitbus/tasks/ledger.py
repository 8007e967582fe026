"""Changes tasks on the `leases` ledger, and then has `announcing` report each change in the task's thread.

It also makes the changes that nobody asks for, after a *lapse*: a claim has run out, or nobody is left to take a task.
"""

import logging
import time
from collections.abc import Callable
from functools import partial

from gitbus.api.errors import Error, NotStored
from gitbus.api.tasks import TaskView
from gitbus.format import leases
from gitbus.format.leases import Change
from gitbus.format.notes import Note
from gitbus.log import index, intake
from gitbus.log.bus import Bus
from gitbus.log.index.tasks import Task
from gitbus.log.writer import Writer
from gitbus.mail import sealing
from gitbus.mail.returns import Returns
from gitbus.sync.ledger_writer import LedgerWriter
from gitbus.sync.syncer import Syncer
from gitbus.trust.leases import CLAIMED, OPEN
from gitbus_registry.entries import Agent
from gitbus_registry.errors import RegistryError

from . import announcing, dead_ends, gates, views

logger = logging.getLogger(__name__)


class TaskLedger:
    def __init__(self, bus: Bus, writer: Writer, syncer: Syncer, ledgers: LedgerWriter, returns: Returns) -> None:
        self._bus = bus
        self._writer = writer
        self._syncer = syncer
        self._ledgers = ledgers
        self._returns = returns
        self._none_deserted_in = ""  # the registry commit under which `_cancel_deserted` last checked every task

    def change(self, agent: Agent, decide: Callable[[], tuple[Task, Change | None]]) -> TaskView:
        """Make the change that `decide` gives, if any, and return the task. After a lost race it decides again."""
        task_id = ""

        def describe() -> tuple[str, Change] | None:
            nonlocal task_id
            task, change = decide()
            task_id = task.id
            return change and (f"{change.kind.title()} {task.id[:12]} as {agent.name}", change)

        self._ledgers.change_leases(describe)
        try:
            self._announce()
        except Error as error:  # the change has been made, so the caller must not take this for a refusal
            message = f"Recorded, but its message is not: {error.message} Repeat the command."
            raise NotStored(error.code, message) from None
        return views.present_now(self._bus, task_id)

    def record_lapses(self) -> None:
        """Deliver the tasks that are due. Put back, fail or cancel those that have lost their holder or queue."""
        if index.graph.next_release(self._bus.index) <= time.time():
            self._writer.submit(lambda batch: batch.indexer.release_tasks())
        self._announce()
        self._cancel_deserted()
        while self._next_lapse():
            self._ledgers.change_leases(self._next_lapse)
            self._announce()

    def catch_up(self) -> None:
        """Record lapses now if nothing else will. A daemon does it on time, and any other committer after a fetch."""
        if not self._syncer.mode.is_daemon and not self._syncer.remote:
            try:
                self.record_lapses()
            except (Error, RegistryError) as error:
                logger.warning("put off recording a lapsed claim: %s", error)

    def _cancel_deserted(self) -> None:
        """Cancel this machine's agents' tasks that nobody is left to take."""
        bus, head = self._bus, self._bus.registry_head
        if bus.state_before_intake:  # who has read what is not known yet
            return
        is_same = head == self._none_deserted_in  # then only a claim that runs out can add one
        tasks = index.tasks.started(bus.index) if is_same else index.tasks.listed(bus.index, None, unfinished=True)
        for task in filter(partial(_cancellation, bus), tasks):
            self._returns.run()  # first, since a cancelled task is no longer unread, and would not be returned
            self._ledgers.change_leases(partial(self._cancel, task.id))
            self._announce()
        self._none_deserted_in = head

    def _cancel(self, id: str) -> tuple[str, Change] | None:
        task = index.tasks.by_id(self._bus.index, id)
        change = _cancellation(self._bus, task) if task else None
        return change and (f"Cancel {id[:12]}, which nobody is left to take", change)

    def _next_lapse(self) -> tuple[str, Change] | None:
        """Return the next change for a task whose claim has run out, if this machine may make one.

        1. That was its last attempt: fail it. The machine of its submitter may, or that of any agent who could take it,
           since the first may be off.
        2. It has attempts left: put it back in its queue. Only its submitter's machine does.
        """
        bus, now = self._bus, self._bus.time.cutoff()
        for task in index.tasks.started(bus.index):
            if task.is_redacted or (task.deadline > now and task.recorded == CLAIMED):
                continue
            submitter = views.local_agent(bus, task.submitter)
            if task.attempts >= bus.state.policy["max-attempts"]:  # 1
                agent = submitter or next((a for a in bus.local_agents() if views.is_for(bus, task, a)), None)
                # A failure is final, so this machine must itself have seen the whole term pass.
                if agent and (views.holder_has_left(bus, task) or bus.time.surely_since(task.seen) >= task.ttl):
                    return f"Fail {task.id[:12]} after its last attempt", task.change(leases.ABANDON, agent)
            elif submitter and task.recorded == CLAIMED and not views.is_deserted(bus, task):  # 2
                return f"Put {task.id[:12]} back in its queue", task.change(leases.EXPIRE, submitter)
        return None

    def _announce(self) -> None:
        for commits in intake.chunks(index.leases.unannounced(self._bus.index)):
            self._writer.submit(partial(announcing.tell_threads, self._bus, commits))
        dead_ends.tell_submitters(self._bus, self._writer)
        gates.ask_humans(self._bus, self._writer)


def with_sealed_note(bus: Bus, task: Task, change: Change) -> Change:
    """Return a change with its note sealed as its task is, if that or the policy asks for it."""
    return change._replace(
        note=sealing.note(bus, change.note.text, change.origin, task.id, filter(None, [task.holder]))
    )


def _cancellation(bus: Bus, task: Task) -> Change | None:
    """The change that ends a task of one of our agents, if nobody holds it and nobody is left to take it."""
    submitter = views.local_agent(bus, task.submitter)
    if not (submitter and views.state_of(bus, task, bus.time.cutoff()) == OPEN and views.is_deserted(bus, task)):
        return None
    if task.holder and not views.holder_has_left(bus, task) and bus.time.surely_since(task.seen) < task.ttl:
        return None  # a holder that has left the group may still be at work
    kind, _, name = task.queue.partition("/")
    why = f"{name} was retired" if kind == "inbox" else f"the members of #{name} have all left or been retired"
    note = f"{announcing.DESERTED} {task.id[:12]}, so it is cancelled: {why}. To try again, submit it anew."
    return with_sealed_note(bus, task, task.change(leases.CANCEL, submitter)._replace(claim="", note=Note(note)))
