"""Lets threads wait for changes. A topic is an agent's id (it has new mail) or one of the constants."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

ANYTHING = "*"
REGISTRY_CHANGED = "*registry"
HELD = "*held"
LEASES_CHANGED = "*leases"


class Events:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiters: dict[str, set[threading.Event]] = {}
        # Called by the publishing thread with the bus locked, so they must be quick.
        self.listeners: list[Callable[[set[str]], None]] = []

    def publish(self, topics: Iterable[str] = ()) -> None:
        changed = {ANYTHING, *topics}
        with self._lock:
            for topic in changed:
                for waiter in self._waiters.get(topic, ()):
                    waiter.set()
        for listener in self.listeners:
            listener(changed)

    @contextmanager
    def subscribe(self, topic: str) -> Iterator[threading.Event]:
        waiter = threading.Event()
        with self._lock:
            self._waiters.setdefault(topic, set()).add(waiter)
        try:
            yield waiter
        finally:
            with self._lock:
                self._waiters[topic].discard(waiter)

    def anyone_waiting(self) -> bool:
        with self._lock:
            return any(self._waiters.values())
