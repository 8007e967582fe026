"""Writes again, in the current volume, this machine's mail and marks that a drop left out.

A drop leaves out what the admin had not fetched, usually because this machine was offline. A message that is sent again
keeps its key and names the id that it replaces. One that cannot be is saved in `unsent/`, and its sender is told.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from gitbus.api.errors import Refused
from gitbus.format import Invalid, branches, objects, presence, records
from gitbus.format.message import PRIVATE, Message, Replaced
from gitbus.format.records import Mark
from gitbus.format.trailers import Trailers
from gitbus.log import contents, index, views
from gitbus.log.batch import Batch
from gitbus.log.bus import Bus
from gitbus.log.index.marks import BITS
from gitbus.log.index.messages import Row
from gitbus.mail import addressing, attachments, sealing, storing
from gitbus.mail.withdrawal import able_to_send
from gitbus.trust.leases import DONE
from gitbus_registry.drops import Drop
from gitbus_registry.entries import Agent

from . import coverage, notices, unsent


@dataclass
class _Mail:
    """A message that a drop left out."""

    id: str
    sender: str
    message: Message
    audience: set[str] = field(default_factory=set)  # the ids of the agents at its address when it was sent
    obstacle: str | None = None  # why it must not be sent again


@dataclass
class LeftOut:
    messages: list[_Mail] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)


def collect(bus: Bus, drops: Sequence[Drop], may_have_left: bool) -> LeftOut:
    """Read what these drops left out, while the index still has it.

    `may_have_left` says that a commit which the index calls unsynced may have reached the remote all the same.
    """
    found = LeftOut()
    for commit in (commit for drop in drops for commit in coverage.left_out(bus, drop)):
        if branches.is_receipts(commit.branch):
            text = Trailers(objects.tree_and_text(bus.repository.read(commit.id, "commit") or b"")[1])
            found.marks += [] if presence.is_presence(text) else records.decode_receipts(text)
        elif commit.is_shown and (row := index.messages.by_id(bus.index, commit.id)) and _is_to_be_sent(bus, row):
            found.messages.append(_read(bus, row, may_have_left))
            marks = index.marks.on(bus.index, row.id).items()
            found.marks += [Mark(mark, agent, row.id) for agent, bits in marks for mark in BITS if bits & BITS[mark]]
    found.messages += _disowned(bus, {drop.volume for drop in drops})
    return found


def write_again(bus: Bus, batch: Batch, left_out: LeftOut) -> None:
    """Send or save each message, oldest first. Replies, prerequisites and marks then name the new ids."""
    new_ids: dict[str, str] = {}
    for mail in left_out.messages:
        sender = able_to_send(bus, mail.sender)
        obstacle = mail.obstacle if sender else "its sender is no longer on this machine"
        if sender and not obstacle:
            try:
                new_ids[mail.id] = _send_again(bus, batch, sender, mail, new_ids)
            except Refused as refusal:
                obstacle = refusal.message.rstrip(".")
        if obstacle:
            folder = unsent.save(bus, mail.id, mail.sender, mail.message, obstacle)
            if sender:
                notices.tell_of_unsent(bus, batch, sender, mail.id, mail.message, obstacle, folder)
    batch.append_marks(mark._replace(message=new_ids.get(mark.message, mark.message)) for mark in left_out.marks)


def _is_to_be_sent(bus: Bus, row: Row) -> bool:
    """False if it has been redacted, or if a run that was cut off has written it again already."""
    is_redacted = index.redactions.of_message(bus.index, row.id)
    return not (is_redacted or index.replaced.successors(bus.index, row.id, row.sender))


def _read(bus: Bus, row: Row, may_have_left: bool) -> _Mail:
    """Open a message, and note any obstacle that only its volume's rows can show."""
    message = contents.original(bus, row.id)
    mail = _Mail(row.id, row.sender, message, {agent.id for agent in views.routing(bus, row, message).audience})
    if not message.is_readable:
        mail.obstacle = "this machine cannot open it"
    elif task := index.tasks.by_id(bus.index, row.id):
        # Its ledger is gone, so a second task could be claimed beside a claim on the first.
        if row.synced or may_have_left or task.last:
            mail.obstacle = "it is a task that may have been claimed already"
        undone = (id for id in message.schedule.after if not _is_done_and_dropped(bus, id))
        message.schedule = message.schedule._replace(after=tuple(undone))
    return mail


def _is_done_and_dropped(bus: Bus, id: str) -> bool:
    task = index.tasks.by_id(bus.index, id)
    return bool(task and task.recorded == DONE and task.volume <= bus.state.dropped)


def _disowned(bus: Bus, volumes: set[int]) -> Iterator[_Mail]:
    """Yield this machine's unpushed mail that is quarantined because its signing key had ended.

    It will never reach another machine now, so only this one can save it and tell its sender.
    """
    for branch, id in index.stranded.disowned(bus.index, 0):
        if branches.volume_of(branch) in volumes and not index.commits.is_synced(bus.index, branch, id):
            try:
                public = objects.verify_commit(bus.repository.read(id, "commit") or b"").public
                message = contents.original(bus, id)
            except Invalid:
                continue
            holder, key = bus.state.keys[public]
            if coverage.machine_of(key) == bus.machine.name:
                yield _Mail(id, holder.id, message, obstacle="its key had ended before it was pushed")


def _send_again(bus: Bus, batch: Batch, sender: Agent, mail: _Mail, new_ids: dict[str, str]) -> str:
    """Add a copy of a message to the batch, and return its id. Raises Refused if it could not be sent now."""
    old = mail.message
    new = replace(old, replaces=Replaced(mail.id, old.volume), cause_volume=None, sealed_files=())
    # A sealed message may hide its key behind a stand-in. If the old one did, so must the new.
    new.has_telling_key = bool(old.sealed) and contents.outline(bus, mail.id).key != old.key
    if old.in_reply_to and (cause := new_ids.get(old.in_reply_to)):
        addressing.put_after(new, sender, cause, contents.outline(bus, cause, batch))
    elif old.in_reply_to:
        new.cause_volume = old.cause_volume or old.volume
    if old.schedule.after:
        new.schedule = old.schedule._replace(after=tuple(new_ids.get(id, id) for id in old.schedule.after))
    routing = addressing.route(new, sender, bus.state)
    _check_still_allowed(bus, mail, {agent.id for agent in routing.audience})
    if (readers := sealing.settle(bus.state, batch, new, sender, routing)) and not old.sealed:
        new.attachments = tuple(attachments.sealed_copy(bus, item, readers) for item in old.attachments)
    return storing.append(bus, batch, sender, [new])[0]["id"]


def _check_still_allowed(bus: Bus, mail: _Mail, audience: set[str]) -> None:
    """Refuse a message that other machines would now quarantine, or that would reach agents it was not meant for."""
    message, has_newcomers = mail.message, not audience <= mail.audience
    if has_newcomers and message.channel.startswith("inbox/"):  # another agent has taken the name
        raise Refused("unknown_recipient", f"{message.to} has been retired")
    if has_newcomers and message.sealed == PRIVATE:
        raise Refused("not_allowed", f"it is private, and #{message.to} has gained members")
    if len(message.body.encode()) > (most := bus.state.policy["max-body"]):
        raise Refused("too_large", f"its body is over max-body, {most} bytes")
