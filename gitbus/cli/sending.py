"""send, reply and ask."""

import os
import sys
from collections.abc import Callable
from typing import Any, BinaryIO

import click

from gitbus.client.session import new_key, split_addresses
from gitbus.errors import NeedsAttention, Refused, TimedOut
from gitbus.protocol import STATES, Json

from . import output
from .options import Duration, as_option, json_option, session

# Anything shorter is sent without first asking for the limit.
_SMALL_BODY_BYTES = 64 * 1024


def _message_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(
        [
            click.argument("text", required=False),
            click.option("--file", metavar="FILE", help="Read the body from a file."),
            click.option("--subject", metavar="TEXT", help="Default: the body's first line."),
            click.option("--act", metavar="ACT", help="request, query, propose, agree, refuse, inform or done."),
            click.option("--key", metavar="KEY", help="Sending again with the same key stores nothing new."),
            click.option("--attach", metavar="FILE", multiple=True, help="Attach a file. May be repeated."),
            click.option("--urgent", is_flag=True, help="Put it first in the inbox."),
            click.option("--needs-human", is_flag=True, help="Hold it until a human releases it."),
            click.option("--allow-secret", is_flag=True, help="Send it even if it seems to hold a credential."),
            click.option("--timeout", type=Duration(), metavar="S", help="Stop waiting after this long (exit 5)."),
            as_option,
            json_option,
        ]
    ):
        command = option(command)
    return command


_wait_option = click.option("--wait", type=click.Choice([*STATES, "notified"]), help="Return only at this state.")


@click.command()
@click.argument("to")
@_wait_option
@_message_options
def send(to: str, wait: str | None, timeout: float | None, **options: Any) -> None:
    """Send mail to agents or channels.

    TO is a name or a comma list of names. With no TEXT, or with -, the body is read from stdin.
    """
    _report(_store({"to": split_addresses(to)}, wait, timeout, **options))


@click.command()
@click.argument("id")
@_wait_option
@_message_options
def reply(id: str, wait: str | None, timeout: float | None, **options: Any) -> None:
    """Reply in the same thread, to the sender or the group."""
    _report(_store({"reply_to": id}, wait, timeout, **options))


@click.command()
@click.argument("to")
@_message_options
def ask(to: str, timeout: float | None, act: str | None, **options: Any) -> None:
    """Send a request, wait, and print the answer.

    For a group, the first answer ends the wait.
    """
    if len(addresses := split_addresses(to)) > 1:
        raise click.UsageError("ask takes one agent or channel. For several: gitbus send --act request")
    [request] = _store({"to": addresses}, None, None, act=act or "request", **options)
    try:
        answer = session().wait_for_answer(request, timeout)
    except TimedOut as error:
        raise _after_printing(error) from None
    output.result(answer, output.render(answer))
    if request["from"] in answer["recipients"]:
        session().call("ack", ids=[answer["id"]])


def _store(
    target: Json, wait: str | None, timeout: float | None, text: str | None, file: str | None, **options: Any
) -> list[Json]:
    session()  # a missing bus is reported before stdin is read
    key, attach = options.pop("key"), [os.path.abspath(path) for path in options.pop("attach")]
    draft = {**target, **options, "body": _body(text, file), "key": new_key() if key is None else key, "attach": attach}
    try:
        stored = session().send([draft])
        return session().wait_for_state([message["id"] for message in stored], wait, timeout) if wait else stored
    except (TimedOut, NeedsAttention) as error:
        raise _after_printing(error) from None


def _after_printing(error: TimedOut | NeedsAttention) -> Exception:
    if "messages" in error.details:
        session().warning = None
        _report(error.details["messages"])
        error.details["printed"] = True
    return error


def _report(messages: list[Json]) -> None:
    lines = (f"{output.short(m)} to {output.address(m)}: {output.state(m)}" for m in messages)
    try:
        output.result(messages, "\n".join(lines))
    except NeedsAttention:
        stored = ", ".join(map(output.short, messages))
        raise NeedsAttention("output_failed", f"Cannot write the output, but {stored} is stored.") from None


def _body(text: str | None, file: str | None) -> str:
    if text is not None and file is not None:
        raise click.UsageError("Give the body as TEXT or with --file, not both.")
    try:
        if text not in (None, "-"):
            return os.fsencode(text).decode()
        if file not in (None, "-"):
            with open(file, "rb") as source:
                return _read_within_limit(source).decode()
        if sys.stdin and sys.stdin.isatty():
            output.warn("Type the message, then Ctrl-D.")
        return _read_within_limit(sys.stdin.buffer).decode() if sys.stdin else ""
    except UnicodeDecodeError as error:
        raise Refused(
            "not_utf8", f"The body is not UTF-8 (byte {error.start}). Convert it, or send the file with --attach."
        ) from None
    except OSError as error:
        raise Refused("bad_file", f"Cannot read {file or 'stdin'}: {error.strerror}. Check the path.") from None


def _read_within_limit(source: BinaryIO) -> bytes:
    data = source.read(_SMALL_BODY_BYTES)
    if len(data) == _SMALL_BODY_BYTES:
        most = session().call("policy_show")["max-body"]
        data += source.read(max(0, most + 1 - len(data)))
        if len(data) > most:
            raise Refused("too_large", f"The body is over {most} bytes (policy max-body). Send it with --attach.")
    return data
