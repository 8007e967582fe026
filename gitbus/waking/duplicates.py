"""Lets only one of two hooks act, where a runtime has gitbus both as its package and in its settings.

The runtime gives both the same event. If both acted, a session would be greeted twice, and the hook with no mail to
hand over would end a turn that the other had just continued.
"""

import contextlib
import hashlib
import json
import threading
from pathlib import Path

from gitbus.api.waking import PACKAGE_VARIABLE, HookCall
from gitbus.log.bus import Bus
from gitbus.mode import Mode

# How long after one hook the other may come. A runtime may run them in turn, with hooks of the user's between.
_MEMORY_S = 30.0


class DuplicateHooks:
    def __init__(self, bus: Bus, mode: Mode) -> None:
        self._time = bus.time
        self._lock = threading.Lock()
        # By event: when it was last acted on, and how often the settings' hook and the package's have had it.
        self._runs: dict[str, tuple[float, list[int]]] = {}
        # A committer inside a command lasts for one hook, so it passes on what it knows in a file.
        self._file = None if mode.is_daemon else Path(bus.home.file("hook-runs.json"))

    def is_second(self, call: HookCall) -> bool:
        """Whether the other hook has had this event already. Runs are counted, since an event may well recur."""
        event = hashlib.sha256(call.event.encode(errors="replace")).hexdigest()
        own, now = int(PACKAGE_VARIABLE in call.environment), self._time.now()
        with self._lock:
            self._load()
            self._runs = {key: run for key, run in self._runs.items() if abs(now - run[0]) < _MEMORY_S}
            acted_at, counts = self._runs.get(event, (now, [0, 0]))
            counts[own] += 1
            is_second = counts[own] <= counts[1 - own]
            self._runs[event] = (acted_at if is_second else now, counts)
            self._save()
        return is_second

    def _load(self) -> None:
        if self._file:
            with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
                stored = json.loads(self._file.read_bytes()).items()
                self._runs = {key: (float(at), [int(first), int(second)]) for key, (at, (first, second)) in stored}

    def _save(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # a full disk must not stop mail from being read
                self._file.write_text(json.dumps(self._runs))
