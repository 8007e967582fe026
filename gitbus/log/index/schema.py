"""The index's tables, opening its file, and why a call to it failed. A damaged or old file is deleted, not migrated."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache

from gitbus.store import durable
from gitbus.trust.leases import task_state

DatabaseError = sqlite3.Error
_VERSION = 11
_SCHEMA = """
CREATE TABLE meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
-- heads: the commits that have no child yet. ref: the branch's tip, a merge of them if there are several.
CREATE TABLE branches (branch TEXT PRIMARY KEY, heads TEXT, ref TEXT) WITHOUT ROWID;
CREATE TABLE ledger (branch TEXT, id TEXT, parents TEXT, heads TEXT, reason TEXT, UNIQUE (branch, id));

-- Every commit on every channel. A commit's parents always have a lower seq.
CREATE TABLE commits (
    seq INTEGER PRIMARY KEY, id TEXT, branch TEXT, parents TEXT, position INTEGER, synced INTEGER,
    reason TEXT, awaits TEXT, signer TEXT, date INTEGER,
    -- Valid messages only. arrival is NULL for the second copy of one key.
    arrival INTEGER, clock INTEGER, sender TEXT, key TEXT, digest TEXT, act TEXT,
    cause TEXT, thread TEXT, urgent INTEGER, held TEXT, cited TEXT,
    -- The two parts of the branch's name. A commit's parents are on its branch, but users see only channels.
    volume INTEGER AS (iif(branch GLOB 'v*', CAST(substr(branch, 2) AS INTEGER), 1)),
    channel TEXT AS (iif(branch GLOB 'v*', substr(branch, instr(branch, '/') + 1), branch)),
    UNIQUE (id, branch)
);
CREATE INDEX by_arrival ON commits (arrival) WHERE arrival IS NOT NULL;
CREATE INDEX by_order ON commits (position) WHERE arrival IS NOT NULL;
CREATE INDEX by_channel ON commits (channel, position) WHERE arrival IS NOT NULL;
CREATE INDEX by_key ON commits (key, sender, channel) WHERE arrival IS NOT NULL;
CREATE INDEX by_cause ON commits (cause) WHERE cause IS NOT NULL;
CREATE INDEX by_thread ON commits (thread, position) WHERE thread IS NOT NULL;
CREATE INDEX openers ON commits (position) WHERE arrival IS NOT NULL AND thread IS NULL;
CREATE INDEX held ON commits (seq) WHERE held IS NOT NULL;
CREATE INDEX held_in_order ON commits (urgent DESC, position) WHERE held IS NOT NULL;
CREATE INDEX unsynced ON commits (branch) WHERE synced = 0;
CREATE INDEX doubted ON commits (awaits) WHERE reason IS NOT NULL;

-- Each thread's latest reply, on each channel and on any (''): see threads.py.
CREATE TABLE latest_replies (
    channel TEXT, thread TEXT, position INTEGER, clock INTEGER, id TEXT, PRIMARY KEY (channel, thread)
) WITHOUT ROWID;
CREATE INDEX latest_replies_in_order ON latest_replies (channel, position, clock, id);

CREATE TABLE marks (message TEXT, agent TEXT, bits INTEGER, PRIMARY KEY (message, agent)) WITHOUT ROWID;
-- Marks whose message has not arrived, or is in an earlier volume than their own and so may yet be replaced.
CREATE TABLE early_marks (
    message TEXT, mark TEXT, agent TEXT, cited TEXT, volume INTEGER, UNIQUE (message, mark, agent, cited)
);
-- Messages that were written again after a drop, and replies whose cause is in an earlier volume: see replaced.py.
CREATE TABLE replaced (old TEXT, old_volume INTEGER, new TEXT, new_sender TEXT, PRIMARY KEY (old, new)) WITHOUT ROWID;
CREATE INDEX by_replacement ON replaced (new);
CREATE TABLE far_replies (seq INTEGER PRIMARY KEY, cause TEXT, volume INTEGER);
CREATE INDEX by_far_cause ON far_replies (cause);
-- tier and position are copied from the message, so that an inbox can be read in order: see unread.py.
CREATE TABLE unread (
    agent TEXT, seq INTEGER, undelivered INTEGER, unwoken INTEGER, tier INTEGER, position INTEGER,
    PRIMARY KEY (agent, seq)
) WITHOUT ROWID;
CREATE INDEX unread_in_order ON unread (agent, tier, position);
CREATE INDEX undelivered ON unread (agent) WHERE undelivered = 1;
CREATE INDEX unwoken ON unread (agent) WHERE unwoken = 1;
CREATE TABLE last_read (agent TEXT PRIMARY KEY, date INTEGER) WITHOUT ROWID;
CREATE TABLE presence (
    channel TEXT PRIMARY KEY, volume INTEGER, report TEXT, date INTEGER, signer TEXT
) WITHOUT ROWID;
-- What each machine has reported of its agents' usage: the latest figures for each agent, day, task and model.
CREATE TABLE usage (
    agent TEXT, day TEXT, task TEXT, model TEXT, machine TEXT, volume INTEGER,
    input INTEGER, cached INTEGER, output INTEGER, cost INTEGER, PRIMARY KEY (day, agent, task, model, machine)
) WITHOUT ROWID;
-- The messages that pin, unpin or copy the one that they answer, and those that share a skill.
CREATE TABLE shares (seq INTEGER PRIMARY KEY, kind TEXT);
CREATE TABLE unanswered (agent TEXT, seq INTEGER, PRIMARY KEY (agent, seq)) WITHOUT ROWID;
CREATE INDEX unanswered_by_message ON unanswered (seq);
-- Recipients who cannot open a sealed message. marked: a receipt says so. Until then only their own machine knows.
CREATE TABLE unreadable (seq INTEGER, agent TEXT, marked INTEGER, PRIMARY KEY (seq, agent)) WITHOUT ROWID;
-- The keys inside the sealed messages that show a stand-in. They serve to find a message, and never decide its fate.
CREATE TABLE real_keys (seq INTEGER PRIMARY KEY, key TEXT, sender TEXT, channel TEXT);
CREATE INDEX by_real_key ON real_keys (key, sender, channel);

-- Every valid redaction, and the messages that those which count cover: see redactions.py.
CREATE TABLE redactions (
    message TEXT, id TEXT, sender TEXT, cited TEXT, date INTEGER, PRIMARY KEY (message, id)
) WITHOUT ROWID;
CREATE TABLE redacted (
    key TEXT, sender TEXT, channel TEXT, digest TEXT, redaction TEXT, date INTEGER, message TEXT,
    PRIMARY KEY (key, sender, channel, digest, redaction)
) WITHOUT ROWID;

-- The lists that waiting mail is on: see lists.py. totals has the size of each, and of each agent's part of `unread`.
CREATE TABLE listed (
    list TEXT, agent TEXT, place INTEGER, seq INTEGER, date INTEGER, thread TEXT, PRIMARY KEY (list, agent, place)
) WITHOUT ROWID;
CREATE INDEX listed_by_message ON listed (seq, agent);
CREATE INDEX open_by_message ON listed (seq, date) WHERE list = 'open';
CREATE INDEX open_by_date ON listed (date) WHERE list = 'open';
CREATE INDEX open_by_thread ON listed (thread) WHERE list = 'open';
CREATE TABLE totals (list TEXT, agent TEXT, total INTEGER, PRIMARY KEY (list, agent)) WITHOUT ROWID;
CREATE TRIGGER listed_added AFTER INSERT ON listed BEGIN
    INSERT INTO totals VALUES (new.list, new.agent, 1) ON CONFLICT DO UPDATE SET total = total + 1;
END;
CREATE TRIGGER listed_removed AFTER DELETE ON listed BEGIN
    UPDATE totals SET total = total - 1 WHERE list = old.list AND agent = old.agent;
END;
CREATE TRIGGER unread_added AFTER INSERT ON unread BEGIN
    INSERT INTO totals VALUES ('unread', new.agent, 1) ON CONFLICT DO UPDATE SET total = total + 1;
END;
CREATE TRIGGER unread_removed AFTER DELETE ON unread BEGIN
    UPDATE totals SET total = total - 1 WHERE list = 'unread' AND agent = old.agent;
    DELETE FROM listed WHERE seq = old.seq AND agent = old.agent AND +list GLOB 'unread-*';
END;

-- The messages that are tasks. blockers: how many prerequisites are not done. parked: it is in no inbox yet.
CREATE TABLE tasks (
    seq INTEGER PRIMARY KEY, runtime TEXT, finished INTEGER,
    priority INTEGER, not_before INTEGER, blockers INTEGER, parked INTEGER
);
CREATE INDEX unfinished ON tasks (seq) WHERE finished = 0;
CREATE INDEX unblocked ON tasks (not_before) WHERE finished = 0 AND blockers = 0;
CREATE INDEX due ON tasks (not_before) WHERE parked = 1 AND blockers = 0;
-- Each task's prerequisites, and the rows that a parked task will have in `unread`: see graph.py.
CREATE TABLE edges (seq INTEGER, prerequisite TEXT, outlook TEXT, PRIMARY KEY (seq, prerequisite)) WITHOUT ROWID;
CREATE INDEX by_prerequisite ON edges (prerequisite);
CREATE INDEX doubtful ON edges (prerequisite) WHERE outlook = 'doubtful';
CREATE TABLE parked (
    agent TEXT, seq INTEGER, undelivered INTEGER, unwoken INTEGER, PRIMARY KEY (seq, agent)
) WITHOUT ROWID;
-- Every commit on each volume's `leases`. untold: this machine wrote it, and may still owe its thread a message.
CREATE TABLE lease_commits (
    seq INTEGER PRIMARY KEY, id TEXT, branch TEXT, reason TEXT, awaits TEXT, signer TEXT, untold INTEGER,
    UNIQUE (id, branch)
);
CREATE TABLE closed_ledgers (branch TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE INDEX doubted_leases ON lease_commits (awaits) WHERE reason IS NOT NULL;
CREATE INDEX untold ON lease_commits (seq) WHERE untold = 1;
-- What those commits come to. A deadline is by this machine's `Clock`, and is 0 if the holder is retired.
-- queue: the task's branch. seen: when the latest term was indexed.
CREATE TABLE claims (
    task TEXT, queue TEXT, submitter TEXT, state TEXT DEFAULT 'open', holder TEXT, claim TEXT,
    attempts INTEGER DEFAULT 0, last TEXT, deadline REAL, ttl REAL, key TEXT, seen REAL,
    PRIMARY KEY (task, queue, submitter)
) WITHOUT ROWID;
CREATE INDEX running ON claims (deadline) WHERE state IN ('open', 'claimed');
CREATE TABLE paths (
    holder TEXT, project TEXT, pattern TEXT, deadline REAL, id TEXT, PRIMARY KEY (holder, project, pattern)
) WITHOUT ROWID;
CREATE INDEX by_deadline ON paths (deadline);
-- Every commit that cites a registry state.
CREATE VIEW judged AS SELECT seq, branch, id, reason, awaits, signer FROM commits
    UNION ALL SELECT seq, branch, id, reason, awaits, signer FROM lease_commits;
"""
# The tables with rows about a shown message, which name it by its seq.
TABLES_BY_SEQ = ("unread", "unanswered", "unreadable", "real_keys", "shares", "tasks", "edges", "parked", "listed")


class Unusable(sqlite3.DatabaseError):
    """The file is from another version, or does not have the tables that it should."""


def open_index(path: str) -> tuple[sqlite3.Connection, str]:
    """Open or create the index. Returns the connection and the generation, a random name for this build of it."""
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    with opening(db, _SCHEMA):
        # NORMAL can lose the last transactions in a power cut, which the next start replays from git.
        db.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;")
        # Checkpoints flush twice, and each message dirties two random pages.
        db.executescript("PRAGMA wal_autocheckpoint=8000; PRAGMA journal_size_limit=4000000; PRAGMA cache_size=-16000;")
        db.create_function("task_state", 5, task_state, deterministic=True)
        [version] = db.execute("PRAGMA user_version").fetchone()
        if version == 0:
            db.executescript(
                f"BEGIN; {_SCHEMA} INSERT INTO meta VALUES ('generation', '{secrets.token_hex(4)}'), ('clock', 0);"
                f"PRAGMA user_version={_VERSION}; COMMIT;"
            )
        elif version != _VERSION:
            raise Unusable("it was written by another version")
        meta = dict(db.execute("SELECT name, value FROM meta"))
        if not meta.keys() >= {"generation", "clock"}:
            raise Unusable("it has lost its generation or its clock")
    return db, meta["generation"]


@contextmanager
def opening(db: sqlite3.Connection, schema: str) -> Iterator[None]:
    """Run the statements that set up a connection, then check that the file has this schema. Closes it on failure.

    SQLite reports a missing table in the same way as a mistake in a statement. Checking the tables here means that
    any such error later on is our own mistake.
    """
    try:
        yield
        if not _expected_layout(schema) <= _layout(db):
            raise Unusable("it lacks some of its tables, columns or indexes")
    except BaseException as error:
        db.close()
        if isinstance(error, sqlite3.Error) and is_bug(error):
            raise Unusable(str(error)) from error
        raise


def delete_index(path: str) -> None:
    for suffix in ("-wal", "-shm", "-journal", ""):
        durable.remove(path + suffix)


def _layout(db: sqlite3.Connection) -> set[tuple[str, str | None]]:
    """Return (name, column) for each column of a table or view, and (name, None) for each index or trigger."""
    return set(db.execute("SELECT m.name, c.name FROM sqlite_master m LEFT JOIN pragma_table_info(m.name) c"))


@cache
def _expected_layout(schema: str) -> set[tuple[str, str | None]]:
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(schema)
        return _layout(db)


def is_damage(error: Exception) -> bool:
    """Whether the file is at fault, so that rebuilding it would help."""
    if isinstance(error, sqlite3.OperationalError) and _code(error) is None:  # Python found text that is not UTF-8
        return True
    return isinstance(error, Unusable) or _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_bug(error: Exception) -> bool:
    """Whether the statement or its parameters were at fault."""
    misused = isinstance(error, sqlite3.ProgrammingError | sqlite3.InterfaceError | sqlite3.IntegrityError)
    return misused or _code(error) == sqlite3.SQLITE_ERROR


def is_disk_full(error: Exception) -> bool:
    return _code(error) == sqlite3.SQLITE_FULL


def _code(error: Exception) -> int | None:
    """Return SQLite's primary result code, or None if the error did not come from SQLite itself."""
    extended: int | None = getattr(error, "sqlite_errorcode", None)
    return extended and extended & 0xFF
