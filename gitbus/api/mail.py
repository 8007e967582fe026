"""Sending, reading, marking and withdrawing mail. It includes what `everyday` and `views` declare."""

from collections.abc import Sequence
from typing import Annotated, NotRequired, TypedDict

from .everyday import STATES as STATES
from .everyday import Ack as Ack
from .everyday import Answer as Answer
from .everyday import Draft as Draft
from .everyday import Inbox as Inbox
from .everyday import Progress as Progress
from .everyday import Send as Send
from .fields import Matching, OutputDirectory
from .operation import Record, Request
from .views import Answered as Answered
from .views import AttachmentView as AttachmentView
from .views import Headed as Headed
from .views import ImportClaims as ImportClaims
from .views import InboxPage as InboxPage
from .views import MessageView as MessageView
from .views import ProgressReport as ProgressReport
from .views import RecipientView as RecipientView

# The state of a message that nobody has read, and that nobody ever can.
UNDELIVERABLE = "undeliverable"
# A place in the history: a message's position, clock and id.
Cursor = tuple[int, int, Annotated[str, Matching("[0-9a-f]{40}")]]
# A place in the order of arrival: which build of the index, and the count within it.
WatchCursor = Annotated[str, Matching("[0-9a-f]{1,32}:[0-9]{1,18}")]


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
