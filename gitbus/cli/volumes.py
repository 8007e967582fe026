"""volume: keeping a bus small, by dropping its oldest history."""

import os
import shlex

import click

from gitbus.api.errors import Refused, UsageError
from gitbus.api.volumes import Dropped, DropPreview, VolumeDrop, VolumeList, VolumePreview, VolumeRoll, VolumeView

from . import output
from .options import command, session


@click.group()
def volume() -> None:
    """Keep the bus small, by dropping its oldest mail.

    History is kept in numbered volumes. Start a new one, and later drop the oldest as a whole.

    \b
    Examples:
      gitbus volume roll
      gitbus volume drop 1 --archive volume-1.bundle
    """


@command(name="list", under=volume, caller="ignored")
def list_volumes() -> None:
    """List the volumes, with their sizes.

    \b
    Examples:
      gitbus volume list
    """
    found = session().call(VolumeList())
    rows = [(v["volume"], v["state"], v["messages"], _size(v), v["first_at"], v["last_at"]) for v in found]
    output.table_result(found, ("VOLUME", "STATE", "MESSAGES", "SIZE", "FIRST", "LAST"), rows)


@command(under=volume, caller="ignored")
def roll() -> None:
    """Start a new volume, on an admin machine.

    New mail goes in it. Nothing is removed, and all volumes still read as one history.

    \b
    Examples:
      gitbus volume roll
    """
    found = session().call(VolumeRoll())
    output.result(found, f"New mail goes in volume {found['volume']}. See: gitbus volume list")


@command(under=volume, caller="ignored")
@click.argument("number", type=click.IntRange(1, 10**15))
@click.option("--archive", metavar="FILE", help="First write the volume to this git bundle, and verify it.")
@click.option("--no-archive", is_flag=True, help="Keep no copy.")
@click.option("--force", is_flag=True, help="Drop it even if it is still wanted. The senders are told.")
@click.option("--yes", is_flag=True, help="Do not ask, even on a terminal.")
@click.option("--dry-run", is_flag=True, help="Only show what it would remove, and what blocks it.")
def drop(number: int, archive: str | None, no_archive: bool, force: bool, yes: bool, dry_run: bool) -> None:
    """Delete the oldest volume everywhere, for good.

    It goes from the remote and from every machine. Run this on an admin machine, and again if it is interrupted.

    \b
    Examples:
      gitbus volume drop 1 --dry-run
      gitbus volume drop 1 --archive volume-1.bundle
    """
    if bool(archive) == no_archive and not dry_run:
        raise UsageError("bad_request", "Give either --archive FILE or --no-archive.")
    path = os.path.abspath(os.path.expanduser(archive)) if archive else None
    with output.progress("Syncing"):
        preview = session().call(VolumePreview(volume=number))
    is_kept = preview["volume"]["state"] != "dropped"
    if dry_run:
        return output.result(preview, _described(preview) if is_kept else f"Volume {number} has been dropped.")
    will_ask = is_kept and os.isatty(0) and not yes and (force or not preview["blockers"])
    if is_kept and (will_ask or not output.wants_json()):
        click.echo(_described(preview), err=will_ask)
    copy = f"It is first saved to {path}." if path else "No copy is kept."
    if will_ask and not click.confirm(f"{copy} Drop it from every machine, for good?", err=True):
        raise Refused("declined", "Nothing was dropped.")
    with output.progress(f"Dropping volume {number}"):
        done = session().call(VolumeDrop(volume=number, archive=path, force=force))
    output.result(done, _outcome(done, path))
    output.exit_for_attention_if(done["problem"])


def _described(preview: DropPreview) -> str:
    found = preview["volume"]
    dates = f", from {found['first_at']} to {found['last_at']}" if found["messages"] else ""
    held = f"Branches: {preview['branches']}. Messages: {found['messages']}{dates}."
    lines = [f"Volume {found['volume']} takes {_size(found)}. {held}"]
    for blocker in preview["blockers"]:
        some = ", ".join(id[:12] for id in blocker["ids"]) + (", ..." if blocker["count"] > len(blocker["ids"]) else "")
        lines += [f"{blocker['message']}: {blocker['count']} ({some})", f"  {blocker['remedy']}"]
    return "\n".join(lines)


def _outcome(done: Dropped, archive: str | None) -> str:
    number = done["volume"]["volume"]
    lines = [f"Volume {number} is dropped, and gone from this machine. Each other machine removes it when it syncs."]
    if archive:
        lines.append(f"Its archive is {archive}. To check that: gitbus audit --repo {shlex.quote(archive)}")
    if done["problem"]:
        lines += [
            f"But the remote still has its branches, since it did not delete them: {done['problem']}",
            "Let it delete branches. For a hub, run there: gitbus hub create PATH",
            f"Then: gitbus volume drop {number} --no-archive",
        ]
    return "\n".join(lines)


def _size(found: VolumeView) -> str | None:
    size = found["bytes"]
    return None if size is None else f"{size / 2**20:.1f} MiB" if size >= 2**20 else f"{size / 1024:.0f} KiB"
