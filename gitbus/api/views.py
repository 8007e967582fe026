"""Messages as callers see them, and the results of the requests in `everyday`."""

from typing import Literal, NotRequired, TypedDict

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


class InboxPage(TypedDict):
    agent: str
    total: int
    messages: list[MessageView]


class ProgressReport(TypedDict):
    messages: list[MessageView]
    outcome: Literal["reached", "failed", "waiting"]


class Answered(TypedDict):
    answer: MessageView | None
    abandoned: NotRequired[MessageView]  # the request, if all its recipients have left without answering
