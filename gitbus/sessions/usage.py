"""The operations on usage: sums over all machines, and what a worker reports of its runtime."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from gitbus.api.usage import DailyCosts, NoteActivity, NoteRun, Usage, UsageLine
from gitbus.format import usage
from gitbus.format.usage import NANODOLLARS, NO_TASK, NOTHING, Key, Tally
from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.log.index.responses import model_of
from gitbus.usage.counting import day_of
from gitbus_registry.names import MODEL, UNKNOWN_MODEL, name_of

from .bindings import Sessions
from .identity import Identity

_NAMES: dict[str, Callable[[Key], str]] = {
    "agent": lambda key: name_of(key.agent),
    "task": lambda key: "none" if key.task == NO_TASK else key.task,
    "model": model_of,
    "day": lambda key: key.day,
}
_MOST_DAYS = 366
_MOST_USD = 10**6


@Usage.handler
def sums(request: Usage, bus: Bus, sessions: Sessions) -> list[UsageLine]:
    sessions.meter.update()
    lines = _summed(_rows(bus, sessions, day_of(min(request.since, time.time() + 86400))), request.by)
    return lines if request.by == "day" else sorted(lines, key=lambda line: -(line["cost_usd"] or 0))


@DailyCosts.handler
def daily_costs(request: DailyCosts, bus: Bus, sessions: Sessions) -> dict[str, list[UsageLine]]:
    days = [day_of(time.time() - 86400 * back) for back in reversed(range(min(max(request.days, 1), _MOST_DAYS)))]
    rows = _rows(bus, sessions, days[0])
    return {day: _summed(((key, tally) for key, tally in rows if key.day == day), "agent") for day in days}


@NoteRun.handler
def note_run(request: NoteRun, identity: Identity, sessions: Sessions) -> None:
    tallies = {}
    for used in request.used:
        cost = round(used.cost_usd * NANODOLLARS) if used.cost_usd is not None and used.cost_usd < _MOST_USD else None
        tallies[used.model if MODEL.fullmatch(used.model) else UNKNOWN_MODEL] = Tally(
            used.input, used.cached, used.output, cost
        )
    agent = identity.agent().id
    sessions.meter.note_worker_context(agent, None)
    sessions.meter.add_run(request.id, agent, request.task, request.since, tallies)


@NoteActivity.handler
def note_activity(request: NoteActivity, identity: Identity, sessions: Sessions) -> None:
    agent = identity.agent().id
    if request.context is not None:
        sessions.meter.note_worker_context(agent, min(request.context, 1))
    if request.tool:
        sessions.meter.note_tool(agent, request.tool)


def _rows(bus: Bus, sessions: Sessions, since_day: str) -> list[tuple[Key, Tally]]:
    rows = [*index.presence.totals(bus.index, since_day, bus.machine_id), *sessions.meter.totals(since_day)]
    if sessions.meter.fault:
        agents, today = (agent.id for agent in bus.local_agents() if not agent.human), day_of(time.time())
        rows += [(Key(agent, today, NO_TASK, UNKNOWN_MODEL), usage.UNKNOWN) for agent in agents]
    return [(key, tally) for key, tally in rows if tally != NOTHING]


def _summed(rows: Iterable[tuple[Key, Tally]], by: str) -> list[UsageLine]:
    groups = defaultdict(list)
    for key, tally in rows:
        groups[_NAMES[by](key)].append(tally)
    totals = ((name, usage.total(tallies)) for name, tallies in sorted(groups.items()))
    return [
        {"name": name, "input": t.input, "cached": t.cached, "output": t.output, "cost_usd": t.cost_usd}
        for name, t in totals
    ]
