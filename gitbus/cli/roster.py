"""Commands that change the registry: agents, channels, policy, keys and rights."""

import os
from typing import Any

import click

from gitbus.api import roster
from gitbus.client.core import absolute, split_addresses

from . import output
from .options import Duration, command, session


@command()
@click.argument("name", required=False)
@click.option("--runtime", metavar="R", help="What runs it. For the names: gitbus runtimes")
@click.option("--human/--no-human", default=None, help="A person: gets held mail, and can release it.")
@click.option("--dir", "directory", metavar="D", help="Commands run in D act as this agent. With --runtime: here.")
@click.option("--notify-command", metavar="CMD", help="Run this when it has mail. '' removes it.")
@click.option(
    "--wake", metavar="HOW", help="auto (as its runtime does), terminal, tmux, kitty, desktop, none, or an adapter."
)
@click.option("--pane", metavar="TARGET", help="For --wake tmux or kitty. Default: the pane that its session runs in.")
@click.option("--mailbox", metavar="DIR", help="Also send and receive its mail as files in DIR. '' removes it.")
@click.option("--launch-command", metavar="CMD", help="What `gitbus start` runs for it. '' removes it.")
@click.option("--budget", metavar="USD", help="Stop waking it once it has cost this in a UTC day. none removes it.")
def join(name: str | None, directory: str | None, mailbox: str | None, pane: str | None, **options: Any) -> None:
    """Register an agent on this machine, or update it.

    With no name, it is this session's or this directory's agent, or a new one named after the directory.
    """
    where = _pane_settings(pane, options["wake"]) if pane else None
    request = roster.Join(name=name, directory=absolute(directory), mailbox=absolute(mailbox), pane=where, **options)
    agent = session().call(request)
    next_step = f"gitbus send TO TEXT --as {agent['name']}"
    output.result(agent, f"Joined as {agent['name']}@{agent['machine']}. Next: {next_step}")


def _pane_settings(pane: str, adapter: str | None) -> dict[str, str]:
    from gitbus_notify import terminal  # slow to import

    return {"pane": pane, "socket": terminal.kind_of(adapter).socket_in(os.environ)}


@click.group()
def channel() -> None:
    """Create and change group channels."""


def _membership_command(verb: str, kind: type[roster.ChannelChange], help: str) -> None:
    @command(verb, under=channel, caller="ignored", help=help)
    @click.argument("name")
    @click.argument("members", metavar="MEMBER...", nargs=-1, required=True)
    def change(name: str, members: tuple[str, ...]) -> None:
        changed = session().call(kind(name=name, members=split_addresses(",".join(members))))
        output.result(changed, f"#{changed['name']}: {', '.join(changed['members']) or 'no members'}")


_membership_command("create", roster.ChannelCreate, "Create a channel.")
_membership_command("add", roster.ChannelAdd, "Add members. They find earlier mail in log, not in their inboxes.")
_membership_command("remove", roster.ChannelRemove, "Remove members.")


@command("list", under=channel, caller="ignored")
def channel_list() -> None:
    """List channels and their members."""
    channels = session().call(roster.ChannelList())
    output.result(channels, output.table((f"#{c['name']}", ", ".join(c["members"]) or None) for c in channels))


@click.group()
def policy() -> None:
    """Show or change the limits and the encryption that the whole bus shares."""


@command("show", under=policy, caller="ignored")
def policy_show() -> None:
    """Print the policy."""
    values = session().call(roster.PolicyShow())
    output.result(values, output.table(values.items()))


@command("set", under=policy, caller="ignored")
@click.argument("key")
@click.argument("value")
def policy_set(key: str, value: str) -> None:
    """Change one value, on an admin machine. Sizes may end in KiB or MiB."""
    values = session().call(roster.PolicySet(key=key, value=value))
    output.result(values, output.table(values.items()))


@click.group()
def key() -> None:
    """Replace signing keys."""


@command("rotate", under=key)
@click.argument("name")
@click.option("--machine", is_flag=True, help="NAME is the machine, where an agent has the same name.")
def key_rotate(name: str, machine: bool) -> None:
    """Give this machine or one of its agents a new key. Old mail stays valid."""
    rotated = session().call(roster.KeyRotate(name=name, machine=machine))
    output.result(rotated, f"{rotated['name']} now signs with {rotated['public']}")


@command()
@click.argument("names", metavar="AGENT...", nargs=-1, required=True)
def retire(names: tuple[str, ...]) -> None:
    """End agents. Their mail stays, and their names become free."""
    retired = session().call(roster.Retire(name=names[0], others=names[1:]))
    output.result(retired, "\n".join([*(f"{name} is retired." for name in retired["names"]), *_stranded(retired)]))


def _stranded(departed: roster.Departed) -> list[str]:
    lines = [f"{agent['name']} leaves {_waiting(agent)}." for agent in departed["waiting"]]
    if any(agent["unread"] for agent in departed["waiting"]):
        lines.append("The sender of a message that nobody else can read is told that it is undeliverable.")
    return lines


def _warning(result: roster.Warned) -> list[str]:
    return [result["warning"]] if "warning" in result else []


def _waiting(agent: roster.Waiting) -> str:
    counts = {"unread message": agent["unread"], "open request": agent["open_requests"]}
    return " and ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count)


@command()
@click.option("--idle", type=Duration(), metavar="D", help="Also those that have been stopped for D, such as 12h.")
@click.option("--dry-run", is_flag=True, help="Only list them.")
def prune(idle: float | None, dry_run: bool) -> None:
    """Retire this machine's agents whose directory is gone.

    People stay, and so does an agent that is running.
    """
    pruned = session().call(roster.Prune(idle_s=idle, dry_run=dry_run))
    lines = [
        f"{'Would retire' if dry_run else 'Retired'} {agent['name']}: {agent['reason']}."
        + (f" Unread: {agent['unread']}." if agent["unread"] else "")
        for agent in pruned
    ]
    output.result(pruned, "\n".join(lines) or "No agent to retire.")


@command()
@click.argument("machine")
def revoke(machine: str) -> None:
    """End a machine, with its agents and invites.

    What it has synced stays valid. Anything else that it signs is quarantined.
    """
    revoked = session().call(roster.Revoke(machine=machine))
    said = f"{revoked['name']} is revoked. It can read the bus until you end its access to the remote."
    output.result(revoked, "\n".join([said, *_stranded(revoked), *_warning(revoked)]))


@command()
@click.argument("name", metavar="AGENT")
@click.argument("machine")
def move(name: str, machine: str) -> None:
    """Move an agent, with its unread mail, to another machine.

    Run it where the agent is now, so that its unsynced mail is pushed first, or else on an admin machine.
    """
    moved = session().call(roster.Move(name=name, machine=machine))
    next_step = f"Set up its waking there: gitbus join {moved['name']}"
    carried = "".join(f", with {_waiting(agent)}" for agent in moved["waiting"])
    output.result(moved, f"{moved['name']} is on {moved['machine']}{carried}. {next_step}")


@click.group()
def admin() -> None:
    """Grant or remove a machine's admin rights."""


def _admin_command(verb: str, grant: bool, help: str) -> None:
    @command(verb, under=admin, help=help)
    @click.argument("machine")
    def change(machine: str) -> None:
        changed = session().call(roster.Admin(machine=machine, grant=grant))
        said = f"{changed['name']} is {'an' if grant else 'not an'} admin."
        output.result(changed, "\n".join([said, *_warning(changed)]))


_admin_command("add", True, "Let a machine change anything in the registry.")
_admin_command("remove", False, "Make a machine an ordinary member, and end its invites.")
