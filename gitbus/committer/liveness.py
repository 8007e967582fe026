"""Which bound sessions are alive, when each was last active, and where its waiter listens."""

import os
import time
from dataclasses import replace

from gitbus.log.bus import Bus
from gitbus.store.sessions import Binding

from . import processes


def end_dead_sessions(bus: Bus) -> None:
    """A runtime that is killed runs no hook."""
    with bus.sessions.lock:
        for binding in bus.sessions.bindings.values():
            watched = filter(None, (binding.process, binding.terminal))
            if binding.is_live and not all(map(processes.is_alive, watched)):
                bus.sessions.put(replace(binding, activity="ended"))


def note_activity(bus: Bus, binding: Binding) -> None:
    """Most events change only the time, which is not worth a write."""
    stored = bus.sessions.bindings.get(binding.key)
    if stored and replace(binding, active_at=stored.active_at) == stored:
        stored.active_at = time.time()
    elif binding.session or binding.process:
        bus.sessions.put(replace(binding, active_at=time.time()))


def fifo_of(bus: Bus, binding: Binding) -> str:
    """One for each process, so that a waiter outlives /clear."""
    name = str(binding.process.pid) if binding.process and not binding.shared else binding.session.encode().hex()
    return os.path.join(bus.home.file("waiters"), name[:200])
