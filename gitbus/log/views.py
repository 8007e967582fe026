"""Messages as callers see them: the commit, plus how far it has got."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import lru_cache, partial

from gitbus.api.errors import Refused
from gitbus.api.mail import STATES, UNDELIVERABLE, AttachmentView, MessageView, RecipientView
from gitbus.format import records
from gitbus.format.message import PIN, PRIVATE, Message
from gitbus.format.objects import Objects
from gitbus.trust import addressing
from gitbus.trust.leases import OPEN
from gitbus_registry.entries import Agent
from gitbus_registry.state import State

from . import contents, index
from .bus import Bus
from .index.history import EVERYTHING, Filter
from .index.marks import BITS
from .index.messages import Row

_PREFIX = re.compile(r"[0-9a-f]{1,40}")
# A group's notify is the first of these that any member has.
_NOTIFY = ("failed", "pending", "sent", "none")


def find(bus: Bus, typed: str) -> Row:
    """The verified message that an id, or a unique prefix of one, names."""
    prefix = typed.strip().lower()
    rows = index.messages.with_id_prefix(bus.index, prefix) if _PREFIX.fullmatch(prefix) else []
    if not rows and bus.state.dropped and _PREFIX.fullmatch(prefix):
        rows = [
            row for id in index.replaced.with_prefix(bus.index, prefix) if (row := index.messages.by_id(bus.index, id))
        ]
    if len(rows) > 1:
        some = ", ".join(row.id[:12] for row in rows)
        raise Refused("ambiguous_id", f"Several messages start with {prefix}, such as {some}. Give more digits.")
    if rows:
        return rows[0]
    if len(prefix) >= 7 and _PREFIX.fullmatch(prefix) and (reason := index.commits.why_invalid(bus.index, prefix)):
        fate = {} if reason.startswith("pending") else {"state": UNDELIVERABLE, "reason": reason}
        raise Refused("unverified", f"{prefix} is not verified mail ({reason}). See: gitbus audit", **fate)
    maybe = " It may have been in a volume that was dropped." if bus.state.dropped else ""
    raise Refused("unknown_message", f"No message has the id {typed[:48]!r}.{maybe} See: gitbus log")


def search(
    bus: Bus, query: str, channel: str | None = None, only: Filter = EVERYTHING, also: Sequence[str] = ()
) -> list[Row]:
    """Return the messages that hold every term of the query, and those whose ids are in `also`, oldest first."""
    path, text_of = bus.home.search_index, partial(contents.searchable_text, bus)
    found = {*index.search.matching(bus.index, path, query, text_of), *also}
    return index.history.among(bus.index, [*found], channel, only)


def routing(bus: Bus, row: Row, message: Message) -> addressing.Routing:
    """Where a message went when it was sent."""
    state = bus.registry.state_at(message.registry)
    return addressing.route(message, state.agents[row.sender], state)


def parties(bus: Bus, row: Row, message: Message) -> tuple[Agent, list[Agent]]:
    """The sender and recipients, as they were when it was sent."""
    return bus.registry.state_at(message.registry).agents[row.sender], routing(bus, row, message).recipients


def present(bus: Bus, row: Row, batch: Objects | None = None) -> MessageView:
    message = contents.load(bus, row.id, batch)
    with bus.lock:
        marks, answered = index.marks.on(bus.index, row.id), index.messages.answerers(bus.index, row.id)
    sender, to = parties(bus, row, message)
    view = describe(bus, row, message, sender, to, marks, answered)
    if "Task" in message.labels and message.thread and index.tasks.by_id(bus.index, message.thread):
        view["task_subject"] = contents.load(bus, message.thread, batch).subject
        is_result = message.labels["Task"] in ("done", "failed") and index.leases.is_valid(bus.index, message.key)
        if is_result and (cost := contents.lease_change(bus, message.key).cost_usd) is not None:
            view["task_cost_usd"] = cost
    if message.is_task and (task := index.tasks.by_id(bus.index, row.id)):
        view["task_state"] = task.state(bus.state.policy["max-attempts"], bus.time.cutoff())
        view["task_ready"] = view["task_state"] == OPEN and not task.is_blocked(time.time())
        if task.last:  # it has been claimed or cancelled, so nobody need read it or be woken for it
            progresses: list[MessageView | RecipientView] = [view, *view["recipients"].values()]
            for progress in progresses:
                progress["notify"] = "none" if progress["notify"] == "pending" else progress["notify"]
            if task.attempts or not index.messages.with_key(bus.index, f"{UNDELIVERABLE}:{row.id}", row.sender):
                return view
    _note_lost(view, to, marks, bus.settled_state)
    return view


def _note_lost(view: MessageView, to: list[Agent], marks: Mapping[str, int], state: State) -> None:
    """Mark the recipients that have left, or cannot open it. It is undeliverable once that holds for all of them."""
    retired = [now for agent in to if (now := state.agents.get(agent.id)) and now.retired]
    reasons = {agent.name: _how_it_left(agent, state) for agent in retired}
    for agent in to if view["sealed"] else ():
        if marks.get(agent.id, 0) & BITS[records.UNREADABLE]:
            reasons[agent.name] = f"{agent.name}'s machine cannot open it"
    if not reasons:
        return
    for agent in retired:
        view["recipients"][agent.name]["retired"] = True
    for name, reason in reasons.items():
        if (progress := view["recipients"][name])["state"] not in ("read", "answered"):
            progress.update({"state": UNDELIVERABLE, "notify": "none", "reason": reason})
    others = [progress for progress in view["recipients"].values() if "reason" not in progress]
    view["notify"] = min((progress["notify"] for progress in others), key=_NOTIFY.index, default="none")
    if not others:
        fate = "were retired" if len(retired) == len(to) else "cannot open it, or were retired"
        view["state"] = UNDELIVERABLE
        view["reason"] = reasons[to[0].name] if len(to) == 1 else f"all {len(to)} recipients {fate}"
    elif not view["held"]:
        view["state"] = min((progress["state"] for progress in others), key=STATES.index)


def _how_it_left(agent: Agent, state: State) -> str:
    machine = state.machines[agent.machine]
    how = f"{agent.name} was retired" + (f" and its machine {machine.name} revoked" if machine.retired else "")
    return how + (", and another agent has joined under that name" if agent.name in state.agents_by_name else "")


def describe(
    bus: Bus, row: Row, message: Message, sender: Agent, to: list[Agent], marks: Mapping[str, int], answered: Set[str]
) -> MessageView:
    floor = "synced" if row.synced else "stored"
    progress: dict[str, RecipientView] = {}
    for agent in to:
        bits = marks.get(agent.id, 0)
        if row.held:
            progress[agent.name] = {"state": "held", "notify": "none"}
        else:
            arrived = agent.machine == sender.machine or bits & BITS[records.DELIVERED]
            read = "read" if bits & BITS[records.READ] else "delivered" if arrived else floor
            notify = _notify(bus, agent, bits) if message.wakes(agent.id == sender.id) else "none"
            state = "answered" if agent.id in answered else read
            progress[agent.name] = {"state": state, "notify": notify}
    state, notify = _slowest(progress.values()) if progress else (floor, "none")
    view: MessageView = {
        "id": row.id,
        "channel": message.channel,
        "from": sender.name,
        "to": message.to,
        "act": message.act,
        "subject": message.subject,
        "body": message.body if message.is_readable else None,
        "thread": message.thread or row.id,
        "in_reply_to": message.in_reply_to,
        "hops": message.hops,
        "urgent": message.urgent,
        "needs_human": message.needs_human,
        "created_at": iso_time(row.date),
        "attachments": attachments_of(message),
        "state": "held" if row.held else state,
        "notify": notify,
        "key": message.key,
        "synced": bool(row.synced),
        "held": row.held,
        "recipients": progress,
        "sealed": bool(message.sealed),
        "private": message.sealed == PRIVATE,
        "redacted": message.redacted_by,
    }
    if "Task" in message.labels:
        view["task"] = message.labels["Task"]
    if message.is_task:
        view["task_state"] = OPEN
    if message.replaces:
        view["replaces"] = message.replaces.id
    if PIN in message.labels:
        view["pin"] = message.labels[PIN]
    if "Notice" in message.labels:
        view["notice"] = message.labels["Notice"]
    if message.imported:
        addressee, date = message.labels.get("Imported-To"), message.labels.get("Imported-Date")
        view["imported"] = {"from": message.labels["Imported-From"], "to": addressee, "date": date}
    return view


def _slowest(recipients: Iterable[RecipientView]) -> tuple[str, str]:
    """Return a message's state and notify, which are each those of its slowest recipient."""
    first, *others = recipients
    state, notify = first["state"], first["notify"]
    for other in others:
        if other["state"] != state:
            state = min(state, other["state"], key=STATES.index)
        notify = min(notify, other["notify"], key=_NOTIFY.index)
    return state, notify


def attachments_of(message: Message) -> list[AttachmentView]:
    return [{"name": item.name, "size": item.size} for item in message.attachments]


@lru_cache(maxsize=16)
def iso_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _notify(bus: Bus, agent: Agent, bits: int) -> str:
    if bits & BITS[records.WOKEN]:
        return "sent"
    if bits & BITS[records.WAKE_FAILED]:
        return "failed"
    expected = bits & BITS[records.WAKING] or bus.can_wake(agent)
    return "pending" if expected and not bits & BITS[records.READ] else "none"
