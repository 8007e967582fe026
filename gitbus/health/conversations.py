"""The web page's threads, tasks and search. Nothing here marks a message read."""

import re
from collections import Counter
from itertools import islice, pairwise, takewhile

from gitbus.api import overview as api
from gitbus.api.tasks import TaskView
from gitbus.format.text import title
from gitbus.log import contents, index, views
from gitbus.log.bus import Bus
from gitbus.log.index.history import Filter
from gitbus.log.index.messages import Row
from gitbus.mail.reading import ids_of_name
from gitbus.sessions.identity import Identity
from gitbus.tasks import graph
from gitbus.tasks import views as tasks
from gitbus.trust.leases import FINAL
from gitbus_registry.entries import Agent
from gitbus_registry.names import name_of

from . import details
from .details import FRONT_PAGE, IN_A_THREAD, PAGE

_THREAD_PAGE = 50
_MOST_FOLLOWED = 3 * _THREAD_PAGE
_MOST_GRAPHS, _MOST_DRAWN = 3, 150
_FROM = re.compile(r"(?<!\S)from:(\S+)")
_ID = re.compile(r"[0-9a-f]{7,40}")
# An excerpt's characters, and how many of them may come before its first match.
_EXCERPT = 500
_LEAD_IN = 120


@api.OverviewThreads.handler
def threads(request: api.OverviewThreads, bus: Bus) -> api.ThreadsPage:
    branch = request.name and bus.state.branch_for(request.name)
    limit = PAGE if request.limit is None else min(request.limit, PAGE)
    found, cursor = index.threads.page(bus.index, branch, request.before, limit)
    agents = [agent.id for agent in bus.state.agents_by_name.values()]
    listed: list[api.ThreadLine] = [
        {
            "id": thread,
            "first": (last != thread and details.line_by_id(bus, thread)) or latest,
            "latest": latest,
            "replies": index.threads.reply_count(bus.index, thread),
            "open_replies": index.attention.open_replies(bus.index, thread, agents),
        }
        for thread, last in found.items()
        if (latest := details.line_by_id(bus, last))
    ]
    doubted = index.overview.unverified(bus.index, branch, None, FRONT_PAGE) if branch else []
    return {"branch": branch, "threads": listed, "next": cursor, "doubted": doubted}


@api.OverviewThread.handler
def thread(request: api.OverviewThread, identity: Identity, bus: Bus) -> api.ThreadPage:
    human, row = details.viewer(identity, bus)[0], views.find(bus, request.id)
    first = contents.outline(bus, row.id).thread or row.id
    rows = index.messages.thread(bus.index, first)
    start, end = _window(request, [other.id for other in rows].index(row.id), len(rows))
    task = index.tasks.by_id(bus.index, first)
    result = index.messages.keyed_in(bus.index, first, task.last) if task and task.recorded in FINAL else None
    joined = index.graph.connected(bus.index, first) if task else set()
    routes = index.threads.routes(bus.index, first)
    parties = (name for sender, branch in routes for name in (name_of(sender), _address(branch)))
    return {
        "first": details.line(bus, rows[0]),
        "task": _task_line(bus, task, bus.time.cutoff()) if task else None,
        "graph": _graph(bus, joined, first) if len(joined) > 1 else None,
        "result": details.detail(bus, human, result, IN_A_THREAD) if result else None,
        "parties": [*dict.fromkeys(parties)],
        "messages": [details.detail(bus, human, found, IN_A_THREAD) for found in rows[start:end]],
        "total": len(rows),
        "start": start,
        "earlier": max(0, start - _THREAD_PAGE) if start else None,
        "later": end if end < len(rows) else None,
    }


@api.OverviewMessage.handler
def message(request: api.OverviewMessage, identity: Identity, bus: Bus) -> api.MessageDetail:
    return details.detail(bus, details.viewer(identity, bus)[0], views.find(bus, request.id), None)


@api.OverviewTasks.handler
def list_tasks(request: api.OverviewTasks, bus: Bus) -> api.TasksPage:
    now, every = bus.time.cutoff(), index.tasks.listed(bus.index, None, unfinished=False)
    states = {task.id: tasks.state_of(bus, task, now) for task in every}
    earlier = takewhile(lambda task: task.id != request.before, every)
    chosen = [task for task in earlier if request.state in (None, states[task.id])]
    listed = [_task_line(bus, task, now) for task in reversed(chosen[-PAGE:])]
    unfinished = [] if request.before or request.state else index.graph.unfinished_dependents(bus.index)
    graphs = [_graph(bus, ids, min(ids)) for ids in islice(graph.components(bus, unfinished), _MOST_GRAPHS)]
    return {
        "tasks": listed,
        "graphs": graphs,
        "counts": Counter(states.values()),
        "next": listed[-1]["id"] if chosen[PAGE:] else None,
    }


@api.OverviewSearch.handler
def search(request: api.OverviewSearch, identity: Identity, bus: Bus) -> api.SearchPage:
    human, words = details.viewer(identity, bus)[0], _FROM.sub("", request.query).strip()
    senders = [agent for name in _FROM.findall(request.query) for agent in ids_of_name(bus, name)]
    rows = views.search(bus, words, None, Filter(senders or None), also=_named_by(bus, words.lower(), senders))
    earlier = [*takewhile(lambda row: row.id != request.before, rows)]
    listed = [_match(bus, human, row, words) for row in reversed(earlier[-PAGE:])]
    return {"messages": listed, "total": len(rows), "next": listed[-1]["id"] if earlier[PAGE:] else None}


def _window(request: api.OverviewThread, wanted: int, total: int) -> tuple[int, int]:
    """Return the positions at which a page of a thread starts and ends. `wanted` is that of the message asked for."""
    if request.start is not None:
        start = min(request.start, total - 1)
    else:  # the first page will do, unless the message is near its end
        start = 0 if wanted < _THREAD_PAGE - 10 else wanted - _THREAD_PAGE // 2
    return (max(start, total - _MOST_FOLLOWED), total) if request.follow else (start, start + _THREAD_PAGE)


def _address(branch: str) -> str:
    return branch.replace("channel/", "#").removeprefix("inbox/")


def _task_line(bus: Bus, task: index.tasks.Task, now: float) -> TaskView:
    return _without_body(tasks.present(bus, task, now))


def _graph(bus: Bus, ids: set[str], around: str) -> api.Graph:
    drawn = graph.in_stages(bus, ids) if len(ids) <= _MOST_DRAWN else []
    return {"tasks": [{**_without_body(task), "result": None} for task in drawn], "total": len(ids), "around": around}


def _without_body(view: TaskView) -> TaskView:
    return {**view, "subject": title(view["subject"], view["body"] or ""), "body": ""}


def _named_by(bus: Bus, words: str, senders: list[str]) -> list[str]:
    """Return the messages that a query finds other than by their text: by their id, or by their sender."""
    by_id = index.messages.with_id_prefix(bus.index, words) if _ID.fullmatch(words) else []
    agents = [agent.id for agent in bus.state.agents.values() if agent.name == words] if words else senders
    return [*(row.id for row in by_id), *(index.history.sent_by(bus.index, agents) if agents else ())]


def _match(bus: Bus, human: Agent | None, row: Row, words: str) -> api.Match:
    """Return a search result: the message, with an excerpt of its body around the first match."""
    found, body = details.detail(bus, human, row), contents.load(bus, row.id).body.rstrip()
    first, _ = next(index.search.locate(words, body), (0, 0))
    start = 0
    if first > _LEAD_IN and len(body) > _EXCERPT:  # at the start of a line if one is near, or else of a word
        near = first - _LEAD_IN
        start = body.find("\n", near, first) + 1 or body.find(" ", near, first) + 1 or first
    return {
        **found,
        "opener": details.line_by_id(bus, found["thread"]) if found["thread"] != row.id else None,
        "matches_in_subject": _highlighted(found["subject"], words),
        "excerpt": _highlighted(body[start : start + _EXCERPT], words),
        "is_cut_before": start > 0,
        "is_cut_after": len(body) > start + _EXCERPT,
    }


def _highlighted(text: str, words: str) -> api.Highlighted:
    cuts = [cut for place in index.search.locate(words, text) for cut in place]
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]
