"""Finds the prerequisites that have failed or gone, and tells the submitters of the tasks that wait for them."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from gitbus.format.message import BUS, PRIVATE, Message
from gitbus.log import contents, index
from gitbus.log.batch import Batch
from gitbus.log.bus import Bus
from gitbus.log.writer import Writer
from gitbus.mail import storing, withdrawal
from gitbus.trust.leases import CANCELLED, FAILED
from gitbus_registry.entries import Agent
from gitbus_registry.names import name_of

from . import views

_NOTICE = "blocked"
_MOST_NAMED = 50
_MISSING = "missing"
ENDINGS = {FAILED: "has failed", CANCELLED: "is cancelled", _MISSING: "was withdrawn, quarantined or dropped"}


class DeadEnd(NamedTuple):
    """A prerequisite that will not be done as things stand."""

    id: str
    state: str
    change: str  # the ledger's commit that ended it, or else its own id
    blocked: dict[str, str]  # the submitter of each unfinished task that waits for it, by that task's id

    @property
    def summary(self) -> str:
        return f"{self.id[:12]} {ENDINGS[self.state]}"


def find(bus: Bus) -> Iterator[DeadEnd]:
    now = bus.time.cutoff()
    for id in index.graph.doubtful(bus.index):
        task = index.tasks.by_id(bus.index, id)
        if (state := views.state_of(bus, task, now) if task else _MISSING) in ENDINGS:
            blocked = index.graph.waiting_for(bus.index, id)
            if not task:  # only a submitter's machine, which once had it, knows that it is gone and not just late
                is_settled = not (bus.state_before_intake or index.commits.pending(bus.index))
                blocked = {t: by for t, by in blocked.items() if is_settled and withdrawal.able_to_send(bus, by)}
            yield DeadEnd(id, state, (task and task.last) or id, blocked)


def why_never(bus: Bus, ids: Iterable[str]) -> dict[str, str]:
    """Return why each of these tasks cannot become ready, for those that cannot."""
    wanted = set(ids)
    return {id: f"{id[:12]} cannot start, since {end.summary}" for end in find(bus) for id in wanted & {*end.blocked}}


def tell_submitters(bus: Bus, writer: Writer) -> None:
    """Tell each submitter on this machine, once for each failure, which of its tasks that blocks."""
    for end in find(bus):
        if end.state == CANCELLED and "doubtful" in index.graph.unmet(bus.index, end.id).values():
            continue  # it was blocked itself, and the notice of that listed all that comes after it
        for id in set(end.blocked.values()):
            if (submitter := withdrawal.able_to_send(bus, id)) and not _is_told(bus.index, end, submitter):
                writer.submit(partial(_tell, bus, end, submitter))


def _is_told(known: index.Index, end: DeadEnd, submitter: Agent) -> bool:
    return bool(index.messages.with_key(known, f"{_NOTICE}:{end.change}", submitter.id))


def _tell(bus: Bus, end: DeadEnd, submitter: Agent, batch: Batch) -> None:
    """Write the notice. It gives ids and no subjects, since redacting a task would not hide a copy of its words."""
    if _is_told(batch.index, end, submitter):
        return
    blocked = [id for id, by in end.blocked.items() if by == submitter.id]
    named = ", ".join(id[:12] for id in blocked[:_MOST_NAMED]) + (" and more" if blocked[_MOST_NAMED:] else "")
    subject = f"gitbus: task {end.summary}, which blocks {len(blocked)} of your tasks"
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
