"""Commands that change the registry: agents, channels, policy, keys and rights."""

import os
from typing import Any

import click

from gitbus.api import roster
from gitbus.client.core import absolute, split_addresses

from . import output
from .options import Duration, command, session, together


@command()
@click.argument("name", required=False)
@click.option("--runtime", metavar="R", help="Its agent CLI. For the names: gitbus runtimes")
@click.option("--human/--no-human", default=None, help="A person: gets held mail, and can release it.")
@click.option(
    "--dir", "directory", metavar="D", help="Commands run in D act as this agent. With --runtime, the default is here."
)
@click.option("--notify-command", metavar="CMD", help="Run this when it has mail. '' removes it.")
@click.option(
    "--wake", metavar="HOW", help="auto (as its runtime does), terminal, tmux, kitty, desktop, none, or an adapter."
)
@click.option("--pane", metavar="TARGET", help="For --wake tmux or kitty. Default: the pane that its session runs in.")
@click.option("--mailbox", metavar="DIR", help="Also send and receive its mail as files in DIR. '' removes it.")
@click.option("--launch-command", metavar="CMD", help="What `gitbus start` runs for it. '' removes it.")
@click.option("--budget", metavar="USD", help="Stop waking it once it has cost this in a UTC day. none removes it.")
def join(name: str | None, directory: str | None, mailbox: str | None, pane: str | None, **options: Any) -> None:
    """Add an agent or a human on this machine, or change its settings.

    With no NAME, it is this session's or this directory's agent, or a new one named after the directory.

    \b
    Examples:
      gitbus join alice
      gitbus join bob --runtime codex --budget 20
      gitbus join dana --human
    """
    where = _pane_settings(pane, options["wake"]) if pane else None
    request = roster.Join(name=name, directory=absolute(directory), mailbox=absolute(mailbox), pane=where, **options)
    agent = session().call(request)
    next_step = f"gitbus send TO TEXT --as {agent['name']}"
    text = f"Joined as {agent['name']}@{agent['machine']}. Next: {next_step}"
    if options["runtime"] and directory is None and agent["dir"]:  # which its user may not expect
        text += (
            f"\nCommands in {agent['dir']} act as {agent['name']}, unless they have --as. To change that, give --dir."
        )
    output.result(agent, text)


def _pane_settings(pane: str, adapter: str | None) -> dict[str, str]:
    from gitbus_notify import terminal  # slow to import

    return {"pane": pane, "socket": terminal.kind_of(adapter).socket_in(os.environ)}


@click.group()
def channel() -> None:
    """Create and change channels, which are named groups of agents.

    Mail to a channel goes to each member's inbox.

    \b
    Examples:
      gitbus channel create dev alice bob
      gitbus send dev "main is green"
    """


_channel_and_members = together(
    click.argument("name"), click.argument("members", metavar="MEMBER...", nargs=-1, required=True)
)


@command("create", under=channel, caller="ignored")
@_channel_and_members
def channel_create(name: str, members: tuple[str, ...]) -> None:
    """Create a channel with these members.

    \b
    Examples:
      gitbus channel create dev alice bob
    """
    _change_channel(roster.ChannelCreate, name, members)


@command("add", under=channel, caller="ignored")
@_channel_and_members
def channel_add(name: str, members: tuple[str, ...]) -> None:
    """Add members to a channel.

    Its earlier mail does not go to their inboxes. They can read that with `gitbus log`.

    \b
    Examples:
      gitbus channel add dev carol
    """
    _change_channel(roster.ChannelAdd, name, members)


@command("remove", under=channel, caller="ignored")
@_channel_and_members
def channel_remove(name: str, members: tuple[str, ...]) -> None:
    """Remove members from a channel.

    \b
    Examples:
      gitbus channel remove dev carol
    """
    _change_channel(roster.ChannelRemove, name, members)


def _change_channel(kind: type[roster.ChannelChange], name: str, members: tuple[str, ...]) -> None:
    changed = session().call(kind(name=name, members=split_addresses(",".join(members))))
    output.result(changed, f"#{changed['name']}: {', '.join(changed['members']) or 'no members'}")


@command("list", under=channel, caller="ignored")
def channel_list() -> None:
    """List channels and their members.

    \b
    Examples:
      gitbus channel list
    """
    channels = session().call(roster.ChannelList())
    output.result(channels, output.table((f"#{c['name']}", ", ".join(c["members"]) or None) for c in channels))


@click.group()
def policy() -> None:
    """Show or change the settings that the whole bus shares.

    \b
    Examples:
      gitbus policy show
    """


@command("show", under=policy, caller="ignored")
def policy_show() -> None:
    """Print each setting and its value.

    \b
    Examples:
      gitbus policy show
    """
    values = session().call(roster.PolicyShow())
    output.result(values, output.table(values.items()))


@command("set", under=policy, caller="ignored")
@click.argument("key")
@click.argument("value")
def policy_set(key: str, value: str) -> None:
    """Change one setting, on an admin machine.

    `gitbus policy show` lists the keys. Sizes may end in KiB or MiB.

    \b
    Examples:
      gitbus policy set max-body 4MiB
      gitbus policy set encryption on
    """
    values = session().call(roster.PolicySet(key=key, value=value))
    output.result(values, output.table(values.items()))


@click.group()
def key() -> None:
    """Replace signing keys.

    \b
    Examples:
      gitbus key rotate alice
    """


@command("rotate", under=key)
@click.argument("name")
@click.option("--machine", is_flag=True, help="NAME is the machine, where an agent has the same name.")
def key_rotate(name: str, machine: bool) -> None:
    """Give this machine or one of its agents a new key.

    Mail that the old key signed stays valid.

    \b
    Examples:
      gitbus key rotate alice
    """
    rotated = session().call(roster.KeyRotate(name=name, machine=machine))
    output.result(rotated, f"{rotated['name']} now signs with {rotated['public']}")


@command()
@click.argument("names", metavar="AGENT...", nargs=-1, required=True)
def retire(names: tuple[str, ...]) -> None:
    """Remove agents from the bus.

    Their mail stays in the history, and their names become free.

    \b
    Examples:
      gitbus retire bob carol
    """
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

    Use it after removing worktrees. Humans stay, and so does an agent that is running.

    \b
    Examples:
      gitbus prune --dry-run
      gitbus prune --idle 7d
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
    """Remove a machine from the bus, with its agents and invites.

    What it has synced stays valid. Anything else that it signs is quarantined: kept, but not delivered.

    \b
    Examples:
      gitbus revoke old-laptop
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

    \b
    Examples:
      gitbus move bob server
    """
    moved = session().call(roster.Move(name=name, machine=machine))
    next_step = f"Set up its waking there: gitbus join {moved['name']}"
    carried = "".join(f", with {_waiting(agent)}" for agent in moved["waiting"])
    output.result(moved, f"{moved['name']} is on {moved['machine']}{carried}. {next_step}")


@click.group()
def admin() -> None:
    """Grant or remove a machine's admin rights.

    \b
    Examples:
      gitbus admin add server
    """


@command("add", under=admin)
@click.argument("machine")
def admin_add(machine: str) -> None:
    """Make a machine an admin.

    An admin can change the policy, and any machine, agent or channel. Run this on a machine that is one already.

    \b
    Examples:
      gitbus admin add server
    """
    _set_admin(machine, grant=True)


@command("remove", under=admin)
@click.argument("machine")
def admin_remove(machine: str) -> None:
    """Make a machine an ordinary member, and end its invites.

    \b
    Examples:
      gitbus admin remove server
    """
    _set_admin(machine, grant=False)


def _set_admin(machine: str, grant: bool) -> None:
    changed = session().call(roster.Admin(machine=machine, grant=grant))
    said = f"{changed['name']} is {'an' if grant else 'not an'} admin."
    output.result(changed, "\n".join([said, *_warning(changed)]))
