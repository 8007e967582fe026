"""The committer's side of requests that travel as files."""

import contextlib
import json
import logging
import os
import threading
import time
from typing import BinaryIO

from gitbus import version
from gitbus.api import protocol, request_files
from gitbus.api.errors import Error, Refused, UsageError
from gitbus.api.protocol import Json
from gitbus.api.request_files import ANSWER, TAKEN, WAITING
from gitbus.log.failures import as_error
from gitbus.store.folders import IGNORE_FILE, Folder

from .job import Backend, Box, MailboxJob

logger = logging.getLogger(__name__)
# In a working directory, this holds one request-only mailbox for each agent.
HIDDEN = ".gitbus"
# Each request in progress takes a thread.
_MOST_AT_ONCE = 100
# A client collects its answer within a moment, so one this old has been abandoned.
_STALE_S = 60.0


class Requests(MailboxJob):
    """Answers the request files of clients that cannot reach the socket, each on a thread of its own."""

    watched = request_files.DIRECTORY

    def __init__(self, backend: Backend, box: Box) -> None:
        super().__init__(backend, box)
        self._serving: set[str] = set()

    def keep_from_git(self, root: Folder) -> None:
        if (parent := os.path.dirname(root.path)) == os.path.join(self.box.anchor, HIDDEN):
            with Folder.at(parent) as hidden:
                hidden.keep_from_git()
        else:
            super().keep_from_git(root)

    def work(self, root: Folder) -> float | None:
        self.prepare(root)
        leftovers = False
        with root.child(self.watched) as folder:
            for name in sorted(folder.names()):
                stem, suffix = os.path.splitext(name)
                if stem in self._serving or name == IGNORE_FILE:
                    continue
                # One that is taken and not being served was left by an earlier committer.
                if suffix not in (WAITING, TAKEN) or not name.startswith(request_files.prefix(self.bus.id)):
                    leftovers |= _sweep(folder, name)
                elif len(self._serving) < _MOST_AT_ONCE:
                    self._take(folder, name, stem)
        return _STALE_S if leftovers else None

    def _take(self, folder: Folder, name: str, stem: str) -> None:
        """Mark a request as taken and start its thread. One that its client no longer locks is removed."""
        try:
            file = folder.open(name)
        except OSError:  # withdrawn, or not a file that a client made
            with contextlib.suppress(OSError):
                folder.remove(name)
            return
        with contextlib.ExitStack() as cleanup, contextlib.suppress(FileNotFoundError):
            cleanup.enter_context(file)
            if not request_files.is_locked(file.fileno()):
                return folder.remove(name)
            folder.move(name, folder, stem + TAKEN)
            own = Folder(os.dup(folder.descriptor), folder.path)
            self._serving.add(stem)
            cleanup.pop_all()
            threading.Thread(target=self._answer, args=(own, stem, file), name="request", daemon=True).start()

    def _answer(self, folder: Folder, stem: str, file: BinaryIO) -> None:
        with folder, file:
            try:
                response = self._respond(file)
            except (Error, OSError) as failure:
                response = protocol.failure(as_error(failure))
            served_by = {"pid": os.getpid(), "version": version.__version__}
            try:
                if request_files.is_locked(file.fileno()):
                    folder.put(stem + ANSWER, protocol.to_line({**response, "committer": served_by}))
            except OSError as error:  # its client finds the request gone, and repeats it
                logger.warning("could not answer in %s: %s", folder.path, error)
            with contextlib.suppress(OSError):
                folder.remove(stem + TAKEN)
        was_full = len(self._serving) >= _MOST_AT_ONCE
        self._serving.discard(stem)
        if was_full:
            self.poke()

    def _respond(self, file: BinaryIO) -> Json:
        if (size := os.fstat(file.fileno()).st_size) > protocol.MAX_LINE_BYTES:
            raise Refused("too_large", f"A request is up to {protocol.MAX_LINE_BYTES} bytes.")
        try:
            request = json.loads(file.read(size))
            plain = {field: request[field] for field in ("op", "caller", "args")}
        except (ValueError, RecursionError, KeyError, TypeError):
            raise UsageError("bad_request", "A request is one JSON object, with op, caller and args.") from None
        return self.backend.handle(plain, None, self.box.confinement)


def _sweep(folder: Folder, name: str) -> bool:
    """Remove a file that no client has come back for. Returns True, and leaves it, if it is too new to tell."""
    found = folder.stat(name)
    if found and abs(time.time() - found.st_mtime) < _STALE_S:
        return True
    with contextlib.suppress(OSError):
        folder.remove(name)
    return False
