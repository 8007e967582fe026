"""One recurring job in one mailbox. It has a thread only while it has work, so none can hold up another."""

import logging
import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from gitbus import projects
from gitbus.api.errors import Error
from gitbus.api.protocol import Json
from gitbus.log.bus import Bus
from gitbus.log.failures import retry_on_damage
from gitbus.mail.posting import Post
from gitbus.sessions.bindings import Sessions
from gitbus.sessions.identity import Confinement
from gitbus.store.folders import Folder
from gitbus.sync.syncer import Syncer
from gitbus_registry.entries import Agent
from gitbus_registry.errors import RegistryError

logger = logging.getLogger(__name__)
# A thread waits this long for more work before it ends.
_LINGER_S = 0.5
_FIRST_RETRY_S = 1.0
_LONGEST_RETRY_S = 30.0
# Two changes this close together may leave a directory with the same time.
_TIME_GRAIN_S = 2.0
# `git worktree remove` fails if anything appears behind it, and may take this long over a large worktree.
_REMOVAL_S = 60.0


class Backend(NamedTuple):
    """The parts of the committer that a mailbox uses."""

    bus: Bus
    sessions: Sessions
    syncer: Syncer
    post: Post
    handle: Callable[[Json, int | None, Confinement], Json]  # answers a request, as on the socket


class Box(NamedTuple):
    """One mailbox: whose it is, where it is, and what requests through it may do."""

    agent: str  # its id
    path: str
    anchor: str  # what lies beneath this is made again when it goes missing
    confinement: Confinement


class MailboxJob:
    """The base of the jobs for inbox/, outbox/ and requests. A subclass gives `watched` and `work`."""

    watched = ""  # the folder, within the mailbox, where work appears
    also_scanned: tuple[str, ...] = ()

    def __init__(self, backend: Backend, box: Box) -> None:
        self.backend = backend
        self.bus = backend.bus
        self.box = box
        self.problem: str | None = None
        self.stored = False  # whether it has written to the bus
        self._is_stopped = False
        self._paths = [os.path.join(box.path, folder) for folder in (self.watched, *self.also_scanned)]
        self._stamps: list[tuple[int, float] | None] = []
        self._lock = threading.Lock()
        self._poked = threading.Event()
        self._busy = False
        self._retry_s = _FIRST_RETRY_S
        linked = [found.top for found in projects.checkouts_around(box.path) if found.main != found.top]
        self._in_worktree = bool(linked)
        # If the mailbox is itself a worktree, never make its top again: the user may have removed it.
        self._anchor = box.path if box.path in linked else box.anchor
        self._missing_since: float | None = None

    @property
    def agent(self) -> Agent:
        return self.bus.state.agents[self.box.agent]

    def prepare(self, root: Folder) -> None:
        """Make its folders."""
        Folder.at(self._paths[0], create_below=root.path).close()

    def work(self, root: Folder) -> float | None:
        """Do what there is to do. Returns how soon to look again even if nothing changes, or None."""
        raise NotImplementedError

    def keep_from_git(self, root: Folder) -> None:
        """In a checkout, have git ignore the job's folder. The mailbox around it may hold the user's files too."""
        if projects.checkouts_around(root.path):
            with root.child(self.watched.partition("/")[0]) as folder:
                folder.keep_from_git()

    def open(self) -> Folder:
        return Folder.at(self.box.path, create_below=self._anchor)

    def attempt(self) -> float | None:
        """Work once, and note any failure as the job's problem. Returns how soon to try again."""
        if self._worktree_may_be_removed():
            return _FIRST_RETRY_S if os.path.isdir(self._anchor) else None
        try:
            with self.open() as root:
                self.keep_from_git(root)
                again_s = retry_on_damage(self.bus, lambda: self.work(root))
        except Exception as error:
            if isinstance(error, OSError):
                problem = f"{error.filename or self.box.path}: {error.strerror}"
            else:
                problem = str(error) if isinstance(error, Error | RegistryError) else repr(error)
            if problem != self.problem:
                logger.warning("the mailbox %s is held up: %s", self.box.path, problem)
            again_s, self._retry_s = self._retry_s, min(2 * self._retry_s, _LONGEST_RETRY_S)
            self.problem = problem
            return again_s if os.path.isdir(self.box.anchor) else None
        self.problem, self._retry_s = None, _FIRST_RETRY_S
        return again_s

    def poke(self) -> None:
        """Have the job run soon, on its own thread."""
        with self._lock:
            self._poked.set()
            if not self._busy:
                self._busy = True
                threading.Thread(target=self._serve, name="mailbox", daemon=True).start()

    def stop(self) -> None:
        """End the job for good, after the file that it is working on."""
        self._is_stopped = True

    def has_changed(self) -> bool:
        """Whether its folders may differ from the last time that this was asked."""
        stamps = [_stamp(path) or _stamp(self.box.anchor) for path in self._paths]
        changed, now = stamps != self._stamps, time.time()
        too_fresh_to_trust = any(abs(now - changed_at) < _TIME_GRAIN_S for _, changed_at in filter(None, stamps))
        self._stamps = [] if too_fresh_to_trust else stamps
        return changed

    def _worktree_may_be_removed(self) -> bool:
        """Whether its folder has only just vanished from a linked worktree, which git may be removing."""
        if not self._in_worktree or os.path.lexists(self._paths[0]):
            self._missing_since = None
            return False
        self._missing_since = self._missing_since or time.monotonic()
        return time.monotonic() - self._missing_since < _REMOVAL_S

    def _serve(self) -> None:
        """The job's thread: work until no retry is due and nothing has poked it for _LINGER_S."""
        while not self._is_stopped:
            self._poked.clear()
            started = time.monotonic()
            again_s = self.attempt()
            time.sleep(min(time.monotonic() - started, 0.1))  # a flood of files must leave room for other mail
            self._poked.wait(again_s or _LINGER_S)
            with self._lock:
                if not (again_s or self._poked.is_set()):
                    self._busy = False
                    return


def _stamp(path: str) -> tuple[int, float] | None:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_ino, found.st_ctime
