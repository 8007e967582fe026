"""pin: a channel's standing knowledge."""

import click

from gitbus import plain
from gitbus.api.knowledge import PinAdd, PinList, PinRemove

from . import output
from .options import command, report_stored, session


@click.group()
def pin() -> None:
    """Pin messages that agents should see in every session.

    A channel's members are shown its pinned messages each time a session starts.

    \b
    Examples:
      gitbus pin add 5f0c1d2e
    """


@command(under=pin, caller="used")
@click.argument("id")
def add(id: str) -> None:
    """Pin a message in the channel that it was sent to.

    \b
    Examples:
      gitbus send dev "Run make test before you push"
      gitbus pin add 5f0c1d2e
    """
    found = session().call(PinAdd(id=id))
    report_stored(found, f"{plain.short(found)} is pinned in {plain.address(found)}.")


@command(under=pin, caller="used")
@click.argument("id")
def remove(id: str) -> None:
    """Unpin a message.

    \b
    Examples:
      gitbus pin remove 5f0c1d2e
    """
    found = session().call(PinRemove(id=id))
    report_stored(found, f"{plain.short(found)} is not pinned.")


@command("list", under=pin, caller="ignored")
@click.argument("channel", required=False)
def list_pins(channel: str | None) -> None:
    """Print the pinned messages of one channel, or of all.

    \b
    Examples:
      gitbus pin list dev
    """
    found = session().call(PinList(channel=channel))
    output.result(found, "\n".join(f"{plain.render(one)}\n  {plain.pinning(one)}" for one in found) or "No pins.")
