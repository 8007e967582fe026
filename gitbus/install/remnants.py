"""What `uninstall` could not know from a file alone: that `"hooks": {}`, or an empty directory, was there before.

Most installs leave no such note. One holds the difference only, since settings can hold secrets.
"""

import hashlib
import json
import os
import re
from pathlib import Path

from .files import File, blaming, nearest_directory

# All that is left of a file that gitbus created, once OpenCode has read it.
_ONLY_SCHEMA = re.compile(r'\A\s*\{\s*"\$schema":\s*"[^"]*",?\s*\}\s*\Z')


def note_for(file: File) -> File:
    state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
    return File.read(state / "gitbus/install" / f"{_digest(str(file.target))}.json", private=True)


def remember(file: File, stripped: str) -> File:
    """The note for a file that gitbus enters now, and that `uninstall` alone would turn into `stripped`."""
    note, stripped = note_for(file), _ONLY_SCHEMA.sub("", stripped)
    facts: dict[str, object] = {}
    if file.original is None:
        with blaming(file.path):
            if not any((directory := nearest_directory(file.target)).iterdir()):
                facts = {"directory": str(directory)}
    elif file.original != (stripped or None):
        start = _shared(stripped, file.original)
        rest = _shared(stripped[start:][::-1], file.original[start:][::-1])
        middle = file.original[start : len(file.original) - rest]
        facts = {"stripped": _digest(stripped), "splice": [start, len(stripped) - rest, middle]}
    note.text = json.dumps({**facts, "beside": str(nearest_directory(note.target))}) if facts else None
    return note


def restore(file: File, kept: set[Path]) -> File:
    """Finish a file that gitbus has left, add the directories that must stay, and return its note, to be removed."""
    note = note_for(file)
    with blaming(note.path):
        facts = json.loads(note.text or "{}")
    stripped = _ONLY_SCHEMA.sub("", file.text or "")
    if facts.get("stripped") == _digest(stripped):
        start, end, middle = facts["splice"]
        file.text = stripped[:start] + middle + stripped[end:]
    else:
        file.text = stripped or None
    kept.update(Path(facts[name]) for name in ("directory", "beside") if name in facts)
    note.text = None
    return note


def _shared(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 (texts, not paths)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
