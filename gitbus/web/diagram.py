"""Where the parts of a thread's sequence diagram go. The template draws them.

Places across the diagram are percentages, so that it fills whatever room it has without shrinking its text.
"""

from typing import NamedTuple

from gitbus import plain
from gitbus.api.overview import MessageDetail, ThreadPage

# In pixels.
_NARROWEST = 320
_NARROWEST_GAP = 40
_ROW = 38
_NAME_ROW = 26
_CHARACTER = 7  # generous, since the font is the reader's
_PADDING = 14


class Lane(NamedTuple):
    name: str
    label: str
    x: float
    y: int
    width: int


class Arrow(NamedTuple):
    message: MessageDetail
    number: int
    start: float
    end: float
    y: int


class Diagram(NamedTuple):
    lanes: list[Lane]
    arrows: list[Arrow]
    least_width: int
    names_height: int
    height: int


def lay_out(page: ThreadPage) -> Diagram:
    """Place a lane for each party and an arrow for each message.

    Every page of a thread has the same lanes. An imported message starts at its importer, who signed it.
    """
    names = page["parties"]
    gaps = len(names) + 1
    gap = max(_NARROWEST_GAP, _NARROWEST // gaps)
    rows = 1 if all(_width(name) <= gap for name in names) else 2  # names that alternate have twice the room
    most = (rows * gap - _PADDING) // _CHARACTER
    lanes = {}
    for column, name in enumerate(names):
        label = _shortened(name, most)
        lanes[name] = Lane(name, label, round(100 * (column + 1) / gaps, 2), column % rows * _NAME_ROW, _width(label))
    arrows = [
        Arrow(m, page["start"] + row, lanes[m["from"]].x, lanes[plain.address(m)].x, row * _ROW - 8)
        for row, m in enumerate(page["messages"], 1)
    ]
    return Diagram(list(lanes.values()), arrows, gap * gaps, rows * _NAME_ROW, len(arrows) * _ROW + 8)


def _width(label: str) -> int:
    return len(label) * _CHARACTER + _PADDING


def _shortened(name: str, most: int) -> str:
    """Cut out the middle of a long name. The names of one project's agents often differ only at the end."""
    return name if len(name) <= most else f"{name[: (most - 1) // 2]}…{name[-(most // 2) :]}"
