"""What a runtime's hook hands to its model. Nothing here marks mail read: the hook does, once it has printed it."""

import json
import os
import time
from dataclasses import replace
from itertools import takewhile

from gitbus import envelope, plain, protocol
from gitbus.errors import Refused, UsageError
from gitbus.log import queries, views
from gitbus.protocol import Json
from gitbus.store.sessions import Activity, Binding
from gitbus.version import __version__
from gitbus_registry import runtimes
from gitbus_registry.entries import Agent
from gitbus_registry.runtimes import Manifest

from ..binding import Binder, Event, fifo_of, note_activity
from ..calls import BRIEF_FETCH_S, Call, operation

PROBE = "GitbusProbe"
_ACTIVITY: dict[str, Activity] = {"start": "idle", "prompt": "busy", "tool": "busy", "stop": "idle", "end": "ended"}
_MOST_MESSAGES = 100  # no more can fit
_MOST_OPEN_REQUESTS = 5
_LONGEST_SESSION_ID = 200
# A prompt given on the command line follows the start of its session at once.
_PROMPT_FOLLOWS_S = 1.5


@operation()
def hook(call: Call, runtime: str, event: str, environment: dict[str, str]) -> Json | None:
    """What to print, and which messages that holds whole. None if there is nothing to say."""
    manifest, fields = runtimes.load(runtime), _fields(event)
    if fields["hook_event_name"] == PROBE:
        return {"print": {"gitbus": __version__, "bus": call.bus.id}, "read": []}
    if not (happened := _event(call, manifest, fields, environment)):
        return None
    if happened.moment not in ("tool", "end"):
        _fetch_if_nobody_else_does(call)
    with call.bus.sessions.lock:
        before = call.bus.sessions.bindings.get(happened.session)
        try:
            binding, start_is_lost = _binding(call, manifest, happened, before)
        except Refused as unclear:
            advice = "This session gets no mail. If your user says which agent you are, run: gitbus bind NAME"
            notice = plain.safe(f"gitbus: {unclear.message} {advice}")
            return _answer(happened, notice, []) if happened.moment == "start" else None
        if not binding:
            return None
        agent = call.bus.state.agents[binding.agent]
        binding = _after(binding, happened)
        note_activity(call.bus, binding)
    text, whole = ("", []) if start_is_lost else _hand_over(call, manifest, happened, agent, binding)
    if happened.moment != "tool":
        note_activity(call.bus, binding)
        call.committer.notifier.reconsider(agent)
    return _answer(happened, text, whole) | {"agent": agent.name} if text else None


@operation()
def hook_wait(call: Call, runtime: str, event: str, environment: dict[str, str], first: bool = True) -> Json | None:
    """Where a waiter should listen, or None if it should not. `line` is a reason to wake at once."""
    manifest, sessions = runtimes.load(runtime), call.bus.sessions
    if not (happened := _event(call, manifest, _fields(event), environment)):
        return None
    with sessions.lock:
        try:
            binding = Binder(call.bus, call.identity, manifest, happened).binding()
        except Refused:
            return None
        if not binding or not binding.adapter or not (binding.session or binding.process):
            return None
        if first:
            note_activity(call.bus, binding)
        agent, fifo, line = call.bus.state.agents[binding.agent], fifo_of(call.bus, binding), None
        if not (live := [b for b in sessions.live(agent.id) if fifo_of(call.bus, b) == fifo]) and not binding.process:
            return None
        # Mail handed over at the start is marked read, and must not wait for a prompt that may never come.
        for started in (b for b in live if b.unseen and time.time() - b.active_at > _PROMPT_FOLLOWS_S):
            sessions.put(replace(started, unseen=False))
            if not call.committer.notifier.budget.wait_s(agent):
                call.committer.notifier.budget.spend(agent)
                line = f"gitbus: mail for {agent.name} was shown at the start of this session. See to it."
    _fetch_if_nobody_else_does(call)
    return {"fifo": fifo, "pid": binding.process and binding.process.pid, "line": line}


def _fields(event: str) -> Json:
    try:
        fields = json.loads(event.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or not isinstance(fields.get("hook_event_name"), str):
        raise UsageError("bad_event", "Stdin must be one JSON object with hook_event_name and session_id.")
    return fields


def _event(call: Call, manifest: Manifest, fields: Json, environment: dict[str, str]) -> Event | None:
    """None for an event that is not ours, or is a subagent's: that has its parent's session id, but not its mail."""
    moment = manifest.hooks.events.get(fields["hook_event_name"])
    if not moment or fields.get(manifest.hooks.subagent_field or ""):
        return None
    session, cwd = fields.get("session_id") or "", fields.get("cwd")
    if not isinstance(session, str) or len(session) > _LONGEST_SESSION_ID or not session.isprintable():
        raise UsageError("bad_event", f"session_id must be text of up to {_LONGEST_SESSION_ID} characters.")
    call.caller.cwd = os.path.realpath(cwd) if isinstance(cwd, str) and os.path.isdir(cwd) else call.caller.cwd
    call.caller.environment = environment.get("GITBUS_AGENT") or None
    call.caller.sessions = protocol.session_variables(environment)
    return Event(fields["hook_event_name"], moment, session, str(fields.get("source")), environment)


def _binding(call: Call, manifest: Manifest, event: Event, known: Binding | None) -> tuple[Binding | None, bool]:
    """The session's binding, and whether this runtime will drop whatever the hook prints now."""
    agent = known and call.bus.state.agents.get(known.agent)
    settled = known and known.is_live and known.directory and agent and agent in call.bus.local_agents()
    if (event.moment == "tool" and settled) or event.moment == "end":
        return known if agent else None, False
    binder = Binder(call.bus, call.identity, manifest, event)
    words = binder.runner.words if binder.runner and event.moment == "start" else []
    return binder.binding(), any(word in manifest.hooks.start_is_lost_with for word in words)


def _after(binding: Binding, event: Event) -> Binding:
    compacting = event.source == "compact"  # which can happen in the middle of a turn
    return replace(
        binding,
        activity=binding.activity if compacting and binding.is_live else _ACTIVITY[event.moment],
        introduced=binding.introduced and event.moment != "start",
        announced=[] if event.moment == "start" else binding.announced,
        unseen=binding.unseen and event.moment == "start",
        continuations=binding.continuations if event.moment in ("stop", "prompt") else 0,
    )


def _hand_over(call: Call, manifest: Manifest, event: Event, agent: Agent, binding: Binding) -> tuple[str, list[Json]]:
    """The text, and the messages that it holds whole. Updates `binding`."""
    bus, budget, moment = call.bus, call.committer.notifier.budget, event.moment
    stopping = moment == "stop"
    continuations, binding.continuations = binding.continuations, 0 if stopping else binding.continuations
    if moment == "end" or (stopping and continuations >= manifest.hooks.most_continuations):
        return "", []
    with call.committer.notifier.offers.lock:
        messages = _deliverable(call, agent, binding, urgent_only=moment == "tool")
        if (not messages and moment in ("tool", "stop")) or (stopping and not budget.allows(agent)):
            return "", []
        owes_introduction = moment == "start" or (not binding.introduced and moment == "prompt" and messages)
        introduction = _introduction(call, agent, {m["id"] for m in messages}) if owes_introduction else ""
        identity = f"--as {agent.name}"
        packed = envelope.pack(
            messages,
            queries.unread_count(bus, agent) - len(call.committer.notifier.offers.elsewhere(agent.id)),
            manifest.hooks.most_bytes - len(introduction.encode()),
            reply_hint=lambda message: envelope.how_to_reply(message, identity),
            cut_hint=lambda message: envelope.how_to_read(message, identity),
            more_hint=f"Run: gitbus inbox {identity}",
        )
        call.committer.notifier.offers.add(agent.id, [message["id"] for message in packed.whole], call.identity.pid)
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


def _answer(event: Event, text: str, whole: list[Json]) -> Json:
    injection = {"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": text}}
    printed = {"decision": "block", "reason": text} if event.moment == "stop" else injection
    return {"print": printed, "read": [message["id"] for message in whole]}


def _fetch_if_nobody_else_does(call: Call) -> None:
    if not call.committer.in_background and call.committer.syncer.remote:
        call.committer.syncer.try_fetch(BRIEF_FETCH_S)
