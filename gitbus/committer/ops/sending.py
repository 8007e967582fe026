"""Storing mail. A request is checked whole before any of it is stored."""

import contextlib
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from gitbus.errors import Refused
from gitbus.format import records
from gitbus.format.message import Attachment, Message
from gitbus.format.records import Mark
from gitbus.log import views
from gitbus.log.batch import Batch
from gitbus.log.views import COLUMNS, Row
from gitbus.log.writer import REFUSALS
from gitbus.protocol import Json
from gitbus_registry.entries import Agent
from gitbus_registry.errors import RegistryError

from ..calls import Call, Shape, operation
from . import drafts, membership
from .drafts import Draft
from .marking import is_for
from .outgoing import Labels, Outgoing, address, route, still_here

if TYPE_CHECKING:
    from ..core import Committer

T = TypeVar("T")
MOST_MESSAGES = 10_000
_MAY_BE_RECENT = ("unknown_recipient", "not_member", "machine_expired")
_DRAFT = Shape(Draft)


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
        earlier = [_sent_before(call, sender, draft, labels) for draft in given if refusal.code in _MAY_BE_RECENT]
        if not earlier or not all(earlier):
            raise
        return [message for several in earlier for message in several]


def send_message(call: Call, sender: Agent, message: Message) -> Json:
    """For a message that gitbus has addressed itself."""

    def store(batch: Batch) -> Json:
        current = still_here(call, sender)
        return _store(call, batch, current, [Outgoing(message, route(message, current, call.bus.state))])[0]

    return call.committer.writer.submit(store)


def _sent_before(call: Call, sender: Agent, draft: Draft, labels: Labels) -> list[Json]:
    """The draft's messages, if all of them are stored. Addresses are matched as text, since they no longer resolve."""
    bus, same = call.bus, {}
    query = f"SELECT {COLUMNS} FROM commits WHERE key = ? AND sender = ? AND arrival IS NOT NULL"
    for row in map(Row._make, bus.query(query, (draft.key, sender.id))):
        stored = views.load(bus.repository, row.id)
        if stored.labels == labels and drafts.became(draft, stored):
            same[stored.to] = row
    wanted = dict.fromkeys(typed.strip().lower().lstrip("@#").partition("@")[0] for typed in draft.to) or same
    return [views.present(bus, same[name]) for name in wanted] if wanted.keys() <= same.keys() else []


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


def _store(call: Call, batch: Batch, sender: Agent, outgoing: Sequence[Outgoing]) -> list[Json]:
    bus = call.bus
    new: dict[tuple[str, str], Outgoing] = {}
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
    reads = [mark for mark in reads if is_for(call, sender, views.find(bus, mark.message))]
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
