"""How a runtime and its hooks talk: the names of an event's fields, and what a hook prints to hand over text."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..documents import Fields

# What most runtimes use. A manifest gives only what differs.
_INPUT = {
    "event": "hook_event_name",
    "session": "session_id",
    "cwd": "cwd",
    "source": "source",
    "tool": "tool_name",
    "transcript": "transcript_path",
    "wait_type": "notification_type",
}
_CONTEXT = {"hookSpecificOutput": {"hookEventName": "$event", "additionalContext": "$text"}}
_OUTPUT = {"start": _CONTEXT, "prompt": _CONTEXT, "tool": _CONTEXT, "stop": {"decision": "block", "reason": "$text"}}


@dataclass(frozen=True)
class Dialect:
    input: Mapping[str, tuple[str, ...]]  # for each fact, the fields that may hold it, the best first
    output: Mapping[str, Any]  # for each moment, a JSON value in which "$text" and "$event" are replaced
    dropped: tuple[str, ...] = ()  # the events whose output never reaches the model

    def read(self, event: Mapping[str, Any], fact: str) -> Any:
        """Return a fact such as `session` from an event, or None."""
        return next(filter(None, (_at(event, field.split(".")) for field in self.input[fact])), None)

    def printed(self, moment: str, event: str, text: str) -> Any:
        """Return what a hook prints to give the model this text: an object, or else plain text."""
        return filled(self.output[moment], {"$text": text, "$event": event})


USUAL = Dialect({fact: (field,) for fact, field in _INPUT.items()}, _OUTPUT)


def parse(hooks: Fields, events: Mapping[str, str]) -> Dialect:
    """Take the dialect out of a manifest's `hooks` section."""
    given = hooks.section("input")
    input = {fact: tuple((given.optional(fact, str.split) or usual).split()) for fact, usual in _INPUT.items()}
    for unknown in given.rest:
        raise given.error(unknown, f"one of {', '.join(_INPUT)}")
    given = hooks.section("output")
    output = {moment: _shape(given, moment) if moment in given.rest else usual for moment, usual in _OUTPUT.items()}
    for unknown in given.rest:
        raise given.error(unknown, f"one of {', '.join(_OUTPUT)}")
    return Dialect(input, output, hooks.texts("dropped", events.__contains__, "events that 'events' has"))


def _shape(fields: Fields, moment: str) -> Any:
    """Parse what a hook prints at one moment. It must contain $text, or mail would be marked read and never shown."""
    what = """$text, or a JSON object in quotes with that as a value, such as '{"context": "$text"}'"""
    if (text := fields.text(moment, what=what)) == "$text":
        return text
    try:
        if isinstance(shape := json.loads(text), dict) and filled(shape, {"$text": ""}) != shape:
            return shape
    except (ValueError, RecursionError):
        pass
    raise fields.error(moment, what)


def _at(value: Any, names: list[str]) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def filled(shape: Any, values: Mapping[str, str]) -> Any:
    """Return a copy of a JSON document in which each string that `values` has is replaced."""
    if isinstance(shape, dict):
        return {name: filled(inner, values) for name, inner in shape.items()}
    if isinstance(shape, list):
        return [filled(inner, values) for inner in shape]
    return values.get(shape, shape) if isinstance(shape, str) else shape
