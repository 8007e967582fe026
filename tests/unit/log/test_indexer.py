"""The index must not depend on the order in which commits arrive."""

import random

import pytest

from gitbus.format import branches, order, records
from gitbus.format.message import Message
from gitbus.format.records import Mark
from gitbus.log.index import Index, attention, unread
from gitbus.log.index.indexer import Indexer
from gitbus.trust.addressing import Routing
from gitbus.trust.judge import Verdict
from gitbus_registry.entries import Agent

AGENTS = {name: Agent(id=f"{name}-{'0' * 12}", machine=f"{name}-{'1' * 12}") for name in ("alice", "bob", "carol")}
DAY_MS = 86_400_000
DECISIONS = (records.KEPT, records.DISMISSED)


def random_history(seeded, volumes=1):
    """Forked channels with wild clocks, replies across them, repeated keys, and receipts."""
    history, messages = {}, []
    for number in range(80):
        to, sender = seeded.sample(sorted(AGENTS), 2)
        is_receipt = messages and seeded.random() < 0.25
        volume, channel = 1 + number * volumes // 80, f"receipts/{to}" if is_receipt else f"inbox/{to}"
        branch = branches.in_volume(volume, channel)
        earlier = history.setdefault(branch, [])
        verdict = Verdict(
            f"{seeded.getrandbits(160):040x}", tuple(v.id for v in seeded.sample(earlier, len(earlier[:1])))
        )
        verdict.cited = f"{volume}.{seeded.choice('122')}"
        earlier.append(verdict)
        if is_receipt:
            marked = seeded.choice(messages)
            kind = seeded.choice([records.READ, records.DELIVERED, records.WOKEN, records.RELEASED, *DECISIONS])
            verdict.marks = [Mark(kind, marked.routing.recipients[0].id, marked.id)]
            continue
        cause = seeded.choice(messages).id if messages and seeded.random() < 0.5 else None
        verdict.message = Message(
            channel=channel,
            volume=volume,
            cause_volume=next(
                (v.message.volume for v in messages if v.id == cause and v.message.volume < volume), None
            ),
            subject="s",
            body="b",
            key=str(number if cause else seeded.randrange(30)),
            act=seeded.choice(["request", "agree", "inform"]),
            clock=seeded.randrange(1000) + seeded.choice([0, 400 * DAY_MS]),
            in_reply_to=cause,
            thread=cause,
            urgent=number % 5 == 0,
        )
        verdict.sender = AGENTS[sender]
        verdict.date = seeded.randrange(100)
        others = [agent for name, agent in AGENTS.items() if name != sender]
        recipients = seeded.choice([[AGENTS[to]], others])
        verdict.routing = Routing(recipients, seeded.choice([None, None, "needs_human"]), recipients)
        messages.append(verdict)
    return history


def index_in_some_order(history, seeded, first_volume=None):
    """`first_volume` chooses among the volumes that are left the one to finish next."""
    index, left = Index(":memory:", lambda: None), {branch: list(verdicts) for branch, verdicts in history.items()}
    index.reload()
    while left:
        indexer = Indexer(index, lambda later, earlier: later >= earlier)
        for _ in range(seeded.randrange(1, 10)):
            if left:
                volume = first_volume and first_volume(branches.split(name)[0] for name in left)
                branch = seeded.choice([name for name in sorted(left) if volume in (None, branches.split(name)[0])])
                indexer.add(branch, left[branch].pop(0), synced=True)
                left = {name: verdicts for name, verdicts in left.items() if verdicts}
        indexer.finish()
    return index


def contents(index):
    queries = {
        "transcript": "SELECT id, held FROM commits WHERE arrival NOT NULL ORDER BY position, clock, id",
        "unread": "SELECT id, agent, undelivered, unwoken FROM unread JOIN commits USING (seq) ORDER BY id, agent",
        "unanswered": "SELECT id, agent FROM unanswered JOIN commits USING (seq) ORDER BY id, agent",
        "listed": "SELECT id, list, agent FROM listed JOIN commits USING (seq) ORDER BY 1, 2, 3",
        "latest_replies": "SELECT channel, thread, id FROM latest_replies ORDER BY 1, 2",
    }
    return {name: index.query(query) for name, query in queries.items()}


@pytest.mark.parametrize("seed", range(25))
def test_any_order_of_arrival_gives_the_same_index(seed):
    seeded = random.Random(seed)
    history = random_history(seeded)
    first, *others = (contents(index_in_some_order(history, seeded)) for _ in range(4))
    assert others == [first] * 3

    place = {commit: number for number, (commit, _) in enumerate(first["transcript"])}
    for verdict in (verdict for verdicts in history.values() for verdict in verdicts if verdict.id in place):
        for earlier in (*verdict.parents, verdict.message.in_reply_to):
            assert place.get(earlier, -1) < place[verdict.id]


@pytest.mark.parametrize("seed", range(15))
def test_the_newest_volume_first_gives_the_same_index_as_the_oldest(seed):
    def everything(index):
        return contents(index) | {
            "commits": index.query("SELECT id, position, cause, held, arrival IS NULL FROM commits ORDER BY id"),
            "places": index.query(
                "SELECT id, agent, tier, u.position FROM unread u JOIN commits USING (seq) ORDER BY 1, 2"
            ),
            "marks": index.query("SELECT * FROM marks ORDER BY 1, 2"),
            "early_marks": index.query("SELECT * FROM early_marks ORDER BY 1, 2, 3, 4"),
        }

    seeded = random.Random(seed)
    history = random_history(seeded, volumes=3)
    oldest, newest = (everything(index_in_some_order(history, seeded, first)) for first in (min, max))
    assert newest == oldest


@pytest.mark.parametrize("first_volume", [min, max])
def test_a_humans_reply_leaves_a_task_asked_of_them_whichever_comes_first(first_volume):
    alice, dana = AGENTS["alice"], Agent(id="dana", machine="laptop", human=True)
    words = {"subject": "s", "body": "b", "key": "k"}
    task = Message(channel="inbox/dana", act="request", labels={"Task": "new"}, clock=1, **words)
    reply = Message(channel="inbox/alice", volume=2, in_reply_to="a" * 40, cause_volume=1, clock=2, **words)
    history = {
        task.branch: [Verdict("a" * 40, (), message=task, sender=alice, routing=Routing([dana], None, [dana]))],
        reply.branch: [Verdict("b" * 40, (), message=reply, sender=dana, routing=Routing([alice], None, [alice]))],
    }
    index = index_in_some_order(history, random.Random(0), first_volume)
    assert task.is_task
    assert [row.id for row in unread.unanswered(index, dana)] == ["a" * 40]


def queues_by_the_rules(history, shown, human):
    """Each queue's ids, worked out from the history alone."""
    verdicts = [verdict for verdicts in history.values() for verdict in verdicts]
    messages = {verdict.id: verdict for verdict in verdicts if verdict.id in shown}
    marks = {m for v in verdicts for m in v.marks if m.message in messages and v.cited >= messages[m.message].cited}

    def marked(kind):
        return {mark.message for mark in marks if mark.mark == kind and mark.agent == human.id}

    released = {mark.message for mark in marks if mark.mark == records.RELEASED}
    held = {id for id, verdict in messages.items() if verdict.routing.held} - released
    answers = {(v.message.in_reply_to, v.sender.id) for v in messages.values() if v.message.act != "agree"}
    answered = {cause for cause, sender in answers if cause in messages and messages[cause].sender.id != sender}
    still_open = {id for id, verdict in messages.items() if verdict.message.act == "request"} - held - answered
    still_open -= marked(records.DISMISSED)
    mine = {id for id, verdict in messages.items() if human in verdict.routing.recipients}
    return {
        "held": held - marked(records.KEPT),
        "all-held": held,
        "asked": still_open & mine,
        "unread": mine - held - still_open - marked(records.READ),
        "stuck": {id for id in still_open if messages[id].date <= 70 and messages[id].routing.recipients != [human]},
    }


@pytest.mark.parametrize("seed", range(25))
def test_each_queue_lists_and_counts_exactly_what_belongs_in_it(seed):
    seeded = random.Random(seed)
    history = random_history(seeded)
    index = index_in_some_order(history, seeded)
    order_of = {id: place for id, *place in index.query("SELECT id, urgent, seq FROM commits WHERE arrival NOT NULL")}

    def pages(name, human, before=None):
        others = [agent.id for agent in AGENTS.values() if agent != human]
        if name == "stuck":
            page = attention.stuck(index, human.id, others, 70, 0, before, 3)
        else:
            page = attention.queue(index, name, human.id, before, 3)
        return [page, *(pages(name, human, page.next) if page.next else [])]

    for human in AGENTS.values():
        for name, ids in queues_by_the_rules(history, order_of, human).items():
            found = pages(name, human)
            expected = sorted(ids, key=lambda id: order_of[id][name == "stuck" :], reverse=True)
            assert [row.id for page in found for row in page.rows] == expected, name
            assert {page.total for page in found} == {len(ids)}, name
        for agent in (human, Agent(id=human.id, machine=human.machine, human=True)):
            assert unread.count(index, agent) == len(unread.messages(index, agent))


@pytest.mark.parametrize("seed", range(25))
def test_an_inbox_is_urgent_first_and_then_in_the_transcripts_order_whatever_moved_or_was_released(seed):
    seeded = random.Random(seed)
    index = index_in_some_order(random_history(seeded), seeded)
    in_order = [id for (id,) in index.query("SELECT id FROM commits ORDER BY urgent DESC, position, clock, id")]
    for agent in (Agent(id=a.id, machine=a.machine, human=human) for a in AGENTS.values() for human in (False, True)):
        expected = sorted(unread.clocks(index, agent), key=in_order.index)
        for limit in (None, 0, 1, 5):
            assert [row.id for row in unread.messages(index, agent, limit)] == expected[:limit]


def test_a_clock_follows_what_it_hears_but_not_by_over_seven_days():
    now = 1000 * DAY_MS
    assert order.clock_after_receiving(now - 5, now + 7 * DAY_MS, now) == now + 7 * DAY_MS
    assert order.clock_after_receiving(now - 5, now + 7 * DAY_MS + 1, now) == now - 5
    assert order.clock_after_receiving(now + 5 * DAY_MS, now + 11 * DAY_MS, now) == now + 11 * DAY_MS
    assert order.next_clock(now + 9, now) == now + 10
    assert order.next_clock(now - 9, now) == now
