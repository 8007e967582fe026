"""The fields of a runtime's manifest, and their parser. docs/manifests.md lists them.

The larger sections have modules of their own: `install`, `switches`, `package` and, for hooks, `dialect`.
"""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..documents import Fields
from ..names import is_name
from . import transcripts
from .dialect import USUAL, Dialect
from .dialect import parse as parse_dialect
from .install import InstallTraits
from .install import parse as parse_install
from .switches import Switches
from .switches import parse as parse_switches

MOMENTS = ("start", "prompt", "tool", "wait", "stop", "end")
# Clients pass on every variable of this form, so that they need not load a manifest.
SESSION_SUFFIXES = ("SESSION_ID", "THREAD_ID", "CONVERSATION_ID")

TRANSCRIPT_PARSERS = tuple(transcripts.PARSERS)
# One vocabulary for what agents do. A tool that no manifest lists is "other".
TOOL_KINDS = ("read", "search", "edit", "shell", "web", "delegate", "plan", "ask", "mail")
OUTPUT_FORMATS = ("text", "result-json")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PROGRAM = re.compile(r"/.+|[\w.+-]+")
_FEWEST_BYTES = 2000


@dataclass(frozen=True)
class SessionTraits:
    """How to tell which of the runtime's sessions a process or a call belongs to."""

    variables: tuple[str, ...]
    pid_variable: str | None
    mcp_field: str | None
    shared_process: str | None
    daemon_process: str | None
    private_arguments: tuple[str, ...]


@dataclass(frozen=True)
class HookTraits:
    """Which events the runtime runs hooks for, and the limits on what a hook can hand over."""

    events: Mapping[str, str]  # the runtime's name for an event, to one of MOMENTS
    most_bytes: int
    most_continuations: int
    subagent_field: str | None
    # Where no field marks a subagent's events: the tool that runs one, and the event that precedes a tool.
    subagent_tool: str | None
    before_tool: str | None
    start_is_lost_with: tuple[str, ...]
    # Where one event serves several purposes: the types that mean a wait for the person.
    wait_types: tuple[str, ...] = ()
    session_variable: str | None = None  # holds the session's id in its hooks, which shows that it ran them
    also_run_by: tuple[str, ...] = ()  # other programs that run the hooks in its settings
    dialect: Dialect = USUAL
    # Where nothing marks a subagent's events, and it may outlast a tool call: the events at its start and its end.
    subagent_events: tuple[str, ...] = ()
    prompt_field: str | None = None  # where the prompt's event also fires within a turn: what only a real prompt has
    cap_spans_tools: bool = False  # a tool call does not start its count of continued turns again
    stops_once: bool = False  # it runs no hook at the end of a turn that a hook has continued
    start_is_lost_after: tuple[str, ...] = ()  # the sources of a start at which it drops what the hook prints

    @property
    def installed(self) -> dict[str, str]:
        """Every event that needs a hook, with its moment. Those that only count subagents are like a tool's."""
        return {**self.events, **dict.fromkeys(filter(None, (self.before_tool, *self.subagent_events)), "tool")}

    def can_deliver(self, event: str) -> bool:
        return event in self.events and event != self.before_tool and event not in self.dialect.dropped

    def delivers_at(self, moment: str) -> bool:
        return any(self.can_deliver(event) for event, its_moment in self.events.items() if its_moment == moment)


@dataclass(frozen=True)
class WakeTraits:
    """How to wake one of the runtime's idle sessions."""

    adapter: str | None
    variables: tuple[str, ...]
    attended_variable: str | None
    empty_prompt: str | None
    command: tuple[str, ...] = ()  # for the `program` adapter
    socket_variable: str | None = None  # these two are for the `socket` adapter
    lines: tuple[str, ...] = ()

    def adapter_for(self, environment: Mapping[str, str]) -> str | None:
        """Its own way to wake a session with this environment. A session that opened no socket has none."""
        return None if self.socket_variable and not environment.get(self.socket_variable) else self.adapter


@dataclass(frozen=True)
class OutputTraits:
    """How to read what the headless command prints."""

    format: str  # one of OUTPUT_FORMATS
    denied: str | None  # a regular expression for a line of stderr that reports a denied permission


@dataclass(frozen=True)
class Manifest:
    name: str
    source: str
    title: str
    binaries: tuple[str, ...]
    session: SessionTraits
    hooks: HookTraits
    wake: WakeTraits
    install: InstallTraits
    sandbox: bool
    acp: tuple[str, ...]
    acp_expands_paths: bool  # it replaces @path in a prompt with that file, as every headless command does
    acp_mode: str | None  # the session mode that a worker selects, if it is offered
    headless: tuple[str, ...]  # reads its prompt from stdin
    headless_output: OutputTraits
    transcript: str | None  # one of TRANSCRIPT_PARSERS
    tools: Mapping[str, str]  # the kind of each of its tools, by name
    document: Mapping[str, Any]  # all of it, unknown keys included
    switches: Switches = field(default_factory=Switches)

    def tool_kind(self, name: str) -> str:
        return self.tools.get(name) or ("mail" if "gitbus" in name else "other")

    def program(self, path: str | None = None) -> str | None:
        """Return the path of the first of its binaries that is installed, or None."""
        return next(filter(None, (shutil.which(binary, path=path) for binary in self.binaries)), None)


def parse(name: str, fields: Fields, document: dict[str, Any]) -> Manifest:
    if not (binaries := fields.texts("binaries", _PROGRAM.fullmatch, "program names or absolute paths")):
        raise fields.error("binaries", "a list with at least one program")
    return Manifest(
        name=name,
        source=fields.source,
        title=fields.optional("title") or name,
        binaries=binaries,
        session=_session(fields.section("session")),
        hooks=_hooks(fields.section("hooks")),
        wake=_wake(fields.section("wake")),
        install=parse_install(fields.section("install")),
        sandbox=fields.flag("sandbox"),
        acp=_command(fields, "acp"),
        acp_expands_paths=fields.flag("acp_expands_paths"),
        acp_mode=fields.optional("acp_mode"),
        headless=_command(fields, "headless"),
        headless_output=_output(fields.section("headless_output")),
        transcript=fields.optional("transcript", TRANSCRIPT_PARSERS.__contains__, " or ".join(TRANSCRIPT_PARSERS)),
        tools=_tools(fields.section("tools")),
        document=document,
        switches=parse_switches(fields.section("switches")),
    )


def _tools(fields: Fields) -> dict[str, str]:
    kinds = {name: kind for kind in TOOL_KINDS for name in fields.texts(kind)}
    for unknown in fields.rest:
        raise fields.error(unknown, f"one of {', '.join(TOOL_KINDS)}")
    return kinds


def _output(fields: Fields) -> OutputTraits:
    format = fields.optional("format", OUTPUT_FORMATS.__contains__, " or ".join(OUTPUT_FORMATS))
    return OutputTraits(format or "text", fields.optional("denied", _is_pattern, "a regular expression"))


def _is_pattern(text: str) -> bool:
    try:
        return bool(text and re.compile(text))
    except (re.error, RecursionError, OverflowError):
        return False


def _session(fields: Fields) -> SessionTraits:
    what = f"variables that end in {' or '.join(SESSION_SUFFIXES)}"
    variables = fields.texts("variables", lambda variable: variable.endswith(SESSION_SUFFIXES), what)
    return SessionTraits(
        variables,
        fields.optional("pid_variable", _VARIABLE.fullmatch, "a variable name"),
        fields.optional("mcp_field"),
        fields.optional("shared_process"),
        fields.optional("daemon_process"),
        fields.texts("private_arguments", what="words"),
    )


def _hooks(fields: Fields) -> HookTraits:
    events = fields.section("events")
    moments = {event: events.text(event, MOMENTS.__contains__, " or ".join(MOMENTS)) for event in list(events.rest)}
    if (most_bytes := fields.number("most_bytes", 9000)) < _FEWEST_BYTES:
        raise fields.error("most_bytes", f"at least {_FEWEST_BYTES}")
    if len(subagent_events := fields.texts("subagent_events")) not in (0, 2):
        raise fields.error("subagent_events", "two events: that at a subagent's start, and that at its end")
    return HookTraits(
        moments,
        most_bytes,
        fields.number("most_continuations", 20),
        fields.optional("subagent_field"),
        subagent_tool := fields.optional("subagent_tool"),
        fields.text("before_tool", what="an event, since subagent_tool is given") if subagent_tool else None,
        fields.texts("start_is_lost_with"),
        fields.texts("wait_types"),
        fields.optional("session_variable", _VARIABLE.fullmatch, "a variable name"),
        fields.texts("also_run_by", _PROGRAM.fullmatch, "program names"),
        parse_dialect(fields, moments),
        subagent_events,
        fields.optional("prompt_field"),
        fields.flag("cap_spans_tools"),
        fields.flag("stops_once"),
        fields.texts("start_is_lost_after"),
    )


def _wake(fields: Fields) -> WakeTraits:
    socket_variable = fields.optional("socket_variable", _VARIABLE.fullmatch, "a variable name")
    variables = fields.texts("variables", _VARIABLE.fullmatch, "variable names")
    return WakeTraits(
        fields.optional("adapter", is_name, "the name of a wake adapter"),
        (*variables, socket_variable) if socket_variable else variables,
        fields.optional("attended_variable", _VARIABLE.fullmatch, "a variable name"),
        fields.optional("empty_prompt"),
        fields.texts("command", what="words"),
        socket_variable,
        fields.texts("lines", str.isprintable, "single lines"),
    )


def _command(fields: Fields, name: str) -> tuple[str, ...]:
    words = fields.texts(name, what="words")
    if words and not _PROGRAM.fullmatch(words[0]):
        raise fields.error(name, "a list of words that starts with a program's name or absolute path")
    return words
