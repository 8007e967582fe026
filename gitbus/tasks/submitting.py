"""Handing out tasks: one, or a whole plan in one batch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from gitbus.api.errors import Refused, UsageError
from gitbus.api.mail import Draft, MessageView
from gitbus.api.tasks import TaskPlan, TaskSubmit, TaskView
from gitbus.format.message import Message
from gitbus.format.schedule import MOST_PREREQUISITES, PRIORITIES, Schedule
from gitbus.log.batch import Batch
from gitbus.log.bus import Bus
from gitbus.log.writer import Writer
from gitbus.mail import addressing, drafts, forecast, sealing, storing
from gitbus.mail.posting import Post
from gitbus.mail.rates import SendRates
from gitbus.sessions.identity import Identity
from gitbus.sessions.reporting import PresencePublisher
from gitbus.sync.fresh import with_fresh_names
from gitbus.sync.syncer import Syncer
from gitbus_registry import runtimes
from gitbus_registry.entries import Agent
from gitbus_registry.errors import RegistryError
from gitbus_registry.names import HUMAN

from . import dead_ends, gates, plans, views

# Later than this is a slip, such as milliseconds for seconds.
_LATEST_START = 10**11
_NO_HUMAN = "A task is for #human, and no human is on the bus. To join as one: gitbus join NAME --human"


class _Prepared(NamedTuple):
    step: plans.Step
    draft: Draft
    labels: Mapping[str, str]
    outside: Mapping[str, str]  # the ids of the prerequisites that are not in the plan, by what was typed


@TaskSubmit.handler
def submit(
    request: TaskSubmit,
    identity: Identity,
    bus: Bus,
    syncer: Syncer,
    post: Post,
    writer: Writer,
    presence: PresencePublisher,
) -> TaskView:
    labels = _labels(bus, presence, request.to, request.runtime)
    if request.priority not in PRIORITIES:
        raise UsageError("bad_request", f"A priority is from 0 (first) to {PRIORITIES[-1]}.")
    if request.not_before > _LATEST_START:
        raise UsageError("bad_request", "not_before is in seconds since 1970, and that is thousands of years away.")
    if len(request.after) > MOST_PREREQUISITES:
        raise Refused("too_large", f"A task has up to {MOST_PREREQUISITES} prerequisites.")
    if request.after or request.not_before:
        bus.state.policy.require_format(2, "A task that waits")
    if request.after:
        syncer.fetch_everything()
    after = dict.fromkeys(views.find_soon(bus, syncer, typed).id for typed in request.after)
    schedule = Schedule(tuple(after), request.priority, int(request.not_before))
    draft = Draft(to=[request.to], body=request.body, key=request.key, subject=request.subject, act="request")
    draft.allow_secret, draft.private, draft.attach = request.allow_secret, request.private, request.attach
    sent = post.send(post.check(identity, [draft])._replace(labels=labels, schedule=schedule))
    return _as_tasks(bus, writer, sent)[0]


@TaskPlan.handler
def plan(
    request: TaskPlan,
    identity: Identity,
    bus: Bus,
    syncer: Syncer,
    post: Post,
    writer: Writer,
    rates: SendRates,
    presence: PresencePublisher,
) -> list[TaskView]:
    steps, sender = plans.parse(request.source, request.text), post.writer_for(identity)
    if any(step.after for step in steps):
        bus.state.policy.require_format(2, "A task that waits")
    names, keys, prepared = {step.name for step in steps}, plans.keys(steps), {}
    for step in plans.in_order(request.source, steps):
        with _on_line(request.source, step.line):
            draft = Draft(to=[step.to], body=step.body, key=keys[step.name], subject=step.subject, act="request")
            draft.allow_secret, draft.private = request.allow_secret, request.private
            drafts.check(bus, draft)
            labels = _labels(bus, presence, step.to, step.runtime)
            with_fresh_names(syncer, partial(_message, bus, sender, draft, labels))
        outside = {}
        for typed in (typed for typed in step.after if typed not in names):
            with _on_line(request.source, step.after[typed]):
                outside[typed] = _earlier_task(bus, syncer, typed, names)
        prepared[step.name] = _Prepared(step, draft, labels, outside)
    stored = writer.submit(partial(_store, bus, sender, rates, list(prepared.values())))
    sent = [stored[step.name] for step in steps]
    forecast.warn_of_passwords(bus, (item.draft for item in prepared.values()), sent)
    return [{**task, "name": step.name} for task, step in zip(_as_tasks(bus, writer, sent), steps, strict=True)]


def _store(
    bus: Bus, sender: Agent, rates: SendRates, plan: Sequence[_Prepared], batch: Batch
) -> dict[str, MessageView]:
    """Add a plan's tasks one by one, since each cites the ids of earlier ones. It refuses before it adds the first."""
    sender = addressing.still_here(bus, sender)
    messages = [_message(bus, sender, item.draft, item.labels) for item in plan]
    bus.signer(sender)
    rates.take(batch, sender, sum(not batch.indexer.with_key(message, sender.id) for message in messages))
    stored: dict[str, MessageView] = {}
    for (step, _, _, outside), message in zip(plan, messages, strict=True):
        after = dict.fromkeys(outside.get(typed) or stored[typed]["id"] for typed in sorted(step.after))
        message.schedule = Schedule(tuple(after), step.priority)
        [stored[step.name]] = storing.store_once(bus, batch, sender, [message], None)
    return stored


def _message(bus: Bus, sender: Agent, draft: Draft, labels: Mapping[str, str]) -> Message:
    """Return a planned task as a message, provided that it can be sent."""
    [message] = addressing.address(bus, sender, draft, labels, None)
    sealing.settle(bus.state, bus.repository, message, sender, addressing.route(message, sender, bus.state))
    message.has_telling_key = True  # its key is a hash of the plan
    return message


def _earlier_task(bus: Bus, syncer: Syncer, typed: str, names: set[str]) -> str:
    if not plans.could_be_id(typed):
        raise Refused("unknown_task", plans.no_such_name(typed, names))
    return views.find_soon(bus, syncer, typed).id


@contextmanager
def _on_line(source: str, line: int) -> Iterator[None]:
    try:
        yield
    except (Refused, UsageError, RegistryError) as error:
        raise plans.mistake(source, line, error.message, error.code) from None


def _as_tasks(bus: Bus, writer: Writer, sent: Sequence[MessageView]) -> list[TaskView]:
    """Return new tasks, each with its message's warning, and another if it can never start."""
    never, tasks = dead_ends.why_never(bus, (message["id"] for message in sent)), []
    gates.ask_humans(bus, writer)
    for message in sent:
        tasks.append(task := views.present_now(bus, message["id"]))
        doomed = f"{never[task['id']]}." if task["id"] in never else None
        unheard = _NO_HUMAN if task["channel"] == f"channel/{HUMAN}" and not bus.state.members(HUMAN) else None
        if warnings := [*filter(None, (message.get("warning"), doomed, unheard))]:
            task["warning"] = " ".join(warnings)
    return tasks


def _labels(bus: Bus, presence: PresencePublisher, to: str, runtime: str | None) -> dict[str, str]:
    if "," in to:
        remedy = "For a queue that several share: gitbus channel create NAME MEMBER MEMBER"
        raise UsageError("bad_request", f"A task goes to one agent or channel. {remedy}")
    return {"Task": "new"} | ({} if runtime is None else {"Runtime": _known_runtime(bus, presence, runtime)})


def _known_runtime(bus: Bus, presence: PresencePublisher, typed: str) -> str:
    """The runtime's name, if it has a manifest here, or another machine or an agent is known to have it."""
    state, name = bus.state, typed.strip().lower()
    elsewhere = {runtime for machine in state.machines_by_name.values() for runtime in presence.runtimes_on(machine)}
    if name not in elsewhere and all(agent.runtime != name for agent in state.agents_by_name.values()):
        runtimes.load(name)
    return name
