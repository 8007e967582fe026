"""The hook that runs after every tool call."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .rig import GITBUS, Rig, Row, ms, timed


def measure(rig: Rig) -> Iterator[Row]:
    environment = {**os.environ, "GITBUS_HOME": str(rig.machine(["bob"])), "GITBUS_AGENT": "bob"}
    event = json.dumps({"session_id": "s", "hook_event_name": "PostToolUse", "tool_response": "x" * 2000}).encode()

    def run(*words: object) -> None:
        done = subprocess.run(list(map(str, words)), input=event, env=environment, cwd=rig.root, capture_output=True)
        if done.returncode or done.stdout or done.stderr:
            raise RuntimeError(f"{words}: {done}")

    hook = Path(GITBUS).with_name("gitbus-hook")
    rounds = [
        (timed(lambda: run(hook, "claude-code")), timed(lambda: run(sys.executable, "-c", "pass"))) for _ in range(100)
    ]
    hook_s, bare_s = map(statistics.median, zip(*rounds, strict=True))
    baseline = f"`python -c pass`: {ms(bare_s)}"
    yield Row("`gitbus-hook`, empty inbox", ms(hook_s), baseline, f"{hook_s / bare_s:.2f}x the time", "at most 2x")
