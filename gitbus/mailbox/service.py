"""Which mailboxes there are, and when each is looked at."""

import contextlib
import json
import logging
import operator
import os
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gitbus.api import request_files
from gitbus.api.errors import Refused
from gitbus.api.health import Finding, finding
from gitbus.log.events import HELD, REDACTED
from gitbus.mode import Mode
from gitbus.sessions import workspace
from gitbus.sessions.identity import Confinement
from gitbus.sessions.mailboxes import Mailboxes
from gitbus.store import durable
from gitbus.store.folders import Folder, is_within
from gitbus_registry import runtimes
from gitbus_registry.errors import RegistryError
from gitbus_registry.names import name_of

from .inbox import InboxMirror
from .job import Backend, Box, MailboxJob
from .outbox import Outbox
from .requests import HIDDEN, Requests

if TYPE_CHECKING:  # watchdog is slow to import, and most machines have no mailbox
    from .watcher import Watcher

logger = logging.getLogger(__name__)
_RESCAN_S = 1.0
# However many mailboxes there are, rescans take about this share of a core at most.
_RESCAN_SHARE = 0.001
_LONGEST_RESCAN_S = 10.0


class MailboxService(Mailboxes):
    """Keeps a job for each folder of each mailbox, and runs it when its files or its agent's mail change."""

    def __init__(self, backend: Backend, mode: Mode) -> None:
        self._backend = backend
        self._mode = mode
        self._sessions = backend.sessions
        self._bus = backend.bus
        self._lock = threading.RLock()
        self._watcher: Watcher | None = None
        self._jobs: dict[tuple[type[MailboxJob], Box], MailboxJob] = {}
        self._inboxes: dict[str, InboxMirror] = {}
        self._considered: tuple[object, ...] = ()
        self._listed: bytes | None = None
        self._bus_changed = False

    def start(self) -> None:
        workspace.clear_scratch(self._bus)
        self._bus.events.listeners.append(self._on_change)
        self.reconsider()
        self._mode.spawn("mailboxes", self._keep_rescanning)

    def stop(self) -> None:
        for job in self._jobs.values():
            job.stop()

    def reconsider(self) -> None:
        """Start and stop jobs to match the registry, the configuration and the sessions, if any has changed."""
        with self._lock:
            # What the list of mailboxes is made from. Each part is replaced when it changes.
            sources = (self._bus.state, self._bus.config.document or None, self._sessions.bindings)
            if self._considered and all(map(operator.is_, sources, self._considered)):
                return
            self._considered = sources
            wanted, old = list(self._wanted()), self._jobs
            self._jobs = {key: old.get(key) or key[0](self._backend, key[1]) for key in wanted}
            self._inboxes = {job.box.agent: job for job in self._jobs.values() if isinstance(job, InboxMirror)}
            for key in old.keys() - self._jobs.keys():
                old[key].stop()
                if self._watcher:
                    self._watcher.forget(old[key])
            for key in self._jobs.keys() - old.keys():
                with contextlib.suppress(OSError), self._jobs[key].open() as root:  # its first attempt reports it
                    self._jobs[key].prepare(root)
                    self._jobs[key].keep_from_git(root)
                if self._mode.running:
                    self._watch_and_poke(self._jobs[key])
            self._save_list()

    def prepare(self, name: str, path: str) -> str:
        """Make the folders of an agent's mailbox, and return its real path. Raises Refused if it cannot be there."""
        try:
            path = os.path.realpath(path)
            if is_within(path, self._bus.home.path):
                raise Refused("bad_directory", "A mailbox cannot be in the bus's home, which holds its keys.")
            for agent in self._bus.local_agents():
                taken = self._bus.config.agent(agent.name).get("mailbox")
                if agent.name != name and taken and (is_within(path, taken) or is_within(taken, path)):
                    raise Refused("taken", f"{taken} is the mailbox of {agent.name}. Choose a separate directory.")
            os.makedirs(path, exist_ok=True)
            for folder in (Outbox.watched, InboxMirror.watched):
                Folder.at(os.path.join(path, folder), create_below=path).close()
        except (OSError, ValueError) as error:
            cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else error
            raise Refused("bad_directory", f"Cannot make a mailbox: {cause}. Check --mailbox.") from None
        return path

    def serve_once(self) -> bool:
        """Serve each outbox and inbox once, inside a command. Returns whether that stored anything."""
        with contextlib.suppress(RegistryError):  # the command reports it
            self._bus.config.refresh()
        if not any(self._bus.config.agent(agent.name).get("mailbox") for agent in self._bus.local_agents()):
            return False
        self.reconsider()
        jobs = [job for kind in (Outbox, InboxMirror) for job in self._jobs.values() if isinstance(job, kind)]
        for job in jobs:
            job.stored = False
            job.attempt()
        return any(job.stored for job in jobs)

    def findings(self) -> list[Finding]:
        """Report each mailbox whose job keeps failing, except for requests in a working directory that is gone."""
        stuck = {
            job.box: job.problem
            for job in self._jobs.values()
            if job.problem and (not isinstance(job, Requests) or os.path.isdir(job.box.anchor))
        }
        remedy = "Its files are kept, and it carries on once that is put right."
        return [
            finding("mailbox", f"The mailbox of {name_of(box.agent)} is held up: {problem.rstrip('.')}.", remedy)
            for box, problem in stuck.items()
        ]

    def _wanted(self) -> Iterator[tuple[type[MailboxJob], Box]]:
        """Yield the jobs that there should be.

        An agent with a mailbox gets all three. One whose runtime has a sandbox also gets a folder for requests in each
        of its working directories.
        """
        agents = self._bus.local_agents() if self._bus.is_member else []
        sandboxed = set(filter(_has_sandbox, {name for agent in agents for name in self._runtimes(agent.id)}))
        for agent in agents:
            settings = self._bus.config.agent(agent.name)
            if mailbox := settings.get("mailbox"):
                confinement = Confinement(agent.id, settings.get("dir", mailbox))
                box = Box(agent.id, mailbox, os.path.dirname(mailbox), confinement)
                yield from ((kind, box) for kind in (Outbox, InboxMirror, Requests))
            if not agent.human and sandboxed & self._runtimes(agent.id):
                for directory in workspace.directories(self._bus, self._sessions, agent):
                    path = os.path.join(directory, HIDDEN, agent.name)
                    if path != mailbox and not is_within(path, self._bus.home.path):
                        yield Requests, Box(agent.id, path, directory, Confinement(agent.id, directory))

    def _runtimes(self, agent: str) -> set[str]:
        named = (self._bus.state.agents[agent].runtime, *(b.runtime for b in self._sessions.live(agent)))
        return set(filter(None, named))

    def _save_list(self) -> None:
        """Save the list in which clients look up the folders that take requests."""
        boxes = [{"agent": name_of(box.agent), "path": box.path} for kind, box in self._jobs if kind is Requests]
        if self._mode.running and (listed := json.dumps(boxes).encode()) != self._listed:
            try:
                if boxes:
                    durable.save(self._bus.home.file(request_files.LIST), listed)
                else:
                    durable.remove(self._bus.home.file(request_files.LIST))
                self._listed = listed
            except OSError as error:
                logger.warning("could not list the mailboxes: %s", error)
                self._considered = ()

    def _on_change(self, topics: set[str]) -> None:
        self._bus_changed = True
        for job in self._jobs.values() if REDACTED in topics else ():
            job.poke()
        if inboxes := self._inboxes:
            for agent in inboxes if HELD in topics else topics & inboxes.keys():
                inboxes[agent].poke()

    def _watch_and_poke(self, job: MailboxJob) -> None:
        if not self._watcher:
            from .watcher import Watcher

            self._watcher = Watcher()
        self._watcher.watch(job)
        job.poke()

    def _keep_rescanning(self) -> None:
        pause = _RESCAN_S
        while self._mode.running:
            time.sleep(pause)
            try:
                pause = min(max(_RESCAN_S, self._rescan() / _RESCAN_SHARE), _LONGEST_RESCAN_S)
            except Exception:
                logger.exception("could not rescan the mailboxes")
                pause = _LONGEST_RESCAN_S

    def _rescan(self) -> float:
        """Poke each job whose folders have changed. Returns the processor time that finding no change would cost."""
        with contextlib.suppress(RegistryError):  # every request reports it
            self._bus.config.refresh()
        with self._lock:
            self.reconsider()
            started = time.thread_time()
            changed = [job for job in self._jobs.values() if job.has_changed()]
            cost_s = time.thread_time() - started
            if self._bus_changed:  # mail may have been read some other way, such as with `gitbus inbox`
                self._bus_changed = False
                changed += [inbox for inbox in self._inboxes.values() if inbox.has_mail]
            for job in changed if self._mode.running else ():
                self._watch_and_poke(job)
        return cost_s


def _has_sandbox(runtime: str) -> bool:
    try:
        return runtimes.load(runtime).sandbox
    except RegistryError:  # `runtimes` and `doctor` report it
        return False
