"""Messages in JSON: a directory with one to a file, or a file with one to a line."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from gitbus.api.importing import Entry

from .dates import UnclearDate, split_date
from .entries import Skipped, Transcript, Unreadable, digest, fingerprint, read_text

_HIDDEN_FOLDERS_READ = (".done", ".sent")
_NO_SENDER = 'it has no "from".'
_UNDATED = datetime.max.replace(tzinfo=UTC)
_LEAST_MILLISECONDS = 10**11  # as seconds, this is past the year 5000


class _Record(NamedTuple):
    entry: Entry
    id: str
    conversation: str
    in_reply_to: str
    moment: datetime


def read_directory(directory: Path) -> Transcript:
    """Read every *.json below a directory, one message to a file."""
    transcript, records = Transcript(), {}
    for path in sorted(_files(directory, transcript), key=_in_counting_order):
        try:
            if not path.is_file():
                raise Unreadable(path, "this is not a regular file.")
            records[path] = _record(path, 1, read_text(path))
        except Unreadable as problem:
            transcript.skipped.append(problem.skipped)
    if not records and not any(skipped.is_loss for skipped in transcript.skipped):
        raise Unreadable(directory, "it holds no *.json messages. To import Markdown, name the file.")
    return _completed(transcript, _without_drafts(records))


def read_lines(path: Path) -> Transcript:
    """Read a file with one message to a line. Its order is kept, whatever the dates say."""
    transcript, records = Transcript(), []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            if line.strip():
                records.append(_record(path, number, line)._replace(moment=_UNDATED))
        except Unreadable as problem:
            transcript.skipped.append(problem.skipped)
    return _completed(transcript, records)


def read_file(path: Path) -> Transcript:
    return _completed(Transcript(), [_record(path, 1, read_text(path))])


def _completed(transcript: Transcript, records: list[_Record]) -> Transcript:
    transcript.skipped += [Skipped(r.entry.place, _NO_SENDER, "unreadable") for r in records if not r.entry.sender]
    transcript.entries = _threaded(record for record in records if record.entry.sender)
    return transcript


def _without_drafts(records: dict[Path, _Record]) -> list[_Record]:
    """Leave out each file in `.sent/` whose delivered copy is also here.

    A router adds the sender, id and date to the copy that it delivers, and keeps the agent's draft in `.sent/`.
    """
    delivered: dict[tuple[str, str], list[_Record]] = {}
    for path, record in records.items():
        if path.parent.name != ".sent":
            delivered.setdefault((record.entry.subject, record.entry.body), []).append(record)

    def is_draft_of(draft: _Record, copy: _Record) -> bool:
        given, final = ((r.id, r.entry.sender, r.entry.to, r.entry.date) for r in (draft, copy))
        return all(field in ("", None, other) for field, other in zip(given, final, strict=True))

    return [
        record
        for path, record in records.items()
        if path.parent.name != ".sent"
        or not any(is_draft_of(record, copy) for copy in delivered.get((record.entry.subject, record.entry.body), ()))
    ]


def _files(directory: Path, transcript: Transcript) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        transcript.skipped.append(Skipped(error.filename, f"{error.strerror}.", "unreadable"))

    for parent, folders, files in os.walk(directory, onerror=unreadable):
        for name in sorted(folders):
            if name.startswith(".") and name not in _HIDDEN_FOLDERS_READ:
                transcript.skipped.append(Skipped(f"{Path(parent, name)}/", "it is a hidden folder."))
                folders.remove(name)
            elif Path(parent, name).is_symlink():
                transcript.skipped.append(Skipped(f"{Path(parent, name)}/", "it is a link to a folder."))
        folders.sort()
        for path in (Path(parent, name) for name in sorted(files)):
            if path.name.startswith("."):
                transcript.skipped.append(Skipped(str(path), "it is a hidden file."))
            elif path.suffix.lower() != ".json":
                transcript.skipped.append(Skipped(str(path), "in a directory, only *.json is read."))
            else:
                yield path


def _in_counting_order(path: Path) -> tuple[str, Path]:
    """A sort key that puts 2.json before 10.json."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), path.name), path


def _record(path: Path, first_line: int, text: str) -> _Record:
    """Parse one message, or raise Unreadable with the line of the fault."""

    def place(name: str) -> str:
        found = re.search(rf'"{name}"\s*:', text) or re.search(r"\S", text)
        return f"{path}:{first_line + text.count(chr(10), 0, found.start() if found else 0)}"

    def field(name: str) -> str:
        value = fields.get(name)
        if name == "to" and isinstance(value, list) and all(isinstance(item, str) for item in value):
            return ", ".join(value)
        if isinstance(value, dict | list) and name != "body":
            raise Unreadable(place(name), f'"{name}" must be text.')
        return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)

    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise Unreadable(f"{path}:{line}", f"this is not JSON ({getattr(error, 'msg', error)}).") from None
    if not isinstance(fields, dict) or not fields.keys() & {"body", "subject"}:
        items = fields if isinstance(fields, list) else [fields]
        code = "unreadable" if any(isinstance(item, dict) and "from" in item for item in items) else "not_a_message"
        raise Unreadable(place("from"), 'a message is an object with "from", and "body" or "subject".', code)
    if isinstance(claims := fields.get("imported"), dict) and claims.get("from"):  # from `gitbus export`
        fields |= {"from": claims["from"], "to": claims.get("to"), "created_at": claims.get("date")}
    try:
        date, moment = _date(field("created_at").strip())
    except UnclearDate as problem:
        raise Unreadable(place("created_at"), str(problem)) from None
    except (ValueError, OverflowError, OSError):
        cause = f"{field('created_at')[:40]!r} is not a date such as 2026-12-25T11:17:04Z."
        raise Unreadable(place("created_at"), cause) from None
    entry = Entry(
        place=place("body"),
        sender=field("from").strip(),
        to=field("to").strip() or None,
        date=date,
        subject=field("subject"),
        body=field("body"),
        act=field("act"),
    )
    conversation = field("conversation") or field("thread")
    entry.key = f"{digest(conversation)}.{digest(field('id'))}.{fingerprint(entry)}"
    if not field("id"):  # only its file's name tells it from one that says the same
        entry.key += f".{digest(path.name, first_line)}"
    return _Record(entry, field("id"), conversation, field("in_reply_to"), moment)


def _date(written: str) -> tuple[str | None, datetime]:
    """Return a date as it will be stored, and as a moment to sort by. A number is a Unix time in s or ms."""
    if not written:
        return None, _UNDATED
    if re.fullmatch(r"[0-9]{9,}(\.[0-9]+)?", written):
        number = float(written)
        moment = datetime.fromtimestamp(number / 1000 if number >= _LEAST_MILLISECONDS else number, UTC)
        return moment.strftime("%Y-%m-%dT%H:%M:%SZ"), moment
    try:
        moment = datetime.fromisoformat(written.upper().removesuffix("UTC").rstrip())
    except ValueError:
        date, rest = split_date(written)
        if not date or rest:
            raise
        written, moment = date, datetime.fromisoformat(date)
    return written, moment.replace(tzinfo=moment.tzinfo or UTC)


def _threaded(found: Iterable[_Record]) -> list[Entry]:
    """Link replies to what they answer, and sort by date, but with each reply after its cause.

    Records with the same key, such as the sender's copy and the recipient's, become one message.
    """
    records = {record.entry.key: record for record in sorted(found, key=lambda record: record.moment)}
    by_id = {record.id: key for key, record in reversed(records.items()) if record.id}
    in_conversation = {(r.conversation, r.id): key for key, r in reversed(records.items()) if r.id}
    parents = {}
    for key, record in records.items():
        conversation = digest(record.conversation)
        if parent := in_conversation.get((record.conversation, record.in_reply_to)) or by_id.get(record.in_reply_to):
            parents[key] = parent
        # What it answers may have come in an earlier import. Failing that, it joins its conversation.
        if record.in_reply_to:
            record.entry.follows = [parent or f"{conversation}.{digest(record.in_reply_to)}."]
        if record.conversation:
            record.entry.follows = [*record.entry.follows, f"{conversation}."]
    ordered: dict[str, Entry] = {}
    for key in records:
        chain, cause = {key: None}, parents.get(key)
        while cause and cause not in ordered and cause not in chain:
            chain[cause], cause = None, parents.get(cause)
        # A ring of replies starts at its earliest.
        ordered |= {link: records[link].entry for link in ([key] if cause == key else reversed(chain))}
    return list(ordered.values())
