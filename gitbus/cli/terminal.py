"""Styled output for a person at a terminal. Text that came from the bus enters only through `literal`."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import click
from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from gitbus import plain
from gitbus.api.health import Finding

_NARROWEST = 20
_COLUMN_GAP = 3


@cache
def console(stderr: bool = False) -> Console:
    # rich's own reading of NO_COLOR would keep bold and dim.
    colours = None if os.environ.get("NO_COLOR") else "standard"
    return Console(stderr=stderr, force_terminal=True, color_system=colours, markup=False, emoji=False, highlight=False)  # type: ignore[arg-type]


def width() -> int:
    return max(_NARROWEST, console().width)


def literal(text: object, style: str = "") -> Text:
    """Never read as markup, and with nothing in it that a terminal would obey or hide."""
    return Text(plain.visible(str(text)), style)


def row(text: Text) -> str:
    """One row that fits already. Most have no style, and a body may have a million."""
    if not text.spans and not text.style:
        return text.plain
    with console().capture() as captured:
        console().print(text, soft_wrap=True, end="")
    return captured.get()


def _rendered(*parts: RenderableType) -> str:
    with console().capture() as captured:
        for part in parts:
            console().print(part)
    return captured.get()


def page(blocks: Iterable[str]) -> None:
    # As in git, less keeps colour and does not page what fits.
    os.environ["LESS"] = f"{os.environ.get('LESS') or '-FX'} -R"
    click.echo_via_pager(blocks, color=True)


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    columns = (Column(literal(title), overflow="fold") for title in heading)
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, *cells in rows:
        grid.add_row(
            literal(name, "bold cyan"),
            *(literal(cell, _cell_style(title, cell)) for title, cell in zip(heading[1:], cells, strict=True)),
        )
    return _rendered(grid)


def _cell_style(title: str, cell: str) -> str:
    if title == "PRESENCE" and cell.startswith("waiting"):
        return "yellow"
    return "dim" if cell in ("-", "0") else ""


def fits(rows: Sequence[Sequence[str]]) -> bool:
    """Whether `table` can draw these rows without folding a cell."""
    widths = [max(literal(cell).cell_len for cell in column) for column in zip(*rows, strict=True)]
    return sum(widths) + _COLUMN_GAP * (len(widths) - 1) <= width()


def status(rows: Iterable[tuple[str, object]], findings: Sequence[Finding], held: int, waiting: Sequence[str]) -> str:
    grid = Table.grid(Column(style="dim"), Column(overflow="fold"), padding=(0, 2))
    for name, value in rows:
        grid.add_row(name, literal(value, "yellow" * (name in ("held", "quarantined", "waiting"))))
    verdicts = [literal(f"! {f['message']}", "red") + literal(f"\n  {f['remedy']}", "default") for f in findings]
    if held:
        verdicts.append(Text("Held mail waits for a human. To see it: gitbus inbox --as HUMAN", "yellow"))
    if not verdicts and not waiting:
        verdicts.append(Text("Nothing needs attention.", "green"))
    return _rendered(grid, *verdicts)


@contextmanager
def progress(doing: str, total: int | None) -> Iterator[Callable[[int], None]]:
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    bar = [BarColumn()] if total else []
    columns = [SpinnerColumn(), TextColumn(doing), *bar, TextColumn("{task.fields[count]}")]
    with Progress(*columns, TimeElapsedColumn(), console=console(stderr=True), transient=True) as shown:
        task = shown.add_task(doing, total=total, count="")

        def advance(count: int) -> None:
            done = int(shown.tasks[0].completed) + count
            shown.update(task, completed=done, count=f"{done:,} of {total:,}" if total else f"{done:,}")

        yield advance


@contextmanager
def live() -> Iterator[Callable[[str], None]]:
    """Yield a function that replaces what it last drew. Its text must be rendered already, as by `table`."""
    from rich.live import Live

    with Live(console=console(), auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as shown:
        yield lambda text: shown.update(Text.from_ansi(text), refresh=True)
