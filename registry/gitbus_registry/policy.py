"""bus.yaml: the format version, the volumes, and the limits that the whole bus shares."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from . import documents
from .errors import RegistryError
from .names import suggestion

FORMAT = 2  # the newest, which new buses get
PATH = "bus.yaml"
KIB = 1024
MIB = 1024 * KIB


class Limit(NamedTuple):
    default: int
    least: int
    most: int


LIMITS = {
    "max-hops": Limit(12, 0, 10_000),
    "rate-per-minute": Limit(1200, 0, 10_000_000),
    "wakes-per-hour": Limit(120, 0, 1_000_000),
    "max-attempts": Limit(3, 1, 1000),
    # A body travels in one request line, so its ceiling follows the protocol's.
    "max-body": Limit(MIB, 1, 8 * MIB),
    "max-attachment": Limit(64 * MIB, 0, 1024 * MIB),
    # 0 leaves it to the host: see gitbus.sync.pace.
    "pushes-per-minute": Limit(0, 0, 1_000_000),
}
RING = "ring"
ENCRYPTION = "encryption"
_SWITCH = ("off", "on")

_AMOUNT = re.compile(r"([0-9]{1,12}) ?(|b|kb?|kib|mb?|mib|gb?|gib)")
_UNITS = {"": 1, "b": 1, "k": KIB, "m": MIB, "g": 1024 * MIB}
# No user part: the registry is readable by everyone, for good.
_RING_URL = re.compile(r"(nats|tls)://[A-Za-z0-9.:\[\]_-]+")


@dataclass(frozen=True)
class Policy:
    limits: Mapping[str, int] = field(default_factory=lambda: {k: v.default for k, v in LIMITS.items()})
    ring: str | None = None
    format: int = FORMAT
    encrypts: bool = False
    extra_policy: Mapping[str, Any] = field(default_factory=dict)
    extra: Mapping[str, Any] = field(default_factory=dict)
    volume: int = 1  # the one that new commits go in
    dropped: int = 0  # the last volume that has been dropped

    def __getitem__(self, key: str) -> int:
        return self.limits[key]

    def document(self) -> dict[str, Any]:
        ring = {RING: self.ring} if self.ring else {}
        encryption = {ENCRYPTION: self.encryption} if self.format > 1 else {}
        policy = {**self.limits, **ring, **self.extra_policy, **encryption}
        volumes = {"volume": self.volume, "dropped": self.dropped} if self.volume > 1 else {}
        return {"format": self.format, **volumes, "policy": policy, **self.extra}

    @property
    def sizes(self) -> tuple[int, int]:
        """The limits on a body and on an attachment."""
        return self["max-body"], self["max-attachment"]

    @property
    def encryption(self) -> str:
        return _SWITCH[self.encrypts]

    def require_format(self, least: int, feature: str) -> None:
        if self.format < least:
            remedy = "On an admin machine, run: gitbus upgrade"
            raise RegistryError(
                "old_format", f"{feature} needs format {least}, and this bus has {self.format}. {remedy}"
            )

    def updated(self, key: str, typed: str) -> "Policy":
        """Apply `policy set KEY VALUE`."""
        key, value = key.strip().lower(), typed.strip()
        if key == RING:
            if value != "none" and not _RING_URL.fullmatch(value):
                raise RegistryError("bad_value", "ring takes nats://HOST:PORT without credentials, or none.")
            return replace(self, ring=None if value == "none" else value)
        if key == ENCRYPTION:
            if value.lower() not in _SWITCH:
                raise RegistryError("bad_value", f"encryption is on or off, not {typed[:40]!r}.")
            if encrypts := value.lower() == "on":
                self.require_format(2, "Encryption")
            return replace(self, encrypts=encrypts)
        if key not in LIMITS:
            hint = suggestion(key, [*LIMITS, RING, ENCRYPTION])
            raise RegistryError("unknown_policy", f"No policy {key!r}.{hint} See: gitbus policy show")
        amount = _AMOUNT.fullmatch(value.lower())
        if not amount or (amount[2] and key not in ("max-body", "max-attachment")):
            raise RegistryError("bad_value", f"{key} takes a whole number, not {typed[:40]!r}.")
        return replace(self, limits={**self.limits, key: _within(key, int(amount[1]) * _UNITS[amount[2][:1]])})


def _within(key: str, value: int) -> int:
    limit = LIMITS[key]
    if not limit.least <= value <= limit.most:
        raise RegistryError("bad_value", f"{key} must be between {limit.least} and {limit.most}.")
    return value


@lru_cache(maxsize=64)
def format_of(data: bytes) -> int:
    return documents.Fields(PATH, documents.load(PATH, data)).number("format")


@lru_cache(maxsize=64)
def parse_policy(data: bytes) -> Policy:
    fields = documents.Fields(PATH, documents.load(PATH, data))
    if not 1 <= (format := fields.number("format")) <= FORMAT:
        raise fields.error("format", f"from 1 to {FORMAT}")
    section = fields.section("policy")
    limits = {key: _within(key, section.number(key, limit.default)) for key, limit in LIMITS.items()}
    ring = section.optional(RING, _RING_URL.fullmatch, "a NATS URL")
    encrypts = format > 1 and section.optional(ENCRYPTION, _SWITCH.__contains__, "on or off") == "on"
    volume, dropped = (fields.number("volume", 1), fields.number("dropped", 0)) if format > 1 else (1, 0)
    if dropped >= volume:
        raise fields.error("volume", "at least 1, and more than 'dropped'")
    return Policy(limits, ring, format, encrypts, section.rest, fields.rest, volume, dropped)
