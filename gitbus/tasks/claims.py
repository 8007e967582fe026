"""Holding a task and ending it. Each step is decided on the `leases` ledger first, and told in its thread after."""

import contextlib
import time
from collections.abc import Sequence

from gitbus.api import tasks as api
from gitbus.api.errors import Refused
from gitbus.api.mail import Draft, MessageView
from gitbus.api.tasks import TaskView
from gitbus.format import leases
from gitbus.format.leases import Change
from gitbus.format.message import LEAVES_OPEN
from gitbus.format.notes import Note
from gitbus.log import contents, index
from gitbus.log import views as messages
from gitbus.log.bus import Bus
from gitbus.log.events import ANYTHING
from gitbus.log.index.tasks import Task
from gitbus.mail import drafts
from gitbus.mail.posting import Post
from gitbus.sessions.bindings import Sessions
from gitbus.sessions.identity import Identity
from gitbus.sync.syncer import Syncer
from gitbus.trust.leases import CANCELLED, CLAIMED, FAILED, FINAL, OPEN, may_report_to
from gitbus_registry import names
from gitbus_registry.entries import Agent
from gitbus_registry.names import name_of

from . import views
from .announcing import reply, submitters_channel
from .leases import check_ttl, with_term
from .ledger import TaskLedger, with_sealed_note
from .senders import Senders


@api.TaskClaim.handler
def claim(request: api.TaskClaim, identity: Identity, bus: Bus, post: Post, ledger: TaskLedger) -> TaskView:
    """Claim the given task, or else the first that is free.

    A repeat with the same key returns the earlier claim. Without the key, the caller may be another process of the same
    agent, so it does not.
    """
    agent, key = post.writer_for(identity), names.new_id("claim") if request.key is None else request.key
    drafts.check_key(key)
    check_ttl(request.ttl)

    def decide() -> tuple[Task, Change | None]:
        now = bus.time.cutoff()
        task = None if request.id is None else views.find(bus, request.id)
        candidates = [task] if task else index.tasks.started(bus.index)
        earlier = next((other for other in candidates if (other.holder, other.key) == (agent.id, key)), None)
        if earlier and earlier.recorded == CLAIMED and earlier.deadline > now:
            return earlier, None
        if task:
            _check_claimable(bus, task, agent, request.senders)
        elif not (task := views.first_free(bus, agent, now, request.senders, request.runtimes)):
            raise Refused("none_free", f"No task is free for {agent.name}. See: gitbus task list")
        return task, with_term(bus, task.change(leases.CLAIM, agent), request.ttl)._replace(key=key)

    ledger.catch_up()
    return views.with_prerequisites(bus, ledger.change(agent, decide))


@api.TaskWatch.handler
def watch(request: api.TaskWatch, bus: Bus) -> api.WatchedClaim:
    def is_lost() -> bool:
        task = views.find(bus, request.id)
        return task.recorded in FINAL or not task.has_claim(request.claim)

    return {"lost": bus.events.wait_for(ANYTHING, request.timeout, is_lost), "task": views.present_now(bus, request.id)}


@api.TaskRenew.handler
def renew(request: api.TaskRenew, identity: Identity, bus: Bus, post: Post, ledger: TaskLedger) -> TaskView:
    agent = post.writer_for(identity)

    def decide() -> tuple[Task, Change]:
        task = held(bus, views.find(bus, request.id), agent, request.claim)
        return task, with_term(bus, task.change(leases.RENEW, agent), task.ttl if request.ttl is None else request.ttl)

    return ledger.change(agent, decide)


@api.TaskProgress.handler
def progress(request: api.TaskProgress, identity: Identity, bus: Bus, syncer: Syncer, post: Post) -> MessageView:
    agent, body, key = post.writer_for(identity), request.body, request.key
    draft = Draft(reply_to=request.id, body=body, key=key, allow_secret=request.allow_secret, attach=request.attach)
    drafts.check(bus, draft)
    task = held(bus, views.find_soon(bus, syncer, request.id), agent, request.claim)
    channel, labels = submitters_channel(bus, task), {"Task": "progress", "Claim": task.claim or ""}
    message = reply(task, agent, channel, LEAVES_OPEN, body, key, Quiet="true", **labels)
    return post.send_addressed(agent, message, draft)


@api.TaskDone.handler
def done(
    request: api.TaskDone, identity: Identity, bus: Bus, sessions: Sessions, post: Post, ledger: TaskLedger
) -> TaskView:
    agent = post.writer_for(identity)
    code = {"branch": request.branch or "", "commit": request.commit or "", "bundle": request.bundle or ""}
    code["root"] = request.root or ""
    return _end(bus, ledger, agent, leases.DONE, request, request.claim, _cost(bus, sessions, request.id), **code)


@api.TaskFail.handler
def fail(
    request: api.TaskFail, identity: Identity, bus: Bus, sessions: Sessions, post: Post, ledger: TaskLedger
) -> TaskView:
    agent = post.writer_for(identity)
    return _end(bus, ledger, agent, leases.FAIL, request, request.claim, _cost(bus, sessions, request.id))


@api.TaskCancel.handler
def cancel(request: api.TaskCancel, identity: Identity, bus: Bus, post: Post, ledger: TaskLedger) -> TaskView:
    return _end(bus, ledger, post.writer_for(identity), leases.CANCEL, request, None)


@api.TaskRetry.handler
def retry(request: api.TaskRetry, identity: Identity, bus: Bus, post: Post, ledger: TaskLedger) -> TaskView:
    agent = post.writer_for(identity)
    bus.state.policy.require_format(2, "Retrying a task")

    def decide() -> tuple[Task, Change | None]:
        task = views.find(bus, request.id)
        short, state = task.id[:12], views.state_of(bus, task, bus.time.cutoff())
        if agent.id != task.submitter and not agent.human:
            raise Refused("not_allowed", f"Only {name_of(task.submitter)} or a human can retry {short}.")
        if task.last and contents.lease_change(bus, task.last).kind == leases.RETRY:  # a repeat changes nothing
            return task, None
        if state != FAILED or task.is_redacted:
            why = "was redacted" if task.is_redacted else f"is {state}"
            raise Refused("not_failed", f"{short} {why}, and only a failed task can be retried.", state=state)
        if views.is_deserted(bus, task._replace(attempts=1)):
            raise Refused("unknown_recipient", f"Nobody is left to take {short}. Submit it anew, to someone else.")
        return task, task.change(leases.RETRY, agent)._replace(claim="", failure=task.last or "")

    return ledger.change(agent, decide)


def _end(
    bus: Bus,
    ledger: TaskLedger,
    agent: Agent,
    kind: str,
    request: api.TaskEnding,
    claim: str | None,
    cost: str = "",
    branch: str = "",
    commit: str = "",
    root: str = "",
    bundle: str = "",
) -> TaskView:
    """Mark a task done, failed or cancelled, as `kind` says."""
    if note := request.body if request.body.removeprefix("\ufeff").strip() else "":
        drafts.check(bus, Draft(reply_to=request.id, body=note, key=kind, allow_secret=request.allow_secret))

    def claim_for_human() -> tuple[Task, Change | None]:
        task = views.find(bus, request.id)
        if task.recorded != OPEN or not views.is_for(bus, task, agent):
            return task, None
        _check_claimable(bus, task, agent, None)
        return task, with_term(bus, task.change(leases.CLAIM, agent), api.TaskClaim.ttl)._replace(key=kind)

    def decide() -> tuple[Task, Change | None]:
        task = views.find(bus, request.id)
        change = task.change(kind, agent)._replace(
            note=Note(note), branch=branch, commit=commit, root=root, bundle=bundle
        )
        if kind == leases.CANCEL:
            change = change._replace(claim="")
        # A repeat, as after an unknown outcome, changes nothing.
        if task.last and contents.lease_change(bus, task.last)._replace(cost="") == change and task.has_claim(claim):
            return task, None
        if isinstance(request, api.TaskDone) and not request.by_worker:
            _check_no_worker_checks(bus, task)
        if kind != leases.CANCEL:
            return held(bus, task, agent, claim), with_sealed_note(bus, task, change._replace(cost=cost))
        if agent.id != task.submitter and not agent.human:
            raise Refused("not_allowed", f"Only {name_of(task.submitter)} or a human can cancel {task.id[:12]}.")
        _check_unfinished(task)
        return task, with_sealed_note(bus, task, change)

    if agent.human and kind != leases.CANCEL and not claim:  # a person decides at once, and need not claim first
        ledger.change(agent, claim_for_human)
    return ledger.change(agent, decide)


def _cost(bus: Bus, sessions: Sessions, typed: str) -> str:
    """Return what a task has cost here, for the ledger. It is empty if that is unknown or private."""
    sessions.meter.update()
    with contextlib.suppress(Refused):  # the ending fetches, and then says what is wrong
        if (
            not bus.config.keeps_usage_private
            and (cost := sessions.meter.cost_of(views.find(bus, typed).id)) is not None
        ):
            return str(cost)
    return ""


def held(bus: Bus, task: Task, agent: Agent, claim: str | None) -> Task:
    """The task, provided that this agent holds it. A claim that has run out still counts until it is replaced."""
    short = task.id[:12]
    if task.claim and (task.holder != agent.id or not task.has_claim(claim)):
        holder = name_of(task.holder or "")
        latest = f"The latest claim on {short} is {task.claim[:12]}, by {holder}, and replaces any other."
        raise Refused("superseded", f"{latest} You are {agent.name}. If you are working on it, stop.", holder=holder)
    _check_unfinished(task)
    if not task.claim:
        claim_it = f"First run: gitbus task claim {short} --as {agent.name}"
        remedy = (
            claim_it if views.is_for(bus, task, agent) else f"It is not for {agent.name}. See: gitbus task show {short}"
        )
        raise Refused("not_claimed", f"Nobody holds {short}. {remedy}")
    return task


def _check_no_worker_checks(bus: Bus, task: Task) -> None:
    """Keep a model from ending its own task before its worker has verified and committed the work."""
    if (task.key or "").startswith(api.CHECKED_CLAIM) and views.state_of(bus, task, bus.time.cutoff()) == CLAIMED:
        remedy = "The worker that holds it checks the work first. End your turn, and it will finish the task."
        raise Refused("not_allowed", f"{task.id[:12]} cannot be marked done from here. {remedy}")


def _check_unfinished(task: Task) -> None:
    if task.recorded in FINAL:
        message = f"{task.id[:12]} is already {task.recorded}. See: gitbus task show {task.id[:12]}"
        raise Refused("finished", message, state=task.recorded)


def _check_claimable(bus: Bus, task: Task, agent: Agent, senders: Sequence[str] | None) -> None:
    short, (kind, _, to) = task.id[:12], task.queue.partition("/")
    if not may_report_to(agent, task.submitter, bus.state):
        why = f"its invite does not let it send the result to {name_of(task.submitter)}"
        raise Refused("not_allowed", f"{agent.name} cannot claim {short}: {why}.")
    if not views.is_for(bus, task, agent):
        remedy = f" A member can run: gitbus channel add {to} {agent.name}" if to in bus.state.channels else ""
        whose = f"the members of {to}" if kind == "channel" else to
        raise Refused("not_member", f"{short} is for {whose}, so {agent.name} cannot claim it.{remedy}")
    if senders is not None and not Senders(bus, senders).accepts(task):
        raise Refused("not_allowed", f"{short} is from {name_of(task.submitter)}, who is not an accepted sender.")
    if messages.find(bus, task.id).held:
        raise Refused("held", f"{short} is held until a human runs: gitbus release {short} --as HUMAN")
    _check_unfinished(task)
    if task.is_redacted:
        raise Refused("finished", f"{short} was redacted, which cancels it.", state=CANCELLED)
    if task.is_blocked(time.time()):
        blocked = views.present(bus, task, bus.time.cutoff())
        unmet = blocked["waiting_for"]
        what = ", ".join(id[:12] for id in unmet[:5]) + " and more" * bool(unmet[5:]) or blocked["not_before"]
        raise Refused("blocked", f"{short} waits for {what}. See: gitbus task graph {short}", waiting_for=unmet)
    if not views.can_open(bus, task, agent):
        raise Refused("sealed", f"{short} is sealed, and {agent.name} cannot open it. Its sender can submit it anew.")
    if views.state_of(bus, task, bus.time.cutoff()) == CLAIMED:
        holder, until = name_of(task.holder or ""), messages.iso_time(bus.time.wall(task.deadline))
        renew = f" If this process claimed it: gitbus task renew {short} --as {agent.name}"
        advice = renew if task.holder == agent.id else ""
        raise Refused("taken", f"{holder} holds {short} until {until}.{advice}", holder=holder, expires_at=until)
