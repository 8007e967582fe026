"""How the bus is doing on this machine."""

from typing import NotRequired, TypedDict

from .operation import Request


class Finding(TypedDict):
    """Something that needs attention, and what to do about it."""

    code: str
    message: str
    remedy: str


def finding(code: str, message: str, remedy: str) -> Finding:
    return {"code": code, "message": message, "remedy": remedy}


class BusHealth(TypedDict):
    """The part of the status that is not about sessions."""

    ok: bool
    bus: str
    machine: str
    remote: str | None
    rings: list[str]
    backlog: int
    backlog_age: int | None
    last_sync: str | None
    last_error: str | None
    rejected: dict[str, str]
    quarantined: int
    pending: int
    format: int
    held: int
    findings: list[Finding]


class StatusView(BusHealth):
    bus_name: str | None  # only where the user has several buses
    waiting: list[str]  # the agents, on any machine, whose session is blocked on its person


class Status(Request[StatusView], name="status", effect="read"):
    """`clear` acknowledges what has already happened: quarantined commits, lost history and rate limits met."""

    clear: bool = False


class Sync(Request[StatusView], name="sync", repeatable=True, slow=True):
    """Exchange everything with the remote, now."""


class OfferEnvironment(Request[bool], name="offer_environment", repeatable=True, slow=True):
    """Offer the caller's variables for git to run in. The result says whether to repeat the request that failed."""

    environment: dict[str, str]
    failed_with: int | None = None  # which environment a request failed in. Without it, the trial is not awaited.
    insist: bool = False  # try it even if it has been tried
    url: str | None = None  # a remote that is not yet the bus's


class Check(TypedDict):
    check: str
    findings: list[Finding]
    not_checked: NotRequired[str]  # why it had nothing to look at
    suggestion: NotRequired[str]  # what would be wise, though nothing is wrong
    agent: NotRequired[str]  # the one agent that it concerns


class Doctor(Request[list[Check]], name="doctor", repeatable=True, slow=True):
    pass


class IndexSize(TypedDict):
    commits: int
    messages: int


class Reindex(Request[IndexSize], name="reindex", repeatable=True, slow=True):
    pass
