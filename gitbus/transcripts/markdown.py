"""Handoff files: sections headed `## [alice→bob] 2026-12-25 11:17 UTC subject`.

A line of a body that could be taken for structure is written with one more backslash before it, and read with
one fewer.
"""

import bisect
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from gitbus import plain
from gitbus.api.importing import Entry
from gitbus.api.mail import MessageView

from .dates import UnclearDate, split_date
from .entries import Skipped, Transcript, Unreadable, read_text
from .section_keys import FORMER_HEADER, Keys, as_keyed

_EXAMPLE = "## [alice->bob] 2026-12-25 11:17 UTC subject"
_ARROW = r"(?:--?>|==?>|[\u2013\u2014]>|[→⇒⟶⟹➔➜➝➞➡]\ufe0f?)"
# Other levels count only in a file with no `##` header: in one that has them, they are the bodies' own headings.
_HEADER_STARTS = [re.compile(rf"\ufeff? {{0,3}}{'#' * level}\s*\[[^\]]*{_ARROW}") for level in (2, 3, 1, 4)]
_HEADERS = [
    re.compile(rf"[^\[]*\[(?P<sender>[^\]]{{1,200}}?){arrow}(?P<to>[^\]]{{1,200}})\](?P<rest>.*)")
    for arrow in ("(?:--?>|→)", _ARROW)
]
# Without a space after it, a hyphen or colon is the subject's own: `--force`, `-1`, `:memory:`.
_SEPARATOR = re.compile(rf"\A\s*(?:{_ARROW}|[\u2013\u2014|·•\uff1a]|(?:-{{1,3}}|[:,])(?=\s|$))?\s*")
_AROUND_DATE = {"(": ")", "[": "]", "**": "**", "": ""}
_FENCE = re.compile(r" {0,3}(?P<mark>`{3,}(?=[^`]*$)|~{3,})(?P<info>.*)")
_RULE = re.compile(r" {0,3}-{3,}\s*")
_HEADING = r"[\s\ufeff\u200b-\u200f\u2060]*(?:##(?!#)|#+\s*\[)"
_DASHES = r"\s*-+\s*$"
_ESCAPED = re.compile(rf"\\+(?:{_HEADING}|{_DASHES}| {{0,3}}(?:```|~~~))")


def section(message: MessageView) -> str:
    """Return a message as one section of a handoff file."""
    sender, to, date, subject = message["from"], message["to"], message["created_at"], message["subject"]
    if claims := message.get("imported"):
        subject += f" (imported by {sender})"
        sender, to = _as_name(claims["from"]), _as_name(claims["to"] or to)
        date = claims["date"] or date
    header = f"## [{sender}→{to}] {_minute(date) or _minute(message['created_at'])} UTC {subject}"
    return "\n".join([header, "", *_escaped(_trimmed(plain.safe(plain.body(message)).split("\n"))), ""])


def read(path: Path) -> Transcript:
    lines, transcript = read_text(path).split("\n"), Transcript()
    starts = next(filter(None, (_header_lines(lines, start) for start in _HEADER_STARTS)), [])
    if preamble := _trimmed(lines[: starts[0] if starts else None]):
        if not starts:
            raise Unreadable(f"{path}:{lines.index(preamble[0]) + 1}", f"no section starts like this: {_EXAMPLE}")
        transcript.skipped.append(Skipped(f"the text before {path}:{starts[0] + 1}", "it is in no section."))
    former_keys = _former_keys(path, lines)
    keys = Keys(reserved=set(former_keys))
    for start, end in zip(starts, [*starts[1:], None], strict=False):
        try:
            entry = _as_written(path, lines, start, end)
        except Unreadable as problem:
            transcript.skipped.append(problem.skipped)
            continue
        entry.key = keys.next(keyed := as_keyed(entry), former_keys[start])
        entry.subject = _SEPARATOR.sub("", entry.subject)
        try:
            entry.date, entry.subject = _date_and_subject(entry.subject)
        except UnclearDate as problem:
            transcript.warnings.append(
                f"{entry.place}: {problem} It stays in the subject, and the message has no date."
            )
        if (former_keys[start], keyed.date, keyed.subject) != (entry.key, entry.date, entry.subject):
            entry.former_key = former_keys[start]
        transcript.entries.append(entry)
    return transcript


def _former_keys(path: Path, lines: list[str]) -> list[str]:
    """For each line, the key of the section that version 0.1.0 took it to be in. It knew fewer arrows."""
    starts, keys, by_line = _header_lines(lines, FORMER_HEADER), Keys(), [""] * len(lines)
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
        with suppress(Unreadable):
            by_line[start:end] = [keys.next(as_keyed(_as_written(path, lines, start, end)))] * (end - start)
    return by_line


def _as_written(path: Path, lines: list[str], start: int, end: int | None) -> Entry:
    """A section, with all that follows the names as its subject."""
    place = f"{path}:{start + 1}"
    found = next(filter(None, (header.fullmatch(lines[start]) for header in _HEADERS)), None)
    if not found or not found["sender"].strip() or not found["to"].strip():
        raise Unreadable(place, f"a header needs both names, as in: {_EXAMPLE}")
    lines = _trimmed(lines[start + 1 : end])
    if lines and _RULE.fullmatch(lines[-1]):
        lines = _trimmed(lines[:-1])
    body = "\n".join(line[1:] if _ESCAPED.match(line) else line for line in lines)
    return Entry(
        place=place, sender=found["sender"].strip(), to=found["to"].strip(), subject=found["rest"].strip(), body=body
    )


def _date_and_subject(text: str) -> tuple[str | None, str]:
    opening = next(filter(text.startswith, _AROUND_DATE))
    date, rest = split_date(text.removeprefix(opening))
    if not date or not rest.startswith(closing := _AROUND_DATE[opening]):
        return None, text
    return date, _SEPARATOR.sub("", rest.removeprefix(closing))


def _header_lines(lines: Sequence[str], start: re.Pattern[str]) -> list[int]:
    """Return the numbers of the lines that start sections.

    A header inside a code fence is only quoted, and starts none. But a fence left open by mistake must not swallow the
    sections after it.
    """
    headers = [number for number, line in enumerate(lines) if start.match(line)]
    fences, closers = _fences(lines)
    all_closed_from = [True] * (len(fences) + 1)
    for index in reversed(range(len(fences))):
        all_closed_from[index] = index in closers and all_closed_from[closers[index] + 1]
    quoted: set[int] = set()
    index = 0
    while index < len(fences):
        if (closer := closers.get(index)) is not None:
            first, after = (bisect.bisect(headers, fences[end]) for end in (index, closer))
            section_end = headers[after] if after < len(headers) else len(lines)
            left_in_section = bisect.bisect(fences, section_end) - closer - 1
            # Otherwise what seems to close it is the opening of a later section's fence.
            if first == after or left_in_section % 2 == 0 or all_closed_from[closer + 1]:
                quoted.update(headers[first:after])
                index = closer
        index += 1
    return [number for number in headers if number not in quoted]


def _fences(lines: Sequence[str]) -> tuple[list[int], dict[int, int]]:
    """The lines that are fences and, by index in that list, what would close each."""
    found = [(number, fence) for number, line in enumerate(lines) if (fence := _FENCE.match(line))]
    closers = {}
    for index, (_, opening) in enumerate(found):
        later = next((i for i in range(index + 1, len(found)) if found[i][1]["mark"].startswith(opening["mark"])), None)
        if later is not None and not found[later][1]["info"].strip():
            closers[index] = later
    return [number for number, _ in found], closers


def _escaped(lines: list[str]) -> Iterator[str]:
    """Yield a body's lines, with a backslash before each that would be read as a header, a rule or an open fence."""
    fences, closers = _fences(lines)
    left_open, index = set(), 0
    while index < len(fences):
        if index not in closers:
            left_open.add(fences[index])
        index = closers.get(index, index) + 1
    for number, line in enumerate(lines):
        # Dashes would end the section, or make a heading of the line above.
        is_rule = re.match(_DASHES, line) and (number == len(lines) - 1 or "[" in lines[number - 1])
        misleads = is_rule or number in left_open or re.match(_HEADING, line) or _ESCAPED.match(line)
        yield f"\\{line}" if misleads else line


def _trimmed(lines: list[str]) -> list[str]:
    written = [number for number, line in enumerate(lines) if line.strip()]
    return lines[written[0] : written[-1] + 1] if written else []


def _as_name(claim: str) -> str:
    return " ".join(re.sub(r"[\[\]>→]", " ", plain.safe(claim)).split())[:200] or "?"


def _minute(date: str) -> str | None:
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(date)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat(" ")[:16]
    return None
