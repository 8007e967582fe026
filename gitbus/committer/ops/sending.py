"""Storing mail. A request is checked whole before any of it is stored."""

import contextlib
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from gitbus.errors import Refused
from gitbus.format import Invalid, records
from gitbus.format.message import ENDS_EXCHANGE, EXPECTS_ANSWER, Attachment, Message
from gitbus.format.records import Mark
from gitbus.log import views
from gitbus.log.batch import Batch
from gitbus.log.views import COLUMNS, Row
from gitbus.log.writer import REFUSALS
from gitbus.protocol import Json
from gitbus.trust import addressing
from gitbus.trust.addressing import Routing
from gitbus_registry.entries import Agent
from gitbus_registry.errors import RegistryError
from gitbus_registry.state import State

from ..calls import Call, Shape, operation
from ..identity import as_unknown
from . import drafts, membership
from .drafts import Draft

if TYPE_CHECKING:
    from ..core import Committer

T = TypeVar("T")
Labels = Mapping[str, str]
MOST_MESSAGES = 10_000
_MAY_BE_RECENT = ("unknown_recipient", "not_member", "machine_expired")
_DRAFT = Shape(Draft)


class _Outgoing(NamedTuple):
    message: Message
    routing: Routing


@operation("write")
def send(call: Call, messages: list[Json]) -> list[Json]:
    return send_drafts(call, *_checked(call, messages), {})


def send_drafts(call: Call, sender: Agent, given: list[Draft], labels: Labels) -> list[Json]:
    """The drafts have been checked. Labels are never the caller's to choose."""
    if sender.key is None:
        membership.do_chores(call.committer)
    try:
        attachments = None
        if any(draft.attach for draft in given):
            call.with_fresh_names(lambda: [address(call, sender, draft, ()) for draft in given])
            attachments = [drafts.store_attachments(call.bus, draft) for draft in given]
        store = partial(_store_drafts, call, sender, labels, given, attachments)
        return call.with_fresh_names(lambda: call.committer.writer.submit(store))
    except (Refused, RegistryError) as refusal:
        # A retry must find its message even if it could no longer be sent.
        earlier = [_sent_before(call, sender, draft) for draft in given] if refusal.code in _MAY_BE_RECENT else []
        if not earlier or not all(earlier):
            raise
        return [message for several in earlier for message in several]


def send_message(call: Call, sender: Agent, message: Message) -> Json:
    """For a message that gitbus has addressed itself."""

    def store(batch: Batch) -> Json:
        current = still_here(call, sender)
        return _store(call, batch, current, [_Outgoing(message, _route(message, current, call.bus.state))])[0]

    return call.committer.writer.submit(store)


def _sent_before(call: Call, sender: Agent, draft: Draft) -> list[Json]:
    query = f"SELECT {COLUMNS} FROM commits WHERE key = ? AND sender = ? AND arrival IS NOT NULL"
    found = (views.present(call.bus, Row(*row)) for row in call.bus.query(query, (draft.key, sender.id)))
    said = (draft.subject, draft.body, draft.act or "inform", [os.path.basename(path) for path in draft.attach])
    same = {
        m["to"]: m for m in found if (m["subject"], m["body"], m["act"], [a["name"] for a in m["attachments"]]) == said
    }
    if draft.reply_to:
        return [m for m in same.values() if (m["in_reply_to"] or "").startswith(draft.reply_to.lower())]
    wanted = dict.fromkeys(address.strip().lower().lstrip("@#").partition("@")[0] for address in draft.to)
    return [same[name] for name in wanted] if wanted.keys() <= same.keys() else []


def send_together(committer: "Committer", requests: Iterable[tuple[T, Call, list[Json]]]) -> dict[T, list[Json]]:
    """Several callers' sends in one batch. One that is refused or slow is left out, and needs `send`."""

    def store(batch: Batch) -> dict[T, list[Json]]:
        results = {}
        for caller, call, messages in requests:
            with contextlib.suppress(*REFUSALS):
                sender, given = _checked(call, messages)
                if not any(draft.attach for draft in given):
                    results[caller] = _store_drafts(call, sender, {}, given, None, batch)
        return results

    return committer.writer.submit(store)


def _checked(call: Call, messages: list[Json]) -> tuple[Agent, list[Draft]]:
    if sum(len(to) if isinstance(to := item.get("to"), list) else 1 for item in messages) > MOST_MESSAGES:
        raise Refused("too_large", f"One call sends up to {MOST_MESSAGES} messages. Split it.")
    given = [Draft(**_DRAFT.checked(item)) for item in messages]
    sender = call.agent()
    for draft in given:
        drafts.check(call.bus, draft)
    return sender, given


def _store_drafts(
    call: Call,
    sender: Agent,
    labels: Labels,
    given: list[Draft],
    attachments: list[tuple[Attachment, ...]] | None,
    batch: Batch,
) -> list[Json]:
    current = still_here(call, sender)
    pairs = zip(given, attachments or [()] * len(given), strict=True)
    return _store(
        call, batch, current, [outgoing for pair in pairs for outgoing in address(call, current, *pair, labels)]
    )


@operation("mark")
def ack(call: Call, ids: list[str]) -> list[str]:
    bus, agent = call.bus, call.agent()
    rows = [views.find(bus, typed) for typed in ids]
    for row in rows:
        if not (row.held and agent.human) and not _is_for(call, agent, row):
            raise Refused("not_recipient", f"{row.id[:12]} was not delivered to {agent.name}. Check --as.")
    marks = [Mark(records.READ, agent.id, row.id) for row in rows]
    call.committer.writer.submit(lambda batch: batch.append_marks(marks))
    return [row.id for row in rows]


@operation("write")
def release(call: Call, id: str) -> Json:
    agent, row = call.agent(), views.find(call.bus, id)
    if not agent.human:
        raise Refused("not_allowed", f"Only a human can release held mail, and {agent.name} is not one.")
    if row.held:
        call.committer.writer.submit(lambda batch: batch.append_marks([Mark(records.RELEASED, agent.id, row.id)]))
    return views.present(call.bus, views.find(call.bus, row.id))


def _is_for(call: Call, agent: Agent, row: Row) -> bool:
    unread = "SELECT 1 FROM unread WHERE agent = ? AND seq IN (SELECT seq FROM commits WHERE id = ?)"
    if call.bus.query(unread, (agent.id, row.id)):
        return not row.held
    message = views.load(call.bus.repository, row.id)
    was_held = agent.human and (message.needs_human or message.hops > call.bus.state.policy["max-hops"])
    return was_held or agent.id in (r.id for r in views.parties(call.bus, row, message)[1])


def still_here(call: Call, sender: Agent) -> Agent:
    """The registry may have changed while the request was queued."""
    current, machine = call.bus.state.agents[sender.id], call.bus.machine
    if current.retired or current.machine != machine.id:
        raise Refused("unknown_sender", f"{sender.name} is no longer on this machine. See: gitbus agents")
    if machine.expires and machine.expires <= views.iso_time(time.time()):
        raise Refused("machine_expired", f"This ephemeral machine expired at {machine.expires}. Connect again.")
    return current


def address(
    call: Call, sender: Agent, draft: Draft, attachments: tuple[Attachment, ...], labels: Labels | None = None
) -> list[_Outgoing]:
    state, cause, thread, hops = call.bus.state, None, None, 0
    if draft.reply_to is not None:
        row = views.find(call.bus, draft.reply_to)
        answered = views.load(call.bus.repository, row.id)
        check_reply(call, sender, row, answered, draft)
        channels = [reply_channel(call, sender, row, answered)]
        cause, thread, hops = row.id, answered.thread or row.id, addressing.hops_after(answered.hops, sender)
    else:
        try:
            channels = list(dict.fromkeys(map(state.branch_for, draft.to)))
        except RegistryError as error:
            raise as_unknown(error, "unknown_recipient") from None
    outgoing = []
    for channel in channels:
        message = Message(
            channel=channel,
            subject=draft.subject or "",
            body=draft.body,
            key=draft.key,
            act=draft.act or "inform",
            urgent=draft.urgent,
            needs_human=draft.needs_human,
            in_reply_to=cause,
            thread=thread,
            hops=hops,
            attachments=attachments,
            labels=labels or {},
        )
        outgoing.append(_Outgoing(message, _route(message, sender, state)))
    return outgoing


def _route(message: Message, sender: Agent, state: State) -> Routing:
    try:
        return addressing.route(message, sender, state)
    except Invalid as invalid:
        remedy = f" A member can run: gitbus channel add {message.to} {sender.name}"
        raise Refused(invalid.code, f"{invalid.detail}.{remedy * (invalid.code == 'not_member')}") from None


def check_reply(call: Call, sender: Agent, row: Row, answered: Message, draft: Draft) -> None:
    sounds_final = (draft.act or "inform") in (*ENDS_EXCHANGE, "refuse")
    if answered.is_task and sounds_final and views.task_standing(call.bus, row, answered)[1] == sender.id:
        raise Refused(
            "task_held",
            f"You hold the task {row.id[:12]}, and a reply would leave it to be done again. "
            f"Use: gitbus task done {row.id[:12]} TEXT (or task fail, task progress, reply --act query)",
        )
    if sender.human:
        return
    if row.held:
        raise Refused("held", f"{row.id[:12]} is held until a human runs: gitbus release {row.id[:12]}")
    if answered.act in ENDS_EXCHANGE and draft.act not in EXPECTS_ANSWER:
        raise Refused(
            "terminal_act",
            f"{row.id[:12]} is '{answered.act}', which ends an exchange and needs no reply. To reopen the "
            f"thread: gitbus reply {row.id[:12]} --act request (or --act query)",
        )


def reply_channel(call: Call, sender: Agent, row: Row, answered: Message) -> str:
    """The group, if its author will see the reply there. Otherwise the author, or one's own addressee."""
    state = call.bus.state
    in_group = answered.channel.startswith("channel/") and any(m.id == row.sender for m in state.members(answered.to))
    if in_group or row.sender == sender.id:
        return answered.channel
    author = state.agents[row.sender]
    if author.retired:
        raise Refused("unknown_recipient", f"{author.name}, who sent that, has been retired. Use: gitbus send")
    return f"inbox/{author.name}"


def _store(call: Call, batch: Batch, sender: Agent, outgoing: Sequence[_Outgoing]) -> list[Json]:
    bus = call.bus
    new: dict[tuple[str, str], _Outgoing] = {}
    results: dict[tuple[str, str], Json] = {}
    for item in outgoing:
        message = item.message
        slot = (message.channel, message.key)
        earlier = batch.index.with_key(message, sender.id, COLUMNS)
        first = new.setdefault(slot, item).message if not earlier else message
        if (earlier and earlier[0] != message.digest()) or (first is not message and first != message):
            raise Refused(
                "key_conflict", f"The key {message.key!r} was used for another message to {message.to}. Use a new key."
            )
        if earlier:
            results[slot] = views.present(bus, Row(*earlier[1:]), batch)
    signer = bus.signer(sender)
    # Whoever answers a message has read it.
    reads = [Mark(records.READ, sender.id, cause) for m, _ in new.values() if (cause := m.in_reply_to)]
    reads = [mark for mark in reads if _is_for(call, sender, views.find(bus, mark.message))]
    if reads:
        bus.signer(bus.machine)
    call.committer.rates.take(sender, len(new))
    for slot, (message, routing) in new.items():
        verdict = batch.append_message(message, sender, routing, signer)
        row = Row(verdict.id, sender.id, verdict.date, False, routing.held)
        results[slot] = views.describe(bus, row, message, sender, routing.recipients, {}, frozenset())
    if reads:
        batch.append_marks(reads)
    return [results[message.channel, message.key] for message, _ in outgoing]
