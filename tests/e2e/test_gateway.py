"""`gitbus serve` as agents use it: over /v1 and /mcp, with lost responses, restarts and tokens that end."""

import json
import re
import select
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from gitbus.errors import Refused
from support.gateway import Gateway, Holder, answer_on
from support.harness import bodies, eventually
from support.hooking import Session
from support.network import NO_DAEMON, Clocks


def lose(connection):
    """Let the gateway write its whole response, and read none of it."""
    with connection:
        assert select.select([connection], [], [], 90)[0]


def open_waits(holder):
    """A wait on each path. Requests are taken in order, so these are open once a later one has been answered."""
    waits = [holder.start("wait", timeout=50), holder.start_mcp("wait", timeout=50)]
    holder.mcp("whoami")
    assert not select.select(waits, [], [], 0)[0]
    return waits


def test_mail_and_tasks_cross_machines_and_survive_lost_responses(pair):
    laptop, mini = pair
    bob = mini.client("bob")
    with Gateway(laptop) as gateway:
        alice = gateway.agent("alice")
        lose(alice.start("publish", to="bob", body="which port? é", act="query", key="k1"))
        [sent] = alice.call("publish", to="bob", body="which port? é", act="query", key="k1")["messages"]
        assert [(m.id, m.sender, m.body) for m in bob.wait(90)] == [(sent["id"], "alice", "which port? é")]
        waits = open_waits(alice)
        answer = bob.reply(sent["id"], "8080")
        for connection in waits:
            lose(connection)
        lose(alice.start_mcp("read_message", id=answer.id))
        assert bodies(alice.call("read_inbox")["messages"]) == ["8080"]
        text = alice.mcp("wait")["content"][0]["text"]
        assert "| 8080" in text
        ids = json.loads(re.search(r"call ack with ids=(.*)", text)[1])
        assert alice.mcp("ack", ids=ids)["structuredContent"] == alice.call("ack", ids=ids) == {"ids": [answer.id]}
        assert alice.call("wait", timeout=0.1) == {"messages": [], "remaining": 0}

        first, second = (bob.task_submit("alice", text).id for text in ("first", "second"))
        mini.client().sync(), laptop.client().sync()
        lose(alice.start("claim_task", key="c1"))
        assert alice.call("claim_task", key="c1")["id"] == first
        assert alice.call("task_status", id=second)["state"] == "open"
        waits = open_waits_after_reading(alice)
    assert [answer_on(wait).refusal for wait in waits] == 2 * [(503, "stopping")]

    with Gateway(laptop) as alice.gateway:
        before = alice.call("task_status", id=first)
        renewed = alice.call("claim_task", id=first, ttl=5000)
        assert renewed["claim"] == before["claim"] and renewed["expires_at"] > before["expires_at"]
        alice.call("finish_task", id=first, body="did it")
        assert bob.task_wait_for(first, 90)[0].result == "did it"
        waits = open_waits(alice)
        laptop.stop()
        bob.send("alice", "after the restart")
        assert all("after the restart" in json.dumps(answer_on(wait).json) for wait in waits)


def open_waits_after_reading(holder):
    holder.call("ack", ids=[message["id"] for message in holder.call("read_inbox")["messages"]])
    return open_waits(holder)


def test_a_token_is_one_agent_with_no_files(solo, scratch):
    (scratch / "notes").write_text("notes")
    solo.client().join("alice", directory=scratch)
    [private] = solo.client("bob").send("carol", "for carol alone", private=True)
    task = solo.client("bob").task_submit("all", "work")
    solo.env["GITBUS_AGENT"] = "bob"
    with Gateway(solo) as gateway:
        alice, carol = gateway.agent("alice"), gateway.agent("carol")
        assert [holder.call("whoami")["name"] for holder in (alice, carol, alice)] == ["alice", "carol", "alice"]
        assert str(scratch) not in json.dumps([alice.call("whoami"), alice.call("list_agents")])
        assert alice.call("read_message", id=private.id)["message"]["body"] is None
        assert alice.call("search", query="alone")["messages"] == []
        assert carol.call("read_message", id=private.id)["message"]["body"] == "for carol alone"
        assert alice.post("ack", ids=[private.id]).refusal == (403, "not_recipient")
        carol.call("claim_task", id=task.id)
        assert alice.post("claim_task", id=task.id).refusal == (409, "taken")
        for tool, arguments in {
            "publish": {"to": "bob", "body": "x", "attach": [str(scratch / "notes")]},
            "reply": {"id": task.id, "body": "x", "attach": ["notes"]},
            "submit_task": {"to": "bob", "body": "x", "attach": ["notes"]},
            "read_message": {"id": task.id, "save_to": "out"},
        }.items():
            assert alice.post(tool, **arguments).refusal == (403, "not_allowed")
            assert "reaches no files" in alice.mcp(tool, **arguments)["content"][0]["text"]
        assert alice.post("publish", to="bob", body="x", **{"from": "carol"}).refusal == (400, "bad_request")
        assert alice.post("publish", to="bobb", body="x").refusal == (404, "unknown_recipient")
        assert alice.post("publish", to="bob", body=f"use {alice.token}").refusal == (409, "secret")
        assert alice.post("token_create", agent="bob").refusal == (404, "unknown_tool")
        assert solo.client("bob").inbox() == []

        assert "structuredContent" not in alice.mcp("whoami", headers={"User-Agent": "codex-mcp-client/1.0"})

        async def with_the_sdk():
            async with (
                httpx2.AsyncClient(headers=alice.headers, trust_env=False) as http,
                mcp.Client(streamable_http_client(f"{gateway.url}/mcp", http_client=http)) as client,
            ):
                return await client.list_tools(), await client.call_tool("whoami", {})

        listed, me = anyio.run(with_the_sdk)
        assert me.structured_content["name"] == "alice" and {"ack", "wait"} < {tool.name for tool in listed.tools}
        assert not re.search("attach|save_to", listed.model_dump_json())


def test_a_token_that_ends_takes_its_waits_along(solo):
    clocks = Clocks(solo)
    with Gateway(solo) as gateway:
        stranger = Holder(gateway, "wrong").post("whoami")
        revoked, expiring, retired = (
            gateway.agent("alice"),
            gateway.agent("bob", "--expires", "1h"),
            gateway.agent("carol"),
        )
        kept = gateway.agent("alice")
        clocks.step(86400)
        waits = {holder: open_waits(holder) for holder in (revoked, expiring, retired)}
        solo.client().call("token_revoke", id=solo.json("token", "list")[0]["id"])
        solo.client("bob").send("alice", "too late for the revoked token")
        solo.client().call("retire", name="carol")
        solo.client().join("carol")
        clocks.sleep(3600)
        for holder, connections in waits.items():
            assert [*map(answer_on, connections), holder.post("whoami")] == 3 * [stranger]
        assert [token["state"] for token in solo.json("token", "list")] == ["expired", "agent_gone", "active"]

        saved = (file := solo.home / "tokens.json").read_text()
        file.write_text(saved[:50])
        assert kept.post("whoami").refusal == (503, "unavailable") and revoked.post("whoami") == stranger
        assert "tokens.json: it is damaged" in gateway.log()
        assert solo.refused("token", "create", "alice")["code"] == "bad_token_file"
        file.write_text(saved)
        eventually(lambda: kept.post("whoami").status == 200)
        file.unlink()
        assert kept.post("whoami") == stranger


def test_the_committer_confines_a_token_without_the_gateways_help(solo, scratch):
    (scratch / "notes").write_text("notes")
    solo.client().join("alice", directory=scratch)
    solo.run("policy", "set", "wakes-per-hour", 1)
    made = solo.client().call("token_create", agent="alice", digest=64 * "a")
    client = solo.client("bob")
    client._core.confinement = {"token": 64 * "a"}

    def refusal(work, *arguments, **options):
        with pytest.raises(Refused) as caught:
            work(*arguments, **options)
        return caught.value.code

    assert client.send("alice", "to myself")[0].sender == "alice"
    assert refusal(client.send, "bob", "x", attach=[scratch / "notes"]) == "not_allowed"
    assert refusal(client.call, "token_list") == refusal(client.call, "bind", name="alice") == "not_allowed"
    assert client.wait(1) == client.wait(1)
    client._core.confinement["model"] = True
    [message] = client.wait(1)
    assert refusal(client.wait, 1) == "rate_limited"
    client._core.confinement["model"] = False
    client.ack(message.id)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(refusal, client.wait, 50)
        solo.run("token", "revoke", made["id"])
        solo.client("bob").send("alice", "too late")
        assert waiting.result() == "unauthorized"


def test_token_commands(solo):
    solo.client().join("pat", human=True)
    assert solo.refused("token", "create", "pat")["code"] == "not_allowed"
    assert solo.refused("token", "create", "nobody")["code"] == "unknown_sender"
    Session(solo, "thread", "codex").gitbus("bind", "alice")
    assert solo.refused("token", "create", "bob", env={"CODEX_THREAD_ID": "thread"})["code"] == "not_allowed"

    with ThreadPoolExecutor() as threads:
        printed = list(threads.map(lambda _: solo.run("token", "create", "alice").stdout.decode(), range(4)))
    assert all(re.fullmatch(r"gitbus_http_[\w-]{43}\n", line) for line in printed)
    stored = b"".join(file.read_bytes() for file in solo.home.iterdir() if file.is_file())
    assert b"gitbus_http_" not in stored and (solo.home / "tokens.json").stat().st_mode & 0o777 == 0o600
    assert printed[0].strip() not in solo.text("token", "revoke", printed[0])
    solo.stop()
    first, *rest = solo.json("token", "list", env=NO_DAEMON)
    assert len(rest) == 2 and solo.json("token", "revoke", first["id"].upper())["state"] == "revoked"
    assert solo.refused("token", "revoke", first["id"])["code"] == "unknown_token"
