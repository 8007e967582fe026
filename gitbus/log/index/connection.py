"""The open index: its connection, the lock that guards it, and its transactions."""

import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from . import schema

logger = logging.getLogger(__name__)


class Index:
    db: sqlite3.Connection
    generation: str  # changes whenever the index is rebuilt

    def __init__(self, path: str, reconcile: Callable[[], None]) -> None:
        """`reconcile` brings the index into line with git. Nothing is opened until `reload` or `rebuild`."""
        self.path = path
        self.lock = threading.RLock()
        self._reconcile = reconcile
        self._stale = False  # git may have changed without the index
        self._must_open = True
        self._damage: str | None = None  # what SQLite said, until the file is rebuilt

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self.lock:
            if self._stale:
                self.reload()
            try:
                return self.db.execute(sql, parameters).fetchall()
            except sqlite3.Error as error:
                self._note_damage(error)
                raise

    def write(self, sql: str, *rows: Sequence[Any]) -> None:
        """Run a statement once for each row of parameters, in the open transaction."""
        self.db.executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the lock and begin a transaction, which the body must `commit`.

        If the body fails, refs may have moved without the index, so the next user reloads.
        """
        with self.lock:
            if self._stale:
                self.reload()
            self.db.execute("BEGIN")
            try:
                yield
            except BaseException as error:
                self._stale = True
                self._note_damage(error)
                if not self._must_open:
                    self.db.rollback()
                raise

    def commit(self) -> None:
        self.db.execute("COMMIT")

    def flush(self) -> None:
        """Make what is committed survive a power cut, which a commit alone does not."""
        self.query("PRAGMA wal_checkpoint(FULL)")

    def shrink(self) -> None:
        """Give back the space of deleted rows, so that nothing of them is left in the file or its log."""
        with self.lock:
            self.query("VACUUM")
            self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def revision(self) -> str:
        """Return a value that differs after any change to the index, while this process has it open."""
        with self.lock:
            return f"{self.generation} {self.db.total_changes}"

    def invalidate(self) -> None:
        """Make the next user reload."""
        with self.lock:
            self._stale = True

    def reload(self) -> None:
        """Open the file if need be, and reconcile it with git. If that fails, the next user tries again."""
        with self.lock:
            if self._damage:
                return self.repair()
            self._stale = False
            try:
                if self._must_open:
                    self.db, self.generation = schema.open_index(self.path)
                    self._must_open = False
                self._reconcile()
            except BaseException as error:
                self._stale = True
                self._note_damage(error)
                raise

    def _note_damage(self, error: BaseException) -> None:
        """If the file is at fault, have the next user rebuild it. A loop that retries would otherwise fail for ever."""
        if isinstance(error, sqlite3.Error) and schema.is_damage(error):
            self._damage, self._stale = str(error), True

    def repair(self) -> None:
        """Rebuild the file if it was found damaged. Threads that met the same damage share one rebuild."""
        with self.lock:
            if self._damage:
                logger.warning("rebuilding the index: %s", self._damage)
                self.rebuild()

    def rebuild(self, replacement: str | None = None) -> None:
        """Delete the file and fill a new one from git. `replacement` is the path of a closed index to start from."""
        with self.lock:
            self.close()
            self._stale = self._must_open = True
            schema.delete_index(self.path)
            if replacement:
                os.rename(replacement, self.path)
            self.reload()

    def close(self) -> None:
        with self.lock:
            self._must_open, self._damage = False, None
            if hasattr(self, "db"):
                self.db.close()
