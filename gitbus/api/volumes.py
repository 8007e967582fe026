"""Volumes: starting a new one, listing them, and dropping the oldest."""

from typing import Literal, TypedDict

from .operation import Request


class VolumeView(TypedDict):
    volume: int
    state: Literal["current", "kept", "dropped"]
    messages: int
    bytes: int | None  # in this machine's repository. None once it is dropped.
    first_at: str | None  # the dates of its first and last messages
    last_at: str | None
    dropped_at: str | None
    archive: str | None  # the SHA-256 of the bundle that its drop wrote


class VolumeList(Request[list[VolumeView]], name="volume_list", effect="read", wide=True, repeatable=True, slow=True):
    pass


class VolumeRoll(Request[VolumeView], name="volume_roll", effect="write", slow=True):
    """Start the next volume."""


class Blocker(TypedDict):
    """One reason why a volume is still wanted."""

    kind: str
    count: int
    ids: list[str]  # the first few
    message: str
    remedy: str


class DropPreview(TypedDict):
    volume: VolumeView
    branches: int
    blockers: list[Blocker]


class VolumePreview(Request[DropPreview], name="volume_preview", repeatable=True, slow=True):
    """What dropping a volume would remove, and what stands in the way."""

    volume: int


class Dropped(TypedDict):
    volume: VolumeView
    # Its branches that the remote still has, and why.
    undeleted: int
    problem: str | None


class VolumeDrop(Request[Dropped], name="volume_drop", repeatable=True, slow=True):
    """Drop the oldest volume, or finish a drop that was cut off. `archive` is where its bundle goes, if anywhere."""

    volume: int
    archive: str | None = None
    force: bool = False
