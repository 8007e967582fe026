"""What agents have used and cost."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from .fields import Matching
from .operation import Record, Request

GROUPINGS = ("agent", "task", "model", "day")


class UsageLine(TypedDict):
    """One sum. Each figure is None if any part of it is unknown."""

    name: str
    input: int | None  # with the cached tokens
    cached: int | None
    output: int | None
    cost_usd: float | None  # an estimate, at list prices


class Usage(Request[list[UsageLine]], name="usage", wide=True, effect="read", confined=True, slow=True):
    """Sums over all machines, for whole UTC days from the one that `since` falls on."""

    by: Annotated[str, Matching("|".join(GROUPINGS))] = "agent"
    since: float = 0


class DailyCosts(Request[dict[str, list[UsageLine]]], name="daily_costs", wide=True, repeatable=True):
    """The sums by agent for each of the last days, oldest first."""

    days: int = 14


class RunUsage(Record):
    """What a runtime has said that it used with one model. What it has not said is left out."""

    model: str
    input: int | None = None
    cached: int | None = None
    output: int | None = None
    cost_usd: float | None = None


class NoteRun(Request[None], name="note_run", repeatable=True, slow=True):
    """A worker's report of one run of a runtime, which began at the wall time `since`."""

    id: str
    task: Annotated[str, Matching("[0-9a-f]{40}")]
    since: float
    used: Sequence[RunUsage]


class NoteActivity(Request[None], name="note_activity", repeatable=True):
    """A worker's report of how full its runtime's context is, and of the kind of tool that it last used."""

    context: float | None = None
    tool: Annotated[str, Matching("[a-z]{1,16}")] | None = None
