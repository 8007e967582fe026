"""What a sender should know at once: that its recipient is stopped or long silent, or that it has sent a password."""

import time
from collections.abc import Container, Iterable

from gitbus.api.mail import Draft, MessageView
from gitbus.format import secrets
from gitbus.log import index, views
from gitbus.log.bus import Bus
from gitbus.sessions import presence
from gitbus.sessions.bindings import Sessions
from gitbus.trust.leases import OPEN
from gitbus_registry.entries import Agent
from gitbus_registry.names import HUMAN, name_of

# A machine writes nothing while it has no news, so only a long silence or mail that it has not fetched says anything.
_LONG_SILENCE_S = 24 * 3600
_LONG_UNFETCHED_S = 600


def add_warnings(bus: Bus, sessions: Sessions, sent: Iterable[MessageView]) -> None:
    """Set `warning` on the direct messages that may wait a long time."""
    warnings: dict[str, str | None] = {}
    for message in sent:
        if message["channel"].startswith("inbox/") and message["state"] not in ("read", "answered"):
            if (name := message["to"]) not in warnings:
                agent = bus.state.agents_by_name.get(name)
                warnings[name] = _warning(bus, sessions, agent) if agent else None
            if warning := warnings[name]:
                message["warning"] = warning
        if message["in_reply_to"] and (reminder := _gate_reminder(bus, message)):
            message["warning"] = " ".join(filter(None, (message.get("warning"), reminder)))


def _gate_reminder(bus: Bus, reply: MessageView) -> str | None:
    """Tell a human who answers their task that a reply does not end it."""
    sender = bus.state.agents_by_name.get(reply["from"])
    task = index.tasks.by_id(bus.index, reply["in_reply_to"] or "") if sender and sender.human else None
    if task and task.recorded == OPEN and task.queue in (f"channel/{HUMAN}", f"inbox/{reply['from']}"):
        return f"The task is still open. To end it: gitbus task done {task.id[:12]} --as {reply['from']} (or task fail)"
    return None


def warn_of_passwords(
    bus: Bus, drafts: Iterable[Draft], sent: Iterable[MessageView], in_files: Container[Draft] = ()
) -> None:
    """Add to `warning` on the messages that hold a password in a URL, or whose draft is among `in_files`."""
    keys = {
        draft.key
        for draft in drafts
        if not draft.allow_secret
        if draft in in_files or secrets.has_password_in_url(f"{draft.subject}\n{draft.body}".encode())
    }
    for message in sent if keys else ():
        if message["key"] in keys and not message["redacted"]:
            short, upgrade = message["id"][:12], "gitbus upgrade && " * (bus.state.format == 1)
            warning = (
                f"{short} seems to hold a password in a URL. If it is real, change it. Until the message has synced, "
                f"take it back: gitbus withdraw {short} --as {message['from']}. "
                f"After that, hide it: {upgrade}gitbus redact {short} --as {message['from']}"
            )
            message["warning"] = " ".join(filter(None, (message.get("warning"), warning)))


def unfetched_since(bus: Bus, agent: Agent) -> int | None:
    """Return the date of the oldest mail that another machine's agent should long since have fetched."""
    if agent.machine == bus.machine_id or bus.is_narrow:  # a narrow copy has no receipts but its own
        return None
    date = index.stranded.oldest_undelivered(bus.index, agent.id)
    return date if date and time.time() - date > _LONG_UNFETCHED_S else None


def _warning(bus: Bus, sessions: Sessions, agent: Agent) -> str | None:
    stopped = f"{agent.name} is stopped, so this waits until it runs again."
    if agent.machine == bus.machine_id:
        is_stopped = presence.of_local(sessions, agent) == "stopped" or sessions.have_died(agent.id)
        return stopped if is_stopped else None
    if bus.behind:  # its machine's receipts may not be indexed yet
        return None
    machine, now = name_of(agent.machine), time.time()
    report, _ = index.presence.report_of(bus.index, machine)
    heard = index.presence.last_heard(bus.index, machine)
    if unfetched := unfetched_since(bus, agent):
        return f"{agent.name}'s machine {machine} is silent: it has not fetched mail from {views.iso_time(unfetched)}."
    if heard and now - heard > _LONG_SILENCE_S:
        return f"{agent.name}'s machine {machine} has been silent since {views.iso_time(heard)}."
    return stopped if report.agents.get(agent.id) == "stopped" else None
