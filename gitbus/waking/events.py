"""Reading the event that a runtime gives its hook, in the dialect that its manifest describes."""

import json
import os
from typing import Any

from gitbus.api import protocol
from gitbus.api.errors import UsageError
from gitbus.api.protocol import Json
from gitbus.api.waking import HookCall
from gitbus.sessions.binder import Event
from gitbus.sessions.identity import Identity
from gitbus_registry.runtimes import Manifest

_PROBE = "GitbusProbe"
_LONGEST_SESSION_ID = 200
_LONGEST_PATH = 4096


def is_probe(text: str) -> bool:
    """Whether `doctor` sent this event, which is the same for every runtime."""
    return _PROBE in text and _parsed(text).get("hook_event_name") == _PROBE


def read(identity: Identity, manifest: Manifest, call: HookCall) -> Event | None:
    """Read an event, and take what it says of the caller. None for one that does not concern gitbus."""
    hooks, fields = manifest.hooks, _parsed(call.event)
    facts = {fact: hooks.dialect.read(fields, fact) for fact in hooks.dialect.input}
    event_field, session_field = (hooks.dialect.input[fact][-1] for fact in ("event", "session"))
    if not isinstance(name := facts["event"], str):
        raise UsageError("bad_event", f"Stdin must be one JSON object with {event_field} and {session_field}.")
    moment = hooks.installed.get(name)
    is_other_notice = moment == "wait" and facts["wait_type"] not in (None, *hooks.wait_types)
    is_within_turn = moment == "prompt" and hooks.prompt_field and hooks.prompt_field not in fields
    if not moment or is_other_notice or is_within_turn:
        return None
    if (session := _text(facts["session"], _LONGEST_SESSION_ID)) != (facts["session"] or ""):
        raise UsageError("bad_event", f"{session_field} must be text of up to {_LONGEST_SESSION_ID} characters.")
    cwd = facts["cwd"]
    identity.caller = identity.caller.replace(
        cwd=os.path.realpath(cwd) if isinstance(cwd, str) and os.path.isdir(cwd) else identity.caller.cwd,
        environment=call.environment.get("GITBUS_AGENT") or None,
        sessions=protocol.session_variables(call.environment),
    )
    return Event(
        name,
        moment,
        session,
        source=str(facts["source"] or ""),
        environment=call.environment,
        subagent=str(fields.get(hooks.subagent_field or "") or "")[:_LONGEST_SESSION_ID],
        tool=_text(facts["tool"], _LONGEST_PATH),
        transcript=_text(facts["transcript"], _LONGEST_PATH),
    )


def _parsed(text: str) -> Json:
    try:
        return fields if isinstance(fields := json.loads(text.removeprefix("\ufeff")), dict) else {}
    except (ValueError, RecursionError):
        return {}


def _text(value: Any, longest: int) -> str:
    return value if isinstance(value, str) and value.isprintable() and len(value) <= longest else ""
