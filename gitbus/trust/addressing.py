"""Who may send a message, and who gets it. The writer and every reader apply these same rules."""

from typing import NamedTuple

from gitbus.format import Invalid
from gitbus.format.message import PIN, SKILL, Message
from gitbus_registry.entries import Agent
from gitbus_registry.names import BUILT_IN_CHANNELS
from gitbus_registry.state import State


class Routing(NamedTuple):
    recipients: list[Agent]
    held: str | None  # why it waits for a human
    audience: list[Agent]  # those at its address, even if it is in nobody's inbox


def route(message: Message, sender: Agent, state: State) -> Routing:
    """Return who gets a message, and whether it is held. Raises Invalid if its sender may not send it."""
    recipients = _recipients(message, sender, state)
    if (PIN in message.labels or SKILL in message.labels) and sender.machine in state.limited_machines:
        raise Invalid("not_allowed", f"{sender.name} is on a limited machine, and cannot share pins or skills")
    most = state.policy["max-attachment"]
    if any(attachment.size > most for attachment in message.attachments):
        raise Invalid("too_large", f"an attachment is over max-attachment, {most} bytes")
    if message.imported or ("Quiet" in message.labels and message.in_reply_to):
        return Routing([], None, recipients)
    if message.hops > state.policy["max-hops"]:
        return Routing(recipients, "max_hops", recipients)
    return Routing(recipients, "needs_human" if message.needs_human else None, recipients)


def hops_after(cause_hops: int, sender: Agent) -> int:
    """Return a reply's count of hops. A human's reply starts the count again."""
    return 0 if sender.human else cause_hops + 1


def allowed_addresses(sender: Agent, state: State) -> tuple[str, ...]:
    """Return the only names that an agent may send to, or nothing if its machine's invite lists none."""
    invite = state.invite_of(sender.machine) if sender.machine in state.limited_machines else None
    return invite.to if invite else ()


def _recipients(message: Message, sender: Agent, state: State) -> list[Agent]:
    kind, _, name = message.channel.partition("/")
    allowed = allowed_addresses(sender, state)
    # Without this exception, it could not be told of mail that is undeliverable.
    is_own_notice = "Notice" in message.labels and name == sender.name
    if allowed and name not in allowed and not is_own_notice:
        raise Invalid(
            "not_allowed", f"{sender.name} is on a limited machine, and may send only to {', '.join(allowed)}"
        )
    if kind == "inbox" and name in state.agents_by_name:
        return [state.agents_by_name[name]]
    if kind != "channel" or not state.is_group(name):
        raise Invalid("unknown_recipient", f"the registry has nobody at {message.channel}")
    members = state.members(name)
    others = [member for member in members if member.id != sender.id]
    # A human may step in anywhere, and anyone may put a task on a group's queue.
    welcome = name in BUILT_IN_CHANNELS or sender.human or "Task" in message.labels or message.imported
    if len(others) == len(members) and not (welcome or allowed):
        raise Invalid("not_member", f"{sender.name} is not a member of {name}")
    return others
