"""Whatever reaches a running committer gets a result or a typed error: socket lines, hook events, mailbox files."""

import json
import os
import socket

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faults.fuzzing import AWKWARD, damaged, encoded, examples, flooded, scalars, texts, values
from faults.rounds import some, tally
from gitbus.api.mail import Draft
from gitbus.api.table import OPERATIONS
from gitbus.api.validation import fields_of
from gitbus.home import Home
from gitbus.log.audit import audit
from gitbus.mailbox.letters import Letter
from support.harness import eventually
from support.hooking import HOOK, Session
from support.mailboxes import Mailbox

# Made-up arguments must not become an address to reach, a command to run or a place to write.
LEFT_OUT = {"remote_set", "save_attachments", "bind_launch", "retire", "revoke", "move", "admin", "policy_set"}
KEPT_OUT = {"timeout", "url", "notify_command", "launch_command", "mailbox", "directory", "wake", "tmux", "pane"}
MOST_GROWTH_BYTES = 200 * 1024 * 1024


@pytest.fixture
def ask(solo):
    """Sends one line, on a connection that must last. Afterwards the committer and the bus must be sound."""
    home, committer = Home(solo.home), psutil.Process(solo.pid())
    memory = committer.memory_info().rss
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answers:
        connection.settimeout(60)
        connection.connect(home.socket_path())

        def ask(line):
            connection.sendall(line.replace(b"\n", b" ") + b"\n")
            answer = json.loads(answers.readline())
            assert answer.get("exit") in (None, 2, 3, 6), (answer, line[:2000])
            tally["parsers: requests to a running committer"] += 1
            return answer

        ask(encoded({"protocol": 1, "bus": home.bus_id()}))
        yield ask
    assert committer.memory_info().rss - memory < MOST_GROWTH_BYTES
    assert audit(str(solo.repository), None)["findings"] == []


def request(op, arguments, **caller):
    return encoded({"op": op, "caller": {"name": "alice", **caller}, "args": arguments})


def test_damaged_socket_lines(ask):
    good = request("send", {"messages": [{"to": ["bob"], "body": "hello", "key": "k", "act": "request"}]}, cwd="/")
    found = {ask(line).get("error", {}).get("code") for line in (good, *damaged(good, 500), *flooded(good))}
    assert {None, "bad_request", "unknown_request"} <= found


def test_each_argument_of_each_operation(solo, ask):
    """One argument at a time is awkward and the others are sound, so that the request gets past the first check."""
    task = solo.client("bob").task_submit("alice", "work").id
    solo.client().call("channel_create", name="dev", members=["alice", "bob"])
    sound = {"id": task, "ids": [task], "to": "bob", "name": "dev", "into": "dev", "members": ["bob"], "claim": task}
    sound |= {"state": "stored", "runtime": "codex", "environment": {}, "busy": True}
    sound |= {name: [] for name in ("messages", "entries", "outcomes")}
    odd = [*AWKWARD, *([text] for text in AWKWARD), *({text: text} for text in AWKWARD), [{}], [], 0, 2**61, 1e18]
    lines = []
    for op in sorted(OPERATIONS.keys() - LEFT_OUT):
        wanted = [name for name in fields_of(OPERATIONS[op]) if name not in KEPT_OUT]
        base = {name: sound.get(name, "word") for name in wanted if not hasattr(OPERATIONS[op], name)}
        lines += [request(op, {**base, name: value}) for name in wanted for value in odd]
    for name in fields_of(Draft):
        drafts = ({"to": ["bob"], "body": "x", "key": f"{name} {n}", name: value} for n, value in enumerate(odd))
        lines += [request("send", {"messages": [draft]}) for draft in drafts]
    for name in ("name", "environment", "cwd", "sessions"):
        lines += [request("whoami", {}, **{"name": None, name: value}) for value in odd]
    crashes = []
    for line in some(lines, 2500):
        try:
            ask(line)
        except AssertionError as crash:
            crashes.append(f"{line[:200]}: {str(crash)[:160]}")
    assert not crashes, "\n".join(crashes)


def test_hook_events(solo, ask):
    solo.client("bob").send("alice", "waiting")
    names = st.sampled_from(["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SessionEnd"])
    fields = dict.fromkeys(("source", "tool_name", "agent_id"), values)
    fields |= {"session_id": texts | values, "cwd": st.sampled_from([*AWKWARD, 1, [], os.getcwd()])}

    @examples(150, 2000)
    @given(
        st.fixed_dictionaries({"hook_event_name": names}, optional=fields), st.sampled_from(["claude-code", "droid"])
    )
    def check(event, runtime):
        ask(request("hook", {"runtime": runtime, "event": json.dumps(event), "environment": {"GITBUS_AGENT": "alice"}}))

    check()
    session = Session(solo, "one", GITBUS_AGENT="alice")
    good = session.event("PostToolUse").encode()
    for event in some([*damaged(good, 5), *flooded(good)], 10):
        status, stdout, stderr = session.execute([HOOK, "claude-code"], event.decode(errors="replace"))
        assert status == 0 and isinstance(json.loads(stdout or "{}"), dict)
        assert len(stderr.splitlines()) <= 1 and "bug" not in stderr


@pytest.mark.usefixtures("ask")  # for its checks of the committer and the bus
def test_mailbox_files(solo, scratch):
    solo.client().call("policy_set", key="rate-per-minute", value="0")
    box, letter = Mailbox(solo, "alice", scratch / "mailbox"), {"to": "bob", "body": "hello"}
    files = [*damaged(encoded(letter), 40), *flooded(encoded(letter))]

    @examples(100, 2000)
    @given(st.dictionaries(st.sampled_from(list(fields_of(Letter))), scalars | st.lists(texts, max_size=2), max_size=2))
    def collect(fields):
        files.append(encoded(letter | fields))

    collect()
    for data in files:
        box.drop(data)
    tally["parsers: mailbox files"] += len(files)
    box.drop({"to": "carol", "body": "last"}, "last")
    outbox = box.path / "outbox"
    eventually(lambda: len([*outbox.glob(".sent/*.json"), *outbox.glob(".failed/*.json")]) > len(files), timeout=300)
    reasons = [file.read_text() for file in outbox.glob(".failed/*.reason")]
    assert reasons and [reason for reason in reasons if "bug" in reason] == []
    assert "last" in [message.body for message in solo.client("carol").inbox()]
