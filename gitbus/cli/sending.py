"""send, reply and ask."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from gitbus import plain
from gitbus.api.errors import Error, NeedsAttention, NotStored, Refused, TimedOut
from gitbus.api.mail import STATES, Draft, MessageView
from gitbus.api.protocol import Json
from gitbus.client.blocking import complete
from gitbus.client.core import key_or_new, split_addresses

from . import output
from .options import Duration, command, session, together

# Anything shorter is sent without first asking for the limit.
_SMALL_BODY_BYTES = 64 * 1024


class TakesText(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            advice = "Text that starts with - goes on stdin, or last, after --."
            raise click.UsageError(f"{error.format_message()} {advice}", ctx) from None


private_option = click.option("--private", is_flag=True, help="Seal it for only its sender's and recipients' machines.")
_message_options = together(
    click.argument("text", required=False),
    click.option("--file", metavar="FILE", help="Read the body from a file."),
    click.option("--subject", metavar="TEXT", help="Default: the body's first line."),
    click.option("--act", metavar="ACT", help="request, query, propose, agree, refuse, inform or done."),
    click.option("--key", metavar="KEY", help="Sending again with the same key stores nothing new."),
    click.option("--attach", metavar="FILE", multiple=True, help="Attach a file. May be repeated."),
    click.option("--urgent", is_flag=True, help="Put it first in the inbox."),
    click.option("--needs-human", is_flag=True, help="Hold it until a human releases it."),
    private_option,
    click.option("--allow-secret", is_flag=True, help="Send it even if it seems to hold a credential."),
    click.option("--timeout", type=Duration(), metavar="S", help="Stop waiting after this long (exit 5)."),
)
_wait_option = click.option("--wait", type=click.Choice([*STATES, "notified"]), help="Return only at this state.")


@command(caller="used", cls=TakesText)
@click.argument("to")
@_wait_option
@_message_options
def send(to: str, **options: Any) -> None:
    """Send mail to agents or channels.

    TO is a name or a comma list of names. With no TEXT, or with -, the body is read from stdin.
    """
    _send({"to": split_addresses(to)}, **options)


@command(caller="used", cls=TakesText)
@click.argument("id")
@_wait_option
@_message_options
def reply(id: str, **options: Any) -> None:
    """Reply in the same thread, to the sender or the group."""
    _send({"reply_to": id}, **options)


@command(caller="used", cls=TakesText)
@click.argument("to")
@_message_options
def ask(to: str, timeout: float | None, act: str | None, **options: Any) -> None:
    """Send a request, wait, and print the answer.

    For a group, the first answer ends the wait.
    """
    if len(addresses := split_addresses(to)) > 1:
        raise click.UsageError("ask takes one agent or channel. For several: gitbus send --act request")
    with _sending({"to": addresses}, act=act or "request", **options) as [request]:
        if bus := session().home.label():
            output.warn(f"Asked {plain.address(request)} on bus {bus}.")
        answer = complete(session().core.wait_for_answer(request["id"], timeout))
    output.result(answer, plain.render(answer))
    if request["from"] in answer["recipients"]:
        from .receiving import mark_printed

        mark_printed([answer])


def _send(target: Json, wait: str | None, timeout: float | None, **options: Any) -> None:
    with _sending(target, **options) as messages:
        if wait:
            messages = complete(session().core.wait_for_state([message["id"] for message in messages], wait, timeout))
    _report(messages)


@contextmanager
def _sending(target: Json, text: str | None, file: str | None, **options: Any) -> Iterator[list[MessageView]]:
    """Send. If that or the block fails, the caller learns what was stored, or the key that makes a retry safe."""
    is_key_new = options["key"] is None
    key, attach = key_or_new(options.pop("key")), [os.path.abspath(path) for path in options.pop("attach")]
    draft = Draft(**target, **options, body=read_body(text, file), key=key, attach=attach)
    stored: list[MessageView] = []
    try:
        stored = complete(session().core.send([draft], is_key_new))
        for warning in filter(None, map(plain.warning, stored)):
            output.warn(f"gitbus: warning: {warning}")
        yield stored
    except KeyboardInterrupt:
        if not stored:
            raise NotStored("interrupted", "Interrupted, so it may or may not be stored.", key=key) from None
        problem: Error = NeedsAttention("interrupted", "Stored, and the wait was interrupted. Do not resend.")
    except (TimedOut, NeedsAttention) as error:
        problem, stored = error, error.details.get("messages", stored)
    except Error as error:
        if not stored:
            raise
        problem = NeedsAttention(error.code, f"Stored, so do not resend, but the wait failed: {error.message}")
    else:
        return
    if stored:
        session().core.warning = None
        _report(stored)
        problem.details["printed"] = True
    raise problem


def _report(messages: list[MessageView]) -> None:
    where = f" (bus {bus})" if (bus := session().home.label()) else ""
    try:
        output.result(messages, "\n".join(plain.outcome(message) + where for message in messages))
    except NeedsAttention:
        stored = ", ".join(map(plain.short, messages))
        raise NeedsAttention("output_failed", f"Cannot write the output, but {stored} is stored.") from None


def read_body(text: str | None, file: str | None) -> str:
    session()  # a missing bus is reported before stdin is read
    if text is not None and file is not None:
        raise click.UsageError("Give the body as TEXT or with --file, not both.")
    try:
        if text not in (None, "-"):
            return os.fsencode(text).decode()
        if file not in (None, "-"):
            with open(file, "rb") as source:
                return _read_within_limit(source.fileno()).decode()
        if sys.stdin and sys.stdin.isatty():
            output.warn("Type the message, then Ctrl-D.")
        return _read_within_limit(sys.stdin.fileno()).decode() if sys.stdin else ""
    except UnicodeDecodeError as error:
        advice = "Convert it, or send the file with --attach."
        raise Refused("not_utf8", f"The body is not UTF-8 (byte {error.start}). {advice}") from None
    except OSError as error:
        raise Refused("bad_file", f"Cannot read {file or 'stdin'}: {error.strerror}. Check the path.") from None


def _read_within_limit(source: int) -> bytes:
    data, most = bytearray(), None
    while chunk := _read(source):
        data += chunk
        if len(data) >= _SMALL_BODY_BYTES:
            from gitbus.api.roster import PolicyShow

            most = most or session().call(PolicyShow())["max-body"]
            if len(data) > most:
                raise Refused("too_large", f"The body is over {most} bytes (policy max-body). Send it with --attach.")
    return bytes(data)


def _read(source: int) -> bytes:
    while True:
        try:
            return os.read(source, _SMALL_BODY_BYTES)
        except BlockingIOError:  # the parent left it non-blocking, and a pause is not the end
            import select

            select.select([source], [], [])
