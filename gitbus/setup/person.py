"""The name under which setup joins the person who runs it."""

import getpass
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import count

from gitbus.api.errors import Refused
from gitbus.api.roster import Join
from gitbus.api.sessions import AgentView
from gitbus.client.blocking import Session
from gitbus_registry import names

_LONGEST_STEM = 56


def joined(agents: Sequence[AgentView]) -> str | None:
    """Return the user's name on the bus, if they have already joined as a human on this machine."""
    pattern = re.compile(rf"{re.escape(_user_name())}(-\d+)?")
    return next((a["name"] for a in agents if a["human"] and a["local"] and pattern.fullmatch(a["name"])), None)


def free_names(agents: Sequence[AgentView]) -> Iterator[str]:
    """Yield the names that the user could take: their login name, then that with -2, -3 and so on."""
    stem, taken = _user_name(), {*names.RESERVED, *(agent["name"] for agent in agents)}
    return (name for number in count(1) if (name := stem if number == 1 else f"{stem}-{number}") not in taken)


def join(session: Session, agents: Sequence[AgentView]) -> AgentView:
    """Join the user as a human, under the first name that is free."""
    candidates = free_names(agents)
    while True:
        try:
            return session.call(Join(name=next(candidates), human=True))
        except Refused as error:
            if error.code != "taken":  # by a channel, or by an agent that this machine had not heard of
                raise


def _user_name() -> str:
    try:
        typed = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        typed = ""
    plain = unicodedata.normalize("NFKD", typed).encode("ascii", "ignore").decode().lower()[:_LONGEST_STEM]
    return plain if names.is_name(plain) else re.sub(r"[^a-z0-9]+", "-", plain).strip("-") or "me"
