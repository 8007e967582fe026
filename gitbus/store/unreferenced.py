"""Keeps pruning away from objects that have been stored, and that no ref reaches yet."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Unreferenced:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._keepers = 0

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Nothing is pruned meanwhile. Any number of threads may do this at once."""
        with self._changed:
            self._keepers += 1
        try:
            yield
        finally:
            with self._changed:
                self._keepers -= 1
                self._changed.notify_all()

    @contextmanager
    def none(self) -> Iterator[None]:
        """Wait until nothing is kept, and let nobody start."""
        with self._changed:
            self._changed.wait_for(lambda: not self._keepers)
            yield
