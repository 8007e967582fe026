"""`gitbus serve`: its memory while many clients wait, and what it adds to a send."""

import http.client
import json
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psutil

import gitbus
from gitbus.format import bearer

from .rig import GITBUS, Rig, Row, committer_of, median_s, megabytes, ms, peak_bytes
from .writes import BODY

_WAITERS = 200
_ROUNDS = 12
_PATHS = ("/v1", "/mcp")


class _Caller:
    """One connection, kept open, with one token."""

    def __init__(self, address: str, token: str, path: str) -> None:
        self._connection = http.client.HTTPConnection(address)
        self._is_mcp = path == "/mcp"
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._headers["Accept"] = "application/json, text/event-stream"

    def close(self) -> None:
        self._connection.close()

    def start(self, tool: str, **arguments: object) -> None:
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        path, body = ("/mcp", call) if self._is_mcp else (f"/v1/{tool}", arguments)
        self._connection.request("POST", path, json.dumps(body).encode(), self._headers)

    def one_message(self) -> Any:
        """The message in the answer. Any other answer fails the benchmark."""
        answer = json.load(self._connection.getresponse())
        [message] = (answer["result"]["structuredContent"] if self._is_mcp else answer)["messages"]
        return message

    def send(self) -> None:
        self.start("publish", to="bob", body=BODY)
        self.one_message()


def measure_waiting(rig: Rig) -> Iterator[Row]:
    waiters = [f"w{number}" for number in range(_WAITERS)]
    home = rig.machine(["alice", *waiters])
    with gitbus.Client("alice", home) as alice:
        tokens = {name: bearer.encode(os.urandom(bearer.RANDOM_BYTES)) for name in waiters}
        for name, token in tokens.items():
            alice.call("token_create", agent=name, digest=bearer.digest(token))
        for path in _PATHS:
            yield _waiting(home, alice, tokens, path)


def _waiting(home: Path, alice: gitbus.Client, tokens: dict[str, str], path: str) -> Row:
    """Each waiter is an agent of its own. Memory is the peak, up to when all have had a message."""
    committer = committer_of(home)
    with _serving(home) as (process, address), ExitStack() as stack:
        callers = [stack.enter_context(closing(_Caller(address, token, path))) for token in tokens.values()]
        for caller in callers:
            caller.start("wait", timeout=50)
        deadline = time.monotonic() + 40
        while len(process.net_connections("unix")) < _WAITERS:  # each wait has a socket to the committer
            if time.monotonic() > deadline:
                raise RuntimeError("The clients never all waited at once.")
            time.sleep(0.1)
        sent = alice.send(list(tokens), BODY)
        if {caller.one_message()["id"] for caller in callers} != {message.id for message in sent}:
            raise RuntimeError("A waiter got the wrong message.")
        peak, beside = megabytes(peak_bytes(process)), f"its committer: {megabytes(peak_bytes(committer))}"
    for message in sent:
        with gitbus.Client(message.to, home) as recipient:
            recipient.ack(message.id)
    return Row(f"Gateway: {_WAITERS} waits on `{path}`, peak memory", peak, beside, "", "under 150 MB")


def measure_sending(rig: Rig) -> Iterator[Row]:
    """The three ways take turns, so that a change in the machine's load falls on each."""
    home = rig.machine(["alice", "bob"])
    token = rig.run(GITBUS, "token", "create", "alice", home=home)
    with gitbus.Client("alice", home) as alice, _serving(home) as (_, address), ExitStack() as stack:
        callers = [stack.enter_context(closing(_Caller(address, token, path))) for path in _PATHS]
        ways = [partial(alice.send, "bob", BODY), *(caller.send for caller in callers)]
        rounds = [[median_s(send, 40) for send in ways] for _ in range(_ROUNDS)]
    direct, *through = zip(*rounds, strict=True)
    for path, times in zip(_PATHS, through, strict=True):
        ratios = [one / other for one, other in zip(times, direct, strict=True)]
        ratio = f"{statistics.median(ratios):.2f}x the time ({min(ratios):.1f} to {max(ratios):.1f})"
        baseline = f"`Client.send`: {ms(statistics.median(direct))}"
        yield Row(f"Gateway: a send on `{path}`", ms(statistics.median(times)), baseline, ratio, "at most 2x")


@contextmanager
def _serving(home: Path) -> Iterator[tuple[psutil.Process, str]]:
    words, environment = [GITBUS, "serve", "--port", "0", "--json"], {**os.environ, "GITBUS_HOME": str(home)}
    with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield psutil.Process(process.pid), json.loads(process.stdout.readline())["url"].removeprefix("http://")
        finally:
            process.terminate()
