"""release, renotify, withdraw and redact: stepping in on mail that is already stored."""

import click

from gitbus import plain
from gitbus.api.mail import Redact, Release, Withdraw
from gitbus.api.waking import Renotify

from . import output
from .options import command, report_stored, session


@command(caller="used")
@click.argument("id")
def release(id: str) -> None:
    """Deliver a message that is held for a human's approval.

    Only a human can. Held mail is listed in each human's inbox.

    \b
    Examples:
      gitbus release 5f0c1d2e --as dana
    """
    message = session().call(Release(id=id))
    output.result(message, plain.outcome(message))


@command(caller="ignored")
@click.argument("name", metavar="[AGENT]", required=False)
def renotify(name: str | None) -> None:
    """Wake this machine's agents again for their unread mail.

    With no AGENT, it wakes each one that has some.

    \b
    Examples:
      gitbus renotify bob
    """
    wakes = session().call(Renotify(name=name))
    lines = [
        f"{w['agent']}: {w['unread']} unread, " + (f"not woken: {w['error']}" if w["error"] else "woken") for w in wakes
    ]
    output.result(wakes, "\n".join(lines) or "Nobody has unread mail and a way to be woken.")
    output.exit_for_attention_if(any(wake["error"] for wake in wakes))


@command(caller="used")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
def withdraw(ids: tuple[str, ...]) -> None:
    """Take back mail that has never left this machine.

    Once a message has synced, use `gitbus redact` to hide its text.

    \b
    Examples:
      gitbus withdraw 5f0c1d2e --as alice
    """
    withdrawn = session().call(Withdraw(ids=list(ids)))
    output.result({"withdrawn": withdrawn}, f"Withdrew {', '.join(commit[:12] for commit in withdrawn)}.")


@command(caller="used")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--reason", metavar="TEXT", help="Shown in place of the text.")
def redact(ids: tuple[str, ...], reason: str | None) -> None:
    """Hide messages' text from every view, on every machine.

    The sender, a human or an admin machine can do this. The bytes stay in git until their volume is dropped, so change
    any secret that they hold.

    \b
    Examples:
      gitbus redact 5f0c1d2e --reason "It held a password" --as alice
    """
    redacted = session().call(Redact(ids=list(ids), reason=reason or ""))
    lines = [f"{plain.short(m)} to {plain.address(m)}: redacted by {m['redacted']}" for m in redacted]
    stays = "The bytes stay in git, for anyone who can read the repository, until their volume is dropped."
    report_stored(redacted, "\n".join([*lines, f"{stays} If they hold a secret, change it."]))
