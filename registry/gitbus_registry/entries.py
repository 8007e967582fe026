"""The files under machines/, agents/, invites/ and channels/. Unknown fields travel in `extra`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, ClassVar

from . import documents
from .documents import Fields
from .errors import RegistryError
from .files import archived_path, entry_path, is_archived
from .names import RESERVED, is_id, is_name, name_of
from .policy import FORMAT

# Branch name to the last commits there that an ended key is still good for.
Accepted = Mapping[str, tuple[str, ...]]

_PUBLIC_KEY = re.compile(r"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI[A-P][A-Za-z0-9+/]{42}")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_BRANCH = re.compile(r"leases|[a-z]+/[a-z0-9._-]{1,64}")
_BRANCH_OF_ANY_VOLUME = re.compile(rf"(v[1-9][0-9]{{0,14}}/)?({_BRANCH.pattern})")
_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}Z")


@dataclass(frozen=True)
class Key:
    """A public key. Once it has ended, `accepted` has the last commits on each branch that it is still good for."""

    public: str
    principal: str
    accepted: Accepted | None = None
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def ended(self) -> bool:
        return self.accepted is not None

    @cached_property
    def allowed_signer(self) -> bytes:
        """Its line in allowed_signers."""
        return f'{self.principal} namespaces="git" {self.public}\n'.encode()

    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = {"public": self.public, "principal": self.principal}
        if self.accepted is not None:
            document["ended"] = {branch: list(ids) for branch, ids in sorted(self.accepted.items())}
        return {**document, **self.extra}


@dataclass(frozen=True, kw_only=True)
class KeyHolder:
    """A machine, an agent or an invite. It has at most one key that has not ended."""

    folder: ClassVar[str]
    id: str
    keys: tuple[Key, ...] = ()
    retired: bool = False
    extra: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def name(self) -> str:
        return name_of(self.id)

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.id}.yaml"

    @cached_property
    def current_keys(self) -> list[Key]:
        return [key for key in self.keys if not key.ended]

    @property
    def key(self) -> Key | None:
        return self.current_keys[0] if self.current_keys else None

    def details(self) -> dict[str, Any]:
        raise NotImplementedError

    def document(self) -> dict[str, Any]:
        keys = [key.document() for key in self.keys]
        return {"id": self.id, **self.details(), "retired": self.retired or None, "keys": keys, **self.extra}


@dataclass(frozen=True, kw_only=True)
class Machine(KeyHolder):
    folder = "machines"
    admin: bool = False
    invite: str | None = None
    expires: str | None = None  # set on ephemeral machines only

    def details(self) -> dict[str, Any]:
        return {"admin": self.admin, "invite": self.invite, "expires": self.expires}


@dataclass(frozen=True, kw_only=True)
class Agent(KeyHolder):
    folder = "agents"
    machine: str
    human: bool = False
    runtime: str | None = None

    def details(self) -> dict[str, Any]:
        return {"machine": self.machine, "human": self.human, "runtime": self.runtime}


@dataclass(frozen=True, kw_only=True)
class Invite(KeyHolder):
    folder = "invites"
    machine: str
    uses: int = 1
    expires: str | None = None
    # What its machines may do, from format 2 on.
    admin: bool = False
    limited: bool = False
    to: tuple[str, ...] = ()  # the only names that a limited machine's agents may send to. Empty allows any.

    @property
    def grant(self) -> tuple[bool, bool, tuple[str, ...]]:
        return self.admin, self.limited, self.to

    def details(self) -> dict[str, Any]:
        grant = {"admin": self.admin or None, "limited": self.limited or None, "to": list(self.to) or None}
        return {"machine": self.machine, "uses": self.uses, "expires": self.expires, **grant}


@dataclass(frozen=True, kw_only=True)
class Channel:
    folder: ClassVar[str] = "channels"
    name: str
    members: tuple[str, ...] = ()
    extra: Mapping[str, Any] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}.yaml"

    def document(self) -> dict[str, Any]:
        return {"name": self.name, "members": list(self.members), **self.extra}


Entry = KeyHolder | Channel
FOLDERS = tuple(f"{kind.folder}/" for kind in (Machine, Agent, Invite, Channel))


# Successive registry states share nearly all of their files.
@lru_cache(maxsize=8192)
def parse_entry(path: str, data: bytes, format: int = FORMAT) -> Entry:
    fields = Fields(path, documents.load(path, data))
    folder = entry_path(path).partition("/")[0]
    entry: Entry
    if folder == Channel.folder:
        name = fields.text("name", is_name, "a name")
        entry = Channel(name=name, members=fields.texts("members", is_id, "ids"), extra=fields.rest)
    else:
        entry = _parse_holder(folder, fields, format)
    may_be_archived = is_archived(path) and isinstance(entry, KeyHolder) and entry.retired
    if path != (place := archived_path(entry.path) if may_be_archived else entry.path):
        raise RegistryError("bad_document", f"{path}: this entry belongs in {place}")
    if isinstance(entry, Agent | Channel) and entry.name in RESERVED:
        raise RegistryError("reserved_name", f"{entry.name} is reserved by gitbus. Choose another name.")
    return entry


def _parse_holder(folder: str, fields: Fields, format: int) -> KeyHolder:
    shared: dict[str, Any] = {
        "id": fields.text("id", is_id, "an id"),
        "retired": fields.flag("retired"),
        "keys": tuple(_parse_key(Fields(f"{fields.source}: keys", item), format) for item in fields.items("keys")),
        "extra": fields.rest,
    }
    if folder == Agent.folder:
        return Agent(
            machine=fields.text("machine", is_id, "an id"),
            human=fields.flag("human"),
            runtime=fields.optional("runtime", is_name, "a name"),
            **shared,
        )
    shared["expires"] = fields.optional("expires", _TIME.fullmatch, "a UTC time")
    if folder == Invite.folder:
        if format > 1:
            shared |= {name: fields.flag(name) for name in ("admin", "limited")}
            shared["to"] = fields.texts("to", is_name, "names")
        return Invite(machine=fields.text("machine", is_id, "an id"), uses=fields.number("uses"), **shared)
    return Machine(
        admin=fields.flag("admin"),
        invite=fields.optional("invite", is_id, "an id"),
        **shared,
    )


def _parse_key(fields: Fields, format: int) -> Key:
    accepted = None
    if "ended" in fields.rest:
        ended = fields.section("ended")
        if not all(map((_BRANCH_OF_ANY_VOLUME if format > 1 else _BRANCH).fullmatch, ended.rest)):
            raise fields.error("ended", "a mapping from branch names")
        accepted = {branch: ended.texts(branch, _COMMIT.fullmatch, "commits") for branch in list(ended.rest)}
    public = fields.text("public", _PUBLIC_KEY.fullmatch, "an ssh-ed25519 key")
    return Key(public, fields.text("principal"), accepted, fields.rest)
