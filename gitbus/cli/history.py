"""watch, show, log, thread and search. None of them marks mail read."""

import itertools
import os
import threading
from collections.abc import Iterable
from typing import Any

import click

from gitbus import plain
from gitbus.api.errors import Refused
from gitbus.api.mail import MessageView, SaveAttachments, Search, Selection, Show, Thread
from gitbus.client.blocking import complete
from gitbus.client.streams import Arrivals, History, each, follow

from . import output
from .options import command, filter_options, limit_option, session, together

_SLOW_SEARCH_S = 4
_pager_option = click.option("--no-pager", is_flag=True, help="On a terminal, print without a pager.")
_listing_options = together(filter_options, limit_option, _pager_option)


@command(caller="ignored")
@click.argument("name", required=False)
@filter_options
def watch(name: str | None, **filters: Any) -> None:
    """Print new messages as they arrive, until Ctrl-C.

    NAME is an agent's inbox or a channel. Without it, all mail is shown. With --since it starts with the history from
    then. Nothing is marked read.

    \b
    Examples:
      gitbus watch
      gitbus watch dev --act request
    """
    if filters["since"] is None:
        complete((stream := Arrivals(session().core, Selection(**filters, name=name))).start())
        arrivals = each(stream)
    else:
        arrivals = follow(session().core, Selection(**filters, name=name))
    if not output.is_for_a_person():
        for message in arrivals:
            output.result(message, plain.render(message))
        return
    from . import styled_mail

    output.warn("Watching. Ctrl-C stops.")
    for message in arrivals:
        output.write(styled_mail.message(message).encode())


@command(caller="used")
@click.argument("id")
@click.option("--body", is_flag=True, help="Write only the body, byte for byte.")
@click.option("--save", metavar="DIR", help="Save the attachments here.")
@click.option("--original", is_flag=True, help="For a human: the text of a redacted message.")
def show(id: str, body: bool, save: str | None, original: bool) -> None:
    """Print one message, and how far it has got.

    The first few characters of its id are enough.

    \b
    Examples:
      gitbus show 5f0c1d2e
      gitbus show 5f0c1d2e --save attachments
    """
    message = session().call(Show(id=id, original=original))
    saved = []
    if save is not None:
        saved = session().call(SaveAttachments(id=message["id"], directory=os.path.abspath(save), original=original))
    if body:
        if message["body"] is None:
            raise Refused("sealed", f"{plain.short(message)} is sealed, and cannot be opened here.")
        return output.write(plain.safe(message["body"]).encode() if os.isatty(1) else message["body"].encode())
    lines = [plain.render(message, with_state=True)]
    if message["channel"].startswith("channel/"):
        lines += [f"  {name}: {plain.state(message, reached)}" for name, reached in message["recipients"].items()]
    if message["attachments"] and not saved:
        lines.append(f"Save attachments: gitbus show {plain.short(message)} --save DIR{' --original' * original}")
    lines += [f"Saved {path}" for path in saved]
    output.result(message if save is None else {**message, "saved": saved}, "\n".join(lines))


@command(caller="ignored")
@click.argument("name", required=False)
@_listing_options
def log(name: str | None, limit: int | None, no_pager: bool, **filters: Any) -> None:
    """Print verified history, oldest first.

    NAME is an agent's inbox or a channel. Without it, all mail is shown. --limit keeps the latest. Nothing is marked
    read.

    \b
    Examples:
      gitbus log --since 2h
      gitbus log dev --from alice --limit 20
    """
    _print(each(History(session().core, Selection(**filters, name=name), limit)), no_pager)


@command(caller="ignored")
@click.argument("id")
@_pager_option
def thread(id: str, no_pager: bool) -> None:
    """Print the whole conversation that a message is part of.

    \b
    Examples:
      gitbus thread 5f0c1d2e
    """
    _print(session().call(Thread(id=id)), no_pager, as_tree=True)


@command(caller="ignored", context_settings={"ignore_unknown_options": True})
@click.argument("query", nargs=-1, required=True)
@click.option("--in", "name", metavar="NAME", help="Only this agent's inbox, or this channel.")
@_listing_options
def search(query: tuple[str, ...], name: str | None, limit: int | None, no_pager: bool, **filters: Any) -> None:
    """Find messages by their text, oldest first.

    A message must hold every word, in any letter case. "Double quotes" keep words together, and auth* matches the start
    of a word. --limit keeps the latest.

    \b
    Examples:
      gitbus search token refresh --since 7d
      gitbus search '"rate limit" auth*' --in dev
    """
    if len(query) > 1 and (option := next((word for word in query if word.startswith("--")), None)):
        raise click.UsageError(f"No such option: {plain.safe(option)}. To search for it, quote the whole query.")
    notice = threading.Timer(_SLOW_SEARCH_S, output.warn, ["Still searching. New mail is indexed first, once."])
    if output.is_styled(2):
        notice.start()
    try:
        found = session().call(Search(query=" ".join(query), name=name, limit=limit, **filters))
    finally:
        notice.cancel()
    _print(found, no_pager, if_none="No messages hold all of that. Try fewer words, or the start of one: 'auth*'")


def _print(
    messages: Iterable[MessageView], no_pager: bool, as_tree: bool = False, if_none: str = "No messages."
) -> None:
    """Written as they come, since a history may not fit in memory."""
    if output.wants_json():
        return output.say_json_list(messages)
    messages = iter(messages)
    if (first := next(messages, None)) is None:
        return output.say(if_none)
    messages = itertools.chain([first], messages)
    if not output.is_for_a_person():
        for message in messages:
            output.say(plain.render(message, with_state=True))
        return
    from . import styled_mail, terminal

    blocks = styled_mail.tree(list(messages)) if as_tree else map(styled_mail.message, messages)
    if not no_pager:
        return terminal.page(blocks)
    for block in blocks:
        output.write(block.encode())
