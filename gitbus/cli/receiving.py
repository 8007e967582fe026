"""inbox, wait and ack. A message is marked read only after all of it has been written out."""

from __future__ import annotations

from gitbus import envelope, plain
from gitbus.api.errors import Error, NeedsAttention, TimedOut
from gitbus.api.everyday import Ack, Inbox
from gitbus.client.blocking import complete

from . import output
from .invocation import session
from .parameters import LIMIT, Argument, Option, declare

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gitbus.api.views import InboxPage, MessageView

MOST_CHARACTERS = 8000
_FOOTER_CHARACTERS = 400
# No more than this can fit, so plain output asks for no more.
_MOST_MESSAGES = 150

_PEEK = Option("--peek", help="Leave the mail unread.")


@declare(_PEEK, Option("--open", name="open_", help="List requests that you have not answered. Marks nothing."), LIMIT)
def inbox(peek: bool, open_: bool, limit: int | None) -> None:
    """Print unread mail, urgent first, and mark it read.

    Plain output stops at 8,000 characters and says what remains. A message too long for that is
    shown in part and stays unread.

    \b
    Examples:
      gitbus inbox
      gitbus inbox --peek --json
    """
    _hand_over(session().call(Inbox(limit=_limit(limit), open=open_)), mark=not (peek or open_), open_=open_)


@declare(_PEEK, Option("--timeout", "S", duration=True, help="Give up after this long (exit 5)."), LIMIT)
def wait(peek: bool, timeout: float | None, limit: int | None) -> None:
    """Block until there is mail, then act as inbox.

    \b
    Examples:
      gitbus wait --timeout 10m
    """
    found = complete(session().core.wait(timeout, _limit(limit)))
    if not found["total"]:
        if output.wants_json():
            output.say_json([])
        raise TimedOut("timed_out", f"No mail for {found['agent']} in {timeout:g} s.", printed=True)
    _hand_over(found, mark=not peek)


@declare(Argument("ids", many=True, metavar="ID..."))
def ack(ids: tuple[str, ...]) -> None:
    """Mark messages read.

    \b
    Examples:
      gitbus ack 3f2a9c1b7d04
    """
    marked = session().call(Ack(ids=list(ids)))
    output.result({"read": marked}, f"Marked {len(marked)} read.")


def mark_printed(messages: list[MessageView]) -> None:
    """Mark mail read, keeping any warning that the read gave."""
    core, warning = session().core, session().core.warning
    try:
        session().call(Ack(ids=[message["id"] for message in messages]))
    except Error as error:
        raise NeedsAttention(error.code, f"Printed, but not marked read: {error.message}", printed=True) from None
    core.warning = core.warning or warning


def _limit(limit: int | None) -> int | None:
    return limit if output.wants_json() else min(_MOST_MESSAGES, _MOST_MESSAGES if limit is None else limit)


def _hand_over(found: InboxPage, mark: bool, open_: bool = False) -> None:
    printed = found["messages"]
    if output.wants_json():
        output.say_json(printed)
    elif not found["total"]:
        output.say(f"No {'open requests' if open_ else 'unread mail'} for {found['agent']}.")
    else:
        text, printed = _page(found, mark, open_)
        output.say(text)
    if mark and printed:
        mark_printed(printed)


def _page(found: InboxPage, mark: bool, open_: bool) -> tuple[str, list[MessageView]]:
    """The text, and the messages that it holds whole."""
    identity = f"--as {found['agent']}"
    blocks, whole, _ = envelope.fit(
        found["messages"],
        MOST_CHARACTERS - _FOOTER_CHARACTERS,
        plain.render,
        lambda message: f"{plain.render(message)}\n  {envelope.how_to_read(message, identity)}",
    )
    if remaining := found["total"] - len(blocks):
        command = f"gitbus inbox {identity}" + " --open" * open_ + " --json" * (not mark)
        blocks.append(f"{remaining} more {'open' if open_ else 'unread'}. Run: {command}")
    return "\n".join([*blocks, *_next_steps(whole, identity)]), whole


def _next_steps(messages: list[MessageView], identity: str) -> Iterator[str]:
    def which(some: list[MessageView]) -> str:
        return plain.short(some[0]) if len(some) == 1 else "ID"

    delivered = [message for message in messages if not message["held"]]
    if held := [message for message in messages if message["held"]]:
        yield f"Deliver held mail: gitbus release {which(held)} {identity}"
    if tasks := [message for message in delivered if message.get("task_state") == "open"]:
        yield f"Take a task: gitbus task claim {which(tasks)} {identity}"
    if asking := [m for m in delivered if m["act"] in envelope.EXPECTS_ANSWER and "task" not in m]:
        yield f"Answer: gitbus reply {which(asking)} TEXT {identity}"
