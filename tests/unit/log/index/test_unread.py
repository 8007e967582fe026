"""The start of an inbox costs the same however much mail waits behind it."""

import pytest

from gitbus.format import records
from gitbus.format.message import Message
from gitbus.format.records import Mark
from gitbus.log.index import Index, unread
from gitbus.log.index.indexer import Indexer
from gitbus.trust.addressing import Routing
from gitbus.trust.judge import Verdict
from gitbus_registry.entries import Agent

ALICE, BOB, DANA = (Agent(id=name, machine="laptop", human=name == "dana") for name in ("alice", "bob", "dana"))


def index_of(count):
    """The older half of the mail is held. All of it is spread over an inbox and a group, in two volumes."""
    index = Index(":memory:", lambda: None)
    index.reload()
    indexer, to = Indexer(index, lambda *_: True), [BOB, DANA]
    for number in range(count):
        id, routing = f"{number:040x}", Routing(to, "needs_human" if number < count // 2 else None, to)
        channel, volume = ("inbox/bob", "channel/all")[number % 2], 1 + number // 2 % 2
        message = Message(channel=channel, volume=volume, subject="s", body="b", key=id, clock=number + 1)
        indexer.add(message.branch, Verdict(id, (), cited="1", message=message, sender=ALICE, routing=routing), True)
    indexer.finish()
    return index


def steps_of(work, index):
    steps = []
    index.db.set_progress_handler(lambda: steps.append(1), 1)
    work(index)
    return len(steps)


def mark_the_first(kind, agent, index):
    indexer = Indexer(index, lambda *_: True)
    indexer.add("receipts/laptop", Verdict("f" * 40, (), marks=[Mark(kind, agent.id, "0" * 40)]), True)
    indexer.finish()


WORK = {
    "an agent's first": lambda index: unread.messages(index, BOB, 1),
    "a human's first": lambda index: unread.messages(index, DANA, 3),
    "the count": lambda index: unread.count(index, DANA),
    "an ack": lambda index: mark_the_first(records.READ, BOB, index),
    "a release": lambda index: mark_the_first(records.RELEASED, DANA, index),
}


@pytest.mark.parametrize("name", WORK)
def test_it_takes_no_more_steps_behind_more_mail(name):
    few, many = (steps_of(WORK[name], index_of(count)) for count in (20, 1000))
    assert many == few
