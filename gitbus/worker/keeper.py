"""Looks after a claim while the runtime works: renews it, reports progress, and notices when it is lost."""

import threading
from contextlib import suppress
from typing import Self

from gitbus.api.errors import Error
from gitbus.api.usage import NoteActivity
from gitbus.client.library import Client
from gitbus.store.clock import uptime

from .job import Job
from .link import is_transient

_PROGRESS_GAP_S = 30.0  # each report is a commit
_RENEWALS_PER_TERM = 3  # so that one can fail
_WATCH_S = 1.0  # how soon news is noticed
_RETRY_S = 5.0  # after a renewal has failed


class ClaimKeeper:
    """A context manager that does this on a thread of its own. `lost` becomes true once the claim is gone."""

    def __init__(self, job: Job, home: str, ttl_s: float) -> None:
        self.lost = False
        self._job = job
        self._client = Client(job.agent, home)
        self._id, self._claim = job.task["id"], job.claim
        self._renewal_gap_s = ttl_s / _RENEWALS_PER_TERM
        self._renew_at = uptime() + self._renewal_gap_s
        self._report_at, self._reported, self._trouble = 0.0, "", ""
        self._noted: tuple[float | None, str | None] = (None, None)
        self._over = threading.Event()
        self._writing = threading.Lock()
        self._reporting = threading.Lock()
        self._has_stopped_reporting = False

    def __enter__(self) -> Self:
        threading.Thread(target=self._keep, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()

    def stop_reporting(self) -> None:
        """Send no more progress, so that none comes after the task's result. Renewals go on."""
        with self._reporting:
            self._has_stopped_reporting = True

    def wait_for_renewal(self) -> None:
        """Wait for a renewal that is under way. Call this after the block, when no new one can start."""
        with self._writing:
            pass

    def _keep(self) -> None:
        with self._client:
            while not self.lost and not self._over.is_set():
                try:
                    self.lost = bool(self._client.task_watch(self._id, self._claim, min(_WATCH_S, self._renewal_gap_s)))
                    with self._writing:
                        if not self.lost and not self._over.is_set():
                            self._report()
                            self._note_activity()
                            self._renew()
                except Error as error:
                    self.lost = not is_transient(error)
                    if not self.lost and error.code != self._trouble:
                        self._job.emit("retrying", f"{error.code}: {error.message}", code=error.code)
                    self._trouble = error.code
                    self._over.wait(_WATCH_S)

    def _renew(self) -> None:
        if (now := uptime()) >= self._renew_at:
            self._renew_at = now + min(_RETRY_S, self._renewal_gap_s)
            self._client.task_renew(self._id, claim=self._claim)
            self._renew_at, self._trouble = now + self._renewal_gap_s, ""

    def _note_activity(self) -> None:
        if (activity := (self._job.context, self._job.tool)) != self._noted:
            self._noted = activity
            with suppress(Error):
                self._client.request(NoteActivity(context=activity[0], tool=activity[1]))

    def _report(self) -> None:
        with self._reporting:
            news = self._job.news
            if self._has_stopped_reporting or news == self._reported or uptime() < self._report_at:
                return
            self._report_at, self._reported = uptime() + _PROGRESS_GAP_S, news
            with suppress(Error):  # such as for a secret in a command line. The work matters more.
                self._client.task_progress(self._id, news, claim=self._claim)
                self._job.emit("progress", news)
