"""Names of agents, channels and machines, and the ids built on them."""

import difflib
import re
import secrets
from collections.abc import Iterable
from functools import lru_cache

from .errors import RegistryError

ALL = "all"
HUMAN = "human"
BUILT_IN_CHANNELS = (ALL, HUMAN)
# `gitbus` signs for machines and invites; `broadcast` is the file mailbox's word for `all`.
RESERVED = frozenset({*BUILT_IN_CHANNELS, "gitbus", "broadcast"})

UNNAMED_INVITE = "invite"
BY_INVITE = "invite:"  # starts a sender pattern that names an invite

# A language model's name, as it may travel on the bus.
MODEL = re.compile(r"[A-Za-z0-9][\w.:/@\[\]-]{0,79}", re.ASCII)
UNKNOWN_MODEL = "unknown"

_NAME = re.compile(r"[a-z0-9]([a-z0-9._-]{0,62}[a-z0-9])?")
_ID_SUFFIX = re.compile(r"[0-9a-f]{12}")


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and ".." not in text and not text.endswith(".lock")


@lru_cache(maxsize=4096)
def normalise(text: str) -> str:
    """Return the stored form of a name as a user typed it: `@Bob` and `#dev` give `bob` and `dev`."""
    typed = text.strip()
    name = (typed[1:] if typed[:1] in ("@", "#") else typed).lower()
    if not (typed.isascii() and is_name(name)):
        raise RegistryError(
            "bad_name",
            f"{text[:80]!r} is not a name. Use up to 64 letters and digits, with single '-', '_' or '.' "
            "between them, not ending in '.lock'.",
        )
    return name


def split_address(typed: str) -> tuple[str, str | None]:
    """The name, and the machine if it is given, as in `bob@mini`."""
    name, at, machine = typed.strip().removeprefix("@").partition("@")
    return normalise(name), normalise(machine) if at else None


def sender_pattern(typed: str) -> str:
    """The stored form of `name`, `name@machine`, `*@machine` or `invite:name`."""
    return typed.strip().lower().removeprefix("@")


def patterns_for(name: str, machine: str) -> set[str]:
    """Each sender pattern that takes in this agent."""
    return {name, f"{name}@{machine}", f"*@{machine}"}


def new_id(name: str) -> str:
    """Ids start with the name so that member lists and receipts read well in git."""
    return f"{name}-{secrets.token_hex(6)}"


def is_id(text: str) -> bool:
    name, _, suffix = text.rpartition("-")
    return is_name(name) and bool(_ID_SUFFIX.fullmatch(suffix))


def name_of(entry_id: str) -> str:
    return entry_id.rpartition("-")[0]


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to add to an error about a name that was not found; empty if nothing is close."""
    close = difflib.get_close_matches(name, sorted(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""
