"""Sending the files in outbox/, in order and exactly once.

A file is first renamed to a unique name, durably, and that name is its key. Whatever stops the
committer after that, the next one sends it again under the same key, which stores nothing new.
"""

import json
import os
import re
import time
from collections import deque

from gitbus import plain
from gitbus.api.errors import Error, NotStored, Refused
from gitbus.api.mail import Draft
from gitbus.api.operation import Caller
from gitbus.api.protocol import Json
from gitbus.log.failures import guarded
from gitbus.sessions.identity import Identity
from gitbus.store.folders import Folder, NotPlain

from . import letters
from .job import Backend, Box, MailboxJob
from .scrubbing import Scrubber

_SENT, _FAILED = ".sent", ".failed"
_CLAIMED = re.compile(r"\.([\w.-]*\.([0-9a-f]{24}))\.sending", re.ASCII)
# A script that writes in place, and not by rename, has this long from its last change.
_HALF_WRITTEN_S = 5.0
# Files claimed for each flush of the folder.
_AT_ONCE = 100
# JSON may spend six bytes on one byte of the body.
_ESCAPE_BYTES, _OTHER_FIELDS_BYTES = 6, 256 * 1024
# A script that answers each notice with another bad file must not loop for ever.
_MOST_NOTICES, _NOTICE_WINDOW_S = 50, 600


class Outbox(MailboxJob):
    """Sends the files that appear in outbox/, and moves each to .sent/ or .failed/."""

    watched = "outbox"

    def __init__(self, backend: Backend, box: Box) -> None:
        super().__init__(backend, box)
        self._notices: deque[float] = deque(maxlen=_MOST_NOTICES)
        self._scrubber = Scrubber(self.bus)

    def prepare(self, root: Folder) -> None:
        with root.child("outbox") as outbox:
            outbox.child(_SENT).close()
            outbox.child(_FAILED).close()

    def work(self, root: Folder) -> float | None:
        with root.child("outbox") as outbox, outbox.child(_SENT) as sent, outbox.child(_FAILED) as failed:
            self._scrubber.scrub_sent(sent, self.box.agent)
            while not self._is_stopped:
                claimed = sorted(filter(None, map(_CLAIMED.fullmatch, outbox.names())), key=lambda found: found[2])
                if claimed:
                    outbox.flush()
                for found in claimed:
                    if not self._is_stopped:
                        self._send(outbox, found[0], found[1], sent, failed)
                any_claimed, unfinished = self._claim(outbox)
                if not any_claimed:
                    return _HALF_WRITTEN_S / 5 if unfinished else None
        return None

    def _claim(self, outbox: Folder) -> tuple[bool, bool]:
        """Rename the oldest complete files to unique names, which fixes their order and their keys.

        Returns whether any file was claimed, and whether any was left because it may still be being written.
        """
        names = [name for name in outbox.names() if name.lower().endswith(".json") and not name.startswith(".")]
        waiting = sorted((found.st_mtime_ns, name, found.st_ctime) for name in names if (found := outbox.stat(name)))
        count, unfinished, started = 0, False, time.time_ns()
        for _, name, changed in waiting:
            if count == _AT_ONCE:
                break
            if abs(time.time() - changed) < _HALF_WRITTEN_S and self._is_unfinished(outbox, name):
                unfinished = True
            elif outbox.stat(name):
                stem = re.sub(r"[^\w.-]", "_", name[: -len(".json")], flags=re.ASCII)[:60]
                outbox.move(name, outbox, f".{stem}.{started + count:016x}{os.urandom(4).hex()}.sending")
                count += 1
        return count > 0, unfinished

    def _is_unfinished(self, outbox: Folder, name: str) -> bool:
        """Whether a file cannot be read in a way that suggests that it is still being written."""
        try:
            self._read(outbox, name)
        except Refused as error:
            # It may be in the middle of a move: some programs link a file and then remove the old name.
            return error.code == "bad_json" or bool((found := outbox.stat(name)) and found.st_nlink == 2)
        return False

    def _read(self, outbox: Folder, name: str) -> Json:
        most = _ESCAPE_BYTES * self.bus.state.policy["max-body"] + _OTHER_FIELDS_BYTES
        try:
            with outbox.open(name) as file:
                if (size := os.fstat(file.fileno()).st_size) > most:
                    raise Refused("too_large", f"The file is over {most} bytes, more than policy max-body allows.")
                return letters.decode(file.read(size))
        except (NotPlain, PermissionError, FileNotFoundError) as error:
            raise Refused("bad_file", f"Cannot read the file: {error.strerror}. Place a plain file.") from None

    def _send(self, outbox: Folder, name: str, unique: str, sent: Folder, failed: Folder) -> None:
        """Send one claimed file, and move it to .sent/ or .failed/. A transient error is raised, and the file stays."""
        identity = Identity(self.bus, self.backend.sessions, Caller(name=self.agent.name), None, self.box.confinement)
        document: Json = {}

        def send() -> Json:
            document.update(self._read(outbox, name))
            ids = letters.send(self.backend, identity, document, unique)
            return {**document, "id": ids[0], "ids": ids}

        try:
            receipt = guarded(self.bus, send)
        except Error as failure:
            _raise_if_transient(failure)
            error = failure
        else:
            self.stored = True
            sent.put(_free_name(sent, unique), json.dumps(receipt, indent=2).encode() + b"\n")
            return outbox.remove(name)
        if outbox.stat(name):
            reason = plain.safe(f"{error.code}: {error.message}").encode(errors="backslashreplace").decode()
            kept = _free_name(failed, unique)
            self._send_notice(identity, unique, kept, reason, private=letters.would_be_sealed(self.bus, document))
            failed.put(f"{kept}.reason", reason.encode() + b"\n")
            outbox.move(name, failed, kept)

    def _send_notice(self, identity: Identity, unique: str, kept: str, reason: str, private: bool) -> None:
        """Tell the agent that one of its files was not sent, unless it has had too many such notices lately."""
        if len(self._notices) == _MOST_NOTICES and time.monotonic() - self._notices[0] < _NOTICE_WINDOW_S:
            return
        subject = f"Not sent: {unique.rpartition('.')[0]}.json"
        body = f"{subject}\n\n{reason}\n\nThe file is now outbox/{_FAILED}/{kept} in your mailbox."
        if len(self._notices) >= _MOST_NOTICES - 1:
            body += " So many have failed that the next ones may go there without a notice."

        def send() -> None:
            """Send the notice as mail, which also reaches an agent that does not read its files."""
            post, to = self.backend.post, [identity.agent().name]
            draft = Draft(to=to, key=f"notice/{unique}", subject=subject, body=body, allow_secret=True, private=private)
            post.send(post.check(identity, [draft])._replace(labels={"Notice": "mailbox"}, have_telling_keys=True))

        try:
            guarded(self.bus, send)
        except Error as failure:
            _raise_if_transient(failure)  # the agent cannot send at all, so a file is all that it can get
            notice = {"from": "gitbus", "act": "inform", "subject": subject, "body": body, "notice": "mailbox"}
            with self.open() as root, root.child("inbox") as inbox:
                inbox.put(f"notice-{unique}.json", json.dumps(notice, indent=2).encode() + b"\n")
        self._notices.append(time.monotonic())
        self.stored = True


def _free_name(folder: Folder, unique: str) -> str:
    """Return the name that the file came with, or its unique name if the folder has that one already."""
    original = f"{unique.rpartition('.')[0]}.json"
    return f"{unique}.json" if folder.stat(original) else original


def _raise_if_transient(error: Error) -> None:
    """Raise the error if a later try might succeed."""
    is_transient = isinstance(error, NotStored) or "retry_after" in error.details
    if is_transient and error.code != "internal_error":
        raise error
