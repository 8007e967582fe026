"""Notes that let `uninstall` put a file back exactly as it was.

A note holds what the file alone cannot show: which permissions gitbus added, and that `"hooks": {}` or an empty
directory was there before. Most installs need none. It holds only the difference, since settings can hold secrets.
"""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from .files import File, blaming, nearest_directory

# All that is left of a file that gitbus created, once OpenCode has read it.
_ONLY_SCHEMA = re.compile(r'\A\s*\{\s*"\$schema":\s*"[^"]*",?\s*\}\s*\Z')


class UndoNote:
    """The note about one of the user's files. `file` is where it is kept."""

    def __init__(self, subject: File) -> None:
        state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
        self._subject = subject
        self.file = File.read(state / "gitbus/install" / f"{_digest(str(subject.target))}.json", private=True)
        self._facts = _facts(self.file)
        self.granted = [(key, value) for key, value in self._facts.get("granted", ())]

    def restored(self, stripped: str) -> str | None:
        """The file as it was before gitbus, given its text without gitbus's entries."""
        stripped = _ONLY_SCHEMA.sub("", stripped)
        if self._facts.get("stripped") != _digest(stripped):
            return stripped or None
        start, end, middle = self._facts["splice"]
        return f"{stripped[:start]}{middle}{stripped[end:]}"

    def remember(self, before: str | None, stripped: str) -> None:
        """Record how to get back to `before` from `stripped`, which is what taking out gitbus's entries leaves."""
        stripped = _ONLY_SCHEMA.sub("", stripped)
        facts: dict[str, object] = {"granted": self.granted} if self.granted else {}
        if self._subject.original is None:
            with blaming(self._subject.path):
                if not any((directory := nearest_directory(self._subject.target)).iterdir()):
                    facts["directory"] = str(directory)
        elif "directory" in self._facts:
            facts["directory"] = self._facts["directory"]
        if before is not None and before != (stripped or None):
            start = _shared(stripped, before)
            rest = _shared(stripped[start:][::-1], before[start:][::-1])
            middle = before[start : len(before) - rest]
            facts |= {"stripped": _digest(stripped), "splice": [start, len(stripped) - rest, middle]}
        self.file.text = json.dumps({**facts, "beside": self._beside()}) if facts else None

    def forget(self) -> set[Path]:
        """Have the note removed. Returns the directories that must stay."""
        self.file.text = None
        return {Path(self._facts[name]) for name in ("directory", "beside") if name in self._facts}

    def _beside(self) -> str:
        """Return the nearest directory that existed before the first note was written.

        Removing the last note removes the directories below that one.
        """
        other = next(self.file.target.parent.glob("*.json"), None)
        return str((other and _facts(File.read(other)).get("beside")) or nearest_directory(self.file.target))


def _facts(note: File) -> dict[str, Any]:
    with blaming(note.path):
        if not isinstance(facts := json.loads(note.text or "{}"), dict):
            raise ValueError("it must hold a mapping")
    return facts


def _shared(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 (texts, not paths)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
