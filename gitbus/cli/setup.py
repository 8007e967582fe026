"""init, upgrade, hub, remote, invite and connect."""

import os
import shlex
from typing import Any

import click

from gitbus.api.errors import NeedsAttention, Refused
from gitbus.api.health import Sync
from gitbus.api.operation import Request
from gitbus.api.roster import Invite, InviteList, InviteRevoke, PolicyShow, RemoteSet, Upgrade
from gitbus.client.core import split_addresses
from gitbus.home import Home, path_of_bus

from . import output
from .options import Duration, command, ignored_as_option, json_option, session
from .overview import rights

_machine_option = click.option("--machine", metavar="NAME", help="This machine's name. Default: its host name.")
_prefix_option = click.option(
    "--prefix", default="", metavar="P", help="Keep the bus's branches under P/ on the remote."
)


@command()
@_machine_option
@click.option("--remote", metavar="URL", help="A hub or an empty git repository.")
@_prefix_option
@click.option("--encrypt", is_flag=True, help="Seal all mail, so that the host cannot read it.")
@click.option("--format", type=click.IntRange(1, 2), default=2, metavar="N", help="Use 1 for older gitbus. Default: 2.")
def init(machine: str | None, remote: str | None, prefix: str, encrypt: bool, format: int) -> None:
    """Create a bus, with this machine as its admin.

    In a project, `gitbus setup` does this and the rest of the set-up too.

    \b
    Examples:
      gitbus init
      gitbus init --remote server:/srv/bus.git --encrypt
    """
    from gitbus.roster import setup

    made = setup.init(Home(), machine, remote, prefix, format, encrypt)
    text = f"Created bus {made['bus'][:12]} in {made['home']}, as {made['machine']}. Next: gitbus join NAME"
    if format > 1:
        when = "Make" if remote else "Once it has a remote, make"
        text += f"\n{when} a recovery key, in case this machine is lost: gitbus invite --admin"
    output.result(made, text)


@command()
@click.option("--force", is_flag=True, help="Go ahead even if some machines will stop until they are updated.")
def upgrade(force: bool) -> None:
    """Move the bus to the newest format, on an admin machine.

    That allows sealed mail, limited invites, a recovery key and redaction. It cannot be undone.

    \b
    Examples:
      gitbus upgrade
    """
    done = session().call(Upgrade(force=force))
    lines = [f"The bus {'now has' if done['upgraded'] else 'already has'} format {done['format']}."]
    if done["stopped"]:
        lines.append(
            f"Until gitbus is updated there, these keep their mail but do not sync: {', '.join(done['stopped'])}."
        )
    output.result(done, "\n".join(lines))


@click.group()
def hub() -> None:
    """Make a repository for machines to sync through.

    Any git remote works. A hub is one with hooks that tell the other machines about new mail at once.

    \b
    Examples:
      gitbus hub create /srv/bus.git
    """


@command("create", under=hub)
@click.argument("path")
def hub_create(path: str) -> None:
    """Create a hub: a bare git repository with gitbus's hooks.

    Run it on a server that every machine can reach. On an existing hub, it renews the hooks.

    \b
    Examples:
      gitbus hub create /srv/bus.git
    """
    from gitbus.sync.transport import hub

    try:
        os.makedirs(os.path.expanduser(path), exist_ok=True)
        made = hub.create(path)
    except OSError as error:
        raise Refused("bad_path", f"Cannot create a hub at {path}: {error}. Choose another path.") from None
    text = f"Hub ready at {made}. Use it with: gitbus init --remote URL, or gitbus remote set URL"
    output.result({"path": made}, text)


@click.group()
def remote() -> None:
    """Choose the git remote that this machine syncs with.

    \b
    Examples:
      gitbus remote set server:/srv/bus.git
    """


@command("set", under=remote)
@click.argument("url")
@_prefix_option
def remote_set(url: str, prefix: str) -> None:
    """Set or change the remote, and push the bus to it.

    \b
    Examples:
      gitbus remote set server:/srv/bus.git
      gitbus remote set git@example.com:team/app.git --prefix gitbus
    """
    attached = session().call(RemoteSet(url=url, prefix=prefix))
    text = f"Synced with {attached['remote']}. Set it on any other machines too, or add one with: gitbus invite"
    output.result(attached, text)


@click.group(invoke_without_command=True)
@click.option("--uses", type=click.IntRange(1, 10**9), default=1, metavar="N", help="Machines it admits. Default: 1.")
@click.option(
    "--expires",
    type=Duration(zero_allowed=False, never_allowed=True),
    metavar="D",
    help="Such as 30m or 7d. Default: never.",
)
@click.option("--remote", metavar="URL", help="The remote as other machines reach it, if that differs.")
@click.option("--name", metavar="NAME", help="A worker accepts tasks from its machines as invite:NAME.")
@click.option("--limited", is_flag=True, help="For CI: no humans, no changes to channels, no others' sealed mail.")
@click.option("--to", metavar="NAME", multiple=True, help="Limited, and sends only to this address. May be repeated.")
@click.option("--admin", is_flag=True, help="Admit one admin machine. Kept offline, this is the recovery key.")
@ignored_as_option
@json_option
def invite(expires: float | None, remote: str | None, to: tuple[str, ...], **terms: Any) -> None:
    """Print a token that admits another machine.

    The bus needs a remote first. Keep the token secret, and give it to `gitbus connect` on the other machine.

    \b
    Examples:
      gitbus invite --expires 1d
      gitbus invite --name ci --to builds --uses 1000 --expires 90d
    """
    if click.get_current_context().invoked_subcommand is None:
        if not all(map(split_addresses, to)):  # an empty variable in a script must not lift the limit
            raise click.UsageError("--to needs the name of an agent or a channel.")
        made = session().call(Invite(expires_in=expires, url=remote, to=split_addresses(",".join(to)), **terms))
        output.result(made, made["token"])
        if os.isatty(2):
            where = (
                "Keep it offline. To recover, on a new machine"
                if made["admin"]
                else "Keep it secret. On the other machine"
            )
            output.warn(f"This is {made['id']}. {where}: gitbus connect TOKEN")


@command("list", under=invite)
def invite_list() -> None:
    """List the invites that have uses left.

    \b
    Examples:
      gitbus invite list
    """
    invites = session().call(InviteList())
    rows = [(i["id"], i["by"], i["uses_left"], i["expires"], rights(i), ", ".join(i["to"]) or None) for i in invites]
    output.table_result(invites, ("INVITE", "BY", "USES LEFT", "EXPIRES", "RIGHTS", "ONLY TO"), rows, "No invites.")


@command("revoke", under=invite)
@click.argument("id", metavar="ID_NAME_OR_TOKEN")
def invite_revoke(id: str) -> None:
    """End an invite. Machines that it has admitted stay.

    \b
    Examples:
      gitbus invite revoke ci
    """
    revoked = session().call(InviteRevoke(id=id))
    output.result(revoked, f"Revoked {revoked['id']}.")


@command()
@click.argument("token")
@click.option("--bus", metavar="NAME", help="Keep it under this name, beside this machine's other buses.")
@_machine_option
@click.option("--remote", metavar="URL", help="Reach the remote this way instead, for example with credentials.")
@click.option("--ephemeral", is_flag=True, help="For CI: the machine expires, and is then retired by itself.")
@click.option(
    "--ttl", type=Duration(zero_allowed=False), metavar="D", help="An ephemeral machine's life. Default: 12h."
)
def connect(
    token: str, bus: str | None, machine: str | None, remote: str | None, ephemeral: bool, ttl: float | None
) -> None:
    """Add this machine to a bus, with a token from `gitbus invite`.

    With - as TOKEN it is read from stdin, which keeps it out of the process list.

    \b
    Examples:
      gitbus connect - < invite.txt
      gitbus connect "$TOKEN" --bus shop --machine laptop
    """
    from gitbus.format.token import MAX_CHARACTERS
    from gitbus.roster import setup

    if ttl and not ephemeral:
        raise click.UsageError("--ttl needs --ephemeral.")
    chosen_home = os.environ.get("GITBUS_HOME")
    if bus is not None:
        os.environ["GITBUS_HOME"] = path_of_bus(bus)
    if token == "-":
        with open(0, "rb", closefd=False) as stdin:
            token = stdin.read(MAX_CHARACTERS).decode(errors="replace")
    with output.progress("Joining the bus"):
        joined = setup.connect(Home(), token, machine, remote, (ttl or setup.EPHEMERAL_LIFE_S) if ephemeral else None)
    joined["indexing"] &= not session().core.connection.no_daemon
    starts_the_committer: Request[object] = PolicyShow() if joined["indexing"] else Sync()
    try:
        with output.progress("Fetching and verifying its history"):
            session().call(starts_the_committer)
    except NeedsAttention as problem:
        if problem.code == "revoked":
            raise Refused(problem.code, problem.message) from None
        output.warn(f"gitbus: warning: {problem.message}")
    # A bare command would act on another bus than a named one, and GITBUS_HOME outranks GITBUS_BUS.
    variable = f"GITBUS_HOME={shlex.quote(Home().path)}" if chosen_home else f"GITBUS_BUS={Home().name}"
    on_it = "" if bus is None else f"{variable} "
    if joined["indexing"]:
        session().core.warning = None
        output.warn(f"Old mail is still being verified, and you can send meanwhile. To wait for it: {on_it}gitbus sync")
    next_step = f"Next, in a checkout: gitbus setup --bus {Home().name}"
    if bus is None:
        next_step = "Next, in a checkout: gitbus setup\nOr add an agent by hand: gitbus join NAME"
    if joined["recovered"]:
        next_step = (
            f"It is an admin, and the invite is used up. {next_step}\n"
            f"To end a lost machine and free its names: {on_it}gitbus revoke MACHINE\n"
            f"To make a new recovery key: {on_it}gitbus invite --admin"
        )
    output.result(joined, f"Connected to bus {joined['bus'][:12]} as {joined['machine']}. {next_step}")
