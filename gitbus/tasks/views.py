"""Tasks as callers see them: the request, joined with what the `leases` ledger says of it."""

import contextlib
import time
from collections.abc import Sequence

from gitbus.api.errors import Refused
from gitbus.api.tasks import TaskView
from gitbus.format import leases
from gitbus.format.message import PRIVATE, Message
from gitbus.log import contents, index, views
from gitbus.log.bus import Bus
from gitbus.log.index.tasks import Task, Wanted
from gitbus.mail import privacy
from gitbus.sync.fresh import with_fresh_names
from gitbus.sync.syncer import Syncer
from gitbus.trust.leases import CLAIMED, FINAL, OPEN, may_report_to, serves
from gitbus_registry.entries import Agent
from gitbus_registry.names import BUILT_IN_CHANNELS, name_of

from .senders import Senders, vouching_invite

_LAST_DATE = 253_402_300_799  # the end of the year 9999


def state_of(bus: Bus, task: Task, now: float) -> str:
    return task.state(bus.state.policy["max-attempts"], now)


def find(bus: Bus, typed: str) -> Task:
    try:
        row = views.find(bus, typed)
    except Refused as error:
        if error.code != "unknown_message":
            raise
        raise Refused("unknown_task", f"No task has the id {typed[:48]!r}. See: gitbus task list") from None
    if task := index.tasks.by_id(bus.index, row.id):
        return task
    raise Refused("unknown_task", f"{row.id[:12]} is a message, but not a task. See: gitbus task list")


def find_soon(bus: Bus, syncer: Syncer, id: str) -> Task:
    """Find a task, with a brief fetch if need be: it may have been submitted a moment ago on another machine."""
    with contextlib.suppress(Refused):
        with_fresh_names(syncer, lambda: views.find(bus, id))
    return find(bus, id)


def is_for(bus: Bus, task: Task, agent: Agent) -> bool:
    """Whether an agent may take a task.

    A group's tasks are for whoever is in the group now. A direct task is not for a later agent of the same name.
    """
    if not (serves(agent, task.queue, bus.state) and may_report_to(agent, task.submitter, bus.state)):
        return False
    return not task.queue.startswith("inbox/") or agent.id in bus.registry.state_at(task.cited).agents


def holder_has_left(bus: Bus, task: Task) -> bool:
    """Whether a task's last holder has been retired."""
    return bool((holder := bus.state.agents.get(task.holder or "")) and holder.retired)


def local_agent(bus: Bus, agent_id: str) -> Agent | None:
    """The agent, if this machine can sign for it."""
    agent = bus.state.agents.get(agent_id)
    return agent if agent and agent.key and agent.machine == bus.machine_id else None


def is_deserted(bus: Bus, task: Task) -> bool:
    """Whether all who could take a task have left. One that was sent to an empty group waits for its first member."""
    kind, _, name = task.queue.partition("/")
    if kind == "inbox":
        return not ((agent := bus.state.agents_by_name.get(name)) and is_for(bus, task, agent))
    if bus.state.is_group(name) and bus.state.members(name):
        return False
    return bool(task.attempts or bus.registry.state_at(task.cited).members(name))


def can_open(bus: Bus, task: Task, agent: Agent) -> bool:
    """Whether an agent would be shown a task's text. A private one is not for those who joined its group later."""
    scope = contents.privacy(bus.repository, task.id)
    if scope == PRIVATE and not privacy.is_party(bus, agent, task.id):
        return False
    return not scope or contents.original(bus, task.id).is_readable


def first_free(
    bus: Bus, agent: Agent, now: float, senders: Sequence[str] | None, runtimes: Sequence[str] | None
) -> Task | None:
    """Return the task that an agent should take next. By default any sender will do, and its own runtime."""
    accepted = None if senders is None else Senders(bus, senders)
    runtimes = [agent.runtime or ""] if runtimes is None else runtimes
    groups = (f"channel/{name}" for name in (*BUILT_IN_CHANNELS, *bus.state.channels))
    queues = [f"inbox/{agent.name}", *(queue for queue in groups if serves(agent, queue, bus.state))]
    wanted, skipped = Wanted(queues, accepted.ids() if accepted else None, runtimes), 0
    most_attempts = bus.state.policy["max-attempts"]
    while task := index.tasks.first_free(bus.index, wanted, most_attempts, now, time.time(), skipped):
        if is_for(bus, task, agent) and (not accepted or accepted.accepts(task)) and can_open(bus, task, agent):
            return task
        skipped += 1
    return None


def outcome(bus: Bus, task: Task, change: leases.Change) -> str:
    """Return the text that reports how a task ended: the note that came with the change, or a stock sentence."""
    if change.kind == leases.ABANDON:
        again = f": gitbus task retry {task.id[:12]}" if bus.state.format > 1 else ", submit it anew."
        return (
            f"Task {task.id[:12]} has failed: it was claimed {task.attempts} time(s) and never finished, last by "
            f"{name_of(task.holder or '')} (policy max-attempts). To try again{again}"
        )
    said = {leases.DONE: "is done", leases.FAIL: "has failed", leases.CANCEL: "is cancelled. Stop any work on it"}
    return change.note.text or f"Task {task.id[:12]} {said[change.kind]}."


def present(bus: Bus, task: Task, now: float) -> TaskView:
    message, state = contents.load(bus, task.id), state_of(bus, task, now)
    ending = contents.shown_lease_change(bus, task.last) if task.last and task.recorded in FINAL else None
    after = [next(iter(index.replaced.successors(bus.index, id, task.submitter)), id) for id in message.schedule.after]
    # A task that has run waits for nothing, even if its prerequisites have been dropped since.
    has_run = task.attempts and task.recorded in FINAL
    unmet = set(index.graph.unmet(bus.index, task.id)) if task.blockers and not has_run else set()
    return {
        "id": task.id,
        "state": state,
        "channel": task.queue,
        "from": name_of(task.submitter),
        "to": message.to,
        "subject": message.subject,
        "body": message.body if message.is_readable else None,
        "thread": task.id,
        "runtime": task.runtime,
        "created_at": views.iso_time(task.date),
        "holder": name_of(task.holder) if task.holder and state != OPEN else None,
        "claim": task.claim if state != OPEN else None,
        "expires_at": views.iso_time(bus.time.wall(task.deadline)) if state == CLAIMED else None,
        "attempts": task.attempts,
        "max_attempts": bus.state.policy["max-attempts"],
        "result": _result(bus, task, message, ending) if state in FINAL else None,
        "sealed": bool(message.sealed),
        "private": message.sealed == PRIVATE,
        "redacted": message.redacted_by,
        "invite": vouching_invite(bus, task),
        "priority": task.priority,
        "after": list(after),
        "not_before": views.iso_time(min(task.not_before, _LAST_DATE)) if task.not_before else None,
        "ready": state == OPEN and not task.is_blocked(time.time()),
        "waiting_for": [id for id in after if id in unmet],
        "attachments": views.attachments_of(message),
        "progress": _latest_progress(bus, task) if state == CLAIMED else None,
        "cost_usd": ending.cost_usd if ending else None,
        "branch": (ending and ending.branch) or None,
        "commit": (ending and ending.commit) or None,
        "root": (ending and ending.root) or None,
        "bundle": (ending and ending.bundle) or None,
    }


def with_prerequisites(bus: Bus, task: TaskView) -> TaskView:
    found, now = (index.tasks.by_id(bus.index, id) for id in task["after"]), bus.time.cutoff()
    return {**task, "prerequisites": [present(bus, other, now) for other in found if other]}


def _latest_progress(bus: Bus, task: Task) -> str | None:
    for id in index.messages.interim_replies(bus.index, task.id, task.holder or ""):
        note = contents.load(bus, id)
        if (note.labels.get("Task"), note.labels.get("Claim")) == ("progress", task.claim):
            return note.subject if note.is_readable else None
    return None


def _result(bus: Bus, task: Task, message: Message, ending: leases.Change | None) -> str | None:
    """Return how a finished task ended, or None if that is sealed for other machines."""
    if not ending:
        return f"Task {task.id[:12]} is cancelled, since {message.redacted_by} redacted it."
    return None if ending.note.sealed else outcome(bus, task, ending)


def present_now(bus: Bus, id: str) -> TaskView:
    return present(bus, find(bus, id), bus.time.cutoff())
