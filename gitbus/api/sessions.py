"""Which agent a session or a process is, and what each agent is doing."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

from .operation import Request


class Activity(TypedDict):
    """What the roster shows of an agent, and also of a runtime that has not joined."""

    machine: str
    local: bool
    human: bool
    runtime: str | None
    dir: str | None
    branch: str | None  # the one that is checked out in its directory
    task: str | None  # the id of the task that it holds
    context: float | None  # how full its context is, from 0 to 1
    cost_usd: float | None  # today's, in UTC: an estimate at list prices
    tool: str | None  # the kind that it last used
    mailbox: str | None
    unread: int | None
    last_read: str | None
    presence: str
    presence_at: str | None
    pid: int | None
    cpu_percent: NotRequired[int | None]


class AgentView(Activity):
    name: str
    id: str
    automatic: bool  # a session was given this name, and it is retired with its directory. Known only for local agents.
    budget_usd: float | None  # for a day. This and the next are known only for local agents.
    over_budget: bool
    last_hook: str | None  # when a hook last ran for it on this machine


class UnjoinedView(Activity):
    name: None
    id: None


class OwnView(AgentView):
    bus: str
    bus_name: str | None  # only where the user has several buses
    home: str | None  # None over HTTP


class WhoAmI(Request[OwnView], name="whoami", effect="read", confined=True):
    pass


class Agents(Request[list[AgentView]], name="agents", wide=True, effect="read", confined=True):
    pass


class Unjoined(Request[list[UnjoinedView]], name="unjoined", repeatable=True):
    """The runtimes that run on this machine and are no agent."""


class Bound(TypedDict):
    agent: str
    runtime: str | None
    session: str | None
    pid: int | None


class Bind(Request[Bound], name="bind", repeatable=True, confined="mailbox"):
    """Tie the caller's runtime session to an agent. Without one: the runtime that it runs under, else its shell."""

    name: str


class Launching(TypedDict):
    agent: str
    words: list[str]  # the command, with whatever gives the runtime a process of its own
    session_variables: list[str]  # to leave out of its environment


class BindLaunch(Request[Launching], name="bind_launch", repeatable=True):
    """Tie the calling process to an agent, as `run` does before it becomes the runtime."""

    name: str | None = None  # without one, a free agent of the caller's directory, or a new one
    words: Sequence[str]
    environment: dict[str, str]


class NotePresence(Request[None], name="note_presence", repeatable=True):
    """Say whether a launched program is at work. It is for those that have no hooks, such as a worker."""

    busy: bool


class LaunchView(TypedDict):
    agent: str
    command: str | None
    dir: str
    pids: list[int]


class LaunchOf(Request[LaunchView], name="launch_of", repeatable=True):
    """How an agent is launched, and the processes that are its alone: each session's, then their descendants."""

    name: str
