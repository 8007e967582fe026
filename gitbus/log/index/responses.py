"""usage.sqlite: the model responses of this machine's agents, and how far each transcript has been read.

It holds numbers, model names and paths, and nothing that anyone said. Unlike the index, it cannot be rebuilt from git.
"""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from gitbus.format.usage import NOTHING, UNKNOWN, Key, Tally, total
from gitbus_registry.names import UNKNOWN_MODEL

from .schema import opening

_SCHEMA = """
CREATE TABLE IF NOT EXISTS sessions (
    path TEXT PRIMARY KEY, agent TEXT, parser TEXT, task TEXT, noted REAL, has_worked INTEGER,
    began REAL, last_start REAL, is_settled INTEGER DEFAULT 0, context REAL
);
CREATE INDEX IF NOT EXISTS unsettled ON sessions (path) WHERE NOT is_settled;
CREATE INDEX IF NOT EXISTS by_noted ON sessions (noted);
CREATE TABLE IF NOT EXISTS files (path TEXT PRIMARY KEY, place TEXT);
CREATE TABLE IF NOT EXISTS responses (
    id BLOB PRIMARY KEY, agent TEXT, day TEXT, task TEXT, model TEXT, input, cached, output, cost
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS totals (
    agent TEXT, day TEXT, task TEXT, model TEXT, input, cached, output, cost, known_cost INTEGER, is_sent INTEGER,
    PRIMARY KEY (day, agent, task, model)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS unsent ON totals (day) WHERE NOT is_sent;
CREATE INDEX IF NOT EXISTS by_task ON totals (task);
-- Why an agent's figures for a day are unknown. One that is not final goes once its file reads well.
CREATE TABLE IF NOT EXISTS gaps (
    path TEXT, day TEXT, agent TEXT, task TEXT, problem TEXT, is_final INTEGER,
    PRIMARY KEY (day, path, task, is_final)
) WITHOUT ROWID;
"""
# The model of the row that makes a day's sums unknown.
_GAP = "unread"
_FIGURES = "agent, day, task, model, input, cached, output, cost"
_ONE_TOTAL = "(agent, day, task, model) = (?, ?, ?, ?)"


class Session(NamedTuple):
    """A transcript that a hook has named."""

    path: str
    agent: str
    parser: str
    task: str | None  # if a worker runs it for one
    noted: float  # the wall time of its last hook
    has_worked: bool  # a turn has ended, so there must be a response in it
    began: float = 0  # when the run of that turn started. A resumed run may be of a version with another format


class Gap(NamedTuple):
    path: str
    agent: str
    problem: str


class Responses:
    """The open database. It has no lock: its caller must let only one thread use it at a time."""

    def __init__(self, path: str) -> None:
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        with opening(self._db, _SCHEMA):
            self._db.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; {_SCHEMA}")

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the block atomic, so that a file's place and the responses up to it are saved together."""
        self._db.execute("BEGIN")
        with self._db:
            yield

    def note(self, session: Session, is_start: bool) -> None:
        """Record that a hook has named a transcript. It is then *unsettled*, and may grow, until `settle`."""
        self._db.execute(
            "INSERT INTO sessions VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, iif(?8, ?5, 0), 0, NULL) ON CONFLICT DO UPDATE "
            "SET agent = ?2, parser = ?3, task = ?4, noted = ?5, has_worked = max(has_worked, ?6), is_settled = 0, "
            "began = iif(?6, last_start, began), last_start = iif(?8, ?5, last_start)",
            (*session, is_start),
        )

    def unsettled(self) -> list[Session]:
        query = "SELECT path, agent, parser, task, noted, has_worked, began FROM sessions WHERE NOT is_settled"
        return [Session(*row) for row in self._db.execute(query)]

    def settle(self, path: str) -> None:
        self._db.execute("UPDATE sessions SET is_settled = 1 WHERE path = ?", (path,))

    def has_transcript(self, task: str, since: float) -> bool:
        """Whether any response has been read from a transcript of this task's latest run."""
        paths = self._db.execute("SELECT path FROM sessions WHERE noted >= ? AND task = ?", (since, task)).fetchall()
        return any(self.place(path).get("latest") for (path,) in paths)

    def set_context(self, path: str, context: float | None) -> None:
        self._db.execute("UPDATE sessions SET context = ?1 WHERE path = ?2 AND context IS NOT ?1", (context, path))

    def contexts(self, since: float) -> dict[str, float | None]:
        """Return how full the context of each agent's latest session is."""
        return dict(self._db.execute("SELECT agent, context FROM sessions WHERE noted >= ? ORDER BY noted", (since,)))

    def place(self, path: str) -> dict[str, Any]:
        """Return how far a file has been read, with what its parser remembers. Empty for a new file."""
        row = self._db.execute("SELECT place FROM files WHERE path = ?", (path,)).fetchone()
        return dict(json.loads(row[0])) if row else {}

    def save_place(self, path: str, place: Mapping[str, Any]) -> None:
        self._db.execute("INSERT OR REPLACE INTO files VALUES (?, ?)", (path, json.dumps(place)))

    def counted(self, id: bytes) -> tuple[Key, Tally] | None:
        row = self._db.execute(f"SELECT {_FIGURES} FROM responses WHERE id = ?", (id,)).fetchone()
        return (Key(*row[:4]), Tally(*row[4:])) if row else None

    def count(self, id: bytes, key: Key, tally: Tally, before: Tally = NOTHING) -> None:
        """Add a response, or replace what was counted for it `before`."""
        self._db.execute("INSERT OR REPLACE INTO responses VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (id, *key, *tally))
        query = f"SELECT input, cached, output, cost, known_cost FROM totals WHERE {_ONE_TOTAL}"
        *so_far, known_cost = self._db.execute(query, key).fetchone() or (*NOTHING, 0)
        summed = total([Tally(*so_far), tally, Tally(*(-(number or 0) for number in before))])
        self._set_total(key, summed, known_cost + (tally.cost or 0) - (before.cost or 0))

    def set_gap(self, path: str, agent: str, day: str, task: str, problem: str | None, is_final: bool) -> None:
        """Record why a file cannot be counted in full, or with no `problem`, that it now can."""
        if problem:
            gap = (path, day, agent, task, problem, is_final)
            changed = self._db.execute(
                "INSERT OR IGNORE INTO gaps VALUES (?, ?, ?, ?, ?, ?) RETURNING agent, day, task", gap
            )
        else:
            changed = self._db.execute(
                "DELETE FROM gaps WHERE path = ? AND NOT is_final RETURNING agent, day, task", (path,)
            )
        for scope in changed.fetchall():
            is_open = self._db.execute("SELECT 1 FROM gaps WHERE (agent, day, task) = (?, ?, ?)", scope).fetchone()
            self._set_total(Key(scope[0], scope[1], scope[2], _GAP), UNKNOWN if is_open else NOTHING, 0)

    def gaps(self, day: str) -> list[Gap]:
        return [
            Gap(*row)
            for row in self._db.execute("SELECT DISTINCT path, agent, problem FROM gaps WHERE day = ?", (day,))
        ]

    def totals(self, since_day: str) -> list[tuple[Key, Tally]]:
        return self._totals("day >= ?", since_day)

    def totals_of(self, task: str) -> list[tuple[Key, Tally]]:
        return self._totals("task = ?", task)

    def known_costs(self, day: str) -> dict[str, int]:
        """Return the least that each agent has cost on a day, leaving out whatever is unknown."""
        return dict(self._db.execute("SELECT agent, sum(known_cost) FROM totals WHERE day = ? GROUP BY agent", (day,)))

    def unsent(self, most: int) -> list[tuple[Key, Tally]]:
        return self._totals("NOT is_sent ORDER BY day DESC LIMIT ?", most)

    def mark_sent(self, rows: Mapping[Key, Tally]) -> None:
        """Mark these totals as reported to other machines, except any that has changed since it was read."""
        statement = (
            f"UPDATE totals SET is_sent = 1 WHERE {_ONE_TOTAL} AND (input, cached, output, cost) IS (?, ?, ?, ?)"
        )
        self._db.executemany(statement, [(*key, *tally) for key, tally in rows.items()])

    def _set_total(self, key: Key, tally: Tally, known_cost: int) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO totals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)", (*key, *tally, known_cost)
        )

    def _totals(self, where: str, parameter: object) -> list[tuple[Key, Tally]]:
        rows = self._db.execute(f"SELECT {_FIGURES} FROM totals WHERE {where}", (parameter,))
        return [(Key(*row[:4]), Tally(*row[4:])) for row in rows]


def model_of(key: Key) -> str:
    """Return the model to show for a total."""
    return UNKNOWN_MODEL if key.model == _GAP else key.model
