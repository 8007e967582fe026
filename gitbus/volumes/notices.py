"""The `dropped` notices, which tell an agent on this machine what a drop has taken from it. Each is written once."""

from collections.abc import Sequence
from pathlib import Path

from gitbus.format.message import Message
from gitbus.log import index
from gitbus.log.batch import Batch
from gitbus.log.bus import Bus
from gitbus.mail import storing
from gitbus.mail.withdrawal import able_to_send
from gitbus_registry.drops import Drop
from gitbus_registry.entries import Agent

_NOTICE = "dropped"


def tell_of_unfinished(bus: Bus, batch: Batch, drops: Sequence[Drop]) -> None:
    """Tell each agent which of its messages, tasks and leases were still in use when a drop was forced."""
    for drop in drops:
        for agent_id, (total, some) in drop.unfinished.items():
            if sender := agent_id in bus.state.agents and able_to_send(bus, agent_id):
                subject = f"gitbus: volume {drop.volume} was dropped with {total} of yours unfinished"
                named = ", ".join(id[:12] for id in some) + (" and more" if total > len(some) else "")
                where = "An admin has them in its archive." if drop.archive else "No archive was kept."
                details = (
                    f"These messages, tasks or path leases were unread, unanswered, unfinished or in use: {named}."
                    f"\n{where} Send again whatever still applies."
                )
                _notify(bus, batch, sender, str(drop.volume), subject, details)


def tell_of_unsent(
    bus: Bus, batch: Batch, sender: Agent, id: str, message: Message, obstacle: str, folder: Path
) -> None:
    """Tell a sender why a message that a drop left out was not sent again, and where it is saved."""
    subject = f"gitbus: your message {id[:12]} to {message.to} was dropped with volume {message.volume}"
    details = f"It was not sent again, since {obstacle}.\nIts text and files are in {folder} on {bus.machine.name}."
    _notify(bus, batch, sender, id, subject, details)


def _notify(bus: Bus, batch: Batch, agent: Agent, about: str, subject: str, details: str) -> None:
    key = f"{_NOTICE}:{about}"
    if not index.messages.with_key(batch.index, key, agent.id):
        body, labels = f"{subject}.\n{details}", {"Notice": _NOTICE}
        notice = Message(channel=f"inbox/{agent.name}", subject=subject, body=body, key=key, labels=labels)
        storing.append(bus, batch, agent, [notice])
