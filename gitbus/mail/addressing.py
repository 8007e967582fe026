"""From a draft to addressed messages: who may send, and where a message or a reply goes."""

from collections.abc import Mapping

from gitbus.api.errors import Refused
from gitbus.api.mail import Draft
from gitbus.format import Invalid
from gitbus.format.message import ENDS_EXCHANGE, EXPECTS_ANSWER, PRIVATE, Message
from gitbus.log import contents, index, views
from gitbus.log.bus import Bus
from gitbus.log.index.messages import Row
from gitbus.sessions.identity import as_unknown
from gitbus.trust import addressing
from gitbus.trust.addressing import Routing
from gitbus.trust.leases import CLAIMED
from gitbus_registry.entries import Agent
from gitbus_registry.errors import RegistryError
from gitbus_registry.state import State


def still_here(bus: Bus, sender: Agent) -> Agent:
    """The sender as the registry has it now, provided that it may still send. Its request may have been queued."""
    current, machine = bus.state.agents[sender.id], bus.machine
    if current.retired or current.machine != machine.id:
        raise Refused("unknown_sender", f"{sender.name} is no longer on this machine. See: gitbus agents")
    # The home's clock was set as the machine connected, so this compares elapsed time with its --ttl.
    if machine.expires and machine.expires <= views.iso_time(bus.time.now()):
        raise Refused("machine_expired", f"This ephemeral machine expired at {machine.expires}. Connect again.")
    return current


def address(bus: Bus, sender: Agent, draft: Draft, labels: Mapping[str, str], follows: str | None) -> list[Message]:
    """One message for each channel that the draft goes to. A reply follows what it answers, and others `follows`."""
    if draft.reply_to is not None:
        row = views.find(bus, draft.reply_to)
        follows, cause = row.id, contents.outline(bus, row.id)
        check_reply(bus, sender, row, cause, draft)
        channels = [reply_channel(bus, sender, row, cause)]
    else:
        try:
            channels = list(dict.fromkeys(map(bus.state.branch_for, draft.to)))
        except RegistryError as error:
            raise as_unknown(error, "unknown_recipient") from None
    messages = [
        Message(
            channel=channel,
            subject=draft.subject or "",
            body=draft.body,
            key=draft.key,
            act=draft.act or "inform",
            urgent=draft.urgent,
            needs_human=draft.needs_human,
            labels=labels,
            sealed=PRIVATE if draft.private else None,
        )
        for channel in channels
    ]
    if follows:
        followed = cause if draft.reply_to else contents.outline(bus, follows)
        for message in messages:
            put_after(message, sender, follows, followed)
    return messages


def put_after(message: Message, sender: Agent, cause_id: str, cause: Message) -> None:
    """Make a message follow another, in that one's thread."""
    message.in_reply_to, message.thread = cause_id, cause.thread or cause_id
    message.hops = addressing.hops_after(cause.hops, sender)


def route(message: Message, sender: Agent, state: State) -> Routing:
    """Who gets a message, and whether it is held. Refuses one that readers would not accept."""
    try:
        return addressing.route(message, sender, state)
    except Invalid as invalid:
        remedy = f" A member can run: gitbus channel add {message.to} {sender.name}"
        raise Refused(invalid.code, f"{invalid.detail}.{remedy * (invalid.code == 'not_member')}") from None


def check_reply(bus: Bus, sender: Agent, row: Row, answered: Message, draft: Draft) -> None:
    """Refuse a reply that would drop a task, get around a hold, or answer what needs no answer."""
    sounds_final = (draft.act or "inform") in (*ENDS_EXCHANGE, "refuse")
    task = index.tasks.by_id(bus.index, row.id) if answered.is_task and sounds_final else None
    if task and (task.recorded, task.holder) == (CLAIMED, sender.id):  # one that has run out counts until replaced
        raise Refused(
            "task_held",
            f"You hold the task {row.id[:12]}, and a reply would leave it to be done again. "
            f"Use: gitbus task done {row.id[:12]} TEXT --as {sender.name} "
            "(or task fail, task progress, reply --act query)",
        )
    if sender.human:
        return
    if row.held:
        raise Refused("held", f"{row.id[:12]} is held until a human runs: gitbus release {row.id[:12]} --as HUMAN")
    if answered.act in ENDS_EXCHANGE and draft.act not in EXPECTS_ANSWER:
        raise Refused(
            "terminal_act",
            f"{row.id[:12]} is '{answered.act}', which ends an exchange and needs no reply. To reopen the "
            f"thread: gitbus reply {row.id[:12]} TEXT --act request --as {sender.name} (or --act query)",
        )


def reply_channel(bus: Bus, sender: Agent, row: Row, answered: Message) -> str:
    """Where a reply goes: to the group if the author is in it, else to the author. One's own follow-up goes alike."""
    state = bus.state
    in_group = answered.channel.startswith("channel/") and any(m.id == row.sender for m in state.members(answered.to))
    is_own = row.sender == sender.id
    remedy = f"To write to another: gitbus send NAME TEXT --as {sender.name}"
    if is_own and answered.channel.startswith("inbox/") and answered.to not in state.agents_by_name:
        raise Refused("unknown_recipient", f"{answered.to}, to whom you sent that, has been retired. {remedy}")
    if in_group or is_own:
        return answered.channel
    author = state.agents[row.sender]
    if author.retired:
        raise Refused("unknown_recipient", f"{author.name}, who sent that, has been retired. {remedy}")
    return f"inbox/{author.name}"
