"""Everything that the CLI prints. Mail is someone else's text, so it reaches a terminal only through `safe`."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import click

from gitbus.errors import Error, NeedsAttention, NotStored
from gitbus.protocol import Json

_CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"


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


def safe(text: str) -> str:
    if text.replace("\n", "").isprintable():
        return text
    return re.sub(_CONTROL, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str) -> None:
    write(safe(text).encode(errors="backslashreplace") + b"\n")


def warn(text: str) -> None:
    with suppress(OSError):
        os.write(2, safe(text).encode(errors="backslashreplace") + b"\n")


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def say_json(document: object) -> None:
    write(json.dumps(document).encode() + b"\n")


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
        with suppress(NeedsAttention):  # stderr and the exit code still tell
            say_json({"error": error.to_json()})
    if not error.details.get("quiet"):
        warn(f"gitbus: {error.code}: {' '.join(error.message.splitlines())}")


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [["-" if cell is None else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def short(message: Json) -> str:
    return str(message["id"][:12])


def address(message: Json) -> str:
    return f"#{message['to']}" if message["channel"].startswith("channel/") else str(message["to"])


def state(message: Json) -> str:
    if message["held"]:
        return f"held for a human ({message['held']})"
    if message["state"] == "delivered" and message["notify"] == "failed":
        return "delivered, not yet surfaced"
    return str(message["state"])


def render(message: Json, with_state: bool = False, body: str | None = None) -> str:
    """The header is the only line that starts at the margin, so no body can pass for another message."""
    notes = [message["act"], message["created_at"]]
    notes += ["urgent"] * message["urgent"] + [state(message)] * (with_state or bool(message["held"]))
    if message["in_reply_to"]:
        notes.append(f"re {message['in_reply_to'][:12]}")
    lines = [f"[{short(message)}] {message['from']} -> {address(message)} ({', '.join(notes)})"]
    if not message["body"].removeprefix("\ufeff").lstrip().startswith(message["subject"].removesuffix("...")):
        lines.append(f"  subject: {message['subject']}")
    lines += [f"  | {line}" for line in safe(message["body"] if body is None else body).rstrip("\n").split("\n")]
    lines += [f"  attached: {item['name']} ({item['size']} bytes)" for item in message["attachments"]]
    return "\n".join(lines)
