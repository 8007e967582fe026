"""A machine works while a long history is still being verified, or indexed again."""

import threading
import time
from contextlib import closing
from itertools import chain, pairwise
from types import SimpleNamespace

import pytest

from gitbus.committer.core import Committer
from gitbus.home import Home
from gitbus.log import batch, index, intake
from gitbus.mode import Mode
from gitbus.roster import setup
from gitbus.sync import syncer
from gitbus.sync.exchange import sync_now
from support.harness import bodies

OLD = [f"Old {number}" for number in range(60)]


def call(committer, op, name=None, **arguments):
    response = committer.dispatcher.handle({"op": op, "caller": {"name": name}, "args": arguments})
    assert "error" not in response, response
    return response


def send(committer, name, to, body):
    return call(committer, "send", name, messages=[{"to": [to], "body": body, "key": body}])["result"][0]


@pytest.fixture
def laptop(world):
    laptop = world.first("laptop", "alice", "bob")
    laptop.client().call("policy_set", key="rate-per-minute", value="0")
    laptop.client("alice").send_many([{"to": "bob", "body": body, "key": body} for body in OLD])
    laptop.client().sync()
    return laptop


@pytest.fixture
def newcomer(world, laptop, monkeypatch):
    """A committer that has connected, and takes in two commits at each fetch or push."""
    monkeypatch.setattr(syncer, "_FIRST_SLICE_COMMITS", 2)
    monkeypatch.setattr(syncer, "_SLICE_COMMITS", 2)
    monkeypatch.setattr(setup, "_INDEX_FOR_S", 0)
    home = Home(world.blank("mini").home)
    assert setup.connect(home, laptop.text("invite"), "mini", None, None)["indexing"]
    with closing(Committer(home, home.bus_id(), Mode(is_daemon=True))) as committer:
        committer.dispatcher.handle({"op": "join", "args": {"name": "carol"}})
        assert committer.syncer.backlog.channels == {"inbox/bob", "receipts/laptop"} & committer.syncer.theirs.keys()
        yield committer


def test_a_new_machine_sends_and_receives_before_old_mail_is_indexed(laptop, newcomer):
    first = send(newcomer, "carol", "bob", "Hello")
    updates, _ = newcomer.syncer.plan(at_once=True)
    assert updates["lanes/mini/inbox/bob"] == first["id"]
    assert "inbox/bob" not in updates
    newcomer.syncer.push(updates)
    assert "inbox/bob" not in index.commits.unsynced_branches(newcomer.syncer.bus.index)

    laptop.client().sync()
    assert bodies(laptop.json("inbox", "--as", "bob")) == [*OLD, "Hello"]
    laptop.client("bob").reply(first["id"], "Welcome", act="query")
    laptop.client().sync()
    newcomer.syncer.fetch()
    assert bodies(call(newcomer, "inbox", "carol")["result"]["messages"]) == ["Welcome"]
    assert "inbox/bob" in newcomer.syncer.backlog.channels
    assert send(newcomer, "carol", "bob", "Hello")["id"] == first["id"]

    sync_now(newcomer.syncer)
    assert not newcomer.syncer.backlog.channels
    assert bodies(call(newcomer, "log")["result"]["messages"]) == [*OLD, "Hello", "Welcome"]
    assert laptop.json("audit")["ok"]


def test_a_new_machine_can_read_recent_mail_before_it_takes_in_the_rest(world, monkeypatch):
    laptop = world.first("laptop", "alice", "bob", "carol", "dave")
    laptop.stop()
    with closing(Committer(home := Home(laptop.home), home.bus_id(), Mode(is_daemon=False))) as old:
        send(old, "dave", "alice", "First volume")
    laptop.run("volume", "roll")
    laptop.stop()
    with closing(Committer(home, home.bus_id(), Mode(is_daemon=False))) as old, monkeypatch.context() as patch:
        send(old, "alice", "dave", "Recent")
        for to, age_s in (("bob", 7200), ("carol", 3600)):
            patch.setattr(batch, "time", SimpleNamespace(time=lambda age_s=age_s: time.time() - age_s))
            send(old, "alice", to, f"{age_s} s old")
    laptop.client().sync()

    monkeypatch.setattr(syncer, "_FIRST_SLICE_COMMITS", 1)
    monkeypatch.setattr(syncer, "_SLICE_COMMITS", 1)
    monkeypatch.setattr(setup, "_INDEX_FOR_S", 0)
    setup.connect(home := Home(world.blank("mini").home), laptop.text("invite"), "mini", None, None)
    with closing(Committer(home, home.bus_id(), Mode(is_daemon=True))) as new:
        readable = [bodies(call(new, "log")["result"]["messages"])]
        while len(readable) == 1 or new.syncer.backlog.channels:
            new.syncer.catch_up(whole=False)
            readable.append(bodies(call(new, "log")["result"]["messages"]))
    assert max(len(set(after) - set(before)) for before, after in pairwise([[], *readable])) == 1
    assert list(dict.fromkeys(chain(*readable))) == ["Recent", "3600 s old", "7200 s old", "First volume"]


def test_a_new_machine_takes_in_its_own_agents_mail_first(laptop, newcomer):
    laptop.client().sync()
    laptop.client("bob").send_many([{"to": to, "body": f"For {to}"} for to in ("alice", "alice", "alice", "carol")])
    laptop.client().sync()
    newcomer.syncer.fetch()
    assert bodies(call(newcomer, "inbox", "carol")["result"]["messages"]) == ["For carol"]
    assert "inbox/alice" in newcomer.syncer.backlog.channels


def test_an_agent_that_moves_to_a_new_machine_does_not_send_a_key_twice(laptop, newcomer):
    [original] = laptop.client("alice").send("bob", OLD[-1], key=OLD[-1])
    laptop.run("move", "alice", "mini")
    newcomer.syncer.fetch()
    assert send(newcomer, "alice", "bob", OLD[-1])["id"] == original.id


def test_a_key_that_is_ended_from_a_new_machine_keeps_all_of_its_mail(laptop, newcomer):
    laptop.run("admin", "add", "mini")
    assert "error" not in newcomer.dispatcher.handle({"op": "retire", "args": {"name": "alice"}})
    laptop.client().sync()
    assert bodies(laptop.json("log")) == OLD
    assert laptop.json("audit")["ok"]


def test_sends_carry_on_during_a_reindex(laptop, monkeypatch):
    laptop.stop()
    home, chunks, sent = Home(laptop.home), intake.chunks, []

    def send_meanwhile():
        sent.extend(send(committer, "alice", "bob", body)["id"] for body in (OLD[-1], "New"))

    def interrupted(*arguments):
        monkeypatch.setattr(intake, "chunks", chunks)
        (sender := threading.Thread(target=send_meanwhile, daemon=True)).start()
        sender.join(45)
        assert len(sent) == 2
        return chunks(*arguments)

    with closing(Committer(home, home.bus_id(), Mode(is_daemon=False))) as committer:
        generation = committer.bus.generation
        monkeypatch.setattr(intake, "chunks", interrupted)
        committer.syncer.reindex()
        assert committer.bus.generation != generation
        mail = call(committer, "inbox", "bob")["result"]["messages"]
    assert bodies(mail) == [*OLD, "New"]
    assert [(message["id"], message["synced"]) for message in mail[-2:]] == [(sent[0], True), (sent[1], False)]
    assert not list(laptop.home.glob("index.sqlite.new*"))


def test_reads_say_that_mail_is_left_out(newcomer):
    assert call(newcomer, "inbox", "carol")["warning"]["error"]["code"] == "indexing"
    assert "indexing" in [finding["code"] for finding in call(newcomer, "status")["result"]["findings"]]
    assert "warning" not in call(newcomer, "send", "carol", messages=[{"to": ["bob"], "body": "Hi", "key": "k"}])
    call(newcomer, "sync")
    assert "warning" not in call(newcomer, "inbox", "carol")
