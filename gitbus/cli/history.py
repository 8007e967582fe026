"""watch, show, log, thread and search. None of them marks mail read."""

import json
import os
from collections.abc import Iterable
from typing import Any

import click

from gitbus import plain
from gitbus.protocol import Json

from . import output
from .options import filter_options, ignored_as_option, json_option, limit_option, session


@click.command()
@click.argument("name", required=False)
@ignored_as_option
@json_option
def watch(name: str | None) -> None:
    """Stream new messages, for one inbox or group or for all."""
    arrivals = session().watch(name, lambda: output.warn("gitbus: the index was rebuilt. Check: gitbus log"))
    for message in arrivals:
        output.result(message, plain.render(message))


@click.command()
@click.argument("id")
@click.option("--body", is_flag=True, help="Write only the body, byte for byte.")
@click.option("--save", metavar="DIR", help="Save the attachments here.")
@ignored_as_option
@json_option
def show(id: str, body: bool, save: str | None) -> None:
    """Print one message and its state."""
    message = session().call("show", id=id)
    saved = (
        [] if save is None else session().call("save_attachments", id=message["id"], directory=os.path.abspath(save))
    )
    if body:
        return output.write(plain.safe(message["body"]).encode() if os.isatty(1) else message["body"].encode())
    lines = [plain.render(message, with_state=True)]
    if message["channel"].startswith("channel/"):
        lines += [f"  {name}: {plain.state({**message, **reached})}" for name, reached in message["recipients"].items()]
    if message["attachments"] and not saved:
        lines.append(f"Save attachments: gitbus show {plain.short(message)} --save DIR")
    output.result(
        message if save is None else {**message, "saved": saved}, "\n".join([*lines, *(f"Saved {p}" for p in saved)])
    )


@click.command()
@click.argument("name", required=False)
@limit_option
@ignored_as_option
@json_option
def log(name: str | None, limit: int | None) -> None:
    """Print verified history, oldest first.

    NAME is an agent's inbox or a group. --limit keeps the latest.
    """
    print_messages(session().log(name, limit))


@click.command()
@click.argument("id")
@ignored_as_option
@json_option
def thread(id: str) -> None:
    """Print the whole conversation that a message is part of."""
    print_messages(session().call("thread", id=id))


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("query", nargs=-1, required=True)
@click.option("--in", "name", metavar="NAME", help="Only this agent's inbox, or this group.")
@filter_options
@limit_option
@ignored_as_option
@json_option
def search(query: tuple[str, ...], name: str | None, limit: int | None, **filters: Any) -> None:
    """Find messages by their text, oldest first.

    A message must hold every word, in any letter case. "Double quotes" keep words together, and auth* matches
    the start of a word. --limit keeps the latest.
    """
    if len(query) > 1 and (option := next((word for word in query if word.startswith("--")), None)):
        raise click.UsageError(f"No such option: {plain.safe(option)}. To search for it, quote the whole query.")
    found = session().call("search", query=" ".join(query), name=name, limit=limit, **filters)
    print_messages(found, "No messages hold all of that. Try fewer words, or the start of one, as in: 'auth*'")


def print_messages(messages: Iterable[Json], if_none: str = "No messages.") -> None:
    """Written as they come, since a history may not fit in memory."""
    as_json, count = output.wants_json(), 0
    for count, message in enumerate(messages, 1):
        if as_json:
            output.write((b"[" if count == 1 else b", ") + json.dumps(message).encode())
        else:
            output.say(plain.render(message, with_state=True))
    if as_json:
        output.write(b"]\n" if count else b"[]\n")
    elif not count:
        output.say(if_none)
