"""Turns verdicts into index rows. Receipts, replies and their messages may arrive in any order."""

import sqlite3
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

from gitbus.format import branches, order, records
from gitbus.format.message import EXPECTS_ANSWER, LEAVES_OPEN, Message, Replaced
from gitbus.format.records import Mark
from gitbus.trust.judge import Verdict
from gitbus.trust.leases import OPEN

from . import graph, lists, presence, redactions, replaced, shares, threads, unread, volumes
from .commits import short_key
from .connection import Index
from .leases import follow_claim
from .marks import BITS
from .messages import COLUMNS, SEALED_DIGEST, Row, answerers
from .schema import TABLES_BY_SEQ

# These run for every message, so they avoid REPLACE, and the default ABORT where there is a trigger. With either,
# SQLite copies each page that a statement changes to a journal of its own, which doubles the cost.
_OLD_COMMIT = "DELETE FROM commits WHERE id = ? AND branch = ?"
_COMMIT = f"INSERT OR IGNORE INTO commits VALUES ({', '.join('?' * 21)})"
_UNREAD = "INSERT OR FAIL INTO unread VALUES (?, ?, ?, ?, ?, ?)"
_PARKED = "INSERT INTO parked VALUES (?, ?, ?, ?)"
_UNANSWERED = "INSERT INTO unanswered VALUES (?, ?)"
_REAL_KEY = "INSERT OR REPLACE INTO real_keys VALUES (?, ?, ?, ?)"
_MARK = "INSERT INTO marks VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET bits = bits | ?3"
_EARLY_MARK = "INSERT OR IGNORE INTO early_marks VALUES (?, ?, ?, ?, ?)"
_LAST_READ = "INSERT INTO last_read VALUES (?1, ?2) ON CONFLICT DO UPDATE SET date = max(date, ?2)"
_PRESENCE = (
    "INSERT INTO presence VALUES (?1, ?2, ?3, ?4, ?5) "
    "ON CONFLICT DO UPDATE SET volume = ?2, report = ?3, date = ?4, signer = ?5 WHERE ?2 >= volume"
)
_ON_MARK = {
    records.READ: "DELETE FROM unread WHERE agent = ? AND seq = ?",
    records.DELIVERED: "UPDATE unread SET undelivered = 0 WHERE agent = ? AND seq = ?",
    records.WOKEN: "UPDATE unread SET unwoken = 0 WHERE agent = ? AND seq = ?",
}
_IN_ORDER = (_OLD_COMMIT, _COMMIT, _UNREAD, _PARKED, _UNANSWERED, _MARK, *_ON_MARK.values(), _LAST_READ, _PRESENCE)
_LAST_ARRIVAL = (
    "SELECT max(n) FROM (SELECT max(arrival) AS n FROM commits WHERE arrival IS NOT NULL "
    "UNION ALL SELECT value FROM meta WHERE name = 'arrival')"
)
_LAST_SEQ = "SELECT max(n) FROM (SELECT max(seq) AS n FROM commits UNION ALL SELECT value FROM meta WHERE name = 'seq')"
_AGENT_AND_MESSAGE = "agent = ? AND seq IN (SELECT seq FROM commits WHERE id = ?)"
_OPEN_AGAIN = (
    "INSERT OR IGNORE INTO unanswered SELECT ?1, seq FROM commits WHERE id = ?2 AND sender != ?1 "
    f"AND act IN {EXPECTS_ANSWER} AND EXISTS (SELECT 1 FROM marks WHERE message = ?2 AND agent = ?1)"
)
_ANSWERS = f"act != '{LEAVES_OPEN}' AND arrival IS NOT NULL"
_CAME_FIRST = (
    "SELECT 1 FROM commits WHERE cause = ?1 UNION ALL SELECT 1 FROM early_marks WHERE message = ?1 "
    "UNION ALL SELECT 1 FROM redactions WHERE message = ?1"
)
_SAME_KEY = "key = ? AND sender = ? AND channel = ? AND arrival NOT NULL AND volume > ?"
_WITH_KEY = f"SELECT digest, clock, seq, {COLUMNS} FROM commits WHERE {_SAME_KEY}"
_SAME_REAL_KEY = "seq IN (SELECT seq FROM real_keys WHERE key = ? AND sender = ? AND channel = ?)"
_WITH_REAL_KEY = f"SELECT digest, clock, seq, {COLUMNS} FROM commits WHERE {_SAME_REAL_KEY}"
_TO_PLACE = (
    "SELECT seq, id, branch, parents, coalesce(far.cause, commits.cause), clock, position "
    "FROM commits LEFT JOIN far_replies far USING (seq) WHERE seq >= ? ORDER BY seq"
)
_NO_MESSAGE = (None,) * 11


class Indexer:
    """Adds commits to the index, inside one open transaction.

    New rows are kept back until a query needs them, because SQLite inserts many at once faster.
    """

    def __init__(self, index: Index, descends: Callable[[str, str], bool], dropped: int = 0) -> None:
        """`descends` tells whether one registry commit is, or follows, another. `dropped` is the last such volume."""
        self._dropped = dropped
        self._descends = descends
        self.recipients: set[str] = set()  # the agents that have new mail
        self.any_held = False
        self.any_redacted = False
        self.any_tasks = False
        self._index = index
        self._db = index.db
        self._waiting: dict[str, list[tuple[Any, ...]]] = {statement: [] for statement in _IN_ORDER}
        self._marked: dict[str, tuple[int, str, str | None, str, int]] = {}
        self._waiting_keys: set[tuple[str, str, str]] = set()
        self._causes: set[str | None] = set()
        self._positions: dict[tuple[str, str], int] = {}
        self._reorder_from: list[int] = []
        self._to_list: set[int] = set()  # the seqs of messages whose lists may have changed
        self._moved: set[int] = set()  # the seqs of those whose place in an inbox has changed
        self._replied_in: set[tuple[str, str]] = set()  # (channel, thread) where the latest reply may have changed
        last = f"SELECT ({_LAST_SEQ}), ({_LAST_ARRIVAL})"
        self._seq, self._arrival = (found or 0 for found in self._db.execute(last).fetchone())

    @property
    def index(self) -> Index:
        """The index, with every row added so far."""
        for statement, rows in self._waiting.items():
            if rows:
                self._db.executemany(statement, rows)
                rows.clear()
        self._waiting_keys.clear()
        return self._index

    def with_key(self, message: Message, sender: str) -> tuple[str, Row] | None:
        """Return the digest and row of what this sender has already stored under the same key on the same channel."""
        found = self._same_key(message, sender)
        if message.has_telling_key and not found:
            found = self._current.execute(_WITH_REAL_KEY, (message.key, sender, message.channel)).fetchall()
        return next(((digest, Row(*row)) for digest, _, _, *row in found), None)

    def _same_key(self, message: Message, sender: str) -> list[Any]:
        scope = (message.key, sender, message.channel)
        db = self._current if scope in self._waiting_keys else self._db
        return db.execute(_WITH_KEY, (*scope, self._dropped)).fetchall()

    def add(self, branch: str, verdict: Verdict, synced: bool, fresh: bool = False, seq: int | None = None) -> None:
        """Add a commit whose parents are indexed.

        `fresh` says that it was just written here, so nothing refers to it yet. `seq` is its existing row, if it was
        pending.
        """
        message, sender, routing = verdict.message, verdict.sender, verdict.routing
        if seq is None:
            seq = self._seq = self._seq + 1
        else:
            self._reorder_from.append(seq)
        if not fresh:
            self._waiting[_OLD_COMMIT].append((verdict.id, branch))
        cause = message.in_reply_to if message else None
        position = self._position(branch, verdict.parents, cause, message.clock if message else None)
        if cause and message and message.cause_volume:
            cause = replaced.cause_of(self._index, seq, Replaced(cause, message.cause_volume))
        self._positions[branch, verdict.id] = position
        signer = verdict.public and short_key(verdict.public)
        place = (seq, verdict.id, branch, " ".join(verdict.parents), position)
        row = (*place, int(synced), verdict.reason, verdict.awaits, signer, verdict.date)
        if not (message and sender and routing):
            self._waiting[_COMMIT].append(row + _NO_MESSAGE)
            volume, channel = branches.split(branch)
            self._add_marks(verdict.marks, verdict.cited, volume)
            readers = {mark.agent for mark in verdict.marks if mark.mark == records.READ}
            self._waiting[_LAST_READ] += [(agent, verdict.date) for agent in readers]
            if verdict.presence is not None:
                report = presence.stored(verdict.presence)
                self._waiting[_PRESENCE].append((channel, volume, report, verdict.date, signer))
                presence.add_totals(self._index, verdict.reporter, volume, verdict.presence)
            if verdict.redaction:
                redactions.add(self.index, verdict.id, verdict.redaction, verdict.cited, verdict.date)
                self.any_redacted |= redactions.apply(self.index, verdict.redaction.message, self._descends)
            return

        self._causes.add(cause)
        digest = SEALED_DIGEST if message.sealed else message.digest()
        shown = fresh or self._is_first_copy(verdict.id, message, sender.id, digest)
        held = routing.held if shown else None
        self._arrival += 1
        identity = (self._arrival if shown else None, message.clock, sender.id, message.key, digest, message.act)
        handling = (cause, message.thread, int(message.urgent), held, verdict.cited)
        self._waiting[_COMMIT].append(row + identity + handling)
        if shown:
            self._waiting_keys.add((message.key, sender.id, message.channel))
            if verdict.real_key:
                self._db.execute(_REAL_KEY, (seq, verdict.real_key, sender.id, message.channel))
            tier = unread.tier(message.urgent, held)
            for recipient in routing.recipients:
                if recipient.id in verdict.unreadable_by:
                    self._note_unreadable(seq, recipient.id, marked=False)
                    continue
                remote, wakes = recipient.machine != sender.machine, message.wakes(sender.id == recipient.id)
                if message.schedule.can_block:  # its becoming ready is news, even to its sender
                    self._waiting[_PARKED].append((recipient.id, seq, int(remote), 1))
                    continue
                self._waiting[_UNREAD].append((recipient.id, seq, int(remote), int(wakes), tier, position))
                self.recipients.add(recipient.id)
                if message.act in EXPECTS_ANSWER:
                    self._waiting[_UNANSWERED].append((recipient.id, seq))
            if message.labels and (kind := shares.kind_of(message)):
                self._db.execute("INSERT OR REPLACE INTO shares VALUES (?, ?)", (seq, kind))
            if message.is_task:
                self.any_tasks = True
                graph.add_task(self.index, seq, message, sender.id)
                follow_claim(self.index, verdict.id)
            elif cause and message.labels.get("Task") == OPEN:  # it may have been claimed again already
                follow_claim(self.index, cause)
            if cause and message.act != LEAVES_OPEN and not (sender.human and self._is_unfinished_task(cause)):
                self._current.execute(f"DELETE FROM unanswered WHERE {_AGENT_AND_MESSAGE}", (sender.id, cause))
                self._list_again(cause)
            if held or message.urgent or message.is_task or message.act in EXPECTS_ANSWER:
                self._to_list.add(seq)
            if message.thread:
                self._replied_in.add((message.channel, message.thread))
            self.any_held |= bool(held)
        if message.replaces and shown:
            self._take_over(message.replaces, verdict.id, sender.id, position)
        if not fresh:
            humans = [agent.id for agent in routing.recipients if agent.human] if message.is_task else []
            self._apply_what_came_first(verdict.id, position, message.volume, humans)

    def drop_volumes(self, last: int) -> None:
        """Remove all that came from the volumes up to this one."""
        # Watchers and chores may have seen these numbers, so no later commit may take them.
        numbers = [("arrival", self._arrival), ("seq", self._seq)]
        self._current.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", numbers)
        volumes.delete(self.index, last)
        self._marked.clear()
        self.any_redacted = True

    def _take_over(self, old: Replaced, message: str, sender: str, position: int) -> None:
        """Give a message the replies, marks and dependent tasks of the one that it replaces."""
        if replaced.add(self.index, old, message, sender):
            self._causes.add(message)
            self._apply_what_came_first(message, position, 0)
            self._list_again(message)
        graph.redirect(self.index, old.id, message, sender)
        for mark, agent in self.index.query("SELECT mark, agent FROM early_marks WHERE message = ?", (old.id,)):
            self._add_marks([Mark(mark, agent, message)], None, 0)

    def forget(self, branch: str, commit: str) -> None:
        """Remove a commit that has been withdrawn."""
        query = "SELECT seq, sender, cause FROM commits WHERE id = ? AND branch = ?"
        seq, sender, cause = self._current.execute(query, (commit, branch)).fetchone()
        # A watcher may have seen its number, so no later message may take it.
        self._current.execute("INSERT OR REPLACE INTO meta VALUES ('arrival', ?)", (self._arrival,))
        self._hide(seq)
        redactions.forget(self.index, commit)
        self._current.execute("DELETE FROM replaced WHERE new = ?", (commit,))
        self._current.execute("DELETE FROM far_replies WHERE seq = ?", (seq,))
        self._current.execute("DELETE FROM commits WHERE seq = ?", (seq,))
        if cause and sender not in answerers(self.index, cause):  # what it answered is open again
            self._current.execute(_OPEN_AGAIN, (sender, cause))
        if cause:
            self._list_again(cause)

    def _is_unfinished_task(self, message: str) -> bool:
        """A human's reply does not end one, so it must stay among what they are asked."""
        query = "SELECT 1 FROM commits CROSS JOIN tasks USING (seq) WHERE id = ? AND finished = 0"
        return bool(self._current.execute(query, (message,)).fetchone())

    def _list_again(self, message: str) -> None:
        """Note that a message has gained or lost a reply, which matters only if it expects one."""
        query = f"SELECT seq FROM commits WHERE id = ? AND act IN {EXPECTS_ANSWER}"
        self._to_list.update(seq for (seq,) in self._current.execute(query, (message,)))

    def _note_unreadable(self, seq: int, agent: str, marked: bool) -> None:
        """Record that a recipient cannot open a sealed message, which is then no mail of theirs."""
        self._current.execute("INSERT OR REPLACE INTO unreadable VALUES (?, ?, ?)", (seq, agent, marked))
        for table in ("unread", "unanswered", "parked"):
            self._current.execute(f"DELETE FROM {table} WHERE agent = ? AND seq = ?", (agent, seq))
        self._to_list.add(seq)

    def _note_readable(self, seq: int, agent: str, message: str) -> None:
        """Undo `_note_unreadable`, since the agent has read the message after all, as on an earlier machine."""
        if self._db.execute("DELETE FROM unreadable WHERE seq = ? AND agent = ?", (seq, agent)).rowcount:
            unmark = "UPDATE marks SET bits = bits & ~? WHERE message = ? AND agent = ?"
            self._current.execute(unmark, (BITS[records.UNREADABLE], message, agent))
            if agent not in answerers(self.index, message):
                self._current.execute(_OPEN_AGAIN, (agent, message))
            self._to_list.add(seq)

    def _note_reply(self, seq: int) -> None:
        """Note that a commit has gone or moved, which matters to its thread if it is a reply."""
        query = "SELECT channel, thread FROM commits WHERE seq = ? AND +thread IS NOT NULL"
        self._replied_in.update(self._current.execute(query, (seq,)))

    def _hide(self, seq: int) -> None:
        self._note_reply(seq)
        self._current.execute("UPDATE commits SET arrival = NULL, held = NULL WHERE seq = ?", (seq,))
        for table in TABLES_BY_SEQ:
            self._current.execute(f"DELETE FROM {table} WHERE seq = ?", (seq,))
        graph.follow(self.index, self._db.execute("SELECT id FROM commits WHERE seq = ?", (seq,)).fetchone()[0])

    def mark_synced(self, branch: str, tips: Iterable[str]) -> None:
        """Record that the remote has these commits and their ancestors."""
        stack = list(tips)
        while stack:
            commit = (stack.pop(), branch)
            unsynced = "SELECT seq, parents FROM commits WHERE id = ? AND branch = ? AND +synced = 0"
            if row := self._current.execute(unsynced, commit).fetchone():
                self._current.execute("UPDATE commits SET synced = 1 WHERE seq = ?", row[:1])
                stack += row[1].split()

    def release_tasks(self) -> None:
        """Deliver the tasks that have become ready."""
        self.recipients |= graph.release(self.index, time.time())

    def finish(self) -> None:
        """Write what is waiting, update the lists, and correct the positions that a late arrival has outdated."""
        db = self._current
        if self.any_tasks:
            self.release_tasks()
        lists.refresh(self._index, self._to_list)
        self._to_list.clear()
        while self._reorder_from:
            start, self._reorder_from, self._positions = min(self._reorder_from), [], {}
            for seq, commit, branch, parents, cause, clock, was in db.execute(_TO_PLACE, (start,)).fetchall():
                position = self._positions[branch, commit] = self._position(branch, parents.split(), cause, clock)
                if position != was:
                    db.execute("UPDATE commits SET position = ? WHERE seq = ?", (position, seq))
                    self._moved.add(seq)
                    self._note_reply(seq)
                    passed = db.execute("SELECT seq FROM commits WHERE cause = ? AND seq < ?", (commit, seq))
                    self._reorder_from += [found for (found,) in passed]
        unread.move(self._index, self._moved)
        self._moved.clear()
        threads.refresh(self._index, self._replied_in)
        self._replied_in.clear()

    @property
    def _current(self) -> sqlite3.Connection:
        """The connection, with every row added so far."""
        return self.index.db

    def _position(self, branch: str, parents: Iterable[str], cause: str | None, clock: int | None) -> int:
        """Return a commit's place in the transcript.

        `cause` is the id that a reply names, never its replacement. That may descend from the reply, and two commits
        cannot each come after the other.
        """
        earlier = []
        for parent in parents:
            if (branch, parent) not in self._positions:
                query = "SELECT position FROM commits WHERE id = ? AND branch = ?"
                self._positions[branch, parent] = self._db.execute(query, (parent, branch)).fetchone()[0]
            earlier.append(self._positions[branch, parent])
        if cause:
            query = "SELECT position FROM commits WHERE id = ? AND clock IS NOT NULL AND volume = ?"
            earlier += self._current.execute(query, (cause, branches.split(branch)[0])).fetchone() or ()
        return order.position(clock, earlier)

    def _is_first_copy(self, commit: str, message: Message, sender: str, digest: str) -> bool:
        """Whether to show this message, hiding any other copy of it.

        A retry from a restored backup can store one message twice. Every machine shows the lower (clock, id).
        """
        if message.volume <= self._dropped:  # it is about to be removed, and a later copy may be its replacement
            return True
        for its_digest, clock, seq, twin, *_ in self._same_key(message, sender):
            if its_digest == digest:
                if (clock, twin) < (message.clock, commit):
                    return False
                self._hide(seq)
        return True

    def _apply_what_came_first(self, message: str, position: int, volume: int, humans: Collection[str] = ()) -> None:
        """Apply the replies, marks and redactions that arrived before their message.

        `humans` are those among its recipients, if it is a task.
        """
        if message not in self._causes and not self._db.execute(_CAME_FIRST, (message,)).fetchone():
            return
        replies = f"SELECT seq, position, sender, {_ANSWERS} FROM commits WHERE cause = ?"
        for seq, reply_position, sender, answers in self._current.execute(replies, (message,)).fetchall():
            if reply_position <= position:
                self._reorder_from.append(seq)
            if answers and not (sender in humans and self._is_unfinished_task(message)):
                self._current.execute(f"DELETE FROM unanswered WHERE {_AGENT_AND_MESSAGE}", (sender, message))
        self.any_redacted |= redactions.apply(self.index, message, self._descends)
        early = self.index.query("SELECT mark, agent, cited, volume FROM early_marks WHERE message = ?", (message,))
        for mark, agent, cited, its_volume in early:
            self._add_marks([Mark(mark, agent, message)], cited, its_volume)
        if early:
            self._current.execute("DELETE FROM early_marks WHERE message = ? AND volume <= ?", (message, volume))

    def _add_marks(self, marks: Iterable[Mark], cited: str | None, volume: int) -> None:
        """Record marks, or keep them until their message arrives. In a large group this is most of the work.

        `cited` and `volume` are those of their receipt. They are None and 0 for marks that a replacement inherits.
        """
        for mark, agent, message in marks:
            if mark not in BITS:
                continue
            if message not in self._marked:
                query = "SELECT seq, cited, held, digest, volume FROM commits WHERE id = ? AND cited NOT NULL"
                db = self._current if self._waiting[_COMMIT] else self._db
                if not (row := db.execute(query, (message,)).fetchone()):
                    db.execute(_EARLY_MARK, (message, mark, agent, cited, volume))
                    for new in replaced.successors(self._index, message) if self._dropped else ():
                        self._add_marks([Mark(mark, agent, new)], None, 0)
                    continue
                self._marked[message] = row
            seq, sent_under, held, digest, its_volume = self._marked[message]
            if volume > its_volume:
                self._db.execute(_EARLY_MARK, (message, mark, agent, cited, volume))
            # Otherwise a machine that an agent has left could hide its new mail, by citing a state from before.
            if cited and not self._descends(cited, sent_under):
                continue
            if mark == records.UNREADABLE:
                if digest != SEALED_DIGEST or not self._is_waiting_for(agent, seq):
                    continue
                self._note_unreadable(seq, agent, marked=True)
            self._waiting[_MARK].append((message, agent, BITS[mark]))
            if mark == records.READ and digest == SEALED_DIGEST:
                self._note_readable(seq, agent, message)
            if held or mark == records.DISMISSED:
                self._to_list.add(seq)
            if mark in _ON_MARK:
                self._waiting[_ON_MARK[mark]].append((agent, seq))
            elif mark == records.RELEASED:
                self._current.execute("UPDATE commits SET held = NULL WHERE seq = ?", (seq,))
                self._moved.add(seq)
                self.recipients.update(unread.readers(self.index, seq))

    def _is_waiting_for(self, agent: str, seq: int) -> bool:
        """Whether the agent is a recipient of a message, and has not read it."""
        tables = ("unread", "unreadable", "parked")
        query = " UNION ALL ".join(f"SELECT 1 FROM {table} WHERE agent = ?1 AND seq = ?2" for table in tables)
        return bool(self._current.execute(query, (agent, seq)).fetchone())
