"""Fits lists and messages into a tool's result, which has at most MOST_BYTES."""

from gitbus import plain
from gitbus.api.mail import MessageView

from .calls import MOST_BYTES

# Kept free for the line that says what remains.
FOOTER_BYTES = 300


class Excerpt(MessageView):
    """A message with only the start of its body."""

    cut: bool


def page(lines: list[str], skip: int, most: int = 1000) -> tuple[str, int]:
    """Join as many of the lines after `skip` as fit, and say how to get the rest. Returns the text and their number."""
    shown, room = list[str](), MOST_BYTES - FOOTER_BYTES
    for line in lines[skip:]:
        if (room := room - len(line.encode()) - 1) < 0 or len(shown) == most:
            more = f"gitbus: there are more. Call again with skip={skip + len(shown)}"
            return "\n".join([*shown, more]), len(shown)
        shown.append(line)
    return "\n".join(shown), len(shown)


def excerpt(message: MessageView) -> Excerpt:
    return {**message, "body": message["body"] and message["body"][:300], "attachments": [], "cut": True}


def how_to_read(message: MessageView) -> str:
    return f"Read it with read_message, id={plain.short(message)}"
