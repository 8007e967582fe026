"""Tasks, claims on them, and leases on paths."""

from collections.abc import Sequence
from typing import Annotated, Literal, NotRequired, TypedDict

from .fields import InputFile, Matching
from .mail import AttachmentView, Headed, MessageView
from .operation import Record, Request

# Starts the key of a claim whose task is done only once its worker says so.
CHECKED_CLAIM = "checked:"
MOST_PLAN_BYTES = 4 * 1024 * 1024


class TaskView(Headed):
    """A task's request, and what the ledger says of it. docs/tasks.md describes each field."""

    runtime: str | None
    holder: str | None
    claim: str | None
    expires_at: str | None
    attempts: int
    max_attempts: int
    result: str | None
    invite: str | None  # the name under which a worker can trust its sender, as in invite:ci
    priority: int
    after: list[str]
    not_before: str | None
    ready: bool
    waiting_for: list[str]  # those of `after` that are not done
    attachments: list[AttachmentView]
    progress: str | None  # its holder's latest note, while it is claimed
    cost_usd: (
        float | None
    )  # once it has ended: an estimate at list prices, of all its runs on its last holder's machine
    branch: str | None  # these four describe the code that a finished task produced
    commit: str | None
    root: str | None  # the project's first commit
    bundle: str | None  # the message that has it attached
    prerequisites: NotRequired[list["TaskView"]]  # only from `task_claim` and `task_show`
    name: NotRequired[str]  # only from `task_plan`
    stage: NotRequired[int]  # only from `task_graph`: the most prerequisites in a row before it
    warning: NotRequired[str]  # only from `task_submit` and `task_plan`, as from `send`
    history: NotRequired[list[MessageView]]  # only from `task_show`


class TaskSubmit(Request[TaskView], name="task_submit", effect="write", repeatable=True, confined=True):
    to: str
    body: str
    key: str
    runtime: str | None = None
    subject: str | None = None
    private: bool = False
    allow_secret: bool = False
    after: Sequence[str] = ()
    priority: int = 2
    not_before: float = 0  # seconds since 1970
    attach: Sequence[InputFile] = ()


class TaskPlan(Request[list[TaskView]], name="task_plan", wide=True, effect="write", repeatable=True, confined=True):
    """Submit all the tasks of a plan, or none. `text` is its YAML, and `source` names it in errors."""

    text: str
    source: str = "The plan"
    private: bool = False
    allow_secret: bool = False


class TaskGraph(Request[list[TaskView]], name="task_graph", wide=True, effect="read", confined=True):
    """The tasks that edges join to this one, or to any unfinished task, each after its prerequisites."""

    id: str | None = None


class Outcomes(TypedDict):
    outcome: Literal["done", "waiting", "failed"]
    reason: str | None  # why they will not all be done
    tasks: list[TaskView]


class TaskOutcome(Request[Outcomes], name="task_outcome", wide=True, effect="read", confined=True):
    """Returns early once all of these are done, or one has failed, is cancelled or cannot become ready."""

    ids: Sequence[str]
    timeout: float = 0


class TaskList(Request[list[TaskView]], name="task_list", wide=True, effect="read", confined=True):
    """Tasks, oldest first. `mine`: submitted or held by the caller, or open to it. `limit` keeps the last.

    With `ready`, only those that can be claimed now, in the order that claims take them, and `limit` keeps the first.
    """

    state: str | None = None
    to: str | None = None
    mine: bool = False
    ready: bool = False
    limit: int | None = None


class TaskShow(Request[TaskView], name="task_show", wide=True, effect="read", confined=True):
    id: str


class Acceptable(Record):
    """Which tasks the caller will take. By default: from any sender, and for any runtime or its own."""

    senders: Sequence[str] | None = None
    runtimes: Sequence[str] | None = None


class FreeTask(TypedDict):
    task: TaskView | None


class TaskWait(Acceptable, Request[FreeTask], name="task_wait", wide=True, effect="read", confined=True):
    """The task that a claim would try for, as soon as there is one. It claims nothing."""

    timeout: float = 0


class TaskClaim(
    Acceptable,
    Request[TaskView],
    name="task_claim",
    wide=True,
    effect="mark",
    repeatable=True,
    confined=True,
    slow=True,
):
    """Claim that task, or the first that is ready. A repeat with the same `key` returns the same claim."""

    id: str | None = None
    ttl: float = 900
    key: str | None = None


class WatchedClaim(TypedDict):
    lost: bool
    task: TaskView


class TaskWatch(Request[WatchedClaim], name="task_watch", wide=True, effect="read", confined=True):
    """Returns early once the claim is `lost`: the task has ended, or has been claimed again."""

    id: str
    claim: str
    timeout: float = 0


class TaskRenew(
    Request[TaskView], name="task_renew", wide=True, effect="mark", repeatable=True, confined=True, slow=True
):
    """Extend a claim from now, by default for as long as last time."""

    id: str
    ttl: float | None = None
    claim: str | None = None


class TaskProgress(
    Request[MessageView], name="task_progress", wide=True, effect="write", repeatable=True, confined=True
):
    """Add a note to the thread, in nobody's inbox. It needs no remote, and does not renew the claim."""

    id: str
    body: str
    key: str
    claim: str | None = None
    allow_secret: bool = False
    attach: Sequence[InputFile] = ()


class TaskEnding(Request[TaskView]):
    """The fields of every request that ends a task. `body` is its result, or the reason."""

    id: str
    body: str = ""
    allow_secret: bool = False


class TaskDone(TaskEnding, name="task_done", wide=True, effect="mark", repeatable=True, confined=True, slow=True):
    claim: str | None = None
    branch: Annotated[str, Matching("gitbus/[0-9a-f]{12}(-[0-9a-f]{7})?")] | None = None
    commit: Annotated[str, Matching("[0-9a-f]{40}|[0-9a-f]{64}")] | None = None
    root: Annotated[str, Matching("[0-9a-f]{40}|[0-9a-f]{64}")] | None = None
    by_worker: bool = False  # no command or tool sets it, so a model cannot skip its worker's checks
    bundle: Annotated[str, Matching("[0-9a-f]{40}")] | None = None  # a progress message with that code attached


class TaskFail(TaskEnding, name="task_fail", wide=True, effect="mark", repeatable=True, confined=True, slow=True):
    claim: str | None = None


class TaskCancel(TaskEnding, name="task_cancel", wide=True, effect="mark", repeatable=True, confined=True, slow=True):
    pass


class TaskRetry(Request[TaskView], name="task_retry", wide=True, effect="mark", confined=True, slow=True):
    """Open a failed task again, with all of its attempts. A blind repeat could undo a later failure."""

    id: str


class PermissionAsk(Request[MessageView], name="permission_ask", wide=True, effect="write", repeatable=True):
    """Ask the humans, in the thread of a task that the caller holds, whether its runtime may do something."""

    id: str
    claim: str
    key: str
    body: str


class Ruling(TypedDict):
    human: str | None  # who has answered, if anyone has
    allowed: bool


class PermissionWait(Request[Ruling], name="permission_wait", wide=True, effect="read"):
    """The first answer from a human to the question that has this id."""

    id: str
    timeout: float = 0


class PermissionClose(Request[MessageView], name="permission_close", wide=True, effect="write", repeatable=True):
    """Say what came of a question, which takes it off every human's list."""

    id: str
    body: str


class LeaseView(TypedDict):
    id: str
    pattern: str
    project: str | None
    holder: str
    expires_at: str


class LeaseTake(Request[LeaseView], name="lease_take", wide=True, repeatable=True, confined=True, slow=True):
    """Reserve the paths that a pattern matches. Taking one's own pattern again renews it."""

    pattern: str
    ttl: float = 3600
    project: str | None = None


class LeaseRelease(
    Request[list[LeaseView]], name="lease_release", wide=True, repeatable=True, confined=True, slow=True
):
    """Release one of the caller's leases, or all of them. Returns those, so a repeat returns none."""

    pattern: str | None = None
    project: str | None = None


class LeaseList(Request[list[LeaseView]], name="lease_list", wide=True, effect="read", confined=True):
    project: str | None = None
