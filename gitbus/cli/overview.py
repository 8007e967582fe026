"""whoami, agents and machines."""

import click

from . import output
from .options import as_option, ignored_as_option, json_option, session


@click.command()
@as_option
@json_option
def whoami() -> None:
    """Print the agent that commands here act as."""
    me = session().call("whoami")
    output.result(me, f"{me['name']}@{me['machine']}, {me['unread']} unread, on bus {me['bus'][:12]} in {me['home']}")


@click.command()
@ignored_as_option
@json_option
def agents() -> None:
    """List the agents on every machine."""
    roster = session().call("agents")
    rows = [(a["name"], a["machine"], "human" if a["human"] else a["runtime"], a["unread"]) for a in roster]
    heading = ("AGENT", "MACHINE", "RUNTIME", "UNREAD")
    output.table_result(roster, heading, rows, "No agents yet. Run: gitbus join NAME")


@click.command()
@ignored_as_option
@json_option
def machines() -> None:
    """List the machines and their rights."""
    found = session().call("machines")
    rows = [
        (m["name"], "admin" if m["admin"] else "member", m["expires"], ", ".join(m["agents"]) or None) for m in found
    ]
    output.table_result(found, ("MACHINE", "RIGHTS", "EXPIRES", "AGENTS"), rows)
