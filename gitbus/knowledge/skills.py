"""Shared skills: each is a signed message in a channel, with its folder attached. Nothing here installs one."""

import base64
import binascii
import hashlib
import tempfile
from pathlib import Path

from gitbus.api.errors import Refused, UsageError
from gitbus.api.knowledge import SkillInstaller, SkillList, SkillShare, SkillShow, SkillView, WholeSkill
from gitbus.api.mail import Draft
from gitbus.format import Invalid, skill
from gitbus.format.message import PRIVATE, SKILL
from gitbus.log import contents, index, views
from gitbus.log.bus import Bus
from gitbus.log.index.messages import Row
from gitbus.mail.posting import Post
from gitbus.sessions.bindings import Sessions
from gitbus.sessions.identity import Identity
from gitbus.sync.fresh import with_fresh_names
from gitbus.sync.syncer import Syncer
from gitbus_registry.names import name_of, split_address, suggestion

_MOST_DESCRIPTION_CHARACTERS = 300
_SHORTEST_ID = 7


@SkillShare.handler
def share(
    request: SkillShare, identity: Identity, bus: Bus, sessions: Sessions, syncer: Syncer, post: Post
) -> SkillView:
    agent, name = post.writer_for(identity), request.name
    if not skill.NAME.fullmatch(name):
        raise Refused(
            "bad_skill", f"A skill's name is up to 64 lower-case letters, digits and hyphens, not {name[:80]!r}."
        )
    if not (channel := with_fresh_names(syncer, lambda: bus.state.branch_for(request.to))).startswith("channel/"):
        raise Refused("unknown_channel", f"A skill is shared in a channel, such as all, and {request.to} is an agent.")
    try:
        _unpacked(name, archive := base64.b64decode(request.archive, validate=True))
    except (binascii.Error, ValueError):
        raise UsageError("bad_request", "'archive' must be base64.") from None
    earlier = [v for v in _versions(bus) if (v["name"], v["author"], v["channel"]) == (name, agent.name, channel)]
    # A version in an earlier volume is shared again even if it is unchanged, so that it outlives that volume.
    is_current = earlier and index.volumes.of_message(bus.index, earlier[-1]["id"]) == bus.state.volume
    if is_current and _archive(bus, earlier[-1]["id"]) == archive:
        return earlier[-1]
    description = " ".join(request.description.split())[:_MOST_DESCRIPTION_CHARACTERS]
    body = f"Shared the skill {name}\n{description}\nRead it: gitbus skill show {name}. Only a human can install it."
    key = hashlib.sha256(f"{name} {earlier[-1:] and earlier[-1]['id']} ".encode() + archive).hexdigest()[:32]
    runtime = next((b.runtime for b in sessions.live(agent.id) if b.runtime), agent.runtime)
    with tempfile.TemporaryDirectory(dir=bus.home.path) as directory:
        (path := Path(directory, name + skill.SUFFIX)).write_bytes(archive)
        draft = Draft(
            to=[request.to], body=body, key=f"skill/{key}", attach=[str(path)], allow_secret=request.allow_secret
        )
        labels = {SKILL: "true"} | ({"Runtime": runtime} if runtime else {})
        [sent] = post.send(post.check(identity, [draft])._replace(labels=labels, have_telling_keys=True))
    if not (view := _view(bus, views.find(bus, sent["id"]))):
        raise Refused("not_allowed", f"This version of {name} was shared before, and has been redacted. Change it.")
    return view


@SkillList.handler
def list_skills(request: SkillList, bus: Bus) -> list[SkillView]:
    return [view for _, view in sorted({(view["name"], view["author"]): view for view in _versions(bus)}.items())]


@SkillShow.handler
def show(request: SkillShow, bus: Bus) -> WholeSkill:
    typed, versions = request.name.strip().lower(), _versions(bus)
    author = request.author and split_address(request.author)[0]
    found = [
        view
        for view in versions
        if author in (None, view["author"])
        and (view["name"] == typed or (len(typed) >= _SHORTEST_ID and view["id"].startswith(typed)))
    ]
    if not found:
        hint = suggestion(typed, {view["name"] for view in versions})
        raise Refused("unknown_skill", f"No skill {typed[:80]!r} is shared here.{hint} See: gitbus skill list")
    # Otherwise anyone could put their own in the place of a skill that people trust.
    if len(authors := sorted({view["author"] for view in found})) > 1:
        raise Refused("ambiguous", f"{', '.join(authors)} have each shared a {typed}. Choose one with --from.")
    _unpacked(found[-1]["name"], archive := _archive(bus, found[-1]["id"]))
    return {**found[-1], "archive": base64.b64encode(archive).decode()}


@SkillInstaller.handler
def installer(request: SkillInstaller, identity: Identity, bus: Bus) -> str:
    humans = [agent.name for agent in bus.local_agents() if agent.human]
    if identity.caller.name is None and identity.is_only_a_person() and len(humans) == 1:
        return humans[0]
    if not (agent := identity.agent()).human:
        raise Refused(
            "not_allowed", f"Only a human installs or removes a skill, and {agent.name} is not one. Ask your user."
        )
    return agent.name


def latest_versions(bus: Bus) -> list[str]:
    """Return the id of each author's latest version of each skill in each channel, and of any that is closed here."""
    latest: dict[object, str] = {}
    for row in index.shares.skills(bus.index):
        if view := _view(bus, row):
            latest[view["channel"], view["name"], row.sender] = row.id
        elif not contents.load(bus, row.id).is_readable:
            latest[row.id] = row.id
    return [*latest.values()]


def _versions(bus: Bus) -> list[SkillView]:
    """Return every version of every skill that this machine can open, oldest first."""
    return [view for row in index.shares.skills(bus.index) if (view := _view(bus, row))]


def _view(bus: Bus, row: Row) -> SkillView | None:
    message = contents.load(bus, row.id)
    name = message.attachments[0].name.removesuffix(skill.SUFFIX) if message.attachments else ""
    if not skill.NAME.fullmatch(name) or message.sealed == PRIVATE:
        return None
    return {
        "id": row.id,
        "name": name,
        "author": name_of(row.sender),
        "runtime": message.labels.get("Runtime"),
        "channel": message.channel,
        "description": "".join(message.body.split("\n")[1:2])[:_MOST_DESCRIPTION_CHARACTERS],
        "shared_at": views.iso_time(row.date),
    }


def _archive(bus: Bus, id: str) -> bytes:
    message = contents.load(bus, id)
    if message.attachments[0].size > skill.MOST_ARCHIVE_BYTES:
        raise Refused("too_large", f"The skill in {id[:12]} is refused: {skill.too_large().detail}.")
    with tempfile.TemporaryDirectory(dir=bus.home.path) as directory:
        try:
            contents.save_attachment(bus, message, message.attachments[0], path := Path(directory, "skill"))
        except OSError as error:
            raise Refused("bad_skill", f"The skill in {id[:12]} cannot be read: {error.strerror}.") from None
        return path.read_bytes()


def _unpacked(name: str, archive: bytes) -> dict[str, skill.File]:
    try:
        return skill.unpack(archive)
    except Invalid as invalid:
        raise Refused(invalid.code, f"The skill {name} is refused: {invalid.detail}.") from None
