"""What every format is read into."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

MAX_FILE_BYTES = 256 * 1024 * 1024


@dataclass(kw_only=True)
class Entry:
    place: str  # file and line
    sender: str
    to: str | None
    date: str | None
    subject: str
    body: str
    act: str = ""
    key: str = ""  # the same whenever, and from whichever copy, it is read
    follows: list[str] = field(default_factory=list)  # it replies to the first key that starts with one of these

    def fingerprint(self) -> str:
        """Editors change white space, so that does not count."""
        return digest(self.sender, self.to, self.date, self.subject.split(), self.body.split())


@dataclass
class Transcript:
    entries: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


class Unreadable(Exception):
    def __init__(self, place: object, cause: str) -> None:
        super().__init__(f"{place}: {cause}")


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
