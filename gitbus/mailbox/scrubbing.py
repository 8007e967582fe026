"""Takes the text of redacted messages out of the files that a mailbox keeps."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator

from gitbus.api.protocol import Json
from gitbus.log import contents, index
from gitbus.log.bus import Bus
from gitbus.store.folders import Folder

_ID = re.compile(r"[0-9a-f]{40}")
# More than any file that gitbus writes for a message.
_MOST_BYTES = 64 * 1024 * 1024


class Scrubber:
    """Rewrites those files. It looks through a folder only on its first run, and after each new redaction."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._scrubbed: dict[str, str] = {}  # the redacted messages when it last looked, each with its sender

    def scrub_received(self, folders: Iterable[Folder], document: Callable[[str], Json]) -> None:
        """Write the files of redacted mail anew. `document` gives the contents for an id."""
        with self._newly_redacted() as redacted:
            for folder in folders if redacted else ():
                for name in folder.names():
                    if (id := _ID.search(name)) and id[0] in redacted and not _read(folder, name).get("redacted"):
                        _write(folder, name, document(id[0]))

    def scrub_sent(self, sent: Folder, sender: str) -> None:
        """Leave only the ids in the receipt of a letter that is redacted."""
        with self._newly_redacted() as redacted:
            for name in sent.names() if sender in redacted.values() else ():
                receipt = _read(sent, name)
                listed = receipt["ids"] if isinstance(receipt.get("ids"), list) else []
                ids = [id for id in map(str, listed) if id in redacted]
                if ids and not receipt.get("redacted"):
                    shown = contents.load(self._bus, ids[0])
                    kept = {field: receipt.get(field) for field in ("to", "id", "ids")}
                    _write(sent, name, {**kept, "body": shown.body, "redacted": shown.redacted_by})

    @contextlib.contextmanager
    def _newly_redacted(self) -> Iterator[dict[str, str]]:
        """Yield the newly redacted messages. They count as done only if the block ends well."""
        redacted = index.redactions.messages(self._bus.index)
        yield {id: sender for id, sender in redacted.items() if id not in self._scrubbed}
        self._scrubbed = redacted


def _read(folder: Folder, name: str) -> Json:
    """Return a file's JSON object, or an empty one if it has none. A script may have put anything here."""
    with contextlib.suppress(OSError, ValueError, RecursionError), folder.open(name) as file:
        if isinstance(document := json.loads(file.read(_MOST_BYTES)), dict):
            return document
    return {}


def _write(folder: Folder, name: str, document: Json) -> None:
    if folder.stat(name):  # unless a script has just moved it
        folder.put(name, json.dumps(document, indent=2).encode() + b"\n")
