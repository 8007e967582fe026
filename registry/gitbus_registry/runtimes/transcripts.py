"""The formats of runtimes' transcripts. A manifest names one of these, and never supplies its own.

No vendor publishes them. So a parser raises on a response that it does not understand, and never guesses.
"""

import json
import os
import re
import stat
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple

from ..names import MODEL, UNKNOWN_MODEL

Memory = dict[str, Any]  # what a parser keeps of a file between reads
_MOST_TOKENS = 10**10
_FIRST_LINE_BYTES = 1024 * 1024


class Response(NamedTuple):
    id: str  # the same each time that a transcript repeats it
    time: float
    model: str
    input: int  # with those read from and written to the cache
    cached: int
    output: int
    written: int = 0  # to the cache
    written_for_an_hour: int = 0  # which costs more


class Parser:
    """Reads one runtime's transcripts, a line at a time."""

    # A line without any of these is of no interest, and is not parsed.
    markers: ClassVar[tuple[bytes, ...]]

    def read(self, record: dict[str, Any], memory: Memory) -> Response | None:
        """Return the model response that a record reports, if any.

        It also keeps the main conversation's size in memory["context"], and that size's limit in memory["window"] or,
        by name, in memory["model"].
        """
        raise NotImplementedError

    def subagents(self, path: Path, memory: Memory) -> Iterator[Path]:
        """Yield the transcripts of a session's subagents."""
        raise NotImplementedError


class ClaudeCode(Parser):
    markers = (b'"assistant"',)

    def read(self, record: dict[str, Any], memory: Memory) -> Response | None:
        if record.get("type") != "assistant":
            return None
        if (message := record["message"]).get("model") == "<synthetic>":  # the runtime's own words, such as an error
            return Response("", _time(record), UNKNOWN_MODEL, 0, 0, 0)
        usage = message["usage"]
        cached, written = (_count(usage.get(f"cache_{kind}_input_tokens") or 0) for kind in ("read", "creation"))
        response = Response(
            f"{message['id']} {record.get('requestId')}",
            _time(record),
            _model(message["model"]),
            _count(usage["input_tokens"]) + cached + written,
            cached,
            _count(usage["output_tokens"]),
            written,
            _count((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0),
        )
        if not record.get("isSidechain"):
            memory.update(context=response.input, model=response.model)
        return response

    def subagents(self, path: Path, memory: Memory) -> Iterator[Path]:
        return (path.with_suffix("") / "subagents").rglob("agent-*.jsonl")


class Codex(Parser):
    markers = (b'"token_usage_record"', b'"token_count"', b'"turn_context"', b'"session_meta"')
    _FIRST_WITH_RECORDS = (0, 153)

    def __init__(self) -> None:
        self._roots: dict[Path, object] = {}  # the session that each rollout belongs to

    def read(self, record: dict[str, Any], memory: Memory) -> Response | None:
        kind, payload = record.get("type"), record.get("payload") or {}
        if kind == "session_meta" and "session" not in memory:  # a fork repeats its parent's
            version = tuple(map(int, re.findall("[0-9]{1,9}", payload["cli_version"])[:2]))
            memory.update(session=str(payload["id"])[:100], is_old=version < self._FIRST_WITH_RECORDS)
        elif kind == "turn_context":
            memory["model"] = _model(payload["model"])
        elif kind == "token_usage_record":
            memory["is_old"] = False  # an old session may be resumed by a newer version
            return self._response(
                record, payload["response_id"], payload.get("model") or memory["model"], payload["usage"]
            )
        elif kind == "event_msg" and payload.get("type") == "token_count" and (counts := payload["info"]):
            last, window = counts["last_token_usage"], counts.get("model_context_window")
            memory.update(context=_count(last["total_tokens"]), window=window and _count(window))
            if memory["is_old"]:  # it has only running totals, which name a response as well as an id would
                running = json.dumps(counts["total_token_usage"], sort_keys=True)
                return self._response(record, f"{running} {last['total_tokens']}", memory["model"], last)
        return None

    def subagents(self, path: Path, memory: Memory) -> Iterator[Path]:
        """Yield the later rollouts that name this session. Each lies in the folder YYYY/MM/DD of the day it began."""
        if "session" not in memory or len(path.parents) < 4:
            return
        days = {path.parent, *sorted(path.parents[3].glob(f"{datetime.now():%Y/%m}/*"))[-2:]}
        for other in (other for day in days for other in day.glob("rollout-*.jsonl") if other.name > path.name):
            if self._roots.get(other) is None:
                self._roots[other] = self._root_of(other)
            if self._roots[other] == memory["session"]:
                yield other

    def _root_of(self, path: Path) -> object:
        try:
            with open_transcript(os.fspath(path)) as file:
                meta = json.loads(file.readline(_FIRST_LINE_BYTES))["payload"]
            return meta.get("session_id") or meta.get("parent_thread_id") or meta["id"]
        except (OSError, ValueError, LookupError, TypeError, AttributeError):  # it may be only half written
            return None

    def _response(self, record: dict[str, Any], id: str, model: str, usage: dict[str, Any]) -> Response:
        cached, written = (_count(usage.get(name) or 0) for name in ("cached_input_tokens", "cache_write_input_tokens"))
        tokens = _count(usage["input_tokens"]), cached, _count(usage["output_tokens"]), written
        return Response(str(id), _time(record), _model(model), *tokens)


class Gemini(Parser):
    markers = (b'"tokens"', b'"sessionId"')

    def read(self, record: dict[str, Any], memory: Memory) -> Response | None:
        if isinstance(session := record.get("sessionId"), str) and re.fullmatch(r"[\w-]{1,100}", session):
            memory["session"] = session
        if record.get("type") != "gemini" or not (tokens := record.get("tokens")):
            return None
        tool, cached, thoughts = (_count(tokens.get(name) or 0) for name in ("tool", "cached", "thoughts"))
        counts = _count(tokens["input"]) + tool, cached, _count(tokens["output"]) + thoughts
        memory.update(context=tokens["input"], model=_model(record["model"]))
        return Response(str(record["id"]), _time(record), memory["model"], *counts)

    def subagents(self, path: Path, memory: Memory) -> Iterator[Path]:
        return (path.parent / memory["session"]).rglob("*.jsonl") if "session" in memory else iter(())


PARSERS: dict[str, type[Parser]] = {"claude-code": ClaudeCode, "codex": Codex, "gemini": Gemini}


def open_transcript(path: str) -> BinaryIO:
    """Open a path that a hook has named, provided that it is a plain .jsonl file. Raises OSError."""
    if not (os.path.isabs(path) and path.endswith(".jsonl") and stat.S_ISREG(os.lstat(path).st_mode)):
        raise OSError(0, "it is not a plain .jsonl file")
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value < _MOST_TOKENS:
        raise ValueError("not a count of tokens")
    return value


def _model(name: str) -> str:
    """Return a model's name, or UNKNOWN_MODEL if it does not look like one. The name is published on the bus."""
    return name if MODEL.fullmatch(name) else UNKNOWN_MODEL


def _time(record: dict[str, Any]) -> float:
    return datetime.fromisoformat(record["timestamp"]).timestamp()
