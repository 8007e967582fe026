"""What every format is read into."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gitbus.api.importing import Entry

MAX_FILE_BYTES = 256 * 1024 * 1024


def fingerprint(entry: Entry) -> str:
    """A digest of what an entry says. Editors change white space, so that does not count."""
    return digest(entry.sender, entry.to, entry.date, entry.subject.split(), entry.body.split())


class Skipped(NamedTuple):
    """A file or a part of one that was not imported, and why."""

    place: str
    reason: str
    code: str = "not_a_message"

    @property
    def is_loss(self) -> bool:
        """Whether it may be a message, and so needs a person's attention."""
        return self.code != "not_a_message"


@dataclass
class Transcript:
    entries: list[Entry] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Unreadable(Exception):
    def __init__(self, place: object, reason: str, code: str = "unreadable") -> None:
        super().__init__(f"{place}: {reason}")
        self.skipped = Skipped(str(place), reason, code)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise Unreadable(path, f"it is over {MAX_FILE_BYTES >> 20} MiB. Split it.")
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise Unreadable(path, f"{error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(f"{path}:{line}", "this is not UTF-8. Save the file as UTF-8.") from None
