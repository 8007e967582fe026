"""One bus, opened by the process that holds its lock. This is what the layers above the log receive."""

import copy
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial

from gitbus.home import Home
from gitbus.store.config import Config
from gitbus_registry.entries import Agent

from . import intake, recovery
from .batch import Batch, open_batch
from .events import Events
from .index import DatabaseError, Index, delete_index, is_damage
from .replica import Replica


class Bus(Replica):
    """A replica whose index is kept in line with git, together with this machine's settings."""

    def __init__(self, home: Home, bus_id: str, may_stay_behind: bool = False) -> None:
        """With `may_stay_behind`, the caller must run `recovery.finish` if any branch is left in `behind`."""
        super().__init__(home, bus_id, Index(home.index, partial(recovery.load, self)))
        self.config = Config(home.config)
        # Whether this machine has a way to wake an agent. Receipts and message states say so. The notifier sets it.
        self.can_wake: Callable[[Agent], bool] = lambda agent: False
        self.may_stay_behind = may_stay_behind
        try:
            self.index.reload()
        except DatabaseError as error:
            if not is_damage(error):
                raise
            self.index.repair()
        self.may_stay_behind = False  # from now on, a reload may have readers waiting for the lock

    def close(self) -> None:
        self.index.close()

    def batch(self) -> AbstractContextManager[Batch]:
        return open_batch(self)

    def rebuild_aside(self, on_remote: Iterable[tuple[str, str]]) -> None:
        """Build a new index while the old one still serves, then swap them.

        Meanwhile the caller must keep the ledgers from changing, and mail from being withdrawn.
        `on_remote` are channels, each with a commit that the remote holds.
        """
        twin = copy.copy(self)
        twin.index = Index(f"{self.index.path}.new", partial(recovery.load, twin))
        twin.lock, twin.events = twin.index.lock, Events()
        twin.clock = 0  # a batch saves the clock only when it moves
        try:
            twin.index.rebuild()
            for branch, commit in on_remote:
                intake.note_on_remote(twin, branch, commit)
            twin.close()
            self.index.rebuild(replacement=twin.index.path)
        finally:
            twin.close()
            delete_index(twin.index.path)
