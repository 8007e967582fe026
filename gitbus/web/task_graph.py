"""Where the boxes and edges of a graph of tasks go: one column for each stage. The template draws them."""

from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from gitbus.api.overview import Graph
from gitbus.api.tasks import TaskView

# In pixels.
WIDTH, HEIGHT = 184, 48
_COLUMN, _ROW = WIDTH + 44, HEIGHT + 12


class Box(NamedTuple):
    task: TaskView
    x: int
    y: int


class Edge(NamedTuple):
    path: str
    is_met: bool


class Drawing(NamedTuple):
    boxes: list[Box]
    edges: list[Edge]
    width: int
    height: int
    box_width: int = WIDTH
    box_height: int = HEIGHT


def lay_out(graph: Graph) -> Drawing:
    """Place the boxes. Each column is centred, and sorted by its prerequisites' heights so that few edges cross."""
    stages: dict[int, list[TaskView]] = defaultdict(list)
    for task in graph["tasks"]:
        stages[task["stage"]].append(task)
    rows, boxes = max(map(len, stages.values()), default=0), dict[str, Box]()
    for stage, tasks in stages.items():
        tasks.sort(key=lambda task: fmean([boxes[id].y for id in task["after"] if id in boxes] or [0]))
        for row, task in enumerate(tasks):
            boxes[task["id"]] = Box(task, stage * _COLUMN, row * _ROW + (rows - len(tasks)) * _ROW // 2)
    edges = [_edge(boxes[id], box) for box in boxes.values() for id in box.task["after"] if id in boxes]
    return Drawing(list(boxes.values()), edges, (len(stages) - 1) * _COLUMN + WIDTH, (rows - 1) * _ROW + HEIGHT)


def _edge(first: Box, then: Box) -> Edge:
    x1, y1, x2, y2 = first.x + WIDTH, first.y + HEIGHT // 2, then.x, then.y + HEIGHT // 2
    bend = (_COLUMN - WIDTH) // 2
    return Edge(f"M{x1} {y1}C{x1 + bend} {y1} {x2 - bend} {y2} {x2} {y2}m-6 -4l6 4l-6 4", first.task["state"] == "done")
