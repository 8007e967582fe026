"""`agents` and `whoami`: who is on the bus, and what each is doing."""

import contextlib
import time
from typing import TypeVar

import psutil

from gitbus.api.sessions import Activity, Agents, AgentView, OwnView, Unjoined, UnjoinedView, WhoAmI
from gitbus.format.usage import UNKNOWN, Tally
from gitbus.log import index, views
from gitbus.log.bus import Bus
from gitbus.trust.leases import CLAIMED
from gitbus.usage.counting import day_of
from gitbus.usage.meter import by_agent
from gitbus_registry import names
from gitbus_registry.entries import Agent

from . import presence, processes
from .bindings import NOBODY, Sessions
from .identity import Identity

A = TypeVar("A", bound=Activity)
_CPU_SAMPLE_S = 0.1


@WhoAmI.handler
def whoami(request: WhoAmI, identity: Identity, bus: Bus, sessions: Sessions) -> OwnView:
    own = describe(bus, sessions, identity.agent())
    if identity.is_remote:
        return {**_without_places(own), "bus": bus.id, "bus_name": None, "home": None}
    return {**own, "bus": bus.id, "bus_name": bus.home.label(), "home": bus.home.path}


@Agents.handler
def agents(request: Agents, identity: Identity, bus: Bus, sessions: Sessions) -> list[AgentView]:
    sessions.end_dead()
    held, costs = held_tasks(bus), _reported_costs(bus)
    roster = [_view(bus, sessions, agent, held, costs) for _, agent in sorted(bus.state.agents_by_name.items())]
    return _with_cpu(list(map(_without_places, roster)) if identity.is_remote else roster)


def _without_places(agent: AgentView) -> AgentView:
    """An agent as a caller over HTTP sees it, with no path or process of this machine."""
    return {**agent, "dir": None, "mailbox": None, "pid": None}


@Unjoined.handler
def unjoined(request: Unjoined, bus: Bus, sessions: Sessions) -> list[UnjoinedView]:
    """List the runtimes that are running here as no agent. A launcher and its children count once."""
    bindings = [b for b in sessions.bindings.values() if b.is_live and b.agent != NOBODY and b.kind != "shell"]
    bound = {own.pid for binding in bindings if (own := binding.own_process)}
    running = {found.process.pid: (found, process) for found, process in processes.running(processes.manifests())}
    lines = {pid: [process.pid for process in processes.lineage(pid)] for pid in {*running, *bound}}
    # A bound runtime's launcher is its parent.
    taken = bound | {lines[pid][1] for pid in bound if lines[pid][1:]}
    roster = []
    for pid, (found, process) in sorted(running.items()):
        above = lines[pid][1:]
        if not (found.is_shared or pid in taken or bound.intersection(above) or running.keys() & above[:1]):
            with contextlib.suppress(psutil.Error):
                roster.append(_unjoined(bus, found.manifest.name, process.cwd(), pid))
    return _with_cpu(roster)


def _unjoined(bus: Bus, runtime: str, directory: str, pid: int) -> UnjoinedView:
    return {
        "name": None,
        "id": None,
        "machine": bus.machine.name,
        "local": True,
        "human": False,
        "runtime": runtime,
        "dir": directory,
        "branch": presence.branch_in(directory),
        "task": None,
        "context": None,
        "cost_usd": None,
        "tool": None,
        "mailbox": None,
        "unread": None,
        "last_read": None,
        "presence": "unknown",
        "presence_at": None,
        "pid": pid,
    }


def describe(bus: Bus, sessions: Sessions, agent: Agent) -> AgentView:
    return _view(bus, sessions, agent, held_tasks(bus), _reported_costs(bus))


def is_over_budget(bus: Bus, sessions: Sessions, agent: Agent) -> bool:
    """Whether what a local agent is known to have cost today has reached its budget."""
    budget = bus.config.budget(agent.name)
    return budget is not None and sessions.meter.known_cost_today(agent.id) >= budget


def _reported_costs(bus: Bus) -> dict[str, Tally]:
    day = day_of(time.time())
    return by_agent(row for row in index.presence.totals(bus.index, day, bus.machine_id) if row[0].day == day)


def held_tasks(bus: Bus) -> dict[str | None, str]:
    """The task that each agent holds, by the agent's id. Of several, it is the newest."""
    most_attempts, now = bus.state.policy["max-attempts"], bus.time.cutoff()
    started = sorted(index.tasks.started(bus.index), key=lambda task: (task.date, task.id))
    return {task.holder: task.id for task in started if task.state(most_attempts, now) == CLAIMED}


def _view(
    bus: Bus, sessions: Sessions, agent: Agent, held: dict[str | None, str], costs: dict[str, Tally]
) -> AgentView:
    machine = names.name_of(agent.machine)
    local = agent.machine == bus.machine_id
    settings = bus.config.agent(agent.name) if local else {}
    live = [binding for binding in sessions.live(agent.id) if local and binding.kind != "shell"]
    process = next(filter(None, (binding.own_process for binding in live)), None)
    report, reported_at = index.presence.report_of(bus.index, machine)
    seen = presence.of(bus, sessions, agent, report, reported_at)
    directory = presence.directory_of(bus, sessions, agent) if local else None
    hooked_at = max((binding.hooked_at for binding in sessions.of(agent.id)), default=0)
    read_at = index.presence.last_read(bus.index, agent.id)
    percent, tool = report.activities.get(agent.id, (None, None))
    context = None if percent is None else percent / 100
    if local:
        context, tool = presence.activity_of(sessions, agent)
    return {
        "name": agent.name,
        "id": agent.id,
        "automatic": "automatic" in settings,
        "last_hook": views.iso_time(bus.time.wall(hooked_at)) if hooked_at else None,
        "machine": machine,
        "local": local,
        "human": agent.human,
        "runtime": agent.runtime or next(filter(None, (binding.runtime for binding in live)), None),
        "dir": directory,
        "branch": presence.branch_in(directory) if local else report.branches.get(agent.id),
        "task": held.get(agent.id),
        "context": context,
        "cost_usd": sessions.meter.cost_today(agent.id) if local else costs.get(agent.id, UNKNOWN).cost_usd,
        "tool": tool,
        "budget_usd": bus.config.budget(agent.name) if local else None,
        "over_budget": local and is_over_budget(bus, sessions, agent),
        "mailbox": settings.get("mailbox"),
        "unread": index.unread.count(bus.index, agent),
        "last_read": views.iso_time(read_at) if read_at else None,
        "presence": seen.state,
        "presence_at": seen.reported_at,
        "pid": process.pid if process else None,
    }


def _with_cpu(roster: list[A]) -> list[A]:
    """Add each process's use of the processor, as a percentage of one core, children included."""
    pids = [entry["pid"] for entry in roster if entry["pid"]]
    before, started = {pid: _cpu_s(pid) for pid in pids}, time.monotonic()
    time.sleep(_CPU_SAMPLE_S if pids else 0)
    used = {pid: max(0, _cpu_s(pid) - before[pid]) / (time.monotonic() - started) for pid in pids}
    for entry in roster:
        entry["cpu_percent"] = entry["pid"] and round(100 * used[entry["pid"]])
    return roster


def _cpu_s(pid: int) -> float:
    total = 0.0
    with contextlib.suppress(psutil.Error):
        for process in (top := psutil.Process(pid), *top.children(recursive=True)):
            total += sum(process.cpu_times()[:4])
    return total
