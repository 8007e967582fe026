"""Everything that the CLI prints."""

from __future__ import annotations

import os
import sys

from gitbus.api import quick_json
from gitbus.api.errors import Error, NeedsAttention, NotStored
from gitbus.plain import safe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from contextlib import AbstractContextManager

_wants_json = False


def write(data: bytes) -> None:
    """Unbuffered, so that once this returns the reader really has it."""
    try:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(1, rest) :]
            except BlockingIOError:  # the parent left it non-blocking
                import select

                select.select([], [1], [])
    except OSError as error:
        message = f"Cannot write the output: {error.strerror}. Nothing was marked read."
        raise NeedsAttention("output_failed", message, quiet=isinstance(error, BrokenPipeError)) from None


def say(text: str) -> None:
    write(safe(text).encode(errors="backslashreplace") + b"\n")


def warn(text: str) -> None:
    try:
        os.write(2, safe(text).encode(errors="backslashreplace") + b"\n")
    except OSError:  # there is nowhere left to say so
        return


def choose_json(chosen: bool) -> None:
    global _wants_json
    _wants_json = chosen


def wants_json() -> bool:
    return _wants_json


def is_styled(descriptor: int = 1) -> bool:
    """Whether a person is looking. Only then is rich imported."""
    return os.isatty(descriptor) and os.environ.get("TERM") != "dumb"


def is_for_a_person() -> bool:
    return is_styled() and not wants_json()


def exit_for_attention_if(problem: object) -> None:
    """For a command that has already said what is wrong."""
    if problem:
        sys.exit(NeedsAttention.exit_code)


def say_json(document: object) -> None:
    write(quick_json.dumps(document).encode() + b"\n")


def say_json_list(items: Iterable[object]) -> None:
    """Written as they come, since they may not fit in memory."""
    count = 0
    for count, item in enumerate(items, 1):
        write((b"[" if count == 1 else b", ") + quick_json.dumps(item).encode())
    write(b"]\n" if count else b"[]\n")


def result(document: object, text: str) -> None:
    if wants_json():
        say_json(document)
    else:
        say(text)


def report(error: Error) -> None:
    if isinstance(error, NotStored) and error.key:
        import shlex

        error.message += f" Retry safely with: --key {shlex.quote(error.key)}"
    if wants_json() and error.code != "output_failed" and not error.details.get("printed"):
        from contextlib import suppress

        with suppress(NeedsAttention):  # stderr and the exit code still tell
            say_json({"error": error.to_json()})
    if not error.details.get("quiet"):
        warn(f"gitbus: {error.code}: {' '.join(error.message.splitlines())}")


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = _cells(rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def table_result(document: object, heading: Sequence[str], rows: Sequence[Sequence[object]], if_none: str = "") -> None:
    """JSON if that was asked for. Otherwise a table: styled on a terminal, and plain in a pipe."""
    if rows and is_for_a_person():
        from . import terminal

        write(terminal.table(heading, _cells(rows)).encode())
    else:
        result(document, table([heading, *rows]) if rows else if_none)


def progress(doing: str, total: int | None = None) -> AbstractContextManager[Callable[[int], None]]:
    """Shows long work on stderr, if that is a terminal. Call what it yields with each count of things done."""
    if not is_styled(2):
        from contextlib import nullcontext

        return nullcontext(lambda count: None)
    from . import terminal

    return terminal.progress(doing, total)


def _cells(rows: Iterable[Sequence[object]]) -> list[list[str]]:
    return [["-" if cell is None else str(cell) for cell in row] for row in rows]
