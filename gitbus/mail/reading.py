"""Reading messages and history. Nothing here marks a message read. The inbox is in `gitbus.waking.inbox`."""

import os
from pathlib import Path

from gitbus.api import mail as api
from gitbus.api.errors import Refused
from gitbus.format.message import Message
from gitbus.log import arrivals, contents, index, views
from gitbus.log.bus import Bus
from gitbus.log.events import ANYTHING
from gitbus.log.index.history import Filter
from gitbus.sessions.identity import Identity
from gitbus.store.folders import Folder
from gitbus.sync.fresh import with_fresh_names
from gitbus.sync.syncer import Syncer
from gitbus_registry import names

from . import privacy
from .drafts import check_act

_PAGE = 200


@api.Show.handler
def show(request: api.Show, identity: Identity, bus: Bus, syncer: Syncer) -> api.MessageView:
    view = views.present(bus, with_fresh_names(syncer, lambda: views.find(bus, request.id)))
    if request.original:
        sent = _original(bus, identity, view["id"])
        view["subject"], view["body"] = sent.subject, sent.body if sent.is_readable else None
        view["attachments"] = views.attachments_of(sent)
    return view


@api.SaveAttachments.handler
def save_attachments(request: api.SaveAttachments, identity: Identity, bus: Bus) -> list[str]:
    directory, id = request.directory, views.find(bus, request.id).id
    message = _original(bus, identity, id) if request.original else contents.load(bus, id)
    if not (message.is_readable and privacy.may_see(bus, identity, id)):
        raise Refused("sealed", f"{id[:12]} is sealed, and cannot be opened here.")
    targets = {Path(directory, item.name): item for item in message.attachments if request.name in (None, item.name)}
    if request.name is not None and not targets:
        raise Refused("unknown_attachment", f"That message has no attachment named {request.name[:255]!r}.")
    try:
        for path, attachment in targets.items():
            if os.path.lexists(path) and not contents.is_saved_at(attachment, path):
                raise Refused("exists", f"{path} exists and differs. Save to another directory.")
        os.makedirs(directory, exist_ok=True)
        if (parent := Path(directory).parent).name == api.SAVED_MAIL:
            with Folder.at(os.path.realpath(parent)) as saved_mail:
                saved_mail.keep_from_git()
        for path, attachment in targets.items():
            if not path.exists():
                contents.save_attachment(bus, message, attachment, path)
    except OSError as error:
        raise Refused("not_saved", f"Cannot save to {directory}: {error.strerror}. Choose another directory.") from None
    return [str(path) for path in targets]


@api.Thread.handler
def thread(request: api.Thread, bus: Bus, syncer: Syncer) -> list[api.MessageView]:
    row = with_fresh_names(syncer, lambda: views.find(bus, request.id))
    first = contents.outline(bus, row.id).thread or row.id
    return [views.present(bus, found) for found in index.messages.thread(bus.index, first)]


@api.Log.handler
def log(request: api.Log, bus: Bus, syncer: Syncer) -> api.LogPage:
    (branch, only), limit, start = _resolve(request, bus, syncer), request.limit, None
    if request.after is None and (limit is not None or request.before):
        start = index.history.start_of_last(bus.index, branch, _PAGE if limit is None else limit, only, request.before)
    page = index.history.page(bus.index, branch, request.after or start, _PAGE, only, request.before)
    return {
        "messages": [views.present(bus, row) for row, _ in page],
        "next": page[-1][1] if len(page) == _PAGE else None,
        "previous": page[0][1] if start and page else None,
    }


@api.Search.handler
def search(request: api.Search, identity: Identity, bus: Bus, syncer: Syncer) -> list[api.MessageView]:
    found = views.search(bus, request.query, *_resolve(request, bus, syncer))
    rows = [row for row in found if privacy.may_see(bus, identity, row.id)]  # a match would give its words away
    left_out = 0 if request.limit is None else max(0, len(rows) - request.limit)
    return [views.present(bus, row) for row in rows[left_out:]]


@api.Watch.handler
def watch(request: api.Watch, bus: Bus, syncer: Syncer) -> api.WatchPage:
    branch, only = _resolve(request, bus, syncer)
    if request.seen is not None:
        return arrivals.missed(bus, request.seen, branch, only)
    if (cursor := request.after) is None:
        return arrivals.from_now(bus, branch)
    page = bus.events.wait_for(ANYTHING, request.timeout, lambda: arrivals.after(bus, cursor, branch, only))
    return page or {"messages": [], "next": cursor, "reindexed": False}


def _original(bus: Bus, identity: Identity, id: str) -> Message:
    if not (agent := identity.agent()).human or identity.confinement:
        raise Refused("not_allowed", f"The original is only for a human at their own terminal, not for {agent.name}.")
    return contents.original(bus, id)


def _resolve(selection: api.Selection, bus: Bus, syncer: Syncer) -> tuple[str | None, Filter]:
    """The branch and the filter that a selection's names stand for."""
    check_act(selection.act)

    def look_up() -> tuple[str | None, Filter]:
        branch = None if selection.name is None else _branch(bus, selection.name)
        senders = None if selection.sender is None else ids_of_name(bus, selection.sender)
        return branch, Filter(senders, selection.act, selection.since)

    return with_fresh_names(syncer, look_up)


def ids_of_name(bus: Bus, typed: str) -> list[str]:
    """Every agent that has had the name, since a retired agent's history stays readable."""
    state = bus.state
    name = state.agent(typed, "unknown_agent").name if "@" in typed[1:] else names.normalise(typed)
    ids = [agent.id for agent in state.agents.values() if agent.name == name]
    return ids or [state.agent(typed, "unknown_agent").id]


def _branch(bus: Bus, name: str) -> str:
    """The branch of an inbox or a group. A retired agent's inbox counts too."""
    plain = None if "@" in name[1:] else names.normalise(name)
    if plain and not bus.state.is_group(plain) and bus.has_channel(f"inbox/{plain}"):
        return f"inbox/{plain}"
    return bus.state.branch_for(name)
