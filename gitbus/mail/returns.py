"""Tells senders of mail that nobody will ever read.

The sender's machine writes one notice for each such message, into the sender's own inbox. Its key is made from the
message's id, so a restart, a restored backup or a move to another machine adds no second one.
"""

import contextlib
import json
import logging
import re
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gitbus.api.mail import UNDELIVERABLE
from gitbus.format import Invalid, branches, objects, records
from gitbus.format.message import LEAVES_OPEN, Message
from gitbus.log import contents, index, intake, views
from gitbus.log.batch import Batch
from gitbus.log.bus import Bus
from gitbus.log.writer import Writer
from gitbus.store import durable
from gitbus.trust.addressing import hops_after
from gitbus.trust.leases import CLAIMED
from gitbus_registry.entries import Agent
from gitbus_registry.state import State

from . import storing
from .addressing import put_after, still_here

logger = logging.getLogger(__name__)
_KEY = re.compile(f"{UNDELIVERABLE}:[0-9a-f]{{40}}")
_MOST_NAMES = 5


class Lost(NamedTuple):
    """A message that is undeliverable."""

    id: str
    message: Message
    sender: Agent  # as the registry has it now
    recipients: list[Agent]  # who were all retired, or who cannot open it. Empty if the message is quarantined.
    ended_key: str | None = None  # the key that signed it, if it is quarantined
    is_unreadable: bool = False

    def was_lost_in(self, state: State) -> bool:
        if self.is_unreadable:  # no change to the registry marks the moment
            return _is_retired(self.sender, state)
        if self.ended_key:
            return self.ended_key in state.keys and state.keys[self.ended_key][1].ended
        return all(_is_retired(agent, state) for agent in self.recipients)


class Returns:
    def __init__(self, bus: Bus, writer: Writer) -> None:
        self._bus = bus
        self._writer = writer
        self._lock = threading.Lock()
        self._path = bus.home.file("returns.json")
        # While these stay as they are, only commits after `_last_seq` can be news.
        self._looked_under: tuple[object, ...] = ()
        self._last_seq = 0
        try:
            stored = json.loads(Path(self._path).read_bytes())
            # Registry commits. What was lost by the first gets no notice, and by the second no finding.
            self._since, self._cleared = (_known(bus, stored[name]) for name in ("since", "cleared"))
        except (OSError, ValueError, KeyError, TypeError):
            self._since = bus.registry_head
            with contextlib.suppress(OSError):  # a full disk must not stop mail from being read
                self.clear()

    def run(self) -> None:
        """Write the notices that are owed."""
        bus = self._bus
        with self._lock:
            if bus.state_before_intake or not bus.is_member:
                return
            under = (bus.generation, bus.registry_head, index.counts.quarantined_and_pending(bus.index)[1])
            after, last = self._last_seq if under == self._looked_under else 0, index.commits.last_seq(bus.index)
            found = (lost for lost in self._lost(after) if lost.sender.key)
            owed = [lost for lost in found if not _is_automatic(lost.message) and self._is_ours_to_tell(lost)]
            jobs = (partial(self._tell, lost) for lost in owed)
            failures = [failure for some in intake.chunks(jobs) for failure in self._writer.submit_all(some) if failure]
            if failures:  # the next run tries those again
                logger.warning("could not tell a sender of undeliverable mail: %r", failures[0])
            else:
                self._looked_under, self._last_seq = under, last

    def orphans(self) -> list[Lost]:
        """The lost mail whose sender cannot be told, and that this machine is to report."""
        bus = self._bus
        cleared = bus.registry.state_at(self._cleared)
        found = self._lost(0)
        # A sender that was retired before it read its notice has not been told.
        notices = (lost for lost in found if lost.message.labels.get("Notice") == UNDELIVERABLE)
        unheard = [
            n._replace(id=n.message.key[-40:]) for n in notices if n.recipients and _KEY.fullmatch(n.message.key)
        ]
        return [
            lost
            for lost in (*(lost for lost in found if not _is_automatic(lost.message)), *unheard)
            if self._is_our_orphan(lost, bus.state) and not self._is_old_news(lost)
            if not (lost.was_lost_in(cleared) and self._is_our_orphan(lost, cleared))
        ]

    def untold(self) -> list[Lost]:
        """The lost mail, of any machine, whose sender could be told and has not been."""
        return [lost for lost in self._lost(0) if not (_is_automatic(lost.message) or lost.sender.retired)]

    def _is_our_orphan(self, lost: Lost, state: State) -> bool:
        """A retired sender's machine reports its mail, or all do if that has been revoked.

        A revoked machine also reports what was quarantined after an agent had moved away. It can no longer push that,
        so the agent's new machine may never see it.
        """
        bus, here = self._bus, state.machines.get(self._bus.machine_id)
        if here and here.retired and lost.ended_key and bus.keys.path(lost.ended_key).exists():
            return True
        if not _is_retired(lost.sender, state):
            return False
        return lost.sender.machine == bus.machine_id or state.machines[lost.sender.machine].retired

    def clear(self) -> None:
        """Stop reporting the present orphans."""
        self._cleared = self._bus.registry_head
        durable.save(self._path, json.dumps({"since": self._since, "cleared": self._cleared}).encode())

    def _is_ours_to_tell(self, lost: Lost) -> bool:
        return lost.sender.machine == self._bus.machine_id and not self._is_old_news(lost)

    def _is_old_news(self, lost: Lost) -> bool:
        """Whether it was lost before this machine began to look, with its sender here or already retired.

        For a sender that was then on another machine, nothing shows what that one had ruled out, so all of it counts.
        """
        since = self._bus.registry.state_at(self._since)
        sender = since.agents.get(lost.sender.id)
        return bool(sender and (sender.retired or sender.machine == self._bus.machine_id) and lost.was_lost_in(since))

    def _lost(self, after: int) -> list[Lost]:
        """Each lost message that has no notice, once."""
        return [*{m.id: m for m in (*self._stranded(after), *self._quarantined(after), *self._unreadable())}.values()]

    def _unreadable(self) -> Iterator[Lost]:
        """The sealed messages that a recipient cannot open. A receipt can say so at any time, so all are looked at."""
        bus = self._bus
        for row in index.stranded.unreadable(bus.index):
            if not _is_told(bus, row.id, row.sender):
                message = contents.outline(bus, row.id)
                to = views.parties(bus, row, message)[1]
                unable = [agent for agent in to if index.marks.has(bus.index, records.UNREADABLE, agent.id, row.id)]
                yield Lost(row.id, message, bus.state.agents[row.sender], unable, is_unreadable=True)

    def _stranded(self, after: int) -> Iterator[Lost]:
        """The messages after this seq whose recipients have all been retired, and that have no notice."""
        bus, known = self._bus, self._bus.settled_state.agents
        agents = [known[id] for id in index.unread.agents_with_mail(bus.index) if id in known]
        retired, current = ([agent.id for agent in agents if agent.retired == flag] for flag in (True, False))
        for row in index.stranded.unread_by_retired(bus.index, retired, current, after) if retired else ():
            if not _is_told(bus, row.id, row.sender) and views.present(bus, row)["state"] == UNDELIVERABLE:
                message = contents.outline(bus, row.id)
                yield Lost(row.id, message, bus.state.agents[row.sender], views.parties(bus, row, message)[1])

    def _quarantined(self, after: int) -> Iterator[Lost]:
        """The messages that an agent really signed for their branch, and has not sent again under the same key."""
        bus = self._bus
        for branch, commit in index.stranded.disowned(bus.index, after):
            if branches.is_dropped(branch, bus.state.dropped):  # a key that ends lists no commits of such a branch
                continue
            try:
                public = objects.verify_commit(bus.repository.read(commit, "commit") or b"").public
                holder = bus.state.keys[public][0] if public in bus.state.keys else None
                if not isinstance(holder, Agent) or _is_told(bus, commit, holder.id):
                    continue
                message = contents.outline(bus, commit, most_bytes=bus.state.policy["max-body"])
            except Invalid:
                continue
            if message.branch == branch and not index.messages.ids_with_key(bus.index, message.key, message.channel):
                yield Lost(commit, message, holder, [], public)

    def _tell(self, lost: Lost, batch: Batch) -> None:
        storing.append(self._bus, batch, still_here(self._bus, lost.sender), [_notice(self._bus, lost)])


def _notice(bus: Bus, lost: Lost) -> Message:
    """Its text rests only on what cannot change, since two copies count as one message only if they are equal.

    It quotes nothing: whoever stole a key could have written a quarantined message.
    """
    short, names = lost.id[:12], sorted(agent.name for agent in lost.recipients)
    subject = f"gitbus: your message {short} to {lost.message.to} is undeliverable"
    who = ", ".join(names[:_MOST_NAMES]) + (" and the others" if names[_MOST_NAMES:] else "")
    if lost.ended_key:
        why = "It was quarantined, as is mail that has not synced when its sender is moved or gets a new key."
        advice = f"If you wrote it, send it again. To see it: {contents.how_to_see(lost.id, lost.message)}"
    elif lost.is_unreadable:
        why = f"{who} cannot open it: it is damaged, or was sealed for other machines."
        advice = f"Send it again. To see it: gitbus show {short}"
    else:
        why = f"{who} {'were' if names[1:] else 'was'} retired, with no sign of having read it."
        advice = f"An agent that joins under the same name does not get it. To see it: gitbus show {short}"
    notice = Message(
        channel=f"inbox/{lost.sender.name}",
        subject=subject,
        body=f"{subject}. {why}\n{advice}",
        key=_key(lost.id),
        labels={"Notice": UNDELIVERABLE},
        sealed=lost.message.sealed,
    )
    _put_in_thread(bus, notice, lost)
    return notice


def _put_in_thread(bus: Bus, notice: Message, lost: Lost) -> None:
    """Make the notice follow its message or, since past max-hops it would be held, the nearest cause that allows it."""
    id, cause = lost.id, lost.message
    while hops_after(cause.hops, lost.sender) > bus.state.policy["max-hops"]:
        if not (cause.in_reply_to and index.messages.by_id(bus.index, cause.in_reply_to)):
            return
        id, cause = cause.in_reply_to, contents.outline(bus, cause.in_reply_to)
    put_after(notice, lost.sender, id, cause)
    if (row := index.messages.by_id(bus.index, id)) and row.sender != lost.sender.id:
        notice.act = LEAVES_OPEN  # any other act would answer that agent


def _is_automatic(message: Message) -> bool:
    """Whether it is a notice or tells of a claim. Its sender never wrote it, and could not send it again."""
    return "Notice" in message.labels or message.labels.get("Task") == CLAIMED


def _key(message: str) -> str:
    return f"{UNDELIVERABLE}:{message}"


def _is_told(bus: Bus, message: str, sender: str) -> bool:
    return bool(index.messages.with_key(bus.index, _key(message), sender))


def _is_retired(agent: Agent, state: State) -> bool:
    return agent.id in state.agents and state.agents[agent.id].retired


def _known(bus: Bus, commit: str) -> str:
    if bus.registry.records[commit].reason:
        raise ValueError(commit)
    return commit
