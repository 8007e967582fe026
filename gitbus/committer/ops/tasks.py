"""Delegated work. A task is a message; who holds it, and how it ended, is decided on the `leases` ledger."""

import contextlib
import time
from collections.abc import Callable

from gitbus.errors import Error, NotStored, Refused, UsageError
from gitbus.format import leases
from gitbus.format.leases import Change
from gitbus.format.message import LEAVES_OPEN
from gitbus.log import leases as ledger
from gitbus.log import queries, tasks, views
from gitbus.log.events import ANYTHING
from gitbus.log.tasks import Task
from gitbus.protocol import Json
from gitbus.trust.leases import CLAIMED, FINAL, OPEN, STATES
from gitbus_registry import names
from gitbus_registry import runtimes as manifests
from gitbus_registry.entries import Agent
from gitbus_registry.names import name_of

from .. import task_mail
from ..calls import Call, operation
from . import drafts, sending
from .drafts import Draft
from .leases import acting_agent, with_term

CLAIM_TTL_S = 900.0


@operation("write")
def task_submit(
    call: Call,
    to: str,
    body: str,
    key: str,
    runtime: str | None = None,
    subject: str | None = None,
    allow_secret: bool = False,
) -> Json:
    if "," in to:
        raise UsageError("bad_request", "A task goes to one agent or channel. For a queue: gitbus channel create")
    labels = {"Task": "new"} | ({"Runtime": _known_runtime(call, runtime)} if runtime is not None else {})
    draft = Draft(to=[to], body=body, key=key, subject=subject, act="request", allow_secret=allow_secret)
    drafts.check(call.bus, draft)
    [message] = sending.send_drafts(call, call.agent(), [draft], labels)
    return _present(call, message["id"])


@operation("read")
def task_list(
    call: Call, state: str | None = None, to: str | None = None, mine: bool = False, limit: int | None = None
) -> list[Json]:
    """Oldest first. `mine`: submitted or held by the caller, or open to it. `limit` keeps the last."""
    if state is not None and state not in STATES:
        raise UsageError("bad_request", f"No state {state[:40]!r}. States: {', '.join(STATES)}.")
    _catch_up(call)
    bus, agent, now = call.bus, call.agent() if mine else None, time.time()
    queue = None if to is None else call.with_fresh_names(lambda: bus.state.branch_for(to))

    def is_wanted(task: Task) -> bool:
        found = tasks.state_of(bus, task, now)
        if state not in (None, found):
            return False
        if not agent or agent.id == task.submitter:
            return True
        return tasks.is_for(bus, task, agent) if found == OPEN else agent.id == task.holder

    wanted = list(filter(is_wanted, tasks.listed(bus, queue, unfinished=state in (OPEN, CLAIMED))))
    return [tasks.present(bus, task, now) for task in wanted[0 if limit is None else max(0, len(wanted) - limit) :]]


@operation("read")
def task_show(call: Call, id: str) -> Json:
    _catch_up(call)
    task = tasks.present(call.bus, _find_soon(call, id), time.time())
    return {**task, "history": [views.present(call.bus, row) for row in queries.thread(call.bus, task["id"])[1:]]}


@operation("mark")
def task_claim(
    call: Call,
    id: str | None = None,
    ttl: float = CLAIM_TTL_S,
    key: str | None = None,
    senders: list[str] | None = None,
    runtimes: list[str] | None = None,
) -> Json:
    """Repeating it with the same `key` returns the same claim. Without, it may be another process of that agent."""
    bus, agent, key = call.bus, acting_agent(call), names.new_id("claim") if key is None else key
    drafts.check_key(key)
    with_term(Change(leases.CLAIM), ttl)

    def decide() -> tuple[Task, Change | None]:
        now = time.time()
        task = tasks.find(bus, id) if id is not None else tasks.claimed_with(bus, agent, key)
        if task and (task.holder, task.key) == (agent.id, key) and task.recorded == CLAIMED and task.deadline > now:
            return task, None
        if task and id is not None:
            _check_claimable(call, task, agent, senders)
        elif not (task := _oldest_free(call, agent, senders, runtimes)):
            raise Refused("none_free", f"No task is free for {agent.name}. See: gitbus task list")
        return task, with_term(task.change(leases.CLAIM, agent), ttl)._replace(key=key)

    _catch_up(call)
    return _change(call, agent, decide)


@operation("read")
def task_wait(
    call: Call, timeout: float = 0, senders: list[str] | None = None, runtimes: list[str] | None = None
) -> Json:
    """The task that `task_claim` would try for, as soon as there is one. It claims nothing."""
    _catch_up(call)
    agent, deadline = call.agent(), time.time() + timeout
    while True:
        # A claim that runs out changes nothing in git, so no event tells of it.
        until = min(deadline, ledger.next_expiry(call.bus, now := time.time()))
        task = call.wait_for(ANYTHING, max(0, until - now), lambda: _oldest_free(call, agent, senders, runtimes))
        if task or until == deadline or time.time() < until:
            return {"task": task and tasks.present(call.bus, task, time.time())}


@operation("read")
def task_watch(call: Call, id: str, claim: str, timeout: float = 0) -> Json:
    """Returns early once the claim is `lost`: the task has ended, or has been claimed again."""

    def is_lost() -> bool:
        task = tasks.find(call.bus, id)
        return task.recorded in FINAL or not _cites(task, claim)

    return {"lost": call.wait_for(ANYTHING, timeout, is_lost), "task": _present(call, id)}


@operation("mark")
def task_renew(call: Call, id: str, ttl: float | None = None, claim: str | None = None) -> Json:
    """By default, for as long as last time."""
    agent = acting_agent(call)

    def decide() -> tuple[Task, Change]:
        task = _held(tasks.find(call.bus, id), agent, claim)
        return task, with_term(task.change(leases.RENEW, agent), task.ttl if ttl is None else ttl)

    return _change(call, agent, decide)


@operation("write")
def task_progress(
    call: Call, id: str, body: str, key: str, claim: str | None = None, allow_secret: bool = False
) -> Json:
    """A message in the thread that is in nobody's inbox. It needs no remote, and does not renew the claim."""
    agent = acting_agent(call)
    drafts.check(call.bus, Draft(reply_to=id, body=body, key=key, allow_secret=allow_secret))
    task = _held(_find_soon(call, id), agent, claim)
    channel, labels = task_mail.submitters_channel(call.bus, task), {"Task": "progress", "Claim": task.claim or ""}
    message = task_mail.reply(task, agent, channel, LEAVES_OPEN, body, key, Quiet="true", **labels)
    return sending.send_message(call, agent, message)


@operation("mark")
def task_done(call: Call, id: str, body: str = "", claim: str | None = None, allow_secret: bool = False) -> Json:
    return _end(call, leases.DONE, id, body, claim, allow_secret)


@operation("mark")
def task_fail(call: Call, id: str, body: str = "", claim: str | None = None, allow_secret: bool = False) -> Json:
    return _end(call, leases.FAIL, id, body, claim, allow_secret)


@operation("mark")
def task_cancel(call: Call, id: str, body: str = "", allow_secret: bool = False) -> Json:
    return _end(call, leases.CANCEL, id, body, None, allow_secret)


def _end(call: Call, kind: str, id: str, body: str, claim: str | None, allow_secret: bool) -> Json:
    agent, note = acting_agent(call), body if body.removeprefix("\ufeff").strip() else ""
    if note:
        drafts.check(call.bus, Draft(reply_to=id, body=note, key=kind, allow_secret=allow_secret))

    def decide() -> tuple[Task, Change | None]:
        task = tasks.find(call.bus, id)
        change = task.change(kind, agent)._replace(note=note)
        if kind == leases.CANCEL:
            change = change._replace(claim="")
        if task.last and leases.load(call.bus.repository, task.last) == change and _cites(task, claim):
            return task, None
        if kind != leases.CANCEL:
            return _held(task, agent, claim), change
        if agent.id != task.submitter and not agent.human:
            raise Refused("not_allowed", f"Only {name_of(task.submitter)} or a human can cancel {task.id[:12]}.")
        _check_unfinished(task)
        return task, change

    return _change(call, agent, decide)


def _change(call: Call, agent: Agent, decide: Callable[[], tuple[Task, Change | None]]) -> Json:
    task_id = ""

    def describe() -> tuple[str, Change] | None:
        nonlocal task_id
        task, change = decide()
        task_id = task.id
        return change and (f"{change.kind.title()} {task.id[:12]} as {agent.name}", change)

    call.committer.ledgers.change_leases(describe)
    try:
        task_mail.tell(call.committer)
    except Error as error:  # it must not pass for a refusal
        raise NotStored(error.code, f"Recorded, but its message is not: {error.message} Repeat the command.") from None
    return _present(call, task_id)


def _held(task: Task, agent: Agent, claim: str | None) -> Task:
    """A claim that has run out still counts, until it is replaced."""
    short = task.id[:12]
    if task.claim and (task.holder != agent.id or not _cites(task, claim)):
        holder = name_of(task.holder or "")
        message = f"The latest claim on {short} is {task.claim[:12]}, by {holder}, and replaces any other. Stop work."
        raise Refused("superseded", message, holder=holder)
    _check_unfinished(task)
    if not task.claim:
        raise Refused("not_claimed", f"Nobody holds {short}. First run: gitbus task claim {short}")
    return task


def _cites(task: Task, claim: str | None) -> bool:
    return claim is None or (bool(claim.strip()) and (task.claim or "").startswith(claim.strip().lower()))


def _check_unfinished(task: Task) -> None:
    if task.recorded in FINAL:
        message = f"{task.id[:12]} is already {task.recorded}. See: gitbus task show {task.id[:12]}"
        raise Refused("finished", message, state=task.recorded)


def _check_claimable(call: Call, task: Task, agent: Agent, senders: list[str] | None) -> None:
    bus, short, (kind, _, to) = call.bus, task.id[:12], task.queue.partition("/")
    if not tasks.is_for(bus, task, agent):
        remedy = f" A member can run: gitbus channel add {to} {agent.name}" if to in bus.state.channels else ""
        whose = f"the members of {to}" if kind == "channel" else to
        raise Refused("not_member", f"{short} is for {whose}, so {agent.name} cannot claim it.{remedy}")
    if senders is not None and task.submitter not in _senders(call, senders):
        raise Refused("not_allowed", f"{short} is from {name_of(task.submitter)}, who is not an accepted sender.")
    if views.find(bus, task.id).held:
        raise Refused("held", f"{short} is held until a human runs: gitbus release {short}")
    _check_unfinished(task)
    if tasks.state_of(bus, task, time.time()) == CLAIMED:
        holder, until = name_of(task.holder or ""), views.iso_time(task.deadline)
        advice = f" If this process claimed it: gitbus task renew {short}" * (task.holder == agent.id)
        raise Refused("taken", f"{holder} holds {short} until {until}.{advice}", holder=holder, expires_at=until)


def _oldest_free(call: Call, agent: Agent, senders: list[str] | None, runtimes: list[str] | None) -> Task | None:
    able = [agent.runtime or ""] if runtimes is None else runtimes
    return tasks.oldest_free(call.bus, agent, time.time(), None if senders is None else _senders(call, senders), able)


def _senders(call: Call, accepted: list[str]) -> list[str]:
    """Each is `name`, `name@machine` or `*@machine`."""
    wanted = {typed.strip().lower().removeprefix("@") for typed in accepted}
    return [
        agent.id
        for agent in call.bus.state.agents_by_name.values()
        if wanted & {agent.name, f"{agent.name}@{name_of(agent.machine)}", f"*@{name_of(agent.machine)}"}
    ]


def _known_runtime(call: Call, typed: str) -> str:
    """A manifest here, or one that another machine or an agent is known to have."""
    state, name = call.bus.state, typed.strip().lower()
    elsewhere = {r for machine in state.machines_by_name.values() for r in call.committer.presence.runtimes_on(machine)}
    if name not in elsewhere and all(agent.runtime != name for agent in state.agents_by_name.values()):
        manifests.load(name)
    return name


def _catch_up(call: Call) -> None:
    """With a remote, chores follow each fetch. With a background process, they follow the clock."""
    if not call.committer.in_background and not call.committer.syncer.remote:
        call.committer.chores()


def _find_soon(call: Call, id: str) -> Task:
    with contextlib.suppress(Refused):
        call.with_fresh_names(lambda: views.find(call.bus, id))
    return tasks.find(call.bus, id)


def _present(call: Call, id: str) -> Json:
    return tasks.present(call.bus, tasks.find(call.bus, id), time.time())
