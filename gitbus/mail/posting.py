"""Sending mail: check the drafts, store their attachments, then address and store them in one batch.

A request is checked whole before any of it is stored. Only the last step locks the bus.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

from gitbus.api.errors import Refused
from gitbus.api.mail import Draft, MessageView, Send
from gitbus.format.message import Message
from gitbus.format.schedule import AT_ONCE, Schedule
from gitbus.log import contents, index, views
from gitbus.log.batch import Batch
from gitbus.log.bus import Bus
from gitbus.log.writer import Writer
from gitbus.sessions.bindings import Sessions
from gitbus.sessions.identity import Identity
from gitbus.sync.fresh import with_fresh_names
from gitbus.sync.ledger_writer import LedgerWriter
from gitbus.sync.syncer import Syncer
from gitbus_registry.entries import Agent
from gitbus_registry.errors import RegistryError

from . import addressing, drafts, forecast, sealing, storing
from .attachments import READERS_CHANGED, Attachments
from .marking import is_for
from .rates import SendRates
from .sealing import Readers

MOST_MESSAGES = 10_000
_MOST_SEALINGS = 5
# Refusals that a retry may meet although its first try succeeded.
_MAY_BE_RECENT = ("unknown_recipient", "not_member", "machine_expired")


class Checked(NamedTuple):
    """Drafts that have passed every check that needs no lock."""

    sender: Agent
    drafts: Sequence[Draft]
    # Only gitbus sets these, never a caller.
    labels: Mapping[str, str] = {}
    follows: str | None = None  # a message whose thread they join, though they go where they say
    schedule: Schedule = AT_ONCE
    have_telling_keys: bool = False  # their keys were made from users' text


class Post:
    def __init__(
        self, bus: Bus, writer: Writer, syncer: Syncer, ledgers: LedgerWriter, rates: SendRates, sessions: Sessions
    ) -> None:
        self._bus = bus
        self._writer = writer
        self._syncer = syncer
        self._ledgers = ledgers
        self._rates = rates
        self._sessions = sessions

    def writer_for(self, identity: Identity) -> Agent:
        """The calling agent, provided that it can sign now."""
        agent = identity.agent()
        if agent.key is None:  # it has just been moved here
            self._ledgers.make_missing_keys()
        return addressing.still_here(self._bus, agent)

    def check(self, identity: Identity, given: Sequence[Draft]) -> Checked:
        if sum(len(draft.to) or 1 for draft in given) > MOST_MESSAGES:
            raise Refused("too_large", f"One call sends up to {MOST_MESSAGES} messages. Split it.")
        sender = identity.agent()
        for draft in given:
            drafts.check(self._bus, draft)
        return Checked(sender, given)

    def send(self, checked: Checked) -> list[MessageView]:
        """Store one message for each address of each draft, and return them once they are durable."""
        if checked.sender.key is None:
            self._ledgers.make_missing_keys()
        attachments = Attachments(self._bus)
        try:
            with self._keeping_files_of(checked.drafts):
                sent = with_fresh_names(self._syncer, partial(self._store_with_files, checked, attachments))
        except (Refused, RegistryError) as refusal:
            # A retry must find its message even if it could no longer be sent.
            earlier = [self._sent_before(checked, draft) for draft in checked.drafts if refusal.code in _MAY_BE_RECENT]
            if not earlier or not all(earlier):
                raise
            sent = [message for several in earlier for message in several]
        forecast.add_warnings(self._bus, self._sessions, sent)
        forecast.warn_of_passwords(self._bus, checked.drafts, sent, attachments.with_passwords)
        return sent

    def send_batch(self, several: Sequence[Checked]) -> list[list[MessageView] | None]:
        """Send for several callers in one batch, with no attachments. None stands for one that needs `send`."""
        no_files = Attachments(self._bus)
        outcomes = self._writer.submit_all([partial(self._store, checked, no_files) for checked in several])
        sent = [None if isinstance(outcome, Exception) else outcome for outcome in outcomes]
        forecast.add_warnings(self._bus, self._sessions, (message for some in sent for message in some or ()))
        for checked, some in zip(several, sent, strict=True):
            forecast.warn_of_passwords(self._bus, checked.drafts, some or ())
        return sent

    def send_addressed(self, sender: Agent, message: Message, draft: Draft | None = None) -> MessageView:
        """Send a message that gitbus has built itself, with the files of a draft."""
        files = Attachments(self._bus)

        def store(batch: Batch) -> list[MessageView]:
            current = addressing.still_here(self._bus, sender)
            if draft and draft.attach:
                message.attachments = files.stored(draft, self._readers(message, current))
            return storing.store_once(self._bus, batch, current, [message], self._rates)

        with self._keeping_files_of([draft] if draft else []):
            if draft and draft.attach:
                files.store(draft, self._readers(message, sender))
            return self._writer.submit(store)[0]

    def _keeping_files_of(self, given: Sequence[Draft]) -> AbstractContextManager[None]:
        """Files are stored before the commit that names them, so no pruning may run in between."""
        return self._bus.repository.unreferenced.kept() if any(draft.attach for draft in given) else nullcontext()

    def _store_with_files(
        self, checked: Checked, attachments: Attachments, tries: int = _MOST_SEALINGS
    ) -> list[MessageView]:
        """Store the files, and then the messages. If a machine comes or goes in between, seal the files again."""
        if any(draft.attach for draft in checked.drafts):
            # Every address is checked before the first file is copied.
            addressed = [
                (draft, self._readers(m, checked.sender)) for draft, m in self._address(checked, checked.sender)
            ]
            for draft, readers in addressed:
                attachments.store(draft, readers)
        try:
            return self._writer.submit(partial(self._store, checked, attachments))
        except Refused as refusal:
            if refusal.code != READERS_CHANGED or tries == 1:
                raise
        return self._store_with_files(checked, attachments, tries - 1)

    def _readers(self, message: Message, sender: Agent) -> Readers:
        state = self._bus.state
        return sealing.settle(state, self._bus.repository, message, sender, addressing.route(message, sender, state))

    def _address(self, checked: Checked, sender: Agent) -> Iterator[tuple[Draft, Message]]:
        for draft in checked.drafts:
            for message in addressing.address(self._bus, sender, draft, checked.labels, checked.follows):
                message.has_telling_key, message.schedule = checked.have_telling_keys, checked.schedule
                yield draft, message

    def _store(self, checked: Checked, attachments: Attachments, batch: Batch) -> list[MessageView]:
        bus, messages = self._bus, []
        sender = addressing.still_here(bus, checked.sender)
        for draft, message in self._address(checked, sender):
            if draft.attach:
                message.attachments = attachments.stored(draft, self._readers(message, sender))
            messages.append(message)
        # Whoever answers a message has read it.
        answered = (views.find(bus, draft.reply_to) for draft in checked.drafts if draft.reply_to)
        read = [row.id for row in answered if is_for(bus, sender, row)]
        return storing.store_once(bus, batch, sender, messages, self._rates, read)

    def _sent_before(self, checked: Checked, draft: Draft) -> list[MessageView]:
        """The draft's messages, if all are stored. Addresses are matched as text, since they no longer resolve."""
        bus, same = self._bus, {}
        for row in index.messages.with_key(bus.index, draft.key, checked.sender.id):
            stored = contents.original(bus, row.id)
            if stored.labels == checked.labels and drafts.became(draft, stored):
                same[stored.to] = row
        wanted = dict.fromkeys(typed.strip().lower().lstrip("@#").partition("@")[0] for typed in draft.to) or same
        return [views.present(bus, same[name]) for name in wanted] if wanted.keys() <= same.keys() else []


@Send.handler
def send(request: Send, identity: Identity, post: Post) -> list[MessageView]:
    return post.send(post.check(identity, request.messages))
