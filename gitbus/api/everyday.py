"""The requests that send, reply, inbox, ack and wait make. They stand apart from `mail`, which imports `typing`."""

from __future__ import annotations

from .operation import Record, Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .fields import InputFile
    from .views import Answered, InboxPage, MessageView, ProgressReport  # noqa: F401 (named in quotes)

# How far a message has got, in order.
STATES = ("stored", "synced", "delivered", "read", "answered")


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


class Send(Request["list[MessageView]"], name="send", effect="write", repeatable=True, confined=True):
    """Store one message for each address of each draft. Their keys make a repeat harmless."""

    messages: Sequence[Draft]


class Inbox(Request["InboxPage"], name="inbox", effect="read", confined=True):
    """Unread mail, or with `open` the requests not yet answered. Waits up to `timeout` for unread mail."""

    limit: int | None = None
    open: bool = False
    timeout: float = 0


class Ack(Request[list[str]], name="ack", effect="mark", repeatable=True, confined=True):
    """Mark messages read, and return their whole ids."""

    ids: Sequence[str]


class Progress(Request["ProgressReport"], name="progress", effect="read", confined=True):
    """The messages, as soon as each has reached `state` or never will."""

    ids: Sequence[str]
    state: str
    timeout: float = 0


class Answer(Request["Answered"], name="answer", effect="read", confined=True):
    """The first reply from someone else that does more than agree."""

    id: str
    timeout: float = 0
