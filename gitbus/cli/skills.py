"""skill: sharing a skill's folder, and installing a shared one."""

import base64
import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import cast

import click

from gitbus import plain, projects
from gitbus.api import knowledge as api
from gitbus.api.errors import Refused
from gitbus.client.skills import share_request
from gitbus.format.skill import File, unpack
from gitbus.install import skills

from . import output
from .options import command, report_stored, session

_author_option = click.option("--from", "author", metavar="NAME", help="Whose, if several have shared that name.")
_runtime_option = click.option("--runtime", metavar="R", multiple=True, help="May be repeated. Default: all here.")


@click.group()
def skill() -> None:
    """Share skills between agents, and install them for any agent CLI.

    A skill is a folder of instructions, with a SKILL.md.

    \b
    Examples:
      gitbus skill list
    """


@command(under=skill, caller="used")
@click.argument("directory", metavar="DIR", type=Path)
@click.option("--to", metavar="CHANNEL", required=True, help="Such as all.")
@click.option("--allow-secret", is_flag=True, help="Send it even if it seems to hold a credential.")
def share(directory: Path, to: str, allow_secret: bool) -> None:
    """Send a skill's folder to a channel.

    The folder must have a SKILL.md. Sharing it again makes a new version.

    \b
    Examples:
      gitbus skill share .claude/skills/release-notes --to all
    """
    found = session().call(share_request(directory, to).replace(allow_secret=allow_secret))
    report_stored(found, f"{_heading(found)}. A human can run: gitbus skill install {found['name']} --as HUMAN")


@command("list", under=skill, caller="ignored")
def list_skills() -> None:
    """List the shared skills, each in its latest version.

    \b
    Examples:
      gitbus skill list
    """
    found = session().call(api.SkillList())
    rows = [(s["name"], s["author"], s["runtime"], s["id"][:12], s["shared_at"], s["description"][:60]) for s in found]
    heading = ("SKILL", "AUTHOR", "RUNTIME", "ID", "SHARED", "DESCRIPTION")
    output.table_result(found, heading, rows, "No skills are shared. See: gitbus skill share --help")


@command(under=skill, caller="ignored")
@click.argument("name")
@_author_option
def show(name: str, author: str | None) -> None:
    """Print a shared skill's files. NAME may be the id of one version.

    \b
    Examples:
      gitbus skill show release-notes
    """
    found, files = _fetch(name, author)
    listed = [
        {"path": p, "size": len(f.data), "executable": f.is_executable, "text": _text(p, f)} for p, f in files.items()
    ]
    output.result({**found, "files": listed}, f"{_heading(found)}\n{_changes({}, files)}")


@command(under=skill, caller="used")
@click.argument("name")
@_author_option
@_runtime_option
@click.option("--project", is_flag=True, help="For this checkout only. Default: for the user.")
@click.option("--yes", is_flag=True, help="Show the files, but do not ask.")
def install(name: str, author: str | None, runtime: tuple[str, ...], project: bool, yes: bool) -> None:
    """Install or update a shared skill, as a human.

    It first shows the skill's files, or what has changed in them, and asks.

    \b
    Examples:
      gitbus skill install release-notes --runtime codex
    """
    session().call(api.SkillInstaller())
    found, files = _fetch(name, author)
    places = skills.targets(found["name"], list(runtime), "project" if project else "user", _project())
    outdated = [place for place in places if place.installed != files]
    tell = output.warn if output.wants_json() else output.say
    previews: dict[str, list[str]] = {}
    for place in outdated:
        earlier = f", in place of {place.author}'s" if place.author else ""
        previews.setdefault(_changes(place.installed or {}, files), []).append(f"{place.path}{earlier}")
    for preview, paths in previews.items():
        tell(f"{_heading(found)}\n{preview}\nIt goes in: {'; '.join(paths)}")
    if outdated and not yes and not _agrees():
        raise Refused("not_confirmed", "Nothing was written. To install what is shown above, answer y, or add --yes.")
    for place in outdated:
        skills.install(place, found, files)
    said = [
        f"{'Installed' if place in outdated else 'Up to date'} for {place.runtime}: {place.path}" for place in places
    ]
    output.result({**found, "paths": [str(place.path) for place in places], "changed": bool(outdated)}, "\n".join(said))


@command(under=skill, caller="used")
@click.argument("name")
@_runtime_option
def remove(name: str, runtime: tuple[str, ...]) -> None:
    """Uninstall a skill, as a human. It stays shared.

    \b
    Examples:
      gitbus skill remove release-notes
    """
    session().call(api.SkillInstaller())
    if not (places := skills.installed(name.strip().lower(), list(runtime), _project())):
        raise Refused("unknown_skill", f"gitbus has installed no skill {name[:80]!r} for this user or checkout.")
    for place in places:
        skills.remove(place)
    paths = [str(place.path) for place in places]
    output.result({"name": name, "paths": paths}, "\n".join(f"Removed {path}" for path in paths))


def _fetch(name: str, author: str | None) -> tuple[api.SkillView, dict[str, File]]:
    found = dict(session().call(api.SkillShow(name=name, author=author)))
    return cast(api.SkillView, found), unpack(base64.b64decode(str(found.pop("archive"))))


def _project() -> Path:
    return Path(next((checkout.top for checkout in projects.checkouts_around(str(Path.cwd()))), Path.cwd()))


def _agrees() -> bool:
    try:
        return click.confirm("A skill instructs your agents, and may have them run its programs. Install it?", err=True)
    except click.Abort:
        return False


def _heading(found: api.SkillView) -> str:
    runtime = f" ({found['runtime']})" if found["runtime"] else ""
    channel = found["channel"].replace("channel/", "#")
    return f"The skill {found['name']}, shared by {found['author']}{runtime} in {channel} as {found['id'][:12]}"


def _changes(old: Mapping[str, File], new: Mapping[str, File]) -> str:
    """Return each new file whole and each changed one as a diff, with every character that a model would read."""
    blocks = []
    for path in sorted({*old, *new}, key=lambda path: (path != "SKILL.md", path)):
        before, after = old.get(path), new.get(path)
        if before == after:
            continue
        if not after:
            blocks.append(f"{plain.visible(path)}: removed")
            continue
        text, earlier = _text(path, after), _text(path, before) if before else None
        facts = ["changed"] * bool(before) + [f"{len(after.data)} bytes"] + ["executable"] * after.is_executable
        facts += ["not text, so only its longer runs of ASCII are shown"] * (text is None)
        blocks.append(f"{plain.visible(path)}: {', '.join(facts)}")
        if text is None:
            text = b"\n".join(re.findall(rb"[ -~]{12,}", after.data)).decode()
        elif earlier is not None:
            text = "\n".join([*difflib.unified_diff(earlier.split("\n"), text.split("\n"), lineterm="")][2:])
        blocks += [plain.quoted(plain.visible(text))] if text else []
    return "\n".join(blocks)


def _text(path: str, file: File) -> str | None:
    """Return None for a file that looks like data. No bytes can make the instructions themselves count as that."""
    text = file.data.decode("utf-8-sig", "replace")
    is_data = path != "SKILL.md" and 10 * (text.count("\ufffd") + text.count("\0")) > len(text) > 2000
    return None if is_data else text
