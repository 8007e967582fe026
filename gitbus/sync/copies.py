"""Finds out whether a second copy of this home is running.

A fetched commit that this machine's keys signed, and that this home did not write, suggests one. But a home that was
restored from a backup fetches such commits too. So the home then publishes a random word on its receipts branch, and
waits to see it repeated. Only a copy that is running can do that.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gitbus.format import branches, objects
from gitbus.format.trailers import Trailers
from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.log.replica import KeyChanging
from gitbus_registry.entries import KeyHolder

from .health import Health

_ASKS = "Home-Asks"
_ANSWERS = "Home-Answers"
_WORD_BYTES = 8
_MOST_WORDS = 20
# A restored home meets all of its later commits at once. A copy that keeps writing shows itself even if it never
# answers, as when it is of an earlier version, or each run starts from the same image.
_SIGHTINGS_THAT_PROVE = 3


class Copies:
    def __init__(self, bus: Bus, health: Health) -> None:
        self._bus = bus
        self._health = health
        self._sightings = 0  # by this process, so that no backup can hold the count
        self._sighted = False
        self._to_answer: list[str] = []

    def clear(self) -> None:
        self._sightings, self._health.copy_running, self._health.copy_asked = 0, False, []

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note which of the commits that are taken in meanwhile bear this machine's signatures."""
        bus = self._bus
        generation, last = bus.generation, index.commits.last_seq(bus.index)
        yield
        if bus.generation == generation and (arrived := index.commits.fetched_after(bus.index, last)):
            holders: list[KeyHolder] = [bus.machine, *bus.local_agents()]
            ours = {index.commits.short_key(holder.key.public) for holder in holders if holder.key}
            for branch, commit, signer in arrived:
                if signer in ours:
                    self._sighted = True
                    if branches.is_receipts(branch):
                        self._read_words(commit)

    def respond(self) -> None:
        """Repeat the words that a copy has published, and publish one unless a copy is known. Call it after a fetch."""
        if not self._sighted:
            return
        bus, health = self._bus, self._health
        words = [(_ANSWERS, word) for word in self._to_answer]
        self._sightings, self._sighted, self._to_answer = self._sightings + 1, False, []
        health.copy_running |= self._sightings >= _SIGHTINGS_THAT_PROVE
        if not health.copy_running:
            health.copy_asked = [*health.copy_asked, secrets.token_hex(_WORD_BYTES)][-_MOST_WORDS:]
            words.append((_ASKS, health.copy_asked[-1]))
        health.save()
        if words:
            with bus.batch() as batch, suppress(KeyChanging):  # the copy's next commit brings us back
                batch.append_presence(index.presence.report_of(bus.index, bus.machine.name)[0], words)

    def _read_words(self, commit: str) -> None:
        found = Trailers(objects.tree_and_text(self._bus.repository.read(commit, "commit") or b"")[1])
        self._health.copy_running |= any(word in self._health.copy_asked for word in found.all(_ANSWERS))
        asked = (word for word in found.all(_ASKS) if len(word) == 2 * _WORD_BYTES)
        self._to_answer = [*self._to_answer, *asked][-_MOST_WORDS:]
