"""File-system events, which only make a mailbox quick. They can be lost, so everything is also rescanned."""

import contextlib
import logging
import os

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from .duty import Duty

logger = logging.getLogger(__name__)
# A deleted file is left to the rescan: putting things back at once would make `rm -r` fail.
_KINDS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileMovedEvent,
    events.FileClosedEvent,
    events.DirDeletedEvent,
]


class _Watch(events.FileSystemEventHandler):
    def __init__(self, duty: Duty, inode: int) -> None:
        self._duty = duty
        self.inode: int | None = inode
        self.scheduled: ObservedWatch | None = None

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if isinstance(event, events.DirDeletedEvent):
            self.inode = None  # its successor may well get the same number
        else:
            self._duty.poke()


class Watcher:
    def __init__(self) -> None:
        self._observer = Observer()
        self._observer.start()
        self._watches: dict[Duty, _Watch] = {}

    def watch(self, duty: Duty) -> None:
        """Start watching, or start again if the folder has been replaced."""
        path = os.path.join(duty.box.path, duty.watched)
        try:
            inode = os.lstat(path).st_ino
        except OSError:
            return
        if (duty not in self._watches or self._watches[duty].inode != inode) and os.path.realpath(path) == path:
            self.forget(duty)
            watch = self._watches[duty] = _Watch(duty, inode)
            try:
                watch.scheduled = self._observer.schedule(watch, path, event_filter=_KINDS)
            except OSError as error:
                logger.warning("%s is only rescanned, since it cannot be watched: %s", path, error)

    def forget(self, duty: Duty) -> None:
        if (watch := self._watches.pop(duty, None)) and watch.scheduled:
            with contextlib.suppress(KeyError, OSError):
                self._observer.unschedule(watch.scheduled)
