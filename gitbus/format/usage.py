"""Totals of tokens and cost, as a presence report carries them. None stands for unknown, and never for zero."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gitbus_registry.names import MODEL

NO_TASK = "-"
MOST_ROWS = 100  # in one report, which is a third of the room for trailers
NANODOLLARS = 10**9

_NUMBER = r" (\?|0|[1-9][0-9]{0,17})"
_ROW = re.compile(
    rf"([a-z0-9._-]{{1,77}}) ([0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}) (-|[0-9a-f]{{40}}) ({MODEL.pattern}){_NUMBER * 4}"
)


class Key(NamedTuple):
    agent: str  # its id
    day: str  # in UTC, as 2026-12-25
    task: str
    model: str


class Tally(NamedTuple):
    input: int | None = 0  # with the cached tokens
    cached: int | None = 0
    output: int | None = 0
    cost: int | None = 0  # in nanodollars, at list prices

    @property
    def cost_usd(self) -> float | None:
        return None if self.cost is None else self.cost / NANODOLLARS


NOTHING, UNKNOWN = Tally(), Tally(None, None, None, None)


def total(tallies: Iterable[Tally]) -> Tally:
    """Add up tallies. A sum with an unknown part is unknown."""
    columns = zip(NOTHING, *tallies, strict=True)
    return Tally(*(None if None in column else sum(column) for column in columns))


def encode(rows: Mapping[Key, Tally]) -> list[str]:
    return [" ".join([*key, *("?" if n is None else str(n) for n in tally)]) for key, tally in rows.items()]


def decode(values: Iterable[str]) -> dict[Key, Tally]:
    """A value of any other form is ignored."""
    rows = (found.groups() for value in values if (found := _ROW.fullmatch(value)))
    return {Key(*row[:4]): Tally(*(None if number == "?" else int(number) for number in row[4:])) for row in rows}
