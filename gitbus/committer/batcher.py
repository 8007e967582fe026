"""One thread that serves every client in a run of plain sends.

Waking a thread per request, and passing the interpreter's lock between them, costs more than
signing the message. So after a send, a client's own thread lends its socket here. It gets it back,
with the request unserved, for anything but a send that succeeds: keys make it safe to serve again.
"""

import contextlib
import json
import logging
import os
import selectors
import threading
from collections import deque

from gitbus.api import protocol
from gitbus.api.mail import Send
from gitbus.api.protocol import Json
from gitbus.log.bus import Bus
from gitbus.mail.posting import Checked, Post

from .dispatch import Dispatcher
from .peer import Peer

logger = logging.getLogger(__name__)
_LONGEST_REQUEST_BYTES = 65536
_PLAIN_FIELDS = {"op", "caller", "args", protocol.NEW_KEYS}


def is_plain_send(document: Json) -> bool:
    """Whether a request is a send with no field, such as `confined`, whose rules only the dispatcher applies."""
    return document.get("op") == Send.operation.name and document.keys() <= _PLAIN_FIELDS


class SendBatcher:
    def __init__(self, bus: Bus, dispatcher: Dispatcher, post: Post) -> None:
        self._bus = bus
        self._dispatcher = dispatcher
        self._post = post
        self._selector = selectors.DefaultSelector()
        self._arrivals: deque[tuple[Peer, threading.Event]] = deque()
        self._bell, self._ring_bell = os.pipe()
        self._selector.register(self._bell, selectors.EVENT_READ)

    def lend(self, peer: Peer) -> None:
        """Block until the peer needs its own thread again."""
        returned = threading.Event()
        self._arrivals.append((peer, returned))
        os.write(self._ring_bell, b".")
        returned.wait()

    def run(self) -> None:
        while True:
            lines: dict[Peer, bytes] = {}
            try:
                self._selector.select()
                self._bus.config.refresh()
                sends = self._gather(lines)
                results = dict(zip(sends, self._post.send_batch(list(sends.values())), strict=True))
            except Exception as error:  # each client's own thread will meet it again, and report it
                logger.warning("a batch of sends failed: %r", error)
                self._receive(lines)
                results = {}
            appeal = self._dispatcher.environments.appeal()
            for peer, line in lines.items():
                if (result := results.get(peer)) is None:
                    peer.received += line
                if result is None or not peer.try_answer(protocol.to_line({"result": result, **appeal})):
                    self._selector.unregister(peer.socket).data[1].set()

    def _gather(self, lines: dict[Peer, bytes]) -> dict[Peer, Checked]:
        """Read and check requests until no more are waiting. The bus is not locked meanwhile."""
        sends: dict[Peer, Checked] = {}
        while peers := self._receive(lines):
            sends |= {peer: send for peer in peers if (send := self._checked(peer, lines[peer]))}
        return sends

    def _receive(self, lines: dict[Peer, bytes]) -> list[Peer]:
        """Add at most one request from each peer, and return those that were added."""
        peers = []
        for key, _ in self._selector.select(0):
            if key.data is None:
                os.read(self._bell, 4096)
                while self._arrivals:
                    arrival = self._arrivals.popleft()
                    self._selector.register(arrival[0].socket, selectors.EVENT_READ, arrival)
            elif (peer := key.data[0]) not in lines:
                peers.append(peer)
                lines[peer], peer.is_waiting = b"", True
                with contextlib.suppress(OSError):
                    lines[peer] = peer.socket.recv(_LONGEST_REQUEST_BYTES)
        return peers

    def _checked(self, peer: Peer, line: bytes) -> Checked | None:
        """The send on this line. None if it is anything else, is refused, or has attachments to store first."""
        with contextlib.suppress(Exception):  # its own thread says what is wrong with it
            if line.index(b"\n") == len(line) - 1 and is_plain_send(document := json.loads(line)):
                request, identity = self._dispatcher.parse(document, peer.pid, None)
                if isinstance(request, Send) and not any(draft.attach for draft in request.messages):
                    return self._post.check(identity, request.messages)
        return None
