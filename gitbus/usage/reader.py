"""Reads what has been added to a transcript since last time, one line at a time, and notices any other change."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

_LONGEST_LINE_BYTES = 4 * 1024 * 1024
_FINGERPRINT_BYTES = 1024


@dataclass
class Place:
    """How far a file has been read."""

    offset: int = 0
    fingerprint: str = ""  # of the file's first bytes, and of those before the offset
    latest: float = 0  # when its newest response was made
    finished: float = 0  # when the last hook ran after which it was read to its end
    memory: dict[str, Any] = field(default_factory=dict)  # its parser's


class Reader:
    def __init__(self, file: BinaryIO, place: Place) -> None:
        self._file, self.place = file, place
        self.is_cut_off = False  # its last line is not whole, as it may yet become
        self.damage: str | None = None  # what no later writing can mend
        if place.offset and place.fingerprint != self._fingerprint():
            self.place, self.damage = Place(), "it has been rewritten or shortened"

    def records(self, markers: Sequence[bytes]) -> Iterator[dict[str, Any]]:
        """Yield each new line that holds one of the markers, parsed. `place` is after the last one yielded."""
        self._file.seek(self.place.offset)
        while line := self._file.readline(_LONGEST_LINE_BYTES):
            is_long, end, record = len(line) == _LONGEST_LINE_BYTES, line, None
            while len(end) == _LONGEST_LINE_BYTES and not end.endswith(b"\n"):  # such as an image
                end = self._file.readline(_LONGEST_LINE_BYTES)
            is_whole, is_wanted = end.endswith(b"\n"), any(marker in line for marker in markers)
            if (is_wanted or not is_whole) and not is_long:
                record = _parsed(line)
            if not is_whole and record is None and line.strip():
                self.is_cut_off = True
                return
            if (is_wanted and record is None) or not (is_long or line.rstrip()[-1:] in (b"", b"}")):
                self.damage = "it has a line that is damaged, too long, or not a JSON object"
            self.place.offset = self._file.tell()
            if is_wanted and record is not None:
                yield record

    def fingerprinted(self) -> Place:
        """Return the place, ready to be saved."""
        self.place.fingerprint = self._fingerprint()
        return self.place

    def _fingerprint(self) -> str:
        size = min(self.place.offset, _FINGERPRINT_BYTES)
        ends = (os.pread(self._file.fileno(), size, start) for start in (0, self.place.offset - size))
        return hashlib.sha256(b"".join(ends)).hexdigest()[:16]


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        return record if isinstance(record := json.loads(line), dict) else None
    except (ValueError, RecursionError):
        return None
