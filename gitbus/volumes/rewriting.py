"""Mail and marks that a drop left out, because this machine had not pushed them, are written again.

A message keeps its key and names the id that it replaces. One that cannot be sent again is saved as files, which
`status` reports until they are deleted.
"""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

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
from gitbus.store import durable
from gitbus.trust.leases import DONE
from gitbus_registry.drops import Drop
from gitbus_registry.entries import Agent

from . import coverage

UNSENT = "unsent"  # the folder in the home
_NOTICE = "dropped"
_LONGEST_NAME_BYTES = 255


@dataclass
class _Letter:
    id: str
    sender: str
    message: Message
    audience: set[str] = field(default_factory=set)  # the ids of the agents at its address when it was sent
    obstacle: str | None = None  # why it must not be sent again


@dataclass
class LeftOut:
    letters: list[_Letter] = field(default_factory=list)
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
            found.letters.append(_letter(bus, row, may_have_left))
            marks = index.marks.on(bus.index, row.id).items()
            found.marks += [Mark(mark, agent, row.id) for agent, bits in marks for mark in BITS if bits & BITS[mark]]
    found.letters += _disowned(bus, {drop.volume for drop in drops})
    return found


def write_again(bus: Bus, batch: Batch, left_out: LeftOut) -> None:
    new_ids: dict[str, str] = {}
    for letter in left_out.letters:
        sender = able_to_send(bus, letter.sender)
        obstacle = letter.obstacle if sender else "its sender is no longer on this machine"
        if sender and not obstacle:
            try:
                new_ids[letter.id] = _send_again(bus, batch, sender, letter, new_ids)
            except Refused as refusal:
                obstacle = refusal.message.rstrip(".")
        if obstacle:
            _give_up(bus, batch, sender, letter, obstacle)
    batch.append_marks(mark._replace(message=new_ids.get(mark.message, mark.message)) for mark in left_out.marks)


def tell_senders(bus: Bus, batch: Batch, drops: Sequence[Drop]) -> None:
    """Tell each agent on this machine of what a forced drop took from it."""
    for drop in drops:
        for id, (total, some) in drop.unfinished.items():
            if sender := id in bus.state.agents and able_to_send(bus, id):
                subject = f"gitbus: volume {drop.volume} was dropped with {total} of yours unfinished"
                named = ", ".join(id[:12] for id in some) + (" and more" if total > len(some) else "")
                where = "An admin has them in its archive." if drop.archive else "No archive was kept."
                details = (
                    f"These messages, tasks or path leases were unread, unanswered, unfinished or in use: {named}."
                    f"\n{where} Send again whatever still applies."
                )
                _notify(bus, batch, sender, str(drop.volume), subject, details)


def unsent(bus: Bus) -> list[Path]:
    return sorted(Path(bus.home.file(UNSENT)).glob("*"))


def _is_to_be_sent(bus: Bus, row: Row) -> bool:
    """False if it has been redacted, or if a run that was cut off has written it again already."""
    is_redacted = index.redactions.of_message(bus.index, row.id)
    return not (is_redacted or index.replaced.successors(bus.index, row.id, row.sender))


def _letter(bus: Bus, row: Row, may_have_left: bool) -> _Letter:
    message = contents.original(bus, row.id)
    letter = _Letter(row.id, row.sender, message, {agent.id for agent in views.routing(bus, row, message).audience})
    if not message.is_readable:
        letter.obstacle = "this machine cannot open it"
    elif task := index.tasks.by_id(bus.index, row.id):
        # Its ledger is gone, so a second task could be claimed beside a claim on the first.
        if row.synced or may_have_left or task.last:
            letter.obstacle = "it is a task that may have been claimed already"
        undone = (id for id in message.schedule.after if not _is_done_and_dropped(bus, id))
        message.schedule = message.schedule._replace(after=tuple(undone))
    return letter


def _is_done_and_dropped(bus: Bus, id: str) -> bool:
    task = index.tasks.by_id(bus.index, id)
    return bool(task and task.recorded == DONE and task.volume <= bus.state.dropped)


def _disowned(bus: Bus, volumes: set[int]) -> Iterator[_Letter]:
    """Yield the unpushed mail whose key has ended without it. No other machine will now see it, to tell its sender."""
    for branch, id in index.stranded.disowned(bus.index, 0):
        if branches.volume_of(branch) in volumes and not index.commits.is_synced(bus.index, branch, id):
            try:
                public = objects.verify_commit(bus.repository.read(id, "commit") or b"").public
                message = contents.original(bus, id)
            except Invalid:
                continue
            holder, key = bus.state.keys[public]
            if key.principal.partition("@")[2] == bus.machine.name:
                yield _Letter(id, holder.id, message, obstacle="its key had ended before it was pushed")


def _send_again(bus: Bus, batch: Batch, sender: Agent, letter: _Letter, new_ids: dict[str, str]) -> str:
    old = letter.message
    new = replace(old, replaces=Replaced(letter.id, old.volume), cause_volume=None, sealed_files=())
    # A key that was made from users' text has a stand-in outside, which opening the message has undone.
    new.has_telling_key = bool(old.sealed) and contents.outline(bus, letter.id).key != old.key
    if old.in_reply_to and (cause := new_ids.get(old.in_reply_to)):
        addressing.put_after(new, sender, cause, contents.outline(bus, cause, batch))
    elif old.in_reply_to:
        new.cause_volume = old.cause_volume or old.volume
    if old.schedule.after:
        new.schedule = old.schedule._replace(after=tuple(new_ids.get(id, id) for id in old.schedule.after))
    routing = addressing.route(new, sender, bus.state)
    _check_still_allowed(bus, letter, {agent.id for agent in routing.audience})
    if (readers := sealing.settle(bus.state, batch, new, sender, routing)) and not old.sealed:
        new.attachments = tuple(attachments.sealed_copy(bus, item, readers) for item in old.attachments)
    return storing.append(bus, batch, sender, [new])[0]["id"]


def _check_still_allowed(bus: Bus, letter: _Letter, audience: set[str]) -> None:
    """Refuse a message that other machines would now quarantine, or that would reach agents it was not meant for."""
    message, has_newcomers = letter.message, not audience <= letter.audience
    if has_newcomers and message.channel.startswith("inbox/"):  # another agent has taken the name
        raise Refused("unknown_recipient", f"{message.to} has been retired")
    if has_newcomers and message.sealed == PRIVATE:
        raise Refused("not_allowed", f"it is private, and #{message.to} has gained members")
    if len(message.body.encode()) > (most := bus.state.policy["max-body"]):
        raise Refused("too_large", f"its body is over max-body, {most} bytes")


def _give_up(bus: Bus, batch: Batch, sender: Agent | None, letter: _Letter, obstacle: str) -> None:
    message, folder = letter.message, Path(bus.home.file(UNSENT), letter.id)
    shutil.rmtree(folder, ignore_errors=True)
    durable.make_directory(str(folder / "files"))
    heading = f"From: {letter.sender}\nTo: {message.to}\nAct: {message.act}\nNot sent again, since: {obstacle}"
    durable.save(str(folder / "message.txt"), f"{heading}\nSubject: {message.subject}\n\n{message.body}".encode())
    for number, attachment in enumerate(message.attachments, 1):
        name = f"{number}-{attachment.name}".encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
        contents.save_attachment(bus, message, attachment, path := folder / "files" / name)
        durable.flush_paths([str(path), str(path.parent)])
    if sender:
        subject = f"gitbus: your message {letter.id[:12]} to {message.to} was dropped with volume {message.volume}"
        details = f"It was not sent again, since {obstacle}.\nIts text and files are in {folder} on {bus.machine.name}."
        _notify(bus, batch, sender, letter.id, subject, details)


def _notify(bus: Bus, batch: Batch, agent: Agent, about: str, subject: str, details: str) -> None:
    key = f"{_NOTICE}:{about}"
    if not index.messages.with_key(batch.index, key, agent.id):
        body, labels = f"{subject}.\n{details}", {"Notice": _NOTICE}
        notice = Message(channel=f"inbox/{agent.name}", subject=subject, body=body, key=key, labels=labels)
        storing.append(bus, batch, agent, [notice])
