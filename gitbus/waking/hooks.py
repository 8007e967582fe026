"""Answers the requests of runtimes' hooks. Nothing here marks mail read: the hook does, once it has printed it."""

import time
from dataclasses import replace

from gitbus import plain
from gitbus.api.errors import Refused
from gitbus.api.mail import MessageView
from gitbus.api.waking import Hook, HookOutput, HookWait, WaiterPlace
from gitbus.format.trailers import COMMIT_ID
from gitbus.log.bus import Bus
from gitbus.log.index.responses import Session
from gitbus.sessions.binder import Binder, Event
from gitbus.sessions.bindings import NOBODY, Binding, Sessions
from gitbus.sessions.identity import Identity
from gitbus.sessions.mailboxes import Mailboxes
from gitbus.sessions.naming import Namer
from gitbus.sync.fresh import BRIEF_FETCH_S
from gitbus.sync.syncer import Syncer
from gitbus.version import __version__
from gitbus_registry import runtimes
from gitbus_registry.runtimes import Manifest

from . import events
from .duplicates import DuplicateHooks
from .handover import Handover
from .notifier import Notifier

# How long a new session waits for the remote to accept its name.
_NAMING_TIMEOUT_S = 2.5
_NO_MAIL = "This session gets no mail. If your user says which agent you are, run: gitbus bind NAME"


@Hook.handler
def hook(
    request: Hook,
    identity: Identity,
    bus: Bus,
    sessions: Sessions,
    syncer: Syncer,
    handover: Handover,
    notifier: Notifier,
    mailboxes: Mailboxes,
    namer: Namer,
    duplicates: DuplicateHooks,
) -> HookOutput | None:
    """Find the session's agent, record what the session is doing, and hand over the mail that suits the moment."""
    manifest = runtimes.load(request.runtime)
    if events.is_probe(request.event):
        return {"print": {"gitbus": __version__, "bus": bus.id}, "read": []}
    if duplicates.is_second(request) or not (event := events.read(identity, manifest, request)):
        return None
    if event.subagent or event.moment == "wait":  # a subagent has its parent's session id, but not its mail
        if (parent := sessions.bindings.get(event.session)) and parent.agent != NOBODY and event.subagent:
            sessions.meter.look_again(parent.agent)
        sessions.note_asking(event.session, event.subagent, event.moment == "wait")
        return None
    if event.moment not in ("tool", "end"):
        _fetch_if_nobody_else_does(syncer)
    with sessions.lock:
        binding = before = sessions.bindings.get(event.session)
        binder = None if _is_settled(bus, manifest, before, event) else Binder(bus, sessions, identity, manifest, event)
        if binder and before and before.runtime != manifest.name and binder.is_foreign():
            return None  # the session's own runtime has its own hooks, and runs these as well
        try:
            binding = binder.binding() if binder else binding
        except Refused as left:
            return _notice(manifest, event, f"{left.message} {_NO_MAIL}")
        if binder and binding and binding.worktree:
            binding = namer.name(binding, _NAMING_TIMEOUT_S if event.moment == "start" else 0)
        if not binding or (binding.agent != NOBODY and binding.agent not in bus.state.agents):
            return None
        if binding.agent == NOBODY:
            sessions.observe(replace(binding, activity="ended" if event.moment == "end" else "unknown"))
            is_told = binder and not binder.is_foreign() and not binder.is_nested
            return _notice(manifest, event, _why_no_agent(binding, namer)) if is_told and binding.refusal else None
        binding = _after_event(manifest, event, binding, bus.time.now())
        sessions.observe(binding)
    _note_usage(sessions, manifest, event, binding.agent)
    # A worker's session has one task. Other mail may be from senders that it does not accept.
    if (binding.subagents and event.moment != "prompt") or request.environment.get("GITBUS_TASK"):
        return None
    agent, is_heard = bus.state.agents[binding.agent], _reaches_the_model(manifest, event, binder)
    text, whole = handover.take(manifest, event.moment, binding, identity.pid) if is_heard else ("", [])
    if event.moment == "stop" and not is_heard:
        sessions.note_activity(binding, "idle")
    if event.moment != "tool":
        notifier.reconsider(agent.id)
    if manifest.sandbox and not (before and before.is_live and before.directory):
        mailboxes.reconsider()
    return {**_output(manifest, event, text, whole), "agent": agent.name} if text else None


@HookWait.handler
def hook_wait(
    request: HookWait, identity: Identity, bus: Bus, sessions: Sessions, syncer: Syncer
) -> WaiterPlace | None:
    """Return where a hook should wait for a wake, or None if its session will get none."""
    manifest = runtimes.load(request.runtime)
    if not (event := events.read(identity, manifest, request)) or event.subagent:
        return None
    with sessions.lock:
        try:
            binding = Binder(bus, sessions, identity, manifest, event).binding()
        except Refused:
            return None
        will_get_mail = binding.agent != NOBODY or binding.worktree
        if not will_get_mail or not binding.adapter or not (binding.session or binding.process):
            return None
        if request.first:
            sessions.observe(binding)
        fifo = sessions.fifo_of(binding)
        if not binding.process and all(sessions.fifo_of(other) != fifo for other in sessions.live(binding.agent)):
            return None
    _fetch_if_nobody_else_does(syncer)
    return {"fifo": fifo, "pid": binding.process.pid if binding.process else None}


def _reaches_the_model(manifest: Manifest, event: Event, binder: Binder | None) -> bool:
    """Whether the runtime uses what the hook prints now. Mail handed over otherwise would be marked read unseen."""
    hooks, words = manifest.hooks, binder.runner.words if binder and binder.runner else []
    drops_start = event.source in hooks.start_is_lost_after or any(word in hooks.start_is_lost_with for word in words)
    return hooks.can_deliver(event.name) and not (event.moment == "start" and drops_start)


def _is_settled(bus: Bus, manifest: Manifest, known: Binding | None, event: Event) -> bool:
    """Whether the stored binding can be reused. A hook runs after every tool call, too often to scan processes."""
    if known and known.runtime != manifest.name and event.moment != "end":
        return False
    if event.moment != "tool" or not known:
        return event.moment == "end"
    is_current = any(agent.id == known.agent for agent in bus.local_agents())
    return known.agent == NOBODY or bool(known.is_live and known.directory and is_current)


def _after_event(manifest: Manifest, event: Event, binding: Binding, now: float) -> Binding:
    """What an agent's session is doing once this event has happened."""
    after = binding.after_hook(event.moment, event.source == "compact", _subagents(manifest, binding, event), now)
    if event.moment == "tool" and manifest.hooks.cap_spans_tools:
        after = replace(after, continuations=binding.continuations)
    if event.moment == "tool" and manifest.hooks.stops_once and binding.activity in ("idle", "unknown"):
        return replace(after, activity=binding.activity)  # no hook would say that it is busy no longer
    if event.moment == "tool" and binding.activity == "waiting" and binding.asker:  # a subagent's question stands
        return replace(after, activity="waiting", asker=binding.asker)
    # Mail may yet continue the turn. A session that seemed idle meanwhile would be woken for that mail too.
    if event.moment == "stop" and binding.activity in ("busy", "waiting") and not binding.for_task:
        return replace(after, activity="busy")
    return after


def _note_usage(sessions: Sessions, manifest: Manifest, event: Event, agent: str) -> None:
    if event.moment == "tool" and event.tool:
        sessions.meter.note_tool(agent, manifest.tool_kind(event.tool))
    if manifest.transcript and (path := event.transcript):
        task = next(filter(COMMIT_ID.fullmatch, [event.environment.get("GITBUS_TASK", "")]), None)
        session = Session(path, agent, manifest.transcript, task, time.time(), has_worked=event.moment == "stop")
        sessions.meter.note(session, is_start=event.moment == "start")


def _why_no_agent(binding: Binding, namer: Namer) -> str:
    if not binding.worktree:
        return f"{binding.refusal[1]} {_NO_MAIL}"
    cause = namer.problem or "The remote has not answered."
    return f"This session has no name yet, and gets no mail. It will be told its name when it has one. {cause}"


def _notice(manifest: Manifest, event: Event, text: str) -> HookOutput | None:
    """Tell a session why it gets no mail: at its start, or at each prompt if its runtime drops that."""
    moment = "start" if manifest.hooks.delivers_at("start") else "prompt"
    return _output(manifest, event, plain.safe(f"gitbus: {text}"), []) if event.moment == moment else None


def _subagents(manifest: Manifest, binding: Binding, event: Event) -> int:
    """Count the subagents that are running, since any tool call may then be theirs.

    A count that is left too high only delays mail until the turn ends.
    """
    if manifest.hooks.subagent_events:
        change = dict(zip(manifest.hooks.subagent_events, (1, -1), strict=True)).get(event.name, 0)
        return 0 if event.moment == "start" else max(0, binding.subagents + change)
    if event.moment != "tool":
        return 0
    change = 1 if event.name == manifest.hooks.before_tool else -1
    return max(0, binding.subagents + (change if event.tool == manifest.hooks.subagent_tool else 0))


def _output(manifest: Manifest, event: Event, text: str, whole: list[MessageView]) -> HookOutput:
    printed = manifest.hooks.dialect.printed(event.moment, event.name, text)
    return {"print": printed, "read": [message["id"] for message in whole]}


def _fetch_if_nobody_else_does(syncer: Syncer) -> None:
    if not syncer.mode.is_daemon and syncer.remote:
        syncer.try_fetch(BRIEF_FETCH_S)
