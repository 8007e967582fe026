"""Runs the real `gitbus-hook` as a runtime would."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.harness import GITBUS

HOOK = str(Path(GITBUS).with_name("gitbus-hook"))
# Runs each line of its stdin, a JSON list of words, input and environment, as its own child.
_STAND_IN = """
import json, os, subprocess, sys
for line in sys.stdin:
    words, stdin, env = json.loads(line)
    done = subprocess.run(words, input=stdin, env={**os.environ, **env}, capture_output=True, text=True)
    print(json.dumps([done.returncode, done.stdout, done.stderr]), flush=True)
"""


def context(stdout):
    """The text that a runtime would take from a hook's output."""
    printed = json.loads(stdout or "{}")
    fields = {**printed, **printed.get("hookSpecificOutput", {})}
    return next(
        filter(None, map(fields.get, ("reason", "additionalContext", "message", "permissionDecisionReason"))), ""
    )


class Session:
    """A session whose runtime is this process, which gitbus does not recognise as one."""

    def __init__(self, machine, id, runtime="claude-code", cwd=".", **env):
        self.id, self.runtime, self.cwd = id, runtime, str(Path(cwd).resolve())
        self.programs, self.env = machine.programs, {**machine.env, **env}

    def event(self, name, **fields):
        return json.dumps({"session_id": self.id, "hook_event_name": name, "cwd": self.cwd, **fields})

    def execute(self, words, stdin="", **env):
        environment = {**os.environ, **self.env, **env}
        done = subprocess.run(words, input=stdin, env=environment, cwd=self.cwd, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    def proof(self):
        """What the runtime puts in a hook's environment."""
        return {"CLAUDE_CODE_SESSION_ID": self.id} if self.runtime == "claude-code" else {}

    def fire(self, name, **fields):
        words = [f"{self.programs}/gitbus-hook", self.runtime]
        status, stdout, stderr = self.execute(words, self.event(name, **fields), **self.proof())
        assert (status, stderr) == (0, "")
        return context(stdout)

    def gitbus(self, *words, exit=0, **env):
        """A shell command of the session's model."""
        variable = {"claude-code": "CLAUDE_CODE_SESSION_ID", "codex": "CODEX_THREAD_ID"}.get(self.runtime)
        command = [f"{self.programs}/gitbus", *words]
        status, stdout, stderr = self.execute(command, **({variable: self.id} if variable else {}), **env)
        assert exit in (None, status), stderr
        return stdout + stderr

    def waiter(self, name="Stop"):
        words, pipe = [f"{self.programs}/gitbus-hook", self.runtime, "--wait"], subprocess.PIPE
        environment = {**os.environ, **self.env, **self.proof()}
        child = subprocess.Popen(words, stdin=pipe, stderr=pipe, env=environment, text=True)
        with child.stdin:
            child.stdin.write(self.event(name))
        return child


class ProcessSession(Session):
    """A session in a process of its own, named as the runtime's program is."""

    def __init__(self, machine, id, runtime="claude-code", cwd=".", under=(), arguments=(), program=None, **env):
        super().__init__(machine, id, runtime, cwd, **env)
        self.program = Path(os.environ["HOME"], program or runtime.removesuffix("-code"))
        self.program.write_text(_STAND_IN)
        self.process = subprocess.Popen(
            [*under, sys.executable, str(self.program), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **self.env},
            cwd=self.cwd,
            text=True,
        )

    def proof(self):
        return {}  # its process is enough

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def execute(self, words, stdin="", **env):
        print(json.dumps([words, stdin, env]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def recorder(scratch, name):
    """A program on PATH that notes its arguments. Returns a function that reads them."""
    (scratch / "bin").mkdir(exist_ok=True)
    (scratch / "bin" / name).write_text(f'#!/bin/sh\necho "$@" "[$GITBUS_AGENT$CODEX_HOME]" >>{scratch}/calls\n')
    (scratch / "bin" / name).chmod(0o755)
    (scratch / "calls").touch()
    return lambda: (scratch / "calls").read_text().splitlines()
