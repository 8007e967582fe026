"""Reading the graph of tasks that come after others: `task graph`, and waiting for the outcome of some."""

import graphlib
from collections.abc import Iterable, Iterator, Sequence

from gitbus.api.errors import UsageError
from gitbus.api.tasks import Outcomes, TaskGraph, TaskOutcome, TaskView
from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.log.events import ANYTHING
from gitbus.sync.syncer import Syncer
from gitbus.trust.leases import DONE

from . import dead_ends, views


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
        ended = (f"{id[:12]} {dead_ends.ENDINGS[state]}" for id, state in states.items() if state in dead_ends.ENDINGS)
        found["reason"] = next(ended, None) or next(iter(dead_ends.why_never(bus, unfinished).values()), None)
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
