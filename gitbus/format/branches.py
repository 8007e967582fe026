"""The names of a bus's branches.

A *channel* is what users see, such as `inbox/bob`. It has one branch in each volume. In the first volume that has the
channel's own name, and in a later one a prefix: `v2/inbox/bob`. The same goes for `leases` and for lanes. The registry
is in no volume.
"""

import re
from collections.abc import Iterable, Mapping

from gitbus_registry.names import is_name

REGISTRY = "registry"
LEASES = "leases"
CHANNEL_KINDS = ("inbox", "channel", "receipts", "redactions")
LANES = "lanes"

_VOLUME = re.compile(r"v([2-9]|[1-9][0-9]{1,14})/")
_FIRST_VOLUMES_GLOBS = (*(f"{kind}/*" for kind in (*CHANNEL_KINDS, LANES)), f"{LEASES}*")


def in_volume(volume: int, name: str) -> str:
    return name if volume == 1 else f"v{volume}/{name}"


def split(branch: str) -> tuple[int, str]:
    """Return a branch's volume, and its name within that."""
    found = _VOLUME.match(branch) if branch[:1] == "v" else None
    return (int(found[1]), branch[found.end() :]) if found else (1, branch)


def volume_of(branch: str) -> int | None:
    """Return the volume that a branch is part of. None for the registry, its forks, and what is not the bus's."""
    return split(branch)[0] if channel_of(branch) or is_leases(forked_ledger(branch) or branch) else None


def is_dropped(branch: str, dropped: int) -> bool:
    """Whether a branch is part of one of the first `dropped` volumes."""
    return bool(dropped) and (volume_of(branch) or dropped + 1) <= dropped


def globs(volumes: Iterable[int]) -> tuple[str, ...]:
    """Return patterns for the registry and for these volumes, and for as little else as may be in a shared repository.

    Git refuses to fetch a named branch that is missing, so each has a star.
    """
    of_each = (_FIRST_VOLUMES_GLOBS if volume == 1 else (in_volume(volume, "*"),) for volume in volumes)
    found = [glob for some in of_each for glob in some]
    return (*found, *([] if f"{LANES}/*" in found else [fork_lane("*", REGISTRY)]), f"{REGISTRY}*")


def is_channel(branch: str) -> bool:
    kind, _, name = split(branch)[1].partition("/")
    return kind in CHANNEL_KINDS and is_name(name)


def is_leases(branch: str) -> bool:
    return split(branch)[1] == LEASES


def is_ledger(branch: str) -> bool:
    return branch == REGISTRY or is_leases(branch)


def is_receipts(branch: str) -> bool:
    return split(branch)[1].startswith("receipts/")


def is_redactions(branch: str) -> bool:
    return split(branch)[1].startswith("redactions/")


def carries_mail(branch: str) -> bool:
    return split(branch)[1].startswith(("inbox/", "channel/"))


def lane(machine: str, channel: str) -> str:
    """Return a machine's lane for a channel's branch."""
    volume, name = split(channel)
    return in_volume(volume, f"{LANES}/{machine}/{name}")


def lane_owner(branch: str) -> str | None:
    """Return the name of the machine whose lane this is."""
    first, _, rest = split(branch)[1].partition("/")
    return rest.partition("/")[0] if first == LANES else None


def fork_lane(machine: str, ledger: str) -> str:
    """It has as many parts as a channel's lane, so that a hub lets it be deleted."""
    volume, name = split(ledger)
    return lane(machine, in_volume(volume, f"fork/{name}"))


def forked_ledger(branch: str) -> str | None:
    """The ledger of which this branch holds one machine's side."""
    volume, name = split(branch)
    parts = name.split("/")
    ledger = in_volume(volume, parts[3]) if len(parts) == 4 and parts[::2] == [LANES, "fork"] else ""
    return ledger if is_ledger(ledger) else None


def channel_of(branch: str) -> str | None:
    """Return the channel's branch whose commits this branch or lane carries."""
    volume, name = split(branch)
    if name.startswith(f"{LANES}/"):
        name = name.split("/", 2)[-1]
        branch = in_volume(volume, name) if split(name)[0] == 1 else ""
    return branch if is_channel(branch) else None


def channel_tips(tips: Mapping[str, str]) -> list[tuple[str, str]]:
    """Pair each tip with the channel's branch whose commits it carries. The ledgers' tips are left out."""
    return [(channel, tip) for name, tip in tips.items() if (channel := channel_of(name))]
