"""Sending, reading, marking and withdrawing mail."""

from collections.abc import Sequence
from typing import Annotated, Literal, NotRequired, TypedDict

from .operation import InputFile, Matching, OutputDirectory, Record, Request

# How far a message has got, in order.
STATES = ("stored", "synced", "delivered", "read", "answered")
# The state of a message that nobody has read, and that nobody ever can.
UNDELIVERABLE = "undeliverable"
# A place in the history: a message's position, clock and id.
Cursor = tuple[int, int, Annotated[str, Matching("[0-9a-f]{40}")]]
# A place in the order of arrival: which build of the index, and the count within it.
WatchCursor = Annotated[str, Matching("[0-9a-f]{1,32}:[0-9]{1,18}")]

HasSender = TypedDict("HasSender", {"from": str})


class AttachmentView(TypedDict):
    name: str
    size: int


class RecipientView(TypedDict):
    state: str
    notify: str
    retired: NotRequired[bool]
    reason: NotRequired[str]  # why it is undeliverable


class ImportClaims(HasSender):
    """What imported mail says of itself."""

    to: str | None
    date: str | None


class Headed(HasSender):
    """The fields that a message and a task share."""

    id: str
    channel: str
    to: str
    subject: str
    body: str | None  # None if it is sealed, and not for this machine or this caller
    thread: str
    created_at: str
    state: str
    sealed: bool
    private: bool
    redacted: str | None  # by whom. Subject and body then say only that, and why.


class MessageView(Headed):
    """A message and how far it has got. docs/mail.md describes each field."""

    act: str
    in_reply_to: str | None
    hops: int
    urgent: bool
    needs_human: bool
    attachments: list[AttachmentView]
    notify: str
    key: str
    synced: bool
    held: str | None
    recipients: dict[str, RecipientView]
    task: NotRequired[str]
    task_state: NotRequired[str]
    task_ready: NotRequired[bool]  # it is open, and waits for nothing
    task_subject: NotRequired[str]  # on a step in a task's thread
    task_cost_usd: NotRequired[float]  # on a task's result, if that is known
    pin: NotRequired[str]  # what it does to the message that it answers: add, remove or copy
    replaces: NotRequired[str]  # the id that it had in a volume that was dropped without it
    notice: NotRequired[str]
    imported: NotRequired[ImportClaims]
    reason: NotRequired[str]  # why it is undeliverable
    warning: NotRequired[str]  # only from `send`: why it may not be read soon


class Draft(Record):
    """A message to send. It has either `to` or `reply_to`."""

    body: str
    key: str
    to: Sequence[str] = ()
    reply_to: str | None = None
    subject: str | None = None
    act: str | None = None
    attach: Sequence[InputFile] = ()
    urgent: bool = False
    needs_human: bool = False
    private: bool = False
    allow_secret: bool = False


class Send(Request[list[MessageView]], name="send", effect="write", repeatable=True, confined=True):
    """Store one message for each address of each draft. Their keys make a repeat harmless."""

    messages: Sequence[Draft]


class InboxPage(TypedDict):
    agent: str
    total: int
    messages: list[MessageView]


class Inbox(Request[InboxPage], name="inbox", effect="read", confined=True):
    """Unread mail, or with `open` the requests not yet answered. Waits up to `timeout` for unread mail."""

    limit: int | None = None
    open: bool = False
    timeout: float = 0


class Ack(Request[list[str]], name="ack", effect="mark", repeatable=True, confined=True):
    """Mark messages read, and return their whole ids."""

    ids: Sequence[str]


class Release(Request[MessageView], name="release", effect="write", repeatable=True):
    """Deliver a held message."""

    id: str


class Withdraw(Request[list[str]], name="withdraw", slow=True):
    """Remove messages that have never left this machine."""

    ids: Sequence[str]


class Redact(Request[list[MessageView]], name="redact", effect="write", repeatable=True, confined=True):
    """Hide messages' text on every machine. Returns them, and the copies that went to other addresses."""

    ids: Sequence[str]
    reason: str = ""


class Show(Request[MessageView], name="show", wide=True, effect="read", confined=True):
    """One message. With `original`, which is for humans, a redacted one has its text."""

    id: str
    original: bool = False


# Git ignores attachments that are saved in a folder directly beneath one of this name.
SAVED_MAIL = "gitbus-mail"


class SaveAttachments(Request[list[str]], name="save_attachments", repeatable=True, confined=True):
    """Write a message's attachments into a directory, and return their paths."""

    id: str
    directory: OutputDirectory
    name: str | None = None  # only this one
    original: bool = False  # as for `show`


class Thread(Request[list[MessageView]], name="thread", wide=True, effect="read", confined=True):
    """The whole conversation that a message is part of."""

    id: str


class Selection(Record):
    """Which messages: those in one inbox or group, from one sender, with one act, or since a Unix time."""

    name: str | None = None
    sender: str | None = None
    act: str | None = None
    since: float | None = None


class LogPage(TypedDict):
    messages: list[MessageView]
    next: Cursor | None
    previous: Cursor | None


class Log(Selection, Request[LogPage], name="log", wide=True, effect="read", confined=True):
    """One page of history, oldest first. `limit` chooses the last messages.

    To go on, pass the page's `next` as `after`. To go back, pass the first page's `previous` as `before`.
    """

    limit: int | None = None
    after: Cursor | None = None
    before: Cursor | None = None


class Search(Selection, Request[list[MessageView]], name="search", wide=True, effect="read", confined=True, slow=True):
    """The last `limit` messages that hold every term of the query, oldest first."""

    query: str
    limit: int | None = None


class WatchPage(TypedDict):
    messages: list[MessageView]
    next: WatchCursor
    reindexed: bool  # `after` belongs to an index that has since been rebuilt
    heads: NotRequired[list[str]]  # with a new cursor: the commits whose history lies before it


class Watch(Selection, Request[WatchPage], name="watch", wide=True, effect="read", confined=True):
    """The messages that arrived after a cursor. Without one, it returns only the cursor for now.

    A rebuilt index makes every cursor useless. The client then sends `seen`, commits that it has had, and gets
    the messages that are not in their history.
    """

    after: WatchCursor | None = None
    seen: Sequence[Annotated[str, Matching("[0-9a-f]{40}")]] | None = None
    timeout: float = 0


class ProgressReport(TypedDict):
    messages: list[MessageView]
    outcome: Literal["reached", "failed", "waiting"]


class Progress(Request[ProgressReport], name="progress", effect="read", confined=True):
    """The messages, as soon as each has reached `state` or never will."""

    ids: Sequence[str]
    state: str
    timeout: float = 0


class Answered(TypedDict):
    answer: MessageView | None
    abandoned: NotRequired[MessageView]  # the request, if all its recipients have left without answering


class Answer(Request[Answered], name="answer", effect="read", confined=True):
    """The first reply from someone else that does more than agree."""

    id: str
    timeout: float = 0
