"""Real runtimes use gitbus from inside their sandboxes."""

import json
import threading
from pathlib import Path

import pytest

from support.agents import ClaudeCode, Codex, Gemini, Say, Shell
from support.agents.runtimes import merge_json
from support.harness import bodies, eventually

_PROBE = """
import os, socket
home = os.environ["GITBUS_HOME"]
for name, attempt in {
    "socket": lambda: socket.socket(socket.AF_UNIX).connect(home + "/committer.sock"),
    "home": lambda: open(home + "/probe", "w"),
}.items():
    try:
        attempt()
    except OSError as error:
        print(name, "denied:", error.strerror)
"""


@pytest.mark.parametrize("kind", [Codex, ClaudeCode, Gemini])
def test_ordinary_commands_work_inside_the_sandbox(lab, world, kind):
    solo = world.blank("laptop", home=lab.root / "bus")  # not in /tmp, which a sandbox may hide
    solo.run("init", "--machine", "laptop")
    solo.run("join", "bob")
    runtime, bob = kind(lab, solo), solo.client("bob")
    runtime.run("gitbus", "join", "alice", "--runtime", runtime.name)
    (runtime.project / "probe.py").write_text(_PROBE)
    if kind is ClaudeCode:
        sandbox = {"enabled": True, "allowUnsandboxedCommands": False}
        merge_json(runtime.home / ".claude/settings.json", sandbox=sandbox)
    if kind is Gemini:
        security = json.loads((settings := runtime.home / ".gemini/settings.json").read_text())["security"]
        merge_json(settings, security={**security, "toolSandboxing": True})
        merge_json(settings, context={"includeDirectories": [str(Path(__file__).parents[2])]})  # it may be in /tmp
    bob.send("alice", "first for alice")

    def answer_during_the_wait(request):
        assert bodies(bob.inbox()) == ["out of the sandbox"], request.news
        later = threading.Thread(target=lambda: eventually(is_waiting) and bob.send("alice", "second for alice"))
        later.start()
        return Shell("gitbus wait --timeout 25")

    def is_waiting():
        """Gemini CLI's sandbox lets a command reach the socket, so no file shows that."""
        return kind is Gemini or list(runtime.project.glob(".gitbus/alice/.requests/*.taken"))

    # In one command with the probe, so that what held for the probe holds for gitbus.
    # It goes to a file, since Gemini CLI answers such words with a request for more rights.
    first = "python3 probe.py > probed; gitbus send bob 'out of the sandbox'; gitbus inbox"
    runtime.model.script(Shell(first), answer_during_the_wait, Say())
    runtime.headless("go")
    _, probed, waited = runtime.model.requests
    denied = (runtime.project / "probed").read_text()
    assert "home denied: Read-only file system" in denied
    assert "socket denied: Operation not permitted" in denied or kind is Gemini
    assert "| first for alice" in probed.news and "| second for alice" in waited.news
    assert [m.sender for m in bob.inbox()] == ["alice"] and solo.client("alice").inbox() == []
