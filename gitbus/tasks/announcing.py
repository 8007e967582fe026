"""Writes the messages that report a task's changes in its thread, once the `leases` ledger has them.

The ledger holds all that a message needs. Each message's key is the ledger commit, so after a crash it is written
later, and never twice.
"""

from dataclasses import replace

from gitbus.api.errors import Refused
from gitbus.api.mail import UNDELIVERABLE
from gitbus.format import Invalid, leases, records, text
from gitbus.format.leases import Change
from gitbus.format.message import LEAVES_OPEN, Message
from gitbus.format.records import Mark
from gitbus.log import contents, index
from gitbus.log import views as messages
from gitbus.log.batch import Batch
from gitbus.log.bus import Bus
from gitbus.log.index.tasks import Task
from gitbus.mail import storing
from gitbus.trust import addressing
from gitbus.trust.leases import OPEN
from gitbus_registry.entries import Agent
from gitbus_registry.names import name_of

from . import views

# By kind of change, the message's act and its Task trailer.
_TOLD_AS = {
    leases.CLAIM: (LEAVES_OPEN, "claimed"),
    leases.DONE: ("done", "done"),
    leases.FAIL: ("refuse", "failed"),
    leases.ABANDON: ("refuse", "failed"),
    leases.EXPIRE: ("inform", "open"),
    leases.RETRY: ("inform", "open"),
    leases.CANCEL: ("inform", "cancelled"),
}
# Starts the note of a `cancel` that gitbus made itself, because nobody was left to take the task.
DESERTED = "gitbus: nobody is left to take task"


def tell_threads(bus: Bus, commits: list[str], batch: Batch) -> None:
    """Write the messages for these ledger commits, which this machine made."""
    for commit in commits:
        change = contents.lease_change(bus, commit)
        try:
            task = views.find(bus, change.task)
        except Refused:  # it may yet be fetched
            continue
        sender = views.local_agent(bus, change.agent)
        if sender and change.about == (task.id, task.queue, task.submitter):
            bus.signer(bus.machine)  # it signs the read mark, and must refuse before the batch changes
            if not index.messages.with_key(batch.index, commit, sender.id):
                news = _messages(bus, task, sender, commit, change)
                storing.append(bus, batch, sender, [message for message in news if _can_go(bus, sender, message)])
                if change.kind == leases.CLAIM and any(agent.id == sender.id for agent in _recipients(bus, task)):
                    batch.append_marks([Mark(records.READ, sender.id, task.id)])
        index.leases.mark_announced(bus.index, commit)


def reply(task: Task, sender: Agent, channel: str, act: str, body: str, key: str, **labels: str) -> Message:
    """A message in a task's thread."""
    return Message(
        channel=channel,
        subject=text.derive_subject(body.encode()).decode(),
        body=body,
        key=key,
        act=act,
        in_reply_to=task.id,
        thread=task.id,
        hops=addressing.hops_after(0, sender),
        labels=labels,
    )


def submitters_channel(bus: Bus, task: Task) -> str:
    """Where a task's news goes: to its submitter, since the rest of a group has no use for it."""
    submitter = bus.state.agents[task.submitter]
    return task.queue if submitter.retired else f"inbox/{submitter.name}"


def _messages(bus: Bus, task: Task, sender: Agent, commit: str, change: Change) -> list[Message]:
    """Return the messages that report one ledger commit: one for each channel that is told."""
    (act, step), short = _TOLD_AS[change.kind], task.id[:12]
    labels = {"Task": step}
    if change.kind not in (leases.CANCEL, leases.RETRY):
        labels["Claim"] = change.claim or commit
    if change.kind in (leases.EXPIRE, leases.ABANDON):
        labels["Notice"] = "claim-expired"
    audience = _audience(bus, task, sender, change.kind)
    if change.kind == leases.CANCEL and change.note.text.startswith(DESERTED):
        # An undeliverable task has had its one notice.
        labels["Notice"], audience = "nobody-left", {submitters_channel(bus, task): _is_undeliverable(bus, task)}
    if change.kind == leases.CLAIM:
        body = f"Claimed task {short}."
    elif change.kind == leases.EXPIRE:
        why = f"{name_of(task.holder or '')} was retired" if views.holder_has_left(bus, task) else "its claim ran out"
        body = f"Task {short} is free again, because {why}. Take it with: gitbus task claim {short}"
    elif change.kind == leases.RETRY:
        body = f"Task {short} is to be tried again. Take it with: gitbus task claim {short}"
    else:
        body = views.outcome(bus, task, change)
    news = [
        reply(task, sender, channel, act, body, commit, **labels, **({"Quiet": "true"} if quiet else {}))
        for channel, quiet in audience.items()
    ]
    return [_with_bundle(bus, message, sender, change.bundle) for message in news] if change.bundle else news


def _audience(bus: Bus, task: Task, sender: Agent, kind: str) -> dict[str, bool]:
    """The channels that are told, and for each whether quietly: in the thread, but in nobody's inbox."""
    if kind in (leases.EXPIRE, leases.RETRY):
        return {task.queue: task.recorded != OPEN}
    if kind != leases.CANCEL:
        return {submitters_channel(bus, task): kind == leases.CLAIM}
    holder = bus.state.agents.get(task.holder or "")
    channels = [f"inbox/{holder.name}" if holder and not holder.retired else task.queue]
    if sender.id != task.submitter:
        channels.append(submitters_channel(bus, task))
    # Nobody in a group has begun a task that has no holder.
    quiet = {channel: channel.startswith("channel/") for channel in channels}
    # Nor has its addressee heard of one that was blocked.
    return quiet | {task.queue: True} if task.blockers and task.queue not in channels[1:] else quiet


def _with_bundle(bus: Bus, result: Message, sender: Agent, bundle: str) -> Message:
    """Attach to a result the code that its sender has put in the thread. Git stores the file only once."""
    row = index.messages.by_id(bus.index, bundle)
    if not row or row.sender != sender.id or (carrier := contents.load(bus, bundle)).thread != result.thread:
        return result
    attached = replace(result, attachments=carrier.attachments, sealed=carrier.sealed)
    is_alike = carrier.sealed or not bus.state.policy.encrypts  # the policy may have changed in between
    return attached if is_alike and _can_go(bus, sender, attached) else result


def _can_go(bus: Bus, sender: Agent, message: Message) -> bool:
    """False if its addressee has been retired."""
    try:
        addressing.route(message, sender, bus.state)
    except Invalid:
        return False
    return True


def _recipients(bus: Bus, task: Task) -> list[Agent]:
    return messages.parties(bus, messages.find(bus, task.id), contents.outline(bus, task.id))[1]


def _is_undeliverable(bus: Bus, task: Task) -> bool:
    """Whether its submitter has had a notice that says so. A task that was blocked gets none."""
    return bool(index.messages.with_key(bus.index, f"{UNDELIVERABLE}:{task.id}", task.submitter))
