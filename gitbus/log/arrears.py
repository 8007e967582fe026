"""What the remote holds and the index does not yet. It can be taken in a slice at a time.

Between slices, this machine may send, push and change the registry. A channel that is behind has a
local branch that lacks some of the remote's commits, so only its lane may be pushed.
"""

import itertools
from collections.abc import Iterator, Mapping

from gitbus.format import branches
from gitbus.trust.judge import Judge

from . import intake
from .bus import Bus


class Arrears:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.channels: frozenset[str] = frozenset()  # those that are behind. Any thread may read it.
        self._judge: Judge | None = None
        self._judged_by = ""  # the registry's head when that judge was made
        self._start_again()

    def is_settled(self, theirs: Mapping[str, str]) -> bool:
        return self._generation == self._bus.generation and not self._owed and self._tips == theirs

    def take_in(self, theirs: Mapping[str, str], most: int | None = None) -> None:
        """Index what the remote's branches hold, stopping after `most` commits."""
        while not self.is_settled(theirs):
            if self._generation != self._bus.generation:
                self._start_again()
            try:
                self._note(theirs)
                commits = itertools.islice(self._commits(), most)
                intake.receive(self._bus, self._current_judge(), commits, self._generation)
                self._drop_finished()
            except BaseException:  # a walk has passed commits that were not stored
                self._start_again()
                raise
            if most and self._walking and self._generation == self._bus.generation:
                break
        self.channels = frozenset(self._owed)
        if not self._owed:
            self._judge = None

    def _current_judge(self) -> Judge:
        """The same one from slice to slice, since it remembers the histories of ended keys."""
        if not self._judge or self._judged_by != self._bus.registry_head:
            self._judged_by, self._judge = self._bus.registry_head, self._bus.judge()
        return self._judge

    def _start_again(self) -> None:
        self._generation = self._bus.generation
        self._tips: Mapping[str, str] = {}
        self._owed: dict[str, set[str]] = {}  # by channel, in the order of work: tips that are not indexed
        self._walking: dict[str, Iterator[tuple[str, str]]] = {}
        self._walked: list[str] = []
        self._judge = None

    def _note(self, theirs: Mapping[str, str]) -> None:
        """Channels that were up to date go first, so that new mail does not queue behind history."""
        fresh: dict[str, set[str]] = {}
        for name, tip in sorted(theirs.items() - self._tips.items()):  # receipts follow the mail that they mark
            if (channel := branches.channel_of(name)) and not intake.note_on_remote(self._bus, channel, tip):
                (self._owed.get(channel) or fresh.setdefault(channel, set())).add(tip)
        self._owed, self._tips = {**fresh, **self._owed}, dict(theirs)

    def _commits(self) -> Iterator[tuple[str, str]]:
        for channel, tips in self._owed.items():
            walk = self._walking.setdefault(channel, intake.unindexed(self._bus, channel, sorted(tips)))
            # `yield from` the walk itself would close it at the end of a slice.
            yield from itertools.chain(walk)
            del self._walking[channel]
            self._walked.append(channel)

    def _drop_finished(self) -> None:
        """A tip that came during a channel's walk needs another."""
        while self._walked:
            channel = self._walked.pop()
            self._owed[channel] = {t for t in self._owed[channel] if not intake.note_on_remote(self._bus, channel, t)}
            if not self._owed[channel]:
                del self._owed[channel]
