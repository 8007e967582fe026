"""The data that every view of the web page shows, and its lists of what needs a human. Nothing here marks mail read."""

import hashlib
import os
import time

from gitbus.api import overview as api
from gitbus.api.errors import UsageError
from gitbus.log import arrivals, index, views
from gitbus.log.bus import Bus
from gitbus.log.events import ANYTHING
from gitbus.mail import forecast
from gitbus.sessions import presence
from gitbus.sessions.bindings import Sessions
from gitbus.sessions.identity import Identity
from gitbus.sync.syncer import Syncer
from gitbus.waking.notifier import Notifier
from gitbus_registry import names
from gitbus_registry.entries import Agent

from . import details
from .details import FRONT_PAGE, PAGE, STUCK_AFTER_S
from .status import StatusReporter, rival_findings, with_sessions


@api.OverviewViewer.handler
def viewer(request: api.OverviewViewer, identity: Identity, bus: Bus) -> api.Viewer:
    human, hint = details.viewer(identity, bus)
    return {"name": human.name if human else None, "hint": hint}


@api.OverviewChanges.handler
def changes(request: api.OverviewChanges, bus: Bus, syncer: Syncer, sessions: Sessions, notifier: Notifier) -> str:
    """Wait until the revision differs from `request.after`, or the time-out passes, and return the revision."""
    sessions.end_dead()
    bus.events.wait_for(ANYTHING, request.timeout, lambda: _revision(syncer, sessions, notifier) != request.after)
    return _revision(syncer, sessions, notifier)


@api.Overview.handler
def overview(
    request: api.Overview,
    identity: Identity,
    bus: Bus,
    syncer: Syncer,
    sessions: Sessions,
    notifier: Notifier,
    reporter: StatusReporter,
) -> api.Surroundings:
    sessions.end_dead()
    revision, (human, hint) = _revision(syncer, sessions, notifier), details.viewer(identity, bus)
    arrived = arrivals.cursor_now(bus)  # before the queues, so that it covers nothing that they do not count
    problems, shown = notifier.problems(), FRONT_PAGE if request.front else 0
    agents, seen = sorted(bus.state.agents_by_name.items()), presence.of_everyone(bus, sessions)
    return {
        "revision": revision,
        "viewer": {"name": human.name if human else None, "hint": hint},
        "status": with_sessions(reporter.report(), bus, sessions),
        "agents": [_roster_line(bus, agent, seen[name], problems.get(name)) for name, agent in agents if name in seen],
        "channels": [*names.BUILT_IN_CHANNELS, *sorted(bus.state.channels)],
        "queues": {name: _queue(bus, human, name, None, shown) for name in ("held", "asked", "unread", "stuck")},
        "any_held": bool(index.counts.held(bus.index)),
        "newest": _newest(bus, human),
        "arrived": arrived,
        "most_counted": index.threads.MOST_COUNTED,
        "stuck_after_s": STUCK_AFTER_S,
    }


@api.OverviewQueue.handler
def queue(request: api.OverviewQueue, identity: Identity, bus: Bus) -> api.QueuePage:
    if request.name not in (known := index.attention.QUEUES):
        raise UsageError("bad_request", f"No list named {request.name[:40]!r}. Lists: {', '.join(known)}.")
    return _queue(bus, details.viewer(identity, bus)[0], request.name, request.before, PAGE)


@api.OverviewDoubted.handler
def doubted(request: api.OverviewDoubted, bus: Bus) -> api.DoubtedPage:
    found = index.overview.unverified(bus.index, None, request.before, PAGE + 1)
    in_ledgers = [] if request.before else index.overview.unverified_in_ledgers(bus.index, bus.registry.records, PAGE)
    return {"commits": in_ledgers + found[:PAGE], "next": found[PAGE - 1]["seq"] if len(found) > PAGE else None}


def _roster_line(bus: Bus, agent: Agent, seen: presence.Seen, wake_error: str | None) -> api.RosterLine:
    unfetched = forecast.unfetched_since(bus, agent)
    return {
        "name": agent.name,
        "machine": names.name_of(agent.machine),
        "local": agent.machine == bus.machine_id,
        "human": agent.human,
        "presence": seen.state,
        "presence_at": seen.reported_at,
        "unfetched_since": views.iso_time(unfetched) if unfetched else None,
        "unread": {"total": index.unread.count(bus.index, agent), "exact": True},
        "wake_failed": wake_error is not None or index.overview.wake_has_failed(bus.index, agent),
        "wake_error": wake_error,
    }


def _revision(syncer: Syncer, sessions: Sessions, notifier: Notifier) -> str:
    """Return a digest that changes whenever anything that the page shows may have changed."""
    bus, health = syncer.bus, syncer.health
    seen = (
        health.error,
        health.rejected,
        health.refused,
        health.copy_running,
        len(health.incidents),
        health.quarantine_seen,
        health.pending_seen,
    )
    at_work = [presence.of_local(sessions, agent) for agent in bus.local_agents()], [*rival_findings(bus, sessions)]
    parts = (os.getpid(), bus.index.revision(), seen, notifier.problems(), at_work, sessions.meter.today)
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _queue(bus: Bus, human: Agent | None, name: str, before: int | None, limit: int) -> api.QueuePage:
    whose = human.id if human else index.lists.NOBODY
    if name == "stuck":
        others = [agent.id for agent in bus.state.agents_by_name.values() if agent.id != whose]
        sent_by = time.time() - STUCK_AFTER_S
        found = index.attention.stuck(bus.index, whose, others, sent_by, bus.time.cutoff(), before, limit)
    else:
        found = index.attention.queue(bus.index, name, whose, before, limit)
    messages = [details.detail(bus, human, row) for row in found.rows]
    return {"name": name, "messages": messages, "total": found.total, "exact": True, "next": found.next}


def _newest(bus: Bus, human: Agent | None) -> list[api.Newest]:
    whose = human.id if human else index.lists.NOBODY
    found = {name: index.attention.newest(bus.index, name, whose) for name in ("held", "asked", "unread")}
    return [
        {"queue": name, "number": one[0], "message": details.line(bus, one[1])} for name, one in found.items() if one
    ]
