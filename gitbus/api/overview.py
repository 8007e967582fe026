"""The reads behind `gitbus web`. None of them marks a message read."""

from typing import Annotated, NotRequired, TypedDict

from .fields import Matching
from .health import StatusView
from .mail import Cursor, MessageView
from .operation import Request
from .tasks import TaskView

MessageId = Annotated[str, Matching("[0-9a-f]{40}")]


class Viewer(TypedDict):
    name: str | None
    hint: str | None  # why there is none


class OverviewViewer(Request[Viewer], name="overview_viewer", wide=True, repeatable=True):
    """The human that a page acts as. A caller that is named must be a human."""


class OverviewChanges(Request[str], name="overview_changes", wide=True, repeatable=True):
    """A value that changes whenever a page might. Waits while it is still `after`."""

    after: str = ""
    timeout: float = 0


class Signature(TypedDict):
    verified: bool
    reason: NotRequired[str]
    owner: NotRequired[str]
    fingerprint: NotRequired[str]
    key_ended: NotRequired[bool]


class Standing(TypedDict):
    """What has come of a request: open, answered, refused or called off. A task has its own states."""

    state: str
    by: list[str]


class MessageLine(MessageView):
    """A message without its body."""

    standing: Standing | None  # None if it expects no answer, is held, or can never get one


class MessageDetail(MessageLine):
    cause: MessageLine | None  # what it replies to, if that has arrived
    characters_left_out: int
    signature: Signature
    reply_channel: str | None
    unread: bool
    kept: bool  # the human chose to leave it held
    can_dismiss: bool
    can_decide: bool  # it is a gate or a permission request, and waits for this human


class Count(TypedDict):
    total: int
    exact: bool  # always true


class QueuePage(Count):
    name: str
    messages: list[MessageDetail]
    next: int | None


class RosterLine(TypedDict):
    name: str
    machine: str
    local: bool
    human: bool
    presence: str
    presence_at: str | None
    unfetched_since: str | None  # its machine has long left mail of this date on the remote
    unread: Count
    wake_failed: bool
    wake_error: str | None


class Newest(TypedDict):
    """The latest message in a queue that is worth a notification."""

    queue: str
    number: int  # higher for one that came later
    message: MessageView


class Surroundings(TypedDict):
    revision: str
    viewer: Viewer
    status: StatusView
    agents: list[RosterLine]
    channels: list[str]
    queues: dict[str, QueuePage]
    any_held: bool
    newest: list[Newest]
    arrived: str  # a cursor after all the mail so far
    most_counted: int
    stuck_after_s: int


class Overview(Request[Surroundings], name="overview", wide=True, effect="read"):
    """What surrounds every page. With `front`, also the first messages of each queue."""

    front: bool = False


class OverviewQueue(Request[QueuePage], name="overview_queue", wide=True, repeatable=True):
    name: str
    before: int | None = None


class DoubtedCommit(TypedDict):
    """A commit that is not mail. It shows only where it is and why, since what it says has no known author."""

    seq: int
    id: str
    branch: str
    reason: str
    pending: bool


class ThreadLine(TypedDict):
    id: str
    first: MessageLine
    latest: MessageLine
    replies: int
    open_replies: int  # how many of them wait for an answer


class ThreadsPage(TypedDict):
    branch: str | None
    threads: list[ThreadLine]
    next: Cursor | None
    doubted: list[DoubtedCommit]


class OverviewThreads(Request[ThreadsPage], name="overview_threads", wide=True, repeatable=True):
    """Threads, most recently active first, in one inbox or group or in all."""

    name: str | None = None
    before: Cursor | None = None
    limit: int | None = None


class Graph(TypedDict):
    tasks: list[TaskView]  # each with its `stage`. Empty if there are too many to draw.
    total: int
    around: MessageId  # one of them


class ThreadPage(TypedDict):
    first: MessageLine
    task: TaskView | None
    graph: Graph | None  # the tasks that edges join it to
    result: MessageDetail | None  # the message that ended the task
    parties: list[str]  # of the whole thread, in order of appearance
    messages: list[MessageDetail]
    total: int
    start: int
    earlier: int | None
    later: int | None


class OverviewThread(Request[ThreadPage], name="overview_thread", wide=True, repeatable=True):
    """One page of a thread: from its message number `start`, or else around `id`.

    With `follow` the page runs on to the thread's end, and drops its first messages once it is very long.
    """

    id: str
    start: int | None = None
    follow: bool = False


class OverviewMessage(Request[MessageDetail], name="overview_message", wide=True, repeatable=True):
    id: str


# A text, cut where matches start and end, so that every second piece is one.
Highlighted = list[str]


class Match(MessageDetail):
    opener: MessageLine | None  # of its thread, if it is a reply
    matches_in_subject: Highlighted
    excerpt: Highlighted  # the part of the body around its first match
    is_cut_before: bool
    is_cut_after: bool


class SearchPage(TypedDict):
    messages: list[Match]
    total: int
    next: MessageId | None


class OverviewSearch(Request[SearchPage], name="overview_search", wide=True, repeatable=True, slow=True):
    """Matches, newest first. A query may also be an id or an agent's name, and may hold `from:NAME`."""

    query: str
    before: MessageId | None = None


class TasksPage(TypedDict):
    tasks: list[TaskView]
    graphs: list[Graph]  # of the latest plans that are unfinished
    counts: dict[str, int]
    next: MessageId | None


class OverviewTasks(Request[TasksPage], name="overview_tasks", wide=True, repeatable=True):
    """Tasks, newest first, and how many are in each state."""

    state: str | None = None
    before: MessageId | None = None


class DoubtedPage(TypedDict):
    commits: list[DoubtedCommit]
    next: int | None


class OverviewDoubted(Request[DoubtedPage], name="overview_doubted", wide=True, repeatable=True):
    before: int | None = None
