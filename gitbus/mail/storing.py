"""From addressed messages to commits. Every message on the bus is signed and added by `append`.

Both functions run in a batch that other callers share, so they refuse only before they have changed it.
"""

from collections.abc import Iterable, Sequence

from gitbus.api.errors import Refused
from gitbus.api.mail import MessageView
from gitbus.format import records, sealed
from gitbus.format.message import PRIVATE, Message
from gitbus.format.records import Mark
from gitbus.log import contents, views
from gitbus.log.batch import Batch, Outgoing
from gitbus.log.bus import Bus
from gitbus.log.index.messages import SEALED_DIGEST, Row
from gitbus_registry.entries import Agent

from . import sealing
from .addressing import route
from .encrypting import encrypt_all
from .rates import SendRates

_Slot = tuple[str, str]  # a channel and a key, which name one message of a sender


def append(
    bus: Bus, batch: Batch, sender: Agent, messages: Sequence[Message], rates: SendRates | None = None
) -> list[MessageView]:
    """Route, seal, sign and add messages, whatever their keys. With `rates`, they count against the sender's limit."""
    routings = [route(message, sender, bus.state) for message in messages]
    readers = [sealing.settle(bus.state, batch, m, sender, r) for m, r in zip(messages, routings, strict=True)]
    signer = bus.signer(sender)
    if rates:
        rates.take(batch, sender, len(messages))
    texts = [(sealed.inside(m, sender.id, signer.key), r) for m, r in zip(messages, readers, strict=True) if m.sealed]
    files = iter(encrypt_all(texts) if texts else ())
    outgoing = [Outgoing(m, r, next(files) if m.sealed else b"") for m, r in zip(messages, routings, strict=True)]
    added = []
    for (message, routing, _), verdict in zip(outgoing, batch.append_messages(outgoing, sender, signer), strict=True):
        row = Row(verdict.id, sender.id, verdict.date, False, routing.held)
        added.append(views.describe(bus, row, message, sender, routing.recipients, {}, frozenset()))
    return added


def store_once(
    bus: Bus,
    batch: Batch,
    sender: Agent,
    messages: Sequence[Message],
    rates: SendRates | None,
    read: Iterable[str] = (),
) -> list[MessageView]:
    """Add the messages whose keys are new, and return all of them. `read` are messages to mark read by the sender."""
    new: dict[_Slot, Message] = {}
    stored: dict[_Slot, MessageView] = {}
    for message in messages:
        slot = (message.channel, message.key)
        if earlier := batch.indexer.with_key(message, sender.id):
            digest, row = earlier
            conflicts, stored[slot] = not _is_repeat(bus, batch, message, digest, row), views.present(bus, row, batch)
        else:
            first = new.setdefault(slot, message)
            conflicts = first is not message and first != message
        if conflicts:
            raise Refused(
                "key_conflict", f"The key {message.key!r} was used for another message to {message.to}. Use a new key."
            )
    if marks := [Mark(records.READ, sender.id, id) for id in read if new]:
        bus.signer(bus.machine)  # refuses now if the receipt could not be signed
    stored.update(zip(new, append(bus, batch, sender, list(new.values()), rates), strict=True))
    if marks:
        batch.append_marks(marks)
    return [stored[message.channel, message.key] for message in messages]


def _is_repeat(bus: Bus, batch: Batch, message: Message, digest: str, row: Row) -> bool:
    """Whether a stored message says the same, as privately as asked. One that cannot be opened here never does."""
    if message.sealed == PRIVATE and contents.privacy(batch, row.id) != PRIVATE:
        return False
    return message.digest() == (contents.original(bus, row.id, batch).digest() if digest == SEALED_DIGEST else digest)
