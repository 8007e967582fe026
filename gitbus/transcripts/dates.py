"""Dates as people and agents write them. A pattern says where one ends, and dateutil reads it."""

import re
from datetime import datetime, timedelta, timezone

# CST, IST and BST are left out: each names several zones.
_ZONE_HOURS = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3},
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
_WEEKDAY = r"(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\.?"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"""
    (?:{_WEEKDAY},?\s+)?
    (?P<day>
        \d{{4}}[-/.]\d\d?[-/.]\d\d?
      | {_DAY}[-\s]{_MONTH},?[-\s]\d{{4}}
      | {_MONTH}\s{_DAY},?\s\d{{4}}
      | (?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.]\d{{4}}
    )
    (?:
        (?:T|,?\s+(?:(?:at|[-\u2013\u2014|@·])\s+)?)
        (?P<time>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s*[AP]M\b)?|\d\d?[AP]M\b)
        (?:\s*(?P<bracket>\()?
            (?:(?:UTC|GMT|(?=[+-]\d\d:?\d\d))(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?
              | (?P<zone>Z|UTC|GMT|(?-i:{"|".join(_ZONE_HOURS)})))
            (?(bracket)\))
        )?
    )?
    (?=$|[\s)\]*|,\u2013\u2014\uff1a]|:(?!\d))
    """,
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)


class UnclearDate(ValueError):
    """Text looks like a date, but is not a valid one or could mean either of two days."""


def split_date(text: str) -> tuple[str | None, str]:
    """The date that text starts with, in ISO 8601, and the rest. It has a time and a zone only if they are written."""
    from dateutil import parser  # `export` has no use for it

    if not (found := _DATE.match(re.sub(r"\s", " ", text))):
        return None, text
    if found["first"] and len(numbers := {int(found["first"]), int(found["second"])}) == 2 and max(numbers) <= 12:
        raise UnclearDate(f"{found['day']!r} could have the day or the month first. Write it as YYYY-MM-DD.")
    try:
        moment = parser.parse(f"{found['day']} {found['time'] or ''}").replace(microsecond=0, tzinfo=_zone(found))
    except ValueError:
        raise UnclearDate(f"{found[0]!r} is not a date.") from None
    return _iso(moment) if found["time"] else moment.date().isoformat(), text[found.end() :]


def _zone(found: re.Match[str]) -> timezone | None:
    """Return the time zone that was written, if any.

    dateutil is not asked, since it takes GMT-5 to be east of Greenwich, and reads names by this machine's zone.
    """
    if found["sign"]:
        offset = timedelta(hours=int(found["hours"]), minutes=int(found["minutes"] or 0))
        return timezone(-offset if found["sign"] == "-" else offset)
    return timezone(timedelta(hours=_ZONE_HOURS[found["zone"].upper()])) if found["zone"] else None


def _iso(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")
