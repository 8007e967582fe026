"""inbox/ mirrors the agent's unread mail. The bus stays the truth, so only a move to .done/ changes anything."""

import json
import re
import stat

from gitbus.api import protocol
from gitbus.api.mail import Ack
from gitbus.api.protocol import Json
from gitbus.format.message import EXPECTS_ANSWER
from gitbus.log import index, views
from gitbus.store.folders import Folder

from . import conversations
from .job import Backend, Box, MailboxJob
from .scrubbing import Scrubber

_DONE = ".done"
_NAME = re.compile(r"[0-9]{15}-([0-9a-f]{40})\.json")


class InboxMirror(MailboxJob):
    """Keeps one file in inbox/ for each unread message."""

    watched = f"inbox/{_DONE}"
    also_scanned = ("inbox",)
    has_mail = False
    _trusts_files = False  # they are not flushed, so a power cut can leave one empty

    def __init__(self, backend: Backend, box: Box) -> None:
        super().__init__(backend, box)
        self._scrubber = Scrubber(self.bus)

    def work(self, root: Folder) -> float | None:
        """Bring inbox/ and the bus into line.

        1. Unread, with its file in .done/: the script has dealt with it, so mark it read.
        2. Unread, with no file: write one.
        3. No longer unread, with its file still in inbox/: move that to .done/.
        """
        with root.child("inbox") as inbox, inbox.child(_DONE) as done:
            self._scrubber.scrub_received((inbox, done), self._document)
            # Listed first, so that a file on its way from here to .done/ is seen in one or the other.
            present = {found[1]: found[0] for found in map(_NAME.fullmatch, inbox.names()) if found}
            unread = index.unread.clocks(self.bus.index, self.agent)
            self.has_mail = bool(unread)
            missing = [
                id for id in unread if id not in present or not (self._trusts_files or _is_whole(inbox, present[id]))
            ]
            finished = {found[1] for found in map(_NAME.search, done.names()) if found} if missing else set()
            if read := [id for id in missing if id in finished]:  # case 1
                request = {"op": Ack.operation.name, "caller": {"name": self.agent.name}, "args": {"ids": read}}
                if "error" in (response := self.backend.handle(request, None, self.box.confinement)):
                    raise protocol.error_from(response)
                self.stored = True
            for id in missing:
                if id not in finished and not self._is_stopped:  # case 2
                    document = json.dumps(self._document(id), indent=2).encode() + b"\n"
                    inbox.put(f"{unread[id]:015d}-{id}.json", document)
            for id in present.keys() - unread.keys():  # case 3
                if inbox.stat(present[id]):
                    inbox.move(present[id], done, present[id])
        self._trusts_files = True
        return None

    def _document(self, id: str) -> Json:
        message = views.present(self.bus, views.find(self.bus, id))
        if "notice" in message:  # a script that answers everything must not start talking to itself
            message["from"] = "gitbus"
        conversation = conversations.name_of(self.bus, message)
        return {**message, "conversation": conversation, "requires_reply": message["act"] in EXPECTS_ANSWER}


def _is_whole(inbox: Folder, name: str) -> bool:
    found = inbox.stat(name)
    return bool(found and stat.S_ISREG(found.st_mode) and found.st_size)
