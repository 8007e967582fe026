"""Jobs share a batch, but each fails alone."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gitbus.api.errors import Refused
from gitbus.committer.core import Committer
from gitbus.format.message import Message
from gitbus.home import Home
from gitbus.log import index
from gitbus.log.batch import Outgoing
from gitbus.log.replica import KeyChanging
from gitbus.mode import Mode
from gitbus.trust import addressing
from support.harness import bodies, eventually


@pytest.fixture
def committer(solo):
    solo.client().call("policy_set", key="rate-per-minute", value="2")
    solo.stop()
    home = Home(solo.home)
    with closing(Committer(home, home.bus_id(), Mode(is_daemon=False))) as committer:
        yield committer


def posting(bus, name, body, then=lambda batch: None):
    """A job that sends to carol, and returns the body."""

    def job(batch):
        sender, message = bus.state.agent(name), Message(channel="inbox/carol", subject=body, body=body, key=body)
        outgoing = Outgoing(message, addressing.route(message, sender, bus.state))
        batch.append_messages([outgoing], sender, bus.signer(sender))
        then(batch)
        return body

    return job


def crash(batch):
    raise ValueError("half done")


def send(committer, name, body):
    arguments = {"messages": [{"to": ["carol"], "body": body, "key": body}]}
    return committer.dispatcher.handle({"op": "send", "caller": {"name": name}, "args": arguments})


def in_one_batch(committer, *calls):
    """Make the calls on threads of their own, in order, while the writer is busy. Returns their futures."""
    writer, busy, release, futures = committer.writer, threading.Event(), threading.Event(), []
    with ThreadPoolExecutor(len(calls) + 1) as pool:
        pool.submit(writer.submit, lambda batch: (busy.set(), release.wait(60)))
        busy.wait(60)
        try:
            for call in calls:
                futures.append(pool.submit(call))
                eventually(lambda: len(writer._queue) == len(futures), 30)
        finally:
            release.set()
    return futures


def stored(solo, committer):
    """What git holds for carol, having checked that the index agrees."""
    in_git = solo.git("log", "--reverse", "--format=%s", "inbox/carol").split()
    assert (
        bodies(committer.dispatcher.handle({"op": "inbox", "caller": {"name": "carol"}})["result"]["messages"])
        == in_git
    )
    return in_git


def test_an_unreadable_key_fails_only_its_agents_sends(solo, committer):
    path = committer.bus.keys.path(committer.bus.state.agent("bob").key.public)
    path.unlink()
    path.mkdir()
    sends = [lambda name=name: send(committer, name, name) for name in ("alice", "bob", "carol")]
    alice, bob, carol = (future.result() for future in in_one_batch(committer, *sends))
    assert "result" in alice and "result" in carol
    assert bob["error"]["code"] == "key_unreadable"
    assert str(path) in bob["error"]["message"] and "Is a directory" in bob["error"]["message"]
    assert stored(solo, committer) == ["alice", "carol"]
    checks = {check["check"]: check["findings"] for check in committer.dispatcher.handle({"op": "doctor"})["result"]}
    assert [finding["code"] for finding in checks["keys"]] == ["key_unreadable"]


def test_a_job_that_crashes_leaves_nothing_and_costs_the_others_nothing(solo, committer):
    first, crashed, last = in_one_batch(
        committer,
        lambda: send(committer, "alice", "first"),
        lambda: committer.writer.submit(posting(committer.bus, "bob", "spoiled", crash)),
        lambda: send(committer, "alice", "last"),
    )
    assert isinstance(crashed.exception(), ValueError)
    assert "result" in first.result() and "result" in last.result()  # the first counted once against her rate of two
    assert stored(solo, committer) == ["first", "last"]
    assert send(committer, "alice", "third")["error"]["code"] == "rate_limited"


def test_submit_all_returns_each_jobs_own_outcome_from_one_batch(solo, committer):
    bus, batches = committer.bus, []

    def refuse(batch):
        raise Refused("no", "No.")

    bus.ending_keys = {bus.state.agent("carol").key.public}
    bus.events.listeners.append(lambda topics: batches.append(topics & {bus.state.agent("carol").id}))
    jobs = [posting(bus, "alice", "one"), refuse, posting(bus, "bob", "spoiled", crash), posting(bus, "carol", "late")]
    one, *errors, two = committer.writer.submit_all([*jobs, posting(bus, "bob", "two")])
    assert (one, two, list(map(type, errors))) == ("one", "two", [Refused, ValueError, KeyChanging])
    assert len(list(filter(None, batches))) == 1
    assert stored(solo, committer) == ["one", "two"]
    assert committer.writer.submit_all([]) == []


def test_a_job_whose_work_fails_only_at_the_commit_fails_alone(solo, committer):
    bus = committer.bus

    def leave_a_bad_head(batch):
        batch.heads["inbox/bob"] = (None,)

    one, bad, two = committer.writer.submit_all(
        [posting(bus, "alice", "one"), leave_a_bad_head, posting(bus, "bob", "two")]
    )
    assert (one, type(bad), two) == ("one", TypeError, "two")
    assert stored(solo, committer) == ["one", "two"]
    assert "inbox/bob" not in index.branches.load(bus.index)
