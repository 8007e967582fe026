"""What a runtime's hooks ask for. Nothing here marks mail read: the hook does, once it has printed it."""

import json
import os
import time
from dataclasses import replace

from gitbus import plain
from gitbus.api import protocol
from gitbus.api.errors import Refused, UsageError
from gitbus.api.mail import MessageView
from gitbus.api.protocol import Json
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

from .handover import Handover
from .notifier import Notifier
from .twins import Twins

PROBE = "GitbusProbe"
_LONGEST_SESSION_ID = 200
_LONGEST_PATH = 4096
# How long a new session waits for the remote to accept its name.
_NAMING_PATIENCE_S = 2.5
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
    twins: Twins,
) -> HookOutput | None:
    """Find the session's agent, record what the session is doing, and hand over the mail that suits the moment."""
    manifest, fields = runtimes.load(request.runtime), _fields(request.event)
    if fields["hook_event_name"] == PROBE:
        return {"print": {"gitbus": __version__, "bus": bus.id}, "read": []}
    if twins.is_second(request):
        return None
    if not (event := _event(identity, manifest, fields, request.environment)):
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
        binder = None if _is_settled(bus, before, event) else Binder(bus, sessions, identity, manifest, event)
        try:
            binding = binder.binding() if binder else binding
        except Refused as left:
            return _notice(event, f"{left.message} {_NO_MAIL}")
        if binder and binding and binding.worktree:
            binding = namer.name(binding, _NAMING_PATIENCE_S if event.moment == "start" else 0)
        if not binding or (binding.agent != NOBODY and binding.agent not in bus.state.agents):
            return None
        if binding.agent == NOBODY:
            sessions.observe(replace(binding, activity="ended" if event.moment == "end" else "unknown"))
            is_heard = binder and not binder.is_foreign() and not binder.is_nested
            return _notice(event, _why_no_agent(binding, namer)) if is_heard and binding.refusal else None
        binding = _after(manifest, event, binding, fields.get("tool_name"), bus.time.now())
        sessions.observe(binding)
    _note_usage(sessions, manifest, event, binding.agent, fields)
    # A worker's session has one task. Other mail may be from senders that it does not accept.
    if binding.subagents or event.name == manifest.hooks.before_tool or request.environment.get("GITBUS_TASK"):
        return None
    words = binder.runner.words if binder and binder.runner and event.moment == "start" else []
    start_is_lost = any(word in manifest.hooks.start_is_lost_with for word in words)
    agent = bus.state.agents[binding.agent]
    text, whole = ("", []) if start_is_lost else handover.take(manifest, event.moment, binding, identity.pid)
    if event.moment != "tool":
        notifier.reconsider(agent.id)
    if manifest.sandbox and not (before and before.is_live and before.directory):
        mailboxes.reconsider()
    return {**_output(event, text, whole), "agent": agent.name} if text else None


@HookWait.handler
def hook_wait(
    request: HookWait, identity: Identity, bus: Bus, sessions: Sessions, syncer: Syncer
) -> WaiterPlace | None:
    manifest = runtimes.load(request.runtime)
    if not (event := _event(identity, manifest, _fields(request.event), request.environment)) or event.subagent:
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


def _fields(event: str) -> Json:
    try:
        fields = json.loads(event.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or not isinstance(fields.get("hook_event_name"), str):
        raise UsageError("bad_event", "Stdin must be one JSON object with hook_event_name and session_id.")
    return fields


def _event(identity: Identity, manifest: Manifest, fields: Json, environment: dict[str, str]) -> Event | None:
    """Read an event, and take what it says of the caller. None for one that does not concern gitbus."""
    name, hooks = fields["hook_event_name"], manifest.hooks
    moment = "tool" if name == hooks.before_tool else hooks.events.get(name)
    if not moment or (moment == "wait" and fields.get("notification_type") not in (None, *hooks.wait_types)):
        return None
    session, cwd = fields.get("session_id") or "", fields.get("cwd")
    if not isinstance(session, str) or len(session) > _LONGEST_SESSION_ID or not session.isprintable():
        raise UsageError("bad_event", f"session_id must be text of up to {_LONGEST_SESSION_ID} characters.")
    identity.caller = identity.caller.replace(
        cwd=os.path.realpath(cwd) if isinstance(cwd, str) and os.path.isdir(cwd) else identity.caller.cwd,
        environment=environment.get("GITBUS_AGENT") or None,
        sessions=protocol.session_variables(environment),
    )
    subagent = str(fields.get(hooks.subagent_field or "") or "")[:_LONGEST_SESSION_ID]
    return Event(name, moment, session, str(fields.get("source") or ""), environment, subagent)


def _is_settled(bus: Bus, known: Binding | None, event: Event) -> bool:
    """Whether what is known of the session will do. A hook runs after every tool call, and cannot scan processes."""
    if event.moment != "tool" or not known:
        return event.moment == "end"
    is_current = any(agent.id == known.agent for agent in bus.local_agents())
    return known.agent == NOBODY or bool(known.is_live and known.directory and is_current)


def _after(manifest: Manifest, event: Event, binding: Binding, tool: object, now: float) -> Binding:
    """What an agent's session is doing once this event has happened."""
    after = binding.after_hook(event.moment, event.source == "compact", _subagents(manifest, binding, event, tool), now)
    if event.moment == "tool" and binding.activity == "waiting" and binding.asker:  # a subagent's question stands
        return replace(after, activity="waiting", asker=binding.asker)
    # Mail may yet continue the turn. A session that seemed idle meanwhile would be woken for that mail too.
    if event.moment == "stop" and binding.activity in ("busy", "waiting") and not binding.for_task:
        return replace(after, activity="busy")
    return after


def _note_usage(sessions: Sessions, manifest: Manifest, event: Event, agent: str, fields: Json) -> None:
    path, tool = fields.get("transcript_path"), fields.get("tool_name")
    if event.moment == "tool" and isinstance(tool, str):
        sessions.meter.tools[agent] = manifest.tool_kind(tool)
    if manifest.transcript and isinstance(path, str) and path.isprintable() and 0 < len(path) <= _LONGEST_PATH:
        task = next(filter(COMMIT_ID.fullmatch, [event.environment.get("GITBUS_TASK", "")]), None)
        session = Session(path, agent, manifest.transcript, task, time.time(), has_worked=event.moment == "stop")
        sessions.meter.note(session, is_start=event.moment == "start")


def _why_no_agent(binding: Binding, namer: Namer) -> str:
    if not binding.worktree:
        return f"{binding.refusal[1]} {_NO_MAIL}"
    cause = namer.problem or "The remote has not answered."
    return f"This session has no name yet, and gets no mail. It will be told its name when it has one. {cause}"


def _notice(event: Event, text: str) -> HookOutput | None:
    """Tell a session something once, at its start."""
    return _output(event, plain.safe(f"gitbus: {text}"), []) if event.moment == "start" else None


def _subagents(manifest: Manifest, binding: Binding, event: Event, tool: object) -> int:
    """Count the subagents that are running, since any tool call may then be theirs.

    A count that is left too high only delays mail until the turn ends.
    """
    if event.moment != "tool":
        return 0
    change = 1 if event.name == manifest.hooks.before_tool else -1
    return max(0, binding.subagents + (change if tool == manifest.hooks.subagent_tool else 0))


def _output(event: Event, text: str, whole: list[MessageView]) -> HookOutput:
    injection = {"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": text}}
    printed: Json = {"decision": "block", "reason": text} if event.moment == "stop" else injection
    return {"print": printed, "read": [message["id"] for message in whole]}


def _fetch_if_nobody_else_does(syncer: Syncer) -> None:
    if not syncer.mode.is_daemon and syncer.remote:
        syncer.try_fetch(BRIEF_FETCH_S)
