"""Watches mailboxes for file-system events, so that a new file is seen at once.

Events can be lost, so the service also rescans every mailbox.
"""

import contextlib
import logging
import os
import sys
from collections.abc import Callable

from .job import MailboxJob

logger = logging.getLogger(__name__)


class _Watch:
    """Pokes a job when a file appears. Deletions wait for the rescan, or `rm -r` would find files put back."""

    def __init__(self, job: MailboxJob, inode: int) -> None:
        self._job = job
        self.inode: int | None = inode
        self.cancel: Callable[[], None] = lambda: None

    def on_event(self, event: object) -> None:
        self._job.poke()

    def on_watch_deleted(self, wd: object) -> None:
        self.inode = None  # a new folder at this path may get the same inode, and must be watched anew

    def on_queue_overflow(self) -> None:
        pass

    def on_events_lost(self) -> None:
        self._job.poke()


if sys.platform == "linux":
    from watchdog.observers.inotify_c import CallbackId, InotifyConstants, InotifyFD, Mask

    def _start(watch: _Watch, path: str) -> Callable[[], None]:
        """Start watching, and return how to stop. watchdog's public observer would add a thread for each folder."""
        inotify, name = InotifyFD.get_instance(), CallbackId(id(watch))
        kinds = InotifyConstants.IN_CREATE | InotifyConstants.IN_MOVED_TO | InotifyConstants.IN_CLOSE_WRITE
        descriptor = inotify.add_callback(os.fsencode(path), Mask(kinds), watch, name)
        return lambda: inotify.remove_callbacks([(descriptor, name)] if watch.inode else [])

else:
    from functools import cache

    from watchdog import events
    from watchdog.observers import Observer
    from watchdog.observers.api import BaseObserver

    @cache
    def _observer() -> BaseObserver:
        observer = Observer()
        observer.start()
        return observer

    def _start(watch: _Watch, path: str) -> Callable[[], None]:
        handler = events.FileSystemEventHandler()
        handler.on_created = handler.on_moved = handler.on_closed = watch.on_event
        handler.on_deleted = watch.on_watch_deleted
        kinds = [events.FileCreatedEvent, events.FileMovedEvent, events.FileClosedEvent, events.DirDeletedEvent]
        scheduled = _observer().schedule(handler, path, event_filter=kinds)
        return lambda: _observer().unschedule(scheduled)


class Watcher:
    """Keeps one watch on the folder of each job."""

    def __init__(self) -> None:
        self._watches: dict[MailboxJob, _Watch] = {}

    def watch(self, job: MailboxJob) -> None:
        """Start watching, or start again if the folder has been replaced."""
        path = os.path.join(job.box.path, job.watched)
        try:
            inode = os.lstat(path).st_ino
        except OSError:
            return
        if (job not in self._watches or self._watches[job].inode != inode) and os.path.realpath(path) == path:
            self.forget(job)
            watch = self._watches[job] = _Watch(job, inode)
            try:
                watch.cancel = _start(watch, path)
            except OSError as error:
                logger.warning("%s is only rescanned, since it cannot be watched: %s", path, error)

    def forget(self, job: MailboxJob) -> None:
        if watch := self._watches.pop(job, None):
            with contextlib.suppress(KeyError, OSError):
                watch.cancel()
