"""Holds requests back while a committer that has just started brings its index up to date.

A send waits only for the branches that could change its outcome. Everything else waits for the whole index, so that
nobody is shown a part of the mail as if it were all.
"""

import logging
import threading
from typing import Any

from gitbus.api.errors import Refused
from gitbus.api.mail import Send
from gitbus.api.operation import Request
from gitbus.api.protocol import NEW_KEYS, Json
from gitbus.api.roster import PolicyShow
from gitbus.format import branches
from gitbus.log import behind, recovery
from gitbus.log.bus import Bus
from gitbus.mail import addressing
from gitbus.sessions.identity import Identity

logger = logging.getLogger(__name__)


class IndexGate:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._changed = threading.Condition()
        self._wanted: set[str] = set()  # the branches that sends have waited for
        self.is_open = not bus.behind

    def catch_up(self) -> None:
        """Index what is behind, beginning with what sends wait for. After a failure the index's next user tries."""
        try:
            behind.catch_up(self._bus, self._release_sends)
            self._release_sends()
            recovery.finish(self._bus)
        except Exception as error:
            logger.warning("could not bring the index up to date: %r", error)
            self._bus.index.invalidate()

    def open(self) -> None:
        with self._changed:
            self.is_open = True
            self._changed.notify_all()

    def wait(self, document: Json, request: Request[Any], identity: Identity) -> None:
        """Return once the index has all that a request needs."""
        if self.is_open or (needed := self._needed(document, request, identity)) == set():
            return
        with self._changed:
            self._wanted |= needed or set()
            self._changed.wait_for(lambda: self.is_open or (needed and needed.isdisjoint(self._bus.behind)))

    def _release_sends(self) -> set[str]:
        """Wake the sends whose branches are indexed, and return the branches that are still wanted."""
        with self._changed:
            if self._wanted - self._bus.behind:
                self._wanted &= self._bus.behind
                self._changed.notify_all()
            return set(self._wanted)

    def _needed(self, document: Json, request: Request[Any], identity: Identity) -> set[str] | None:
        """Return the branches that a request needs indexed, or None if it needs everything."""
        bus = self._bus
        if document.get("exchange"):
            return None
        if isinstance(request, PolicyShow):  # `gitbus send` asks before it reads a long body
            return set()
        # Only the index knows what builds on a refused message, and only sync settles a change of keys.
        if not isinstance(request, Send) or bus.refused or bus.ending_keys:
            return None
        sender, channels = identity.agent(), set()
        for draft in request.messages:
            # A confined caller's files pass through a directory that is cleared as the gate opens, and it is shown
            # private mail only if the index says that it may be.
            is_guarded = identity.confinement and (draft.attach or draft.private)
            if is_guarded or draft.reply_to is not None or not sender.key:
                return None
            try:
                for message in addressing.address(bus, sender, draft, {}, None):
                    addressing.route(message, sender, bus.state)
                    channels.add(message.channel)
            except Refused:  # a fetch may bring the name, or it may repeat a send from when the name was good
                return None
        if document.get(NEW_KEYS) is True:
            return set()
        # A repeat is answered with the stored message, which may have been redacted.
        return {name for name in bus.behind if branches.split(name)[1] in channels or branches.is_redactions(name)}
