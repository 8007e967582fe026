"""send, reply and ask."""

from __future__ import annotations

import os
import sys

from gitbus import plain
from gitbus.api.errors import Error, NeedsAttention, NotStored, Refused, TimedOut
from gitbus.api.everyday import STATES, Draft
from gitbus.client.blocking import complete
from gitbus.client.core import key_or_new, split_addresses

from . import output
from .invocation import session
from .parameters import PRIVATE, Argument, Option, declare

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gitbus.api.protocol import Json
    from gitbus.api.views import MessageView

# Anything shorter is sent without first asking for the limit.
_SMALL_BODY_BYTES = 64 * 1024


_MESSAGE = (
    Argument("text", required=False),
    Option("--file", "FILE", instead_of="text", help="Read the body from a file."),
    Option("--subject", "TEXT", help="Default: the body's first line."),
    Option("--act", "ACT", help="request, query, propose, agree, refuse, inform or done."),
    Option("--key", "KEY", help="Sending again with the same key stores nothing new."),
    Option("--attach", "FILE", many=True, help="Attach a file. May be repeated."),
    Option("--urgent", help="Put it first in the inbox."),
    Option("--needs-human", help="Hold it until a human releases it."),
    PRIVATE,
    Option("--allow-secret", help="Send it even if it seems to hold a credential."),
    Option("--timeout", "S", duration=True, help="Stop waiting after this long (exit 5)."),
)
_WAIT = Option("--wait", choices=(*STATES, "notified"), help="Return only at this state.")


@declare(Argument("to"), _WAIT, *_MESSAGE)
def send(to: str, **options: Any) -> None:
    """Send mail to agents or channels.

    TO is a name or a comma list of names. With no TEXT, or with -, the body is read from stdin.

    \b
    Examples:
      gitbus send bob "The tests pass on main."
      git diff | gitbus send bob --subject "Please review" --act request
    """
    _send_and_report({"to": split_addresses(to)}, **options)


@declare(Argument("id"), _WAIT, *_MESSAGE)
def reply(id: str, **options: Any) -> None:
    """Reply in the same thread, to the sender or the group.

    \b
    Examples:
      gitbus reply 3f2a9c1b7d04 "Fixed, and pushed." --act done
    """
    _send_and_report({"reply_to": id}, **options)


@declare(Argument("to"), *_MESSAGE)
def ask(to: str, timeout: float | None, act: str | None, **options: Any) -> None:
    """Send a request, wait, and print the answer.

    For a group, the first answer ends the wait.

    \b
    Examples:
      gitbus ask bob "Which port does the API use?" --timeout 5m
    """
    if len(addresses := split_addresses(to)) > 1:
        raise _usage_error("ask takes one agent or channel. For several, use send with --act request.")

    def with_answer(stored: list[MessageView]) -> list[MessageView]:
        [request] = stored
        if request["channel"] == f"inbox/{request['from']}":
            output.warn(
                f"gitbus: warning: you act as {request['from']} here, so you asked yourself. See: gitbus whoami"
            )
        if bus := session().home.label():
            output.warn(f"Asked {plain.address(request)} on bus {bus}.")
        return [request, complete(session().core.wait_for_answer(request["id"], timeout))]

    request, answer = _send({"to": addresses}, with_answer, act=act or "request", **options)
    output.result(answer, plain.render(answer))
    if request["from"] in answer["recipients"]:
        from .receiving import mark_printed

        mark_printed([answer])


def _send_and_report(target: Json, wait: str | None, timeout: float | None, **options: Any) -> None:
    def at_state(stored: list[MessageView]) -> list[MessageView]:
        ids = [message["id"] for message in stored]
        return complete(session().core.wait_for_state(ids, wait, timeout)) if wait else stored

    _report(_send(target, at_state, **options))


def _send(
    target: Json,
    then: Callable[[list[MessageView]], list[MessageView]],
    text: str | None,
    file: str | None,
    **options: Any,
) -> list[MessageView]:
    """Send, and return what `then` makes of the stored messages.

    If either fails, the caller learns what was stored, or the key that makes a retry safe.
    """
    is_key_new = options["key"] is None
    key, attach = key_or_new(options.pop("key")), [os.path.abspath(path) for path in options.pop("attach")]
    draft = Draft(**target, **options, body=read_body(text, file), key=key, attach=attach)
    stored: list[MessageView] = []
    try:
        stored = complete(session().core.send([draft], is_key_new))
        for warning in filter(None, map(plain.warning, stored)):
            output.warn(f"gitbus: warning: {warning}")
        return then(stored)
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
    if stored:
        session().core.warning = None
        _report(stored)
        problem.details["printed"] = True
    raise problem


def _usage_error(message: str) -> Exception:
    import click  # the quick way leaves such a command line to click, so it is loaded already

    return click.UsageError(message)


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
        raise _usage_error("Give the body as TEXT or with --file, not both.")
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
        advice = "Convert it, or send a short text with --attach FILE."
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
                raise Refused(
                    "too_large",
                    f"The body is over {most} bytes (policy max-body). Send a short text with --attach FILE.",
                )
    return bytes(data)


def _read(source: int) -> bytes:
    while True:
        try:
            return os.read(source, _SMALL_BODY_BYTES)
        except BlockingIOError:  # the parent left it non-blocking, and a pause is not the end
            import select

            select.select([source], [], [])
