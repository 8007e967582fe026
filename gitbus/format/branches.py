"""The names of a bus's branches."""

from gitbus_registry.names import is_name

REGISTRY = "registry"
LEASES = "leases"
LEDGERS = (REGISTRY, LEASES)
CHANNEL_KINDS = ("inbox", "channel", "receipts")
LANES = "lanes"


def is_channel(branch: str) -> bool:
    kind, _, name = branch.partition("/")
    return kind in CHANNEL_KINDS and is_name(name)


def is_receipts(branch: str) -> bool:
    return branch.startswith("receipts/")


def lane(machine: str, channel: str) -> str:
    return f"{LANES}/{machine}/{channel}"


def channel_of(branch: str) -> str | None:
    """The channel whose commits a channel or lane branch carries."""
    if branch.startswith(f"{LANES}/"):
        branch = branch.split("/", 2)[-1]
    return branch if is_channel(branch) else None
