"""A commit on `redactions/<machine>`: one message's text is no longer to be shown."""

import re
from typing import NamedTuple

from . import Invalid, branches, notes, trailers
from .notes import NO_NOTE, Note
from .objects import Objects
from .sealed import Origin
from .trailers import COMMIT_ID, Trailers

_HEAD = b"Redaction"
_ID = re.compile(r"[a-z0-9._-]{1,77}")


class Redaction(NamedTuple):
    channel: str  # without a volume
    message: str
    sender: str  # the message's. Stating it lets a reader judge the right to redact before the message arrives.
    by: str  # an agent's id, or the machine's own
    reason: Note = NO_NOTE

    @property
    def origin(self) -> Origin:
        """What its reason names inside, if that is sealed."""
        return Origin(self.by, self.channel, self.message)

    def text(self, branch: str, registry: str) -> bytes:
        about = [("Message", self.message), ("Sender", self.sender), ("By", self.by)]
        return trailers.join(_HEAD, [("Channel", branch), ("Registry", registry), *about])


def decode(store: Objects, tree: str, found: Trailers, max_reason: int | None = None) -> Redaction:
    if found.head != _HEAD:
        raise Invalid("malformed", "a redaction has no text above its trailers")
    about = found.one("Message", COMMIT_ID), found.one("Sender", _ID), found.one("By", _ID)
    return Redaction(
        branches.split(found.one("Channel"))[1], *about, notes.decode(store, tree, max_reason, True) or NO_NOTE
    )
