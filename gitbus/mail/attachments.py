"""Checks the files of a request's drafts, and stores them in the repository. None is ever held in memory whole."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

from gitbus.api.errors import Refused
from gitbus.api.mail import Draft
from gitbus.format import age, objects, secrets
from gitbus.format.message import Attachment, is_file_name
from gitbus.log.bus import Bus

from .sealing import Readers

_CHUNK_BYTES = 256 * 1024
READERS_CHANGED = "readers_changed"


class Attachments:
    """The stored files of one request. A sealed file is stored once for each set of readers."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._stored: dict[tuple[Draft, Readers], tuple[Attachment, ...]] = {}
        self.with_passwords: set[Draft] = set()  # those with a file that has a password in a URL

    def store(self, draft: Draft, readers: Readers) -> None:
        """Check a draft's files, scan them for secrets and write them. The bus must not be locked."""
        if (draft, readers) in self._stored:
            return
        sizes = [_check(self._bus, path) for path in draft.attach]
        names = [os.path.basename(path) for path in draft.attach]
        if len(set(names)) < len(names):
            raise Refused("bad_attachment", "Two attachments have the same file name. Rename one.")
        stored = []
        for path, name, size in zip(draft.attach, names, sizes, strict=True):
            with open(path, "rb") as file:
                chunks = self._scanned(draft, file, name, size)
                blobs = (
                    _seal(self._bus, size, chunks, readers)
                    if readers
                    else (self._bus.repository.write_blob(size, chunks),)
                )
                stored.append(Attachment(name, size, *blobs))
        self._stored[draft, readers] = tuple(stored)

    def stored(self, draft: Draft, readers: Readers) -> tuple[Attachment, ...]:
        """Return a draft's files, provided that the readers have not changed since they were stored."""
        if (draft, readers) not in self._stored:
            raise Refused(READERS_CHANGED, "The machines kept changing while its files were sealed. Send it again.")
        return self._stored[draft, readers]

    def _scanned(self, draft: Draft, file: IO[bytes], name: str, size: int) -> Iterator[bytes]:
        tail = b""
        while size >= 0 and (chunk := file.read(_CHUNK_BYTES)):
            if not draft.allow_secret:
                secrets.refuse_secrets(window := tail + chunk, name)
                if secrets.has_password_in_url(window):
                    self.with_passwords.add(draft)
            size, tail = size - len(chunk), chunk[-secrets.LONGEST_MATCH :]
            yield chunk
        if size:
            raise Refused("bad_attachment", f"{name} changed size while it was being read. Attach a copy.")


def sealed_copy(bus: Bus, plain: Attachment, readers: Readers) -> Attachment:
    """Seal a file that is stored already."""
    data = bus.repository.read(plain.blob, "blob") or b""
    return Attachment(plain.name, plain.size, *_seal(bus, plain.size, [data], readers))


def _seal(bus: Bus, size: int, chunks: Iterable[bytes], readers: Readers) -> tuple[str, str, str]:
    """Return the id that the contents would have in git, that of the blob with them encrypted, and its key."""
    repository, digest = bus.repository, hashlib.sha1(objects.header("blob", size))
    with repository.temporary_file() as plain, repository.temporary_file() as sealed:
        for chunk in chunks:
            digest.update(chunk)
            plain.write(chunk)
        plain.seek(0)
        identity = age.encrypt_file(plain, sealed, readers)
        sealed_size = sealed.tell()
        sealed.seek(0)
        blob = repository.write_blob(sealed_size, iter(partial(sealed.read, _CHUNK_BYTES), b""))
    return digest.hexdigest(), blob, identity


def _check(bus: Bus, path: str) -> int:
    try:
        found = os.stat(path)
        if stat.S_ISREG(found.st_mode):
            open(path, "rb").close()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise Refused("bad_attachment", f"Cannot attach {path!r}: {cause}. Check the path.") from None
    if not stat.S_ISREG(found.st_mode):
        raise Refused("bad_attachment", f"Cannot attach {path!r}: it is not a regular file. Archive it first.")
    if not is_file_name(os.path.basename(path)):
        raise Refused("bad_attachment", f"Cannot attach {path!r}: its name is not plain UTF-8 text. Rename it.")
    if found.st_size > (most := bus.state.policy["max-attachment"]):
        raise Refused("too_large", f"{path} is over {most} bytes (policy max-attachment). Send a link instead.")
    return found.st_size
