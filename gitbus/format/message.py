"""A message as a commit message and a tree.

Given its subject and body, the text above the trailers has exactly one valid form. Readers rebuild
and compare it, so `git log` can never show one thing while gitbus delivers another.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from . import Invalid, branches, objects, schedule, text, trailers
from .objects import EMPTY_TREE, Object, Objects
from .schedule import AT_ONCE, Schedule
from .trailers import COMMIT_ID, NUMBER, Trailers, free_text

EXPECTS_ANSWER = ("request", "query", "propose")
ENDS_EXCHANGE = ("inform", "done")
LEAVES_OPEN = "agree"  # a reply with any other act answers
ACTS = (*EXPECTS_ANSWER, LEAVES_OPEN, "refuse", *ENDS_EXCHANGE)
MAX_ATTACHMENTS = 32
MAX_KEY_CHARACTERS = 200
# Optional single-valued trailers that hold free text.
IMPORT_LABELS = ("Imported-From", "Imported-To", "Imported-Date")
LABELS = ("Task", "Runtime", "Claim", "Quiet", "Notice", *IMPORT_LABELS)
# These came after format 1 was released, so no value of theirs may be malformed. The first counts.
PIN, SKILL = "Pin", "Skill"
PINNED, UNPINNED, PIN_COPY = "add", "remove", "copy"
# Who can open a sealed message: every machine that is not limited and those of its parties, or only the latter.
BUS, PRIVATE = "bus", "private"

_ANY_LABEL = [name.lower() for name in (*LABELS, PIN, SKILL)]
ACT_NAME = re.compile(r"[a-z][a-z-]{0,31}")
_ATTACHMENT = re.compile(r"([1-9][0-9]?) (0|[1-9][0-9]{0,14}) (\S+)")
_REPLACED = re.compile(r"([0-9a-f]{40}) ([1-9][0-9]{0,14})")


class Replaced(NamedTuple):
    """A message that was written again, because its volume was dropped without it."""

    id: str
    volume: int


class Attachment(NamedTuple):
    name: str
    size: int
    blob: str  # the id that its contents have in git
    sealed: str = ""  # the blob that holds them encrypted. Then the first is not stored.
    identity: str = ""  # the one-time private key that opens that blob


@dataclass(slots=True, kw_only=True)
class Message:
    channel: str  # as users see it, without a volume
    subject: str
    body: str
    key: str
    act: str = "inform"
    clock: int = 0
    registry: str = ""
    urgent: bool = False
    needs_human: bool = False
    in_reply_to: str | None = None
    thread: str | None = None
    hops: int = 0
    volume: int = 1
    cause_volume: int | None = None  # if that is an earlier one. The cause may then be gone.
    replaces: Replaced | None = None
    attachments: tuple[Attachment, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    schedule: Schedule = AT_ONCE  # of a task
    sealed: str | None = None  # BUS or PRIVATE
    # For a writer: gitbus made the key from users' text, so it must not be public if the message is sealed.
    has_telling_key: bool = False
    # For a reader: the blobs of a sealed message, its text first, and whether they have been opened.
    sealed_files: tuple[str, ...] = ()
    is_readable: bool = True
    redacted_by: str | None = None  # a name. Then its text is only a note that says so.

    @property
    def to(self) -> str:
        return self.channel.partition("/")[2]

    @property
    def branch(self) -> str:
        return branches.in_volume(self.volume, self.channel)

    @property
    def imported(self) -> bool:
        return "Imported-From" in self.labels

    @property
    def is_task(self) -> bool:
        return "Task" in self.labels and self.act == "request" and not self.in_reply_to and not self.imported

    def wakes(self, its_sender: bool) -> bool:
        """An agent is not woken by its own mail, but a notice only bears its signature."""
        return not its_sender or "Notice" in self.labels

    def digest(self) -> str:
        """Equal for two messages that say the same thing, whenever they were written."""
        files = [item[:3] for item in self.attachments]
        extras = json.dumps([files, sorted(self.labels.items())]) if files or self.labels else ""
        if self.schedule is not AT_ONCE:  # Not-Before is left out, since a retry may count it from a later moment
            extras += "".join(
                f" {value}" for _, value in self.schedule._replace(not_before=0).trailers() if value is not None
            )
        # Only the body can hold a newline.
        head = f"{self.act} {self.urgent} {self.needs_human} {self.in_reply_to} {extras}"
        return hashlib.sha256(f"{head}\n{self.subject}\n{self.body}".encode()).hexdigest()[:32]


def without_claims(labels: Mapping[str, str], instead: str) -> dict[str, str]:
    """Return labels without what imported mail says of itself. That it is imported stays, since that routes it."""
    kept = {name: value for name, value in labels.items() if name not in IMPORT_LABELS}
    return {**kept, "Imported-From": instead} if "Imported-From" in labels else kept


def is_file_name(name: str) -> bool:
    """Safe to create inside a directory, and to print."""
    raw = name.encode(errors="replace")
    plain = raw.decode() == name and text.clean(b" " + raw) == b" " + raw and not set(name) & set("/\\\n\t")
    return plain and name not in ("", ".", "..") and len(raw) <= 255


def envelope(message: Message, place: str) -> list[tuple[str, object]]:
    """Return the trailers that plain and sealed messages share. `place` is the value of Body."""
    lines: list[tuple[str, object]] = [
        ("Channel", message.branch),
        ("To", message.to),
        ("Act", message.act),
        ("Key", free_text(message.key)),
        ("Clock", message.clock),
        ("Registry", message.registry),
        ("Body", place),
    ]
    if message.in_reply_to:
        lines += [("In-Reply-To", message.in_reply_to), ("Thread", message.thread), ("Hops", message.hops)]
    if message.cause_volume:
        lines.append(("Cause-Volume", message.cause_volume))
    if message.replaces:
        lines.append(("Replaces", f"{message.replaces.id} {message.replaces.volume}"))
    if message.urgent:
        lines.append(("Urgent", "true"))
    if message.needs_human:
        lines.append(("Needs-Human", "true"))
    if message.schedule is not AT_ONCE:
        lines += message.schedule.trailers()
    return lines + [(name, free_text(value)) for name, value in message.labels.items()]


def from_envelope(found: Trailers, subject: str, body: str, attachments: tuple[Attachment, ...]) -> Message:
    """Return the message that has these trailers and contents."""
    cause = found.optional("In-Reply-To", COMMIT_ID)
    if not cause and (found.all("Thread") or found.all("Hops")):
        raise Invalid("malformed", "Thread and Hops belong on replies only")
    volume, channel = branches.split(found.one("Channel"))
    message = Message(
        channel=channel,
        volume=volume,
        subject=subject,
        body=body,
        key=unquote(found.one("Key")),
        act=found.one("Act", ACT_NAME),
        clock=int(found.one("Clock", NUMBER)),
        registry=found.one("Registry", COMMIT_ID),
        urgent=found.flag("Urgent"),
        needs_human=found.flag("Needs-Human"),
        in_reply_to=cause,
        thread=found.one("Thread", COMMIT_ID) if cause else None,
        hops=int(found.one("Hops", NUMBER)) if cause else 0,
        attachments=attachments,
        labels=_read_labels(found) if found.has_any(_ANY_LABEL) else {},
    )
    if volume > 1:  # in the first, these trailers are unknown ones
        _read_earlier_volumes(found, message)
    if message.is_task:
        message.schedule = schedule.decode(found)
    if found.one("To") != message.to:
        raise Invalid("malformed", "To does not match Channel")
    return message


def _read_labels(found: Trailers) -> dict[str, str]:
    strict = {name: unquote(value) for name in LABELS if (value := found.optional(name))}
    return strict | {name: unquote(values[0]) for name in (PIN, SKILL) if (values := found.all(name))}


def _read_earlier_volumes(found: Trailers, message: Message) -> None:
    if named := found.optional("Cause-Volume", NUMBER):
        message.cause_volume = int(named)
        if not (message.in_reply_to and 0 < message.cause_volume < message.volume):
            raise Invalid("malformed", "Cause-Volume belongs on a reply, and names an earlier volume")
    if replaced := found.optional("Replaces", _REPLACED):
        id, volume = replaced.split()
        message.replaces = Replaced(id, int(volume))


def encode(message: Message) -> tuple[bytes, list[Object]]:
    """Return the commit message and the objects of its tree, root last. The attachments' blobs exist already."""
    body = message.body.encode()
    head, place = _lay_out(message.subject.encode(), body)
    lines, blobs, stored = envelope(message, place), {}, []
    for number, attachment in enumerate(message.attachments, 1):
        lines.append(("Attachment", f"{number} {attachment.size} {free_text(attachment.name)}"))
        blobs[f"files/{number}"] = attachment.blob
    if place == "tree":
        stored.append(objects.make("blob", body))
        blobs["body"] = stored[0].id
    return trailers.join(head, lines), (stored + objects.make_trees(blobs) if blobs else [])


def decode(store: Objects, tree: str, found: Trailers, max_body: int | None = None) -> Message:
    blobs = objects.list_tree(store, tree, MAX_ATTACHMENTS + 1)
    place = found.one("Body")
    subject = found.head.partition(b"\n")[0]
    body = _read_body(store, blobs.pop("body", None) if place == "tree" else None, found.head, place, max_body)
    if not text.is_subject(subject) or not body.strip() or _lay_out(subject, body) != (found.head, place):
        raise Invalid("bad_body", "the commit message does not show its subject and body faithfully")
    listed = enumerate(found.all("Attachment"), 1)
    attachments = tuple(_read_attachment(store, blobs, number, line) for number, line in listed)
    if blobs or (tree != EMPTY_TREE and place != "tree" and not attachments):
        raise Invalid("bad_tree", "the tree holds something that no trailer names")
    try:
        return from_envelope(found, subject.decode(), body.decode(), attachments)
    except UnicodeDecodeError:
        raise Invalid("bad_body", "the subject or body is not UTF-8") from None


def _lay_out(subject: bytes, body: bytes) -> tuple[bytes, str]:
    """The text above the trailers, and the value of Body."""
    if body in (subject, subject + b"\n"):
        return subject, f"0 {len(body)}"
    if len(body) <= text.MAX_INLINE_BYTES and text.clean(body) == body:
        return subject + b"\n\n" + body.removesuffix(b"\n"), f"{len(subject) + 2} {len(body)}"
    return subject + b"\n\n" + text.excerpt(body), "tree"


def _read_body(store: Objects, blob: str | None, head: bytes, place: str, max_body: int | None) -> bytes:
    offset, _, length = place.partition(" ")
    inline = NUMBER.fullmatch(offset) and NUMBER.fullmatch(length)
    size = store.size(blob, "blob") if blob else int(length) if inline else None
    if size is None:
        raise Invalid("bad_body", "the body is not where Body says")
    if max_body is not None and size > max_body:
        raise Invalid("too_large", f"the body is over max-body, {max_body} bytes")
    if blob:
        return store.read(blob, "blob") or b""
    return (head + b"\n")[int(offset) : int(offset) + size]


def _read_attachment(store: Objects, blobs: dict[str, str], number: int, line: str) -> Attachment:
    parts, blob = _ATTACHMENT.fullmatch(line), blobs.pop(f"files/{number}", None)
    if not parts or not blob or int(parts[1]) != number or store.size(blob, "blob") != int(parts[2]):
        raise Invalid("bad_tree", f"attachment {number} does not match its trailer")
    name = unquote(parts[3])
    if not is_file_name(name):
        raise Invalid("malformed", f"the name of attachment {number} is not a plain file name")
    return Attachment(name, int(parts[2]), blob)
