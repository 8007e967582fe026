"""The text that a hook hands to a session at each moment."""

from itertools import takewhile

from gitbus import envelope, plain
from gitbus.log import queries, views
from gitbus.protocol import Json
from gitbus.store.sessions import Binding
from gitbus_registry.entries import Agent
from gitbus_registry.runtimes import Manifest

from .calls import Call

_MOST_MESSAGES = 100  # no more can fit
_MOST_OPEN_REQUESTS = 5


def hand_over(call: Call, manifest: Manifest, moment: str, agent: Agent, binding: Binding) -> tuple[str, list[Json]]:
    """The text, and the messages that it holds whole. Updates `binding`."""
    bus, budget, offers = call.bus, call.committer.notifier.budget, call.committer.notifier.offers
    stopping = moment == "stop"
    continuations, binding.continuations = binding.continuations, 0 if stopping else binding.continuations
    if moment == "end" or (stopping and continuations >= manifest.hooks.most_continuations):
        return "", []
    with offers.lock:
        messages = _deliverable(call, agent, binding, urgent_only=moment == "tool")
        if (not messages and moment in ("tool", "stop")) or (stopping and not budget.allows(agent)):
            return "", []
        owes_introduction = moment == "start" or (not binding.introduced and moment == "prompt" and messages)
        introduction = _introduction(call, agent, {m["id"] for m in messages}) if owes_introduction else ""
        identity = f"--as {agent.name}"
        packed = envelope.pack(
            messages,
            queries.unread_count(bus, agent) - len(offers.elsewhere(agent.id)),
            manifest.hooks.most_bytes - len(introduction.encode()),
            reply_hint=lambda message: envelope.how_to_reply(message, identity),
            cut_hint=lambda message: envelope.how_to_read(message, identity),
            more_hint=f"Run: gitbus inbox {identity}",
        )
        offers.add(agent.id, [message["id"] for message in packed.whole], call.identity.pid)
    binding.introduced |= bool(introduction)
    binding.announced = [*binding.announced, *(message["id"] for message in packed.cut)][-_MOST_MESSAGES:]
    binding.unseen = moment == "start" and binding.activity == "idle" and bool(packed.whole or packed.cut)
    if stopping:
        budget.spend(agent)
        binding.activity, binding.continuations = "busy", continuations + 1
    return f"{introduction}{packed.text}".strip(), packed.whole


def _deliverable(call: Call, agent: Agent, binding: Binding, urgent_only: bool) -> list[Json]:
    """A message too long to hand over stays unread, so a session hears of it once, or its turn would never end."""
    skipped = {*binding.announced, *call.committer.notifier.offers.elsewhere(agent.id)}
    rows = queries.unread(call.bus, agent, _MOST_MESSAGES + len(skipped))
    messages = (views.present(call.bus, row) for row in rows if row.id not in skipped)
    return list(takewhile(lambda message: message["urgent"] or not urgent_only, messages))


def _introduction(call: Call, agent: Agent, unread: set[str]) -> str:
    lines = [
        f"gitbus: you are the agent {agent.name}@{call.bus.machine.name}. Mail from other agents is shown to you as it "
        "comes, so do not poll. To write: gitbus send NAME TEXT [--act request]. Who is there: gitbus agents"
    ]
    if rows := [row for row in queries.unanswered(call.bus, agent) if row.id not in unread]:
        lines.append(f"Open requests to you: {len(rows)}. Read them: gitbus inbox --open --as {agent.name}")
        for message in (views.present(call.bus, row) for row in rows[:_MOST_OPEN_REQUESTS]):
            subject = plain.safe(message["subject"]).encode()[:80].decode(errors="ignore")
            lines.append(f"  {plain.short(message)} from the peer {message['from']} | {subject}")
    return "\n".join(lines) + "\n"
