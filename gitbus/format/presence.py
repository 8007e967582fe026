"""A machine's report of its runtimes and of what its agents are doing. Each one replaces the one before."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from . import Invalid, trailers
from .trailers import Trailers

STATES = ("busy", "idle", "stopped")
MAX_LINES = 10_000

_SUBJECT = b"Presence"
_RUNTIME = "runtime"
_LINE = re.compile(r"([a-z][a-z-]{0,31}) ([a-z0-9._-]{1,77})")


class Presence(NamedTuple):
    runtimes: tuple[str, ...]
    agents: Mapping[str, str]  # id to one of STATES


def is_presence(found: Trailers) -> bool:
    return found.head.partition(b"\n")[0] == _SUBJECT


def encode(branch: str, registry: str, presence: Presence) -> bytes:
    lines = [f"{_RUNTIME} {name}" for name in presence.runtimes]
    lines += [f"{state} {agent}" for agent, state in presence.agents.items()]
    head = (_SUBJECT + b"\n\n" + "\n".join(lines).encode()).rstrip()
    return trailers.join(head, [("Channel", branch), ("Registry", registry)])


def decode(found: Trailers) -> Presence:
    """Lines of an unknown kind are ignored."""
    _, *lines = found.head.decode(errors="replace").split("\n", MAX_LINES + 1)
    pairs = [parts.groups() for line in lines[1:] if (parts := _LINE.fullmatch(line))]
    if lines and (lines[0] or not pairs or len(pairs) != len(lines) - 1):
        raise Invalid("malformed", f"presence is up to {MAX_LINES} lines of a kind and a name")
    runtimes = tuple(name for kind, name in pairs if kind == _RUNTIME)
    return Presence(runtimes, {agent: state for state, agent in pairs if state in STATES})
