"""The keys of a Markdown file's sections.

A key is a digest of a section as version 0.1.0 read it. Buses hold those keys, so this reading must never change,
however headers come to be read.
"""

import re
from collections import Counter
from collections.abc import Set
from contextlib import suppress
from datetime import datetime

from gitbus.api.importing import Entry

from .entries import fingerprint

FORMER_HEADER = re.compile(r"\ufeff? {0,3}##\s*\[[^\]]*(?:->|→)")
_DATE = re.compile(
    r"(?P<day>[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2})"
    r"(?:(?:T|,?\s+)(?P<time>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?)(?P<fraction>\.[0-9]+)?(?:\s*(?P<half>[AP]M)\b)?"
    r"(?:\s*(?:(?:UTC|GMT)?(?P<offset>[+-][0-9]{2}:?[0-9]{2})|(?:UTC|GMT)(?P<hours>[+-][0-9]{1,2})"
    r"|(?P<utc>Z|UTC|GMT)))?)?(?:[:,]?\s+|$)",
    re.IGNORECASE,
)


class Keys:
    """Gives identical sections of one file different keys, by counting them."""

    def __init__(self, reserved: Set[str] = frozenset()) -> None:
        self._reserved = reserved
        self._seen = Counter[str]()

    def next(self, section: Entry, former_key: str = "") -> str:
        """Return the key of the next section: its fingerprint and a count, skipping the reserved keys.

        A section keeps `former_key` if that was made from the same text.
        """
        content = fingerprint(section)
        if former_key.startswith(content):
            return former_key
        while True:
            self._seen[content] += 1
            if (key := f"{content}.{self._seen[content]}") not in self._reserved:
                return key


def as_keyed(section: Entry) -> Entry:
    """Split a section's date from its subject as version 0.1.0 did.

    The subject of `section` must be all that follows the names in its header.
    """
    subject, date = section.subject, None
    if written := _DATE.match(subject):
        with suppress(ValueError):
            subject, date = subject[written.end() :], _iso_date(written)
    return Entry(
        place=section.place, sender=section.sender, to=section.to, date=date, subject=subject, body=section.body
    )


def _iso_date(written: re.Match[str]) -> str:
    """With a zone only if one was written."""
    day = datetime.strptime(written["day"].replace("/", "-"), "%Y-%m-%d").date()
    if not written["time"]:
        return day.isoformat()
    clock = ":".join([*written["time"].split(":"), "00"][:3])
    offset = written["offset"] or (f"{int(written['hours']):+03}00" if written["hours"] else "")
    zone = offset or "Z" * bool(written["utc"])
    layout = ("%I:%M:%S%p" if written["half"] else "%H:%M:%S") + "%z" * bool(zone)
    time = datetime.strptime(f"{clock}{written['half'] or ''}{zone}", layout).timetz()
    return datetime.combine(day, time).isoformat().replace("+00:00", "Z")
