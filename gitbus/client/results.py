"""What the library returns: a message's or a task's JSON, with each field as an attribute and `from` as `sender`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from gitbus.api.mail import AttachmentView, ImportClaims, MessageView, RecipientView
from gitbus.api.tasks import TaskView


@dataclass(frozen=True, slots=True)
class Message:
    id: str
    channel: str
    sender: str
    to: str
    act: str
    subject: str
    body: str | None  # None if it is sealed, and cannot be opened here
    thread: str
    in_reply_to: str | None
    hops: int
    urgent: bool
    needs_human: bool
    created_at: str
    attachments: list[AttachmentView]
    state: str
    notify: str
    key: str
    synced: bool
    held: str | None
    recipients: dict[str, RecipientView]
    json: dict[str, Any] = field(repr=False, compare=False)
    # Only some messages have these.
    task: str | None = None
    task_state: str | None = None
    notice: str | None = None
    imported: ImportClaims | None = None
    reason: str | None = None
    warning: str | None = None
    sealed: bool = False
    private: bool = False
    redacted: str | None = None
    task_ready: bool | None = None
    task_subject: str | None = None
    task_cost_usd: float | None = None
    pin: str | None = None
    replaces: str | None = None

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(*_values(_MESSAGE_KEYS, document))

    def __getitem__(self, name: str) -> Any:
        return self.json[name]


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    state: str
    sender: str
    to: str
    subject: str
    body: str | None
    runtime: str | None
    created_at: str
    holder: str | None
    claim: str | None
    expires_at: str | None
    attempts: int
    result: str | None
    json: dict[str, Any] = field(repr=False, compare=False)
    channel: str = ""
    thread: str = ""
    max_attempts: int = 0
    history: list[MessageView] | None = field(default=None, compare=False)  # only from `task_show`
    sealed: bool = False
    private: bool = False
    redacted: str | None = None
    invite: str | None = None
    priority: int = 2
    after: list[str] = field(default_factory=list)
    not_before: str | None = None
    ready: bool = False
    waiting_for: list[str] = field(default_factory=list)
    attachments: list[AttachmentView] = field(default_factory=list)
    progress: str | None = None
    cost_usd: float | None = None
    branch: str | None = None
    commit: str | None = None
    root: str | None = None
    bundle: str | None = None
    prerequisites: list[TaskView] | None = field(default=None, compare=False)  # only from `task_claim` and `task_show`
    name: str | None = None  # only from `task_plan`
    stage: int | None = None  # only from `task_graph`
    warning: str | None = None

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(*_values(_TASK_KEYS, document))

    def __getitem__(self, name: str) -> Any:
        return self.json[name]


_MESSAGE_KEYS, _TASK_KEYS = (["from" if f.name == "sender" else f.name for f in fields(k)] for k in (Message, Task))


def _values(keys: list[str], document: Mapping[str, Any]) -> list[Any]:
    values = list(map(document.get, keys))
    values[keys.index("json")] = document
    return values
