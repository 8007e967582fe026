"""Turns a *letter*, which is the JSON object in one file of outbox/, into mail."""

import contextlib
import json
from collections.abc import Sequence

from gitbus.api import validation
from gitbus.api.errors import Refused, UsageError
from gitbus.api.mail import Draft
from gitbus.api.operation import Record
from gitbus.api.protocol import Json
from gitbus.log import contents, index, views
from gitbus.log.bus import Bus
from gitbus.mail.addressing import check_reply
from gitbus.sessions.identity import Identity
from gitbus.sessions.workspace import Workspace
from gitbus.sync.fresh import with_fresh_names
from gitbus_registry import names

from . import conversations
from .job import Backend


class Letter(Record):
    """The fields of a file in outbox/. docs/mailbox.md describes them."""

    body: str
    to: str | Sequence[str] = ""
    subject: str | None = None
    act: str | None = None
    in_reply_to: str | None = None
    conversation: str | None = None
    requires_reply: bool = False
    urgent: bool = False
    needs_human: bool = False
    private: bool = False
    allow_secret: bool = False
    attach: Sequence[str] = ()
    key: str | None = None


_FIELDS = validation.fields_of(Letter).keys()


def decode(data: bytes) -> Json:
    """Parse a file's contents as one JSON object, or raise Refused."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Refused("bad_json", f"The file is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise Refused("bad_message", 'A file holds one JSON object, such as {"to": "bob", "body": "hello"}.')
    return document


def send(backend: Backend, identity: Identity, document: Json, default_key: str) -> list[str]:
    """Send a letter, and return each message's id. Fields that a letter does not have, such as `from`, are ignored.

    Its thread is chosen in one of four ways:

    1. It has `in_reply_to`, and goes where a reply would: it is an ordinary reply.
    2. It has `in_reply_to`, but names other recipients: it joins that thread, and marks nothing read.
    3. It names a conversation that has begun: it follows the last message there that its sender got.
    4. Otherwise it starts a thread.
    """
    bus, sender, follows = backend.bus, identity.agent(), None
    try:
        letter = validation.parse(Letter, {k: v for k, v in document.items() if k in _FIELDS and v is not None})
    except UsageError as error:
        raise Refused("bad_message", error.message) from None
    typed = letter.to.split(",") if isinstance(letter.to, str) else letter.to
    to = [names.ALL if name.strip().lower() == "broadcast" else name for name in typed if name.strip()]
    thread, key_start = conversations.find(bus, letter.conversation) if letter.conversation else (None, "")
    draft = Draft(
        body=letter.body,
        key=key_start + (letter.key or default_key),
        to=to,
        subject=letter.subject,
        act=letter.act or ("request" if letter.requires_reply else None),
        attach=letter.attach,
        urgent=letter.urgent,
        needs_human=letter.needs_human,
        private=letter.private,
        allow_secret=letter.allow_secret,
    )
    if cause_id := letter.in_reply_to:
        row = with_fresh_names(backend.syncer, lambda: views.find(bus, cause_id))
        cause = contents.outline(bus, row.id)
        usual = cause.to if cause.channel.startswith("channel/") else names.name_of(row.sender)
        if [name.strip().lower().lstrip("@#") for name in to] in ([], [usual]):  # case 1
            draft = draft.replace(to=[], reply_to=row.id)
        else:  # case 2
            check_reply(bus, sender, row, cause, draft)
            follows = row.id
    elif thread:  # case 3
        # A retry follows what the first try followed, whatever has arrived since.
        earlier = index.messages.with_key(bus.index, draft.key.encode(errors="replace").decode(), sender.id)
        if earlier:
            follows = contents.outline(bus, earlier[0].id).in_reply_to
        else:  # the last message that the sender got, so that hops count turns
            follows = index.messages.last_heard(bus.index, thread, sender.id, f"inbox/{sender.name}") or thread
    with Workspace(bus, backend.sessions, identity).copies(draft.attach) as copies:
        checked = backend.post.check(identity, [draft.replace(attach=copies)])
        sent = backend.post.send(checked._replace(follows=follows, have_telling_keys=True))
    return [message["id"] for message in sent]


def would_be_sealed(bus: Bus, document: Json) -> bool:
    """Whether a refused letter asked to be private, or follows sealed mail.

    The notice of its refusal must then be sealed too, since it may name the letter's attachments.
    """
    causes = []
    with contextlib.suppress(Refused):
        causes.append(views.find(bus, str(document.get("in_reply_to") or "")).id)
    with contextlib.suppress(Refused):
        causes.append(conversations.find(bus, str(document.get("conversation") or ""))[0] or "")
    follows_sealed = any(contents.privacy(bus.repository, cause) for cause in causes if cause)
    return bus.state.format > 1 and (bool(document.get("private")) or follows_sealed)
