"""The state of syncing that `status` reports. It is kept in sync.json, so a restart hides no failure.

Three groups of fields belong to other classes, which alone change them: `denials` to `Backoff`, `refused*` to
`Refusals`, and `copy_*` to `Copies`.
"""

import contextlib
import json
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gitbus.store import durable

logger = logging.getLogger(__name__)
_MOST_INCIDENTS = 50


class Health:
    def __init__(self, path: str) -> None:
        self._path = path
        self._lock = threading.RLock()
        saved: dict[str, Any] = {}
        with contextlib.suppress(FileNotFoundError, ValueError):
            saved = json.loads(Path(path).read_bytes())
        self.last_success: float | None = saved.get("last_success")
        self.fetch_began: float = saved.get("fetch_began", 0)  # of the last that succeeded, by the home's Clock
        self.fetch_tried: float = saved.get("fetch_tried", 0)  # by the same clock
        self.error: str | None = saved.get("error")
        self.denials: dict[str, dict[str, Any]] = saved.get("denials", {})  # see Backoff
        self.rejected: dict[str, str] = saved.get("rejected", {})  # branch to reason
        self.refused: dict[str, str] = saved.get("refused", {})  # message to reason, in the order of the next tries
        self.refused_at: float = saved.get("refused_at", 0)
        self.refused_pause_s: float = saved.get("refused_pause_s", 0)  # from then until the next try
        self.incidents: list[dict[str, Any]] = saved.get("incidents", [])  # of history that the remote lost
        self.quarantine_seen: int = saved.get("quarantine_seen", 0)
        self.pending_seen: int = saved.get("pending_seen", 0)
        self.push_in_doubt: bool = saved.get("push_in_doubt", False)  # a push may have arrived unanswered
        self.copy_running: bool = saved.get("copy_running", False)
        self.copy_asked: list[str] = saved.get("copy_asked", [])
        self._doubt_saved = self.push_in_doubt

    def pushing(self) -> None:
        """Record on disk that a push may be under way, in case this process is killed during it.

        The file keeps saying so afterwards, which spares later pushes a flush.
        """
        with self._lock:  # another thread may be saving the old value
            self.push_in_doubt = True
            if not self._doubt_saved:
                self.save()

    def set_doubt(self, in_doubt: bool) -> None:
        if in_doubt != self.push_in_doubt:
            self.push_in_doubt = in_doubt
            self.save()

    def succeeded(self) -> None:
        first, self.last_success = self.last_success is None, time.time()
        self.failed(None)
        if first:
            self.save()

    def failed(self, error: str | None) -> None:
        if error != self.error:
            logger.warning("sync: %s", error or "working again")
            self.error = error
            self.save()

    def set_denials(self, denials: dict[str, dict[str, Any]]) -> None:
        if denials != self.denials:
            self.denials = denials
            self.save()

    def set_rejected(self, branch: str, reason: str | None) -> None:
        if reason != self.rejected.get(branch):
            others = {name: why for name, why in self.rejected.items() if name != branch}
            self.rejected = {**others, branch: reason} if reason else others
            self.save()

    def lost_history(self, branch: str, commit: str) -> None:
        logger.warning("the remote lost or rewrote %s, which held %s", branch, commit)
        incident = {"branch": branch, "commit": commit, "at": time.time()}
        self.incidents = [*self.incidents, incident][-_MOST_INCIDENTS:]
        self.save()

    def acknowledge(self, quarantined: int, pending: int) -> None:
        """Forget the incidents, and report these counts of commits again only once they grow."""
        self.incidents, self.quarantine_seen, self.pending_seen = [], quarantined, pending
        self.save()

    def note_pending(self, count: int) -> None:
        """Lower the acknowledged count as pending commits are settled, so that a new one is reported."""
        self.pending_seen = min(self.pending_seen, count)

    def forget_branches(self, is_gone: Callable[[str], bool]) -> None:
        self.rejected = {name: why for name, why in self.rejected.items() if not is_gone(name)}
        self.incidents = [incident for incident in self.incidents if not is_gone(incident["branch"])]

    def save(self) -> None:
        # A full disk must not turn a report into a second failure.
        with self._lock, contextlib.suppress(OSError):
            public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
            durable.save(self._path, json.dumps(public).encode())
            self._doubt_saved = public["push_in_doubt"]
