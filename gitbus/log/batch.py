"""One all-at-once change to the channels.

It reaches disk in this order: objects, refs (the commit point), index. A crash before the refs
leaves only unreachable objects; a crash after them is replayed into the index at the next start.

When a channel has several heads, its ref is a provisional merge of them. New mail builds on this
machine's own head instead, so that merge can be replaced until the remote has it. If that head waits behind
a message that the remote refuses, new mail builds on what came before, and the refused one stays as another head.

On a branch that is behind, new mail builds on the ref and is left out of the index: see behind.py.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from gitbus.format import branches, objects, order, presence, records, sealed
from gitbus.format import message as message_format
from gitbus.format.message import Message
from gitbus.format.objects import EMPTY_TREE, Object, Signer
from gitbus.format.presence import Presence
from gitbus.format.records import Mark
from gitbus.format.redactions import Redaction
from gitbus.format.trailers import Trailers
from gitbus.store.refs import Move
from gitbus.store.repository import HEADS
from gitbus.trust.addressing import Routing
from gitbus.trust.judge import Verdict
from gitbus_registry.entries import Agent

from . import waiting
from .events import HELD, NEW_TASKS, REDACTED
from .index import Index, search
from .index import branches as stored_branches
from .index import marks as stored_marks
from .index.branches import NO_BRANCH, Branch
from .index.indexer import Indexer
from .replica import Replica

_EMPTY_TREE_OBJECT = objects.make("tree", b"")


class Outgoing(NamedTuple):
    """A message that is ready to be signed."""

    message: Message
    routing: Routing
    encrypted: bytes = b""  # its age file, if it is sealed


class Batch:
    def __init__(self, bus: Replica) -> None:
        self.bus = bus
        self.indexer = Indexer(bus.index, bus.registry.descends, bus.state.dropped)
        self.clock = bus.clock
        self.heads: dict[str, tuple[str, ...]] = {}
        # Branches whose refs are already ahead of the index, and must stay where they are.
        self.catching_up: set[str] = set()
        # Called if the batch is dropped, to undo what its jobs did outside it.
        self.on_rollback: list[Callable[[], object]] = []
        self._objects: dict[str, Object] = {}
        self._unindexed_tips: dict[str, str] = {}  # of the branches that are behind, and have got new mail

    @property
    def index(self) -> Index:
        """The index, for queries that must see what this batch has added so far."""
        return self.indexer.index

    def read(self, object_id: str, kind: str) -> bytes | None:
        found = self._objects.get(object_id)
        return found.data if found else self.bus.repository.read(object_id, kind)

    def size(self, object_id: str, kind: str) -> int | None:
        found = self._objects.get(object_id)
        return len(found.data) if found else self.bus.repository.size(object_id, kind)

    def heads_of(self, branch: str) -> tuple[str, ...]:
        return self.heads.get(branch, self.bus.branches.get(branch, NO_BRANCH).heads)

    def append_messages(self, outgoing: Sequence[Outgoing], sender: Agent, signer: Signer) -> list[Verdict]:
        """Sign and add one sender's messages, in order.

        All are encoded before any is signed, which is faster than alternating: each step stays in the CPU's caches.
        """
        encoded = [self._encode(message, signer, encrypted) for message, _, encrypted in outgoing]
        verdicts = []
        for (message, routing, _), (tree, text) in zip(outgoing, encoded, strict=True):
            branch = message.branch
            verdicts.append(verdict := self._sign(signer, tree, self._parent_on(branch), text))
            if message.in_reply_to in self._waiting:
                self._waiting.add(verdict.id)
            verdict.message, verdict.sender, verdict.routing = message, sender, routing
            if (public_key := sealed.public_key(message, signer.key)) != message.key:
                verdict.message, verdict.real_key = replace(message, key=public_key), message.key
            if branch in self.bus.behind:
                self._unindexed_tips[branch] = verdict.id
            else:
                self.add(branch, verdict, fresh=True)
        return verdicts

    def append_marks(self, marks: Iterable[Mark]) -> None:
        """Marks that exist already, or whose agent has left this machine, are dropped."""
        local = {agent.id for agent in self.bus.local_agents()}
        ours = (mark for mark in dict.fromkeys(marks) if mark.agent in local)
        new = [mark for mark in ours if not stored_marks.has(self.index, *mark)]
        if not new:
            return
        signer, branch = self.bus.signer(self.bus.machine), self.bus.receipts_branch
        for start in range(0, len(new), records.MAX_MARKS):
            some = new[start : start + records.MAX_MARKS]
            text = records.receipts_text(branch, self.bus.registry_head, some)
            verdict = self._sign(signer, EMPTY_TREE, self.heads_of(branch)[:1], text)
            verdict.marks = some
            self.add(branch, verdict, fresh=True)

    def append_presence(self, report: Presence, more_trailers: Iterable[tuple[str, str]] = ()) -> None:
        signer, branch = self.bus.signer(self.bus.machine), self.bus.receipts_branch
        text = presence.encode(branch, self.bus.registry_head, report, more_trailers)
        verdict = self._sign(signer, EMPTY_TREE, self.heads_of(branch)[:1], text)
        verdict.presence, verdict.reporter = report, self.bus.machine_id
        self.add(branch, verdict, fresh=True)

    def append_redaction(self, redaction: Redaction) -> None:
        signer, branch = self.bus.signer(self.bus.machine), branches.in_volume(self.bus.state.volume, redaction.channel)
        blobs = {name: objects.make("blob", data) for name, data in redaction.reason.files().items()}
        trees = objects.make_trees({name: blob.id for name, blob in blobs.items()})
        self._objects.update((item.id, item) for item in (*blobs.values(), *trees))
        verdict = self._sign(
            signer, trees[-1].id, self.heads_of(branch)[:1], redaction.text(branch, self.bus.registry_head)
        )
        verdict.redaction = redaction
        self.add(branch, verdict, fresh=True)

    def add(self, branch: str, verdict: Verdict, synced: bool = False, fresh: bool = False) -> None:
        """Take in a commit whose parents the branch already has."""
        self.indexer.add(branch, verdict, synced, fresh)
        heads = self.heads_of(branch)
        others = [head for head in heads if head not in verdict.parents]
        extends_own = fresh or not heads or heads[0] in verdict.parents
        self.heads[branch] = (verdict.id, *others) if extends_own else (*others, verdict.id)
        if not fresh:
            self.follow_clock(verdict)

    def follow_clock(self, verdict: Verdict) -> None:
        """Move the clock past a message that was not written just now."""
        if verdict.message and verdict.sender:
            clock = verdict.message.clock
            ours = verdict.sender.machine == self.bus.machine_id
            heard = order.clock_after_receiving(self.clock, clock, int(time.time() * 1000))
            self.clock = max(self.clock, clock) if ours else heard

    def commit(self) -> None:
        bus = self.bus
        changed, moves = {}, {}
        for branch in {**self.heads, **self._unindexed_tips}:
            heads, old = self.heads_of(branch), bus.branches.get(branch, NO_BRANCH).ref
            new = self._unindexed_tips.get(branch) or (old if branch in self.catching_up else self._join(branch, heads))
            changed[branch] = Branch(heads, new)
            if new and new != old:
                moves[HEADS + branch] = Move(old, new)
        stored_branches.save(bus.index, changed)
        if self.clock != bus.clock:
            stored_branches.save_clock(bus.index, self.clock)
        # libgit2 pretends that the empty tree always exists, but `git fsck` wants the object.
        empty_tree = [_EMPTY_TREE_OBJECT] if self._objects and not bus.has_empty_tree else []
        with bus.repository.moving_refs(moves):
            bus.repository.write([*empty_tree, *self._objects.values()], meanwhile=self.indexer.finish)
        bus.has_empty_tree |= bool(empty_tree)
        for branch in (branch for branch, (_, ref) in changed.items() if not ref):
            bus.repository.delete_ref(HEADS + branch)
        bus.index.commit()
        bus.branches = {**bus.branches, **changed}
        bus.clock = self.clock

    @cached_property
    def _waiting(self) -> set[str]:
        """The messages that the remote refuses, and all that builds on them."""
        return set(waiting.behind(self.index, self.bus.refused)) if self.bus.refused else set()

    def _encode(self, message: Message, signer: Signer, encrypted: bytes) -> tuple[str, bytes]:
        """Give a message its clock and its volume, add its tree, and return that tree's id and the commit's text."""
        self.clock = message.clock = order.next_clock(self.clock, int(time.time() * 1000))
        message.registry, message.volume = self.bus.registry_head, self.bus.state.volume
        if message.in_reply_to and message.volume > 1 and not message.cause_volume:
            cause = Trailers(objects.tree_and_text(self.read(message.in_reply_to, "commit") or b"")[1])
            volume = branches.split(cause.one("Channel"))[0]
            message.cause_volume = volume if volume < message.volume else None
        text, tree = sealed.encode(message, signer.key, encrypted) if message.sealed else message_format.encode(message)
        for item in tree:
            self._objects[item.id] = item
        return tree[-1].id if tree else EMPTY_TREE, text

    def _parent_on(self, branch: str) -> tuple[str, ...]:
        if branch in self.bus.behind:
            tip = self._unindexed_tips.get(branch, self.bus.branches[branch].ref)
            return (tip,) if tip else ()
        heads = self.heads_of(branch)
        if heads and heads[0] in self._waiting:
            heads = tuple(waiting.heads_without(self.index, branch, heads, self._waiting))
        return heads[:1]

    def _join(self, branch: str, heads: tuple[str, ...]) -> str | None:
        if len(heads) < 2:
            return heads[0] if heads else None
        signer = self.bus.keys.signer(self.bus.machine)
        return self._sign(signer, EMPTY_TREE, heads, records.merge_text(branch, self.bus.registry_head)).id

    def _sign(self, signer: Signer, tree: str, parents: tuple[str, ...], text: bytes) -> Verdict:
        date = int(time.time())
        commit = objects.make_commit(signer, date, tree, parents, text)
        self._objects[commit.id] = commit
        return Verdict(commit.id, parents, public=signer.key.public, date=date, cited=self.bus.registry_head)


@contextmanager
def open_batch(bus: Replica) -> Iterator[Batch]:
    """Lock the bus and yield a batch, which is made durable when the body ends, or dropped if the body raises."""
    with bus.index.transaction():
        batch = Batch(bus)
        try:
            yield batch
            batch.commit()
        except BaseException:
            for undo in batch.on_rollback:
                undo()
            raise
        indexer = batch.indexer
        if indexer.any_redacted:
            search.discard(bus.home.search_index)
        news = {HELD: indexer.any_held, REDACTED: indexer.any_redacted, NEW_TASKS: indexer.any_tasks}
        bus.events.publish([*indexer.recipients, *(topic for topic, happened in news.items() if happened)])
