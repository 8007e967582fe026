"""Stands in for `claude`, `codex` and `gemini`, under those names. tests/integration/runtimes has the real ones.

A session runs the hooks that `gitbus setup` installed, and answers mail with the command that its envelope gives.
Under a worker, it adds a file and says so.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import uuid
from pathlib import Path

ANSWER = "Yes. It sends an idempotency key, so a retry changes nothing."
SETTINGS = {"claude": ".claude/settings.json", "codex": ".codex/hooks.json"}
SESSION_VARIABLE = {"claude": "CLAUDE_CODE_SESSION_ID", "codex": "CODEX_THREAD_ID"}


def session(program):
    os.environ[SESSION_VARIABLE[program]] = session_id = f"{uuid.uuid4()}-{os.getpid()}"
    hooks = json.loads((Path.home() / SETTINGS[program]).read_text())["hooks"]

    def fire(name):
        event = json.dumps({"session_id": session_id, "hook_event_name": name, "cwd": os.getcwd()})
        command = next(hook["command"] for group in hooks[name] for hook in group["hooks"] if "async" not in str(hook))
        return subprocess.run(command, shell=True, input=event, stdout=subprocess.PIPE, text=True, check=True).stdout

    def turn():
        for reply in re.findall(r"Answer: (gitbus reply [^]]*)\]", fire("UserPromptSubmit")):
            subprocess.run([ANSWER if word == "TEXT" else word for word in shlex.split(reply)], check=True)
        fire("Stop")

    signal.pthread_sigmask(signal.SIG_BLOCK, awaited := {signal.SIGUSR1, signal.SIGINT})
    fire("SessionStart")
    turn()
    print("ready", flush=True)
    while signal.sigwait(awaited) == signal.SIGUSR1:
        turn()
    fire("SessionEnd")


def task():
    import asyncio

    from support import scripted_runtime

    Path(os.environ["GITBUS_TASK"]).write_text("work\n")
    scripted_runtime.order = lambda prompt: ("", "", "Done, with tests.")
    asyncio.run(scripted_runtime.serve())


def main():
    if sys.argv[1:] == ["--version"]:
        print("1.0.0")
    elif sys.argv[1:3] == ["queue", "--thread"]:
        os.kill(int(sys.argv[3].rpartition("-")[2]), signal.SIGUSR1)
    elif "GITBUS_TASK" in os.environ:
        task()
    else:
        session(Path(sys.argv[0]).name)
