"""Who may send a message, and who gets it. The writer and every reader apply these same rules."""

from typing import NamedTuple

from gitbus.format import Invalid
from gitbus.format.message import Message
from gitbus_registry.entries import Agent
from gitbus_registry.names import BUILT_IN_CHANNELS
from gitbus_registry.state import State


class Routing(NamedTuple):
    recipients: list[Agent]
    held: str | None  # why it waits for a human


def route(message: Message, sender: Agent, state: State) -> Routing:
    recipients = _recipients(message, sender, state)
    most = state.policy["max-attachment"]
    if any(attachment.size > most for attachment in message.attachments):
        raise Invalid("too_large", f"an attachment is over max-attachment, {most} bytes")
    if message.imported or ("Quiet" in message.labels and message.in_reply_to):
        return Routing([], None)
    if message.hops > state.policy["max-hops"]:
        return Routing(recipients, "max_hops")
    return Routing(recipients, "needs_human" if message.needs_human else None)


def hops_after(cause_hops: int, sender: Agent) -> int:
    return 0 if sender.human else cause_hops + 1


def _recipients(message: Message, sender: Agent, state: State) -> list[Agent]:
    kind, _, name = message.channel.partition("/")
    if kind == "inbox" and name in state.agents_by_name:
        return [state.agents_by_name[name]]
    if kind != "channel" or not state.is_group(name):
        raise Invalid("unknown_recipient", f"the registry has nobody at {message.channel}")
    members = state.members(name)
    others = [member for member in members if member.id != sender.id]
    # A human may step in anywhere, and anyone may put a task on a group's queue.
    welcome = name in BUILT_IN_CHANNELS or sender.human or "Task" in message.labels or message.imported
    if len(others) == len(members) and not welcome:
        raise Invalid("not_member", f"{sender.name} is not a member of {name}")
    return others
