"""Reading what a headless run has printed: its answer, the permissions that it was denied, and what it used."""

import json
import re
from contextlib import suppress
from typing import Any

from gitbus.api.usage import RunUsage

from .job import Job, brief


def read_output(job: Job, stdout: bytes, stderr: bytes) -> None:
    job.answer, traits = stdout.decode(errors="replace"), job.program.manifest.headless_output
    if traits.format == "result-json":
        # A user's own `headless` command may print plain text.
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            _read_result(job, json.loads(stdout))
    for found in re.finditer(traits.denied, stderr.decode(errors="replace"), re.MULTILINE) if traits.denied else ():
        job.deny("headless", brief(next(filter(None, found.groups()), found[0])))


def _read_result(job: Job, printed: object) -> None:
    """Read one object with `result` and `permission_denials`, or the last of a list of events."""
    result = printed[-1] if isinstance(printed, list) and printed else printed
    if isinstance(result, dict) and result["type"] == "result":
        job.answer = str(result.get("result") or "")
        for denial in result.get("permission_denials") or ():
            given = denial["tool_input"]
            job.deny(denial["tool_name"], brief(str(given.get("command") or given.get("file_path") or given)))
        job.used = [_usage(model, counts) for model, counts in (result.get("modelUsage") or {}).items()]


def _usage(model: str, counts: dict[str, Any]) -> RunUsage:
    cached = counts["cacheReadInputTokens"]
    given = counts["inputTokens"] + counts["cacheCreationInputTokens"] + cached
    cost = counts.get("costUSD") if counts.get("costBasis", "list") == "list" else None
    return RunUsage(model=model, input=given, cached=cached, output=counts["outputTokens"], cost_usd=cost)
