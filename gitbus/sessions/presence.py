"""Whether this machine's agents are at work, from what their hooks and the process table say. Nothing is inferred."""

import os
from typing import NamedTuple

from gitbus import projects
from gitbus.format.presence import (
    Presence,
    branch_name,
)
from gitbus.log import index, views
from gitbus.log.bus import Bus
from gitbus_registry.entries import Agent

from .bindings import Binding, Sessions

# No hook runs when a turn is interrupted, so a long silence may be work or rest.
_SILENT_FOR_S = 600


class Seen(NamedTuple):
    """What this machine knows of an agent's presence."""

    state: str
    reported_at: str | None = None  # for another machine's agent, which may have moved on since


def of_everyone(bus: Bus, sessions: Sessions) -> dict[str, Seen]:
    """Each current agent's presence, by name. Call `Sessions.end_dead` first."""
    reports = {m.id: index.presence.report_of(bus.index, name) for name, m in bus.state.machines_by_name.items()}
    agents = sorted(bus.state.agents_by_name.items())
    return {
        name: of(bus, sessions, agent, *reports.get(agent.machine, (Presence((), {}), None))) for name, agent in agents
    }


def of(bus: Bus, sessions: Sessions, agent: Agent, report: Presence, date: int | None) -> Seen:
    """An agent's presence, given its machine's last report."""
    if agent.machine == bus.machine_id:
        return Seen(of_local(sessions, agent))
    return Seen(report.agents[agent.id], views.iso_time(date or 0)) if agent.id in report.agents else Seen("unknown")


def of_local(sessions: Sessions, agent: Agent) -> str:
    """A local agent's presence. Call `Sessions.end_dead` first."""
    bindings = [binding for binding in sessions.of(agent.id) if binding.kind != "shell"]
    live = [binding for binding in bindings if binding.is_live]
    busy = [binding for binding in live if binding.activity == "busy"]
    waiting = [binding for binding in live if binding.activity == "waiting"]
    # A person may be away for hours. But where the process is not known, nothing shows that it is still there.
    if any(binding.process or _is_recent(sessions, binding) for binding in waiting):
        return "waiting"
    if any(binding.kind == "run" or _is_recent(sessions, binding) for binding in busy):
        return "busy"
    if not busy and any(binding.activity == "idle" for binding in live):
        return "idle"
    return "stopped" if bindings and not live else "unknown"


def _is_recent(sessions: Sessions, binding: Binding) -> bool:
    return sessions.time.now() - binding.active_at < _SILENT_FOR_S


def directory_of(bus: Bus, sessions: Sessions, agent: Agent) -> str | None:
    """Where a local agent works: the directory that it joined with, or else that of its session."""
    running = (binding.directory for binding in sessions.live(agent.id) if binding.kind != "shell")
    return bus.config.agent(agent.name).get("dir") or next(filter(None, running), None)


def branch_in(directory: str | None) -> str | None:
    """The branch that is checked out in a directory. One that is gone does not take that of the checkout around it."""
    checkouts = projects.checkouts_around(directory) if directory and os.path.isdir(directory) else []
    name = checkouts[0].branch() if checkouts else None
    return branch_name(os.fsencode(name)) if name else None


def activity_of(sessions: Sessions, agent: Agent) -> tuple[float | None, str | None]:
    """How full a local agent's context is, and the kind of tool that it last used. A stopped agent has neither."""
    if of_local(sessions, agent) == "stopped":
        return None, None
    return sessions.meter.context(agent.id), sessions.meter.last_tool(agent.id)
