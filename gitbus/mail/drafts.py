"""The checks on a draft that need no lock."""

import codecs
import os
from pathlib import Path

from gitbus.api.errors import Refused, UsageError
from gitbus.api.mail import Draft
from gitbus.format import secrets, text
from gitbus.format.message import ACTS, MAX_ATTACHMENTS, MAX_KEY_CHARACTERS, PRIVATE, Message
from gitbus.log.bus import Bus
from gitbus.store.repository import blob_id_of
from gitbus_registry.names import suggestion


def check(bus: Bus, draft: Draft) -> None:
    """Refuse a bad draft, and settle its subject."""
    body, most = utf8(draft.body, "The body"), bus.state.policy["max-body"]
    if len(body) > most:
        raise Refused(
            "too_large", f"The body is over {most} bytes (policy max-body). Send a short text with --attach FILE."
        )
    if not body.removeprefix(codecs.BOM_UTF8).strip():
        raise Refused("empty_body", "The body is empty. Give it as an argument, with --file, or on stdin.")
    if bool(draft.to) == (draft.reply_to is not None):
        raise Refused("unknown_recipient", "Name a recipient. See: gitbus agents")
    if draft.private:
        bus.state.policy.require_format(2, "Private mail")
    check_act(draft.act)
    check_key(draft.key)
    if len(draft.attach) > MAX_ATTACHMENTS:
        raise Refused("too_large", f"A message takes up to {MAX_ATTACHMENTS} attachments. Put them in an archive.")
    key, given = draft.key.encode(), utf8(draft.subject or "", "The subject").strip()
    if given and not text.is_subject(given):
        raise Refused(
            "bad_subject",
            f"A subject is one line of up to {text.MAX_SUBJECT_BYTES} bytes, with no control characters, "
            "leading '---' or scissors mark. Put such text in the body.",
        )
    if not draft.allow_secret:
        secrets.refuse_secrets(b"\n".join([given, key, body]), "The message")
    draft.subject = (given or text.derive_subject(body)).decode()


def check_act(act: str | None) -> None:
    if act is not None and act not in ACTS:
        raise UsageError("unknown_act", f"No act {act[:40]!r}.{suggestion(act, ACTS)} Acts: {', '.join(ACTS)}.")


def check_key(key: str) -> None:
    if not 0 < len(key) <= MAX_KEY_CHARACTERS:
        raise Refused("bad_key", f"A key has 1 to {MAX_KEY_CHARACTERS} characters.")
    utf8(key, "The key")


def became(draft: Draft, stored: Message) -> bool:
    """Whether a stored message says what this checked draft does."""
    try:
        files = [(os.path.basename(path), blob_id_of(Path(path))) for path in draft.attach if os.path.isfile(path)]
    except OSError:
        return False
    cause = stored.in_reply_to or ""
    return (
        (draft.subject, draft.body, draft.act or "inform") == (stored.subject, stored.body, stored.act)
        and (draft.urgent, draft.needs_human) == (stored.urgent, stored.needs_human)
        and (stored.sealed == PRIVATE or not draft.private)
        and len(draft.attach) == len(files)
        and files == [(attachment.name, attachment.blob) for attachment in stored.attachments]
        and (cause.startswith(draft.reply_to.strip().lower()) if draft.reply_to else not cause)
    )


def utf8(value: str, what: str) -> bytes:
    try:
        return value.encode()
    except UnicodeEncodeError:
        raise Refused(
            "not_utf8", f"{what} is not UTF-8. Convert it, or send a short text with --attach FILE."
        ) from None
