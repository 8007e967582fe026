"""Measures elapsed time, which a step of the wall clock does not change. Every term, limit and age is counted on it.

A home's clock starts at the wall clock's reading, and from then on follows the kernel's time since boot. So it runs on
through a sleep and between committers. Only across a reboot must it believe the wall clock.
"""

import contextlib
import json
import threading
import time
from functools import cache
from pathlib import Path

from . import durable

# Linux stops CLOCK_MONOTONIC during a sleep. macOS does not, and has no other.
_SINCE_BOOT = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_LEAST_JUMP_S = 1.0  # a smaller difference between two clocks may be a pause between reading them
_AFTER_SLEEP_S = 15.0
_SAVE_EVERY_S = 600
_MOST_GAPS = 100


def uptime() -> float:
    """Return the seconds since boot, sleep included. It is enough for what need not outlive the process."""
    return time.clock_gettime(_SINCE_BOOT)


@cache
def boot_id() -> str:
    """Return the kernel's name for this boot, or nothing where it gives none."""
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


class Clock:
    def __init__(self, path: str) -> None:
        self._path = path
        self._lock = threading.Lock()
        up, wall = uptime(), time.time()
        self._base, self._saved_at = wall - up, float("-inf")
        self._gaps: list[tuple[float, float]] = []  # the spans that only the wall clock has measured
        self._notes: dict[str, tuple[float, float]] = {}  # by name, a moment and how long to keep it
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            self._resume(up, wall)
        self._lead = wall - up - self._base  # of the wall clock
        self._slept, self._last_read = up - time.monotonic(), up
        self._fell_asleep = self._settled_at = 0.0
        self.save_if_due()

    def now(self) -> float:
        return self._base + uptime()

    def wall(self, moment: float) -> float:
        """Return what the wall clock, as it is set now, reads at a moment."""
        if abs((lead := time.time() - self.now()) - self._lead) > _LEAST_JUMP_S:
            self._lead = lead
        return moment + self._lead

    def surely_since(self, moment: float) -> float:
        """Return the time since a moment that rests on no wall clock. Ask this before anything irreversible."""
        return self.now() - moment - sum(max(0, end - max(start, moment)) for start, end in self._gaps)

    def cutoff(self) -> float:
        """Return the moment by which a claim or lease must have ended to count as run out.

        That is now, except just after a sleep: holders that slept too get their chance to renew.
        """
        with self._lock:
            up = uptime()
            if (slept := up - time.monotonic()) - self._slept > _LEAST_JUMP_S:
                self._fell_asleep, self._settled_at = self._last_read, up + _AFTER_SLEEP_S
            self._slept = slept
            self._last_read = self._fell_asleep if up < self._settled_at else up
            return self._base + self._last_read

    def until(self, deadline: float) -> float:
        """Return how long it is until `cutoff` reaches a deadline."""
        return max(deadline - self.now(), self._settled_at - uptime())

    def noted(self, name: str) -> float | None:
        return self._notes[name][0] if name in self._notes else None

    def note(self, name: str, moment: float, keep_s: float) -> None:
        """Keep a moment that git does not record, such as when something arrived. `save_if_due` then stores it."""
        with self._lock:
            self._notes[name], self._saved_at = (moment, keep_s), float("-inf")

    def save_if_due(self) -> None:
        """Call this now and then: a reboot turns all the time since the last save into a gap."""
        with self._lock, contextlib.suppress(OSError):  # a full disk must not stop mail from being read
            if (up := uptime()) - self._saved_at > _SAVE_EVERY_S:
                self._notes = {name: n for name, n in self._notes.items() if self.surely_since(n[0]) < n[1]}
                reading = {"boot": boot_id(), "base": self._base, "uptime": up, "wall": time.time()}
                durable.save(self._path, json.dumps({**reading, "gaps": self._gaps, "notes": self._notes}).encode())
                self._saved_at = up

    def _resume(self, up: float, wall: float) -> None:
        saved = json.loads(Path(self._path).read_bytes())
        base, saved_at = float(saved["base"]), float(saved["uptime"])
        gaps = [(float(start), float(end)) for start, end in saved["gaps"]]
        self._notes = {name: (float(moment), float(keep_s)) for name, (moment, keep_s) in saved["notes"].items()}
        if saved["boot"] == boot_id() and saved_at <= up:
            self._base, self._saved_at, self._gaps = base, saved_at, gaps
            return
        now = base + saved_at + max(0, wall - saved["wall"])
        gaps.append((base + saved_at, now))
        if len(gaps) > _MOST_GAPS:
            gaps[:2] = [(gaps[0][0], gaps[1][1])]
        self._base, self._gaps = now - up, gaps
