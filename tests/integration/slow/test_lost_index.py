"""Sends carry on while a committer rebuilds a lost index, and nothing else sees it half built."""

import json
import os
import signal
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import gitbus
from gitbus.client import lifecycle
from gitbus.committer.core import Committer
from gitbus.home import Home
from gitbus.log.index import delete_index
from gitbus.mode import Mode
from support.harness import bodies, eventually
from support.stalling import stalled

OLD = [f"Old {number}" for number in range(10)]


@pytest.fixture
def solo(world):
    """A machine with mail for bob and for carol. Branches are indexed in the order of their names."""
    machine = world.first("solo", "alice", "bob", "carol", remote=None)
    for to in ("bob", "carol"):
        machine.client("alice").send_many([{"to": to, "body": body, "key": body} for body in OLD])
    return machine


@pytest.fixture
def meanwhile():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


def lose_index(machine):
    lifecycle.stop(home := Home(machine.home))
    delete_index(home.index)


def contents(machine):
    """What the index holds, apart from the numbers that follow from the order of indexing."""
    lifecycle.stop(home := Home(machine.home))
    queries = (
        "SELECT id, branch, parents, position, reason, arrival IS NULL, clock, sender, key, cause FROM commits",
        "SELECT agent, id, undelivered FROM unread JOIN commits USING (seq)",
        "SELECT * FROM meta WHERE name != 'generation'",
        *(f"SELECT * FROM {table}" for table in ("branches", "marks", "totals")),
    )
    with closing(sqlite3.connect(home.index)) as db:
        return [set(db.execute(query)) for query in queries]


def assert_as_reindexed(machine):
    built = contents(machine)
    machine.client().call("reindex")
    assert contents(machine) == built


def test_sends_are_stored_while_reads_and_replies_wait(solo, meanwhile):
    first = solo.client("bob").inbox()[0]
    solo.client("bob").ack(first.id)
    lose_index(solo)
    with stalled(solo, "inbox/bob"):
        inbox = meanwhile(solo.client("bob").inbox)
        reply = meanwhile(solo.client("bob").reply, first.id, "Why?", act="query")
        long_body = "Long " * 20_000
        [typed] = solo.json("send", "bob", "--as", "alice", stdin=long_body.encode())
        alice = solo.client("alice")
        alice.send_many([{"to": "bob,carol", "body": "One"}, {"to": "bob", "body": "Two"}])
        [last] = alice.send("bob", "Three")
        assert solo.git("rev-parse", "inbox/bob", "inbox/bob~3").split() == [last.id, typed["id"]]
        assert not (inbox.done() or reply.done())
    assert [message.body for message in inbox.result()] == [*OLD[1:], long_body, "One", "Two", "Three"]
    assert reply.result().thread == first.id
    assert_as_reindexed(solo)


def test_a_callers_own_key_waits_for_its_channel_and_no_other(solo, meanwhile):
    to_bob, to_carol = (solo.client(name).inbox()[-1] for name in ("bob", "carol"))
    lose_index(solo)
    with stalled(solo, "inbox/bob"):
        again = meanwhile(solo.client("alice").send, "bob", OLD[-1], key=OLD[-1])
        assert solo.json("send", "carol", OLD[-1], "--key", OLD[-1], "--as", "alice")[0]["id"] == to_carol.id
        alice = solo.client("alice")
        assert alice.send("carol", "New", key="new")[0].id == alice.send("carol", "New", key="new")[0].id
        with pytest.raises(gitbus.Refused, match="another message"):
            alice.send("carol", "Other", key=OLD[0])
        assert not again.done()
    assert again.result()[0].id == to_bob.id
    assert solo.git("rev-list", "--count", "inbox/bob") == str(len(OLD))
    assert_as_reindexed(solo)


def test_a_kill_loses_nothing_and_a_retry_doubles_nothing(solo, meanwhile):
    lose_index(solo)
    with stalled(solo, "inbox/bob"):
        [sent] = solo.client("alice").send("bob", "Before")
        os.kill(pid := committer_pid(solo), signal.SIGKILL)
    eventually(lambda: is_unlocked(solo))
    with stalled(solo, "inbox/bob"):
        assert committer_pid(solo) != pid
        solo.client("alice").send("bob", "After")
        again = meanwhile(solo.client("alice").send, "bob", "Before", key=sent.key)
    assert again.result()[0].id == sent.id
    assert bodies(solo.json("inbox", "--as", "bob")) == [*OLD, "Before", "After"]
    assert_as_reindexed(solo)


def committer_pid(machine):
    with closing(machine.client("alice")) as client:
        client.call("policy_show")
        return client._core.connection.greeting["pid"]


def is_unlocked(machine):
    if (lock := Home(machine.home).try_lock()) is not None:
        os.close(lock)
    return lock is not None


def test_only_a_first_try_says_that_its_keys_are_new(world, meanwhile):
    (path := world.root / "bare").mkdir()
    (path / "bus-id").write_text("0" * 40)
    home, requests = Home(path), []

    def drop_one_answer():
        for answer in (b"", b'{"result": []}\n'):
            with listener.accept()[0] as connection, connection.makefile("rb") as lines:
                lines.readline()
                connection.sendall(json.dumps({"version": gitbus.__version__, "pid": os.getpid()}).encode() + b"\n")
                requests.append(json.loads(lines.readline()))
                connection.sendall(answer)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(home.socket_path())
        listener.listen()
        served = meanwhile(drop_one_answer)
        with gitbus.Client(agent="alice", home=path) as alice:
            alice.send("bob", "Hello")
        served.result()
    assert requests[0].pop("new_keys") is True
    assert requests[0] == requests[1]


def test_the_limit_on_sends_and_the_clock_follow_mail_that_is_not_indexed_yet(solo):
    solo.client().call("policy_set", key="rate-per-minute", value=str(2 * len(OLD) + 1))
    lifecycle.stop(home := Home(solo.home))
    with closing(Committer(home, home.bus_id(), Mode(is_daemon=False))) as committer:
        committer.bus.clock = int(time.time() + 3600) * 1000
        early = {"messages": [{"to": ["carol"], "body": "Early", "key": "early"}]}
        committer.dispatcher.handle({"op": "send", "caller": {"name": "bob"}, "args": early})
    lose_index(solo)
    with stalled(solo, "inbox/bob"):
        solo.client("alice").send("bob", "Late")
        with pytest.raises(gitbus.Refused, match="a minute"):
            solo.client("alice").send("carol", "One too many")
    assert bodies(solo.json("log"))[-2:] == ["Early", "Late"]
