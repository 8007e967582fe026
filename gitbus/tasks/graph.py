"""Tasks that wait for others: which never can start, waiting for the outcome, and the graph itself."""

import graphlib
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gitbus.api.errors import UsageError
from gitbus.api.tasks import Outcomes, TaskGraph, TaskOutcome, TaskView
from gitbus.format.message import BUS, PRIVATE, Message
from gitbus.log import contents, index
from gitbus.log.batch import Batch
from gitbus.log.bus import Bus
from gitbus.log.events import ANYTHING
from gitbus.log.writer import Writer
from gitbus.mail import storing, withdrawal
from gitbus.sync.syncer import Syncer
from gitbus.trust.leases import CANCELLED, DONE, FAILED
from gitbus_registry.entries import Agent
from gitbus_registry.names import HUMAN, name_of

from . import views

_NOTICE = "blocked"
_MOST_NAMED = 50
_MISSING = "missing"
_FATES = {FAILED: "has failed", CANCELLED: "is cancelled", _MISSING: "was withdrawn, quarantined or dropped"}


class DeadEnd(NamedTuple):
    """A prerequisite that will not be done as things stand."""

    id: str
    state: str
    change: str  # the ledger's commit that ended it, or else its own id
    blocked: dict[str, str]  # the submitter of each unfinished task that waits for it, by that task's id

    @property
    def fate(self) -> str:
        return f"{self.id[:12]} {_FATES[self.state]}"


def dead_ends(bus: Bus) -> Iterator[DeadEnd]:
    now = bus.time.cutoff()
    for id in index.graph.doubtful(bus.index):
        task = index.tasks.by_id(bus.index, id)
        if (state := views.state_of(bus, task, now) if task else _MISSING) in _FATES:
            blocked = index.graph.waiting_for(bus.index, id)
            if not task:  # elsewhere it may only be late, but a submitter's machine had it
                is_settled = not (bus.state_before_intake or index.commits.pending(bus.index))
                blocked = {t: by for t, by in blocked.items() if is_settled and withdrawal.able_to_send(bus, by)}
            yield DeadEnd(id, state, (task and task.last) or id, blocked)


def why_never(bus: Bus, ids: Iterable[str]) -> dict[str, str]:
    """Return why each of these tasks cannot become ready, for those that cannot."""
    wanted = set(ids)
    return {id: f"{id[:12]} cannot start, since {end.fate}" for end in dead_ends(bus) for id in wanted & {*end.blocked}}


def tell_submitters(bus: Bus, writer: Writer) -> None:
    """Tell each submitter on this machine, once for each failure, which of its tasks that blocks."""
    for end in dead_ends(bus):
        if end.state == CANCELLED and "doubtful" in index.graph.unmet(bus.index, end.id).values():
            continue  # it was blocked itself, and the notice of that listed all that comes after it
        for id in set(end.blocked.values()):
            if (submitter := withdrawal.able_to_send(bus, id)) and not _is_told(bus.index, end, submitter):
                writer.submit(partial(_tell, bus, end, submitter))


def ask_humans(bus: Bus, writer: Writer) -> None:
    """Put each ready gate before this machine's humans, even one who sent it or has joined since it was sent."""

    def gates(known: index.Index) -> Iterator[tuple[str, int]]:
        for human in (agent for agent in bus.local_agents() if agent.human):
            group, own = f"channel/{HUMAN}", f"inbox/{human.name}"
            yield from ((human.id, seq) for seq, _ in index.graph.unlisted_gates(known, human.id, [group], time.time()))
            for seq, cited in index.graph.unlisted_gates(known, human.id, [own], time.time()):
                if human.id in bus.registry.state_at(cited).agents:  # and not for an earlier one of that name
                    yield human.id, seq

    def ask(batch: Batch) -> None:
        for human, seq in list(gates(batch.index)):
            index.graph.list_gate(batch.index, human, seq)
            batch.indexer.recipients.add(human)

    if any(gates(bus.index)):
        writer.submit(ask)


@TaskOutcome.handler
def outcome(request: TaskOutcome, bus: Bus, syncer: Syncer) -> Outcomes:
    if not request.ids:
        raise UsageError("bad_request", "Name a task to wait for. See: gitbus task list")
    ids = list(dict.fromkeys(views.find_soon(bus, syncer, typed).id for typed in request.ids))
    unfinished = list(ids)
    found: Outcomes = {"outcome": "waiting", "reason": None, "tasks": []}

    def look() -> bool:
        states = {id: views.state_of(bus, views.find(bus, id), bus.time.cutoff()) for id in unfinished}
        unfinished[:] = [id for id, state in states.items() if state != DONE]
        ended = (f"{id[:12]} {_FATES[state]}" for id, state in states.items() if state in _FATES)
        found["reason"] = next(ended, None) or next(iter(why_never(bus, unfinished).values()), None)
        found["outcome"] = "failed" if found["reason"] else "waiting" if unfinished else "done"
        return found["outcome"] != "waiting"

    bus.events.wait_for(ANYTHING, request.timeout, look)
    return {**found, "tasks": [views.present_now(bus, id) for id in ids]}


@TaskGraph.handler
def graph(request: TaskGraph, bus: Bus, syncer: Syncer) -> list[TaskView]:
    if request.id is not None:
        return in_stages(bus, index.graph.connected(bus.index, views.find_soon(bus, syncer, request.id).id))
    unfinished = [task.id for task in index.tasks.listed(bus.index, None, unfinished=True) if not task.is_redacted]
    return in_stages(bus, (id for joined in components(bus, unfinished) for id in joined))


def components(bus: Bus, ids: Sequence[str]) -> Iterator[set[str]]:
    """Yield the tasks that edges join to each of these, with no set twice."""
    seen: set[str] = set()
    for id in ids:
        if id not in seen:
            seen |= (joined := index.graph.connected(bus.index, id))
            yield joined


def in_stages(bus: Bus, ids: Iterable[str]) -> list[TaskView]:
    """Return these tasks, each with its `stage`: earliest stage first, and then in the order of the history."""
    found, now = index.tasks.among(bus.index, list(ids)), bus.time.cutoff()
    tasks = {task.id: views.present(bus, task, now) for task in found}
    earlier = {id: [other for other in task["after"] if other in tasks] for id, task in tasks.items()}
    for id in graphlib.TopologicalSorter(earlier).static_order():
        tasks[id]["stage"] = max((tasks[other]["stage"] + 1 for other in earlier[id]), default=0)
    return sorted(tasks.values(), key=lambda task: task["stage"])


def _is_told(known: index.Index, end: DeadEnd, submitter: Agent) -> bool:
    return bool(index.messages.with_key(known, f"{_NOTICE}:{end.change}", submitter.id))


def _tell(bus: Bus, end: DeadEnd, submitter: Agent, batch: Batch) -> None:
    """The notice gives ids and no subjects, since redacting a task could not reach a copy of its words."""
    if _is_told(batch.index, end, submitter):
        return
    blocked = [id for id, by in end.blocked.items() if by == submitter.id]
    named = ", ".join(id[:12] for id in blocked[:_MOST_NAMED]) + (" and more" if blocked[_MOST_NAMED:] else "")
    subject = f"gitbus: task {end.fate}, which blocks {len(blocked)} of your tasks"
    remedy = "Cancel them, and submit others."
    if end.state == FAILED and (failed := index.tasks.by_id(batch.index, end.id)):
        who = (
            ""
            if submitter.human or failed.submitter == submitter.id
            else f", ask {name_of(failed.submitter)} or a human for"
        )
        remedy = f"To run it again{who}: gitbus task retry {end.id[:12]} --as {'NAME' if who else submitter.name}"
    scopes = {contents.privacy(bus.repository, id) for id in blocked}
    notice = Message(
        channel=f"inbox/{submitter.name}",
        subject=subject,
        body=f"{subject}: {named}.\n{remedy}\nTo see them: gitbus task graph {blocked[0][:12]}",
        key=f"{_NOTICE}:{end.change}",
        labels={"Notice": _NOTICE},
        sealed=next((scope for scope in (PRIVATE, BUS) if scope in scopes), None),
    )
    storing.append(bus, batch, submitter, [notice])
