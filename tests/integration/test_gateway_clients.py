"""Other people's clients use `gitbus serve`: real runtimes, and the MCP conformance suite."""

import json
import re

import pytest

from support.agents import ClaudeCode, Codex, Mcp, Say
from support.agents.runtimes import merge_json
from support.gateway import Gateway
from support.harness import bodies

# The suite cannot send a token. This passes its bytes on, Host and Origin included, and adds that one header.
_ADD_TOKEN = r"""
import asyncio, os, re, socket, sys

async def copy(reader, writer, change=bytes):
    while data := await reader.read(65536):
        writer.write(change(data))
    writer.close()

async def relay(reader, writer):
    header = f"Authorization: Bearer {os.environ['TOKEN']}\r\n".encode()
    answers, requests = await asyncio.open_connection("127.0.0.1", sys.argv[1])
    add = lambda data: re.sub(rb"^[A-Z]+ /\S* HTTP/1.1\r\n", lambda line: line[0] + header, data)
    await asyncio.gather(copy(reader, requests, add), copy(answers, writer), return_exceptions=True)

async def main():
    port = (await asyncio.start_server(relay, "127.0.0.1", 0)).sockets[0].getsockname()[1]
    for scenario in sys.argv[2:]:
        words = ["conformance", "server", "--url", f"http://127.0.0.1:{port}/mcp", "--scenario", scenario]
        assert await (await asyncio.create_subprocess_exec(*words)).wait() == 0, scenario

asyncio.run(main())
"""


@pytest.mark.parametrize("kind", [ClaudeCode, Codex])
def test_a_runtime_that_has_only_a_token(lab, solo, kind):
    """The settings are those of docs/gateway.md."""
    runtime = kind(lab, env={"GITBUS_TOKEN": solo.text("token", "create", "alice")})
    alice, bob = solo.client("alice"), solo.client("bob")

    def answer_and_wait(request):
        assert "to bob: delivered" in request.news, request.news
        [question] = bob.inbox()
        assert (question.sender, question.body) == ("alice", "which port?")
        bob.reply(question.id, "port 8080")
        return Mcp("wait")

    def acknowledge(request):
        assert "from bob: a peer on the bus" in request.news and '"recipients"' not in request.news, request.news
        assert "  | port 8080" in request.news and bodies(alice.inbox()) == ["port 8080"]
        return Mcp("ack", {"ids": json.loads(re.search(r"call ack with ids=(\[.*?\])", request.news)[1])})

    with Gateway(solo, prefix=lab.prefix, env=lab.env) as gateway:
        server = {"url": f"{gateway.url}/mcp"}
        if kind is ClaudeCode:
            server |= {"type": "http", "headers": {"Authorization": "Bearer ${GITBUS_TOKEN}"}}
            merge_json(runtime.project / ".mcp.json", mcpServers={"gitbus": server})
            runtime.approve()
        else:
            server |= {"bearer_token_env_var": "GITBUS_TOKEN", "default_tools_approval_mode": "approve"}
            runtime.set_config(mcp_servers={"gitbus": server | {"required": True, "startup_timeout_sec": 90}})
        ask = Mcp("publish", {"to": "bob", "body": "which port?", "act": "query"})
        runtime.model.script(ask, answer_and_wait, acknowledge, Say())
        runtime.headless("go")
    assert "Marked 1 read" in runtime.model.requests[3].news and alice.inbox() == []


def test_the_conformance_suite(lab, solo):
    scenarios = ("server-initialize", "ping", "tools-list", "dns-rebinding-protection")
    with Gateway(solo, prefix=lab.prefix, env=lab.env) as gateway:
        token = {"TOKEN": gateway.agent("alice").token}
        report = lab.run("python", "-c", _ADD_TOKEN, gateway.port, *scenarios, env=token).stdout
    counts = re.findall(r"Passed: ([1-9]\d*)/(\d+), 0 failed", report)
    assert len(counts) == len(scenarios) and all(passed == total for passed, total in counts), report
