"""What a task's commit says of when it may start, and the ledger's rules for a retry and for a result's code."""

import pytest

from gitbus.format import Invalid, leases, records
from gitbus.format.schedule import Schedule
from gitbus.trust.judge import Judge
from gitbus.trust.leases import Standing, apply, judge_alone
from support.forgery import sealed_objects
from support.memory_bus import MemoryBus
from support.rulebook import ALICE, BOB, HANA, LAPTOP, MINI, signer

TASK, FIRST, SECOND = (digit * 40 for digit in "abc")


def judged(bus, machine, kind, agent, **fields):
    change = leases.Change(kind, agent.id, TASK, "inbox/bob", ALICE.id, **fields)
    text = records.ledger_text("leases", "Change", [("Registry", bus.registry.head), *change.trailers()])
    return judge_alone(bus, Judge(bus, bus.registry), "leases", bus.commit(machine, text))


def test_a_schedule_is_public_and_a_bad_value_changes_no_verdict():
    bus = MemoryBus()

    def schedule(more=b"", **fields):
        fields |= {"act": "request", "labels": {"Task": "new"}, "edit": lambda text: text + more}
        commit = bus.add(sealed_objects(signer(ALICE), "inbox/bob", {"message.age": b""}, bus.registry.head, **fields))
        return bus.verdict(commit).message.schedule

    assert schedule(schedule=(given := Schedule((FIRST, SECOND), 0, 5))) == given
    junk = f"After: x\nAfter: {FIRST}\nAfter: {FIRST}\nPriority: 9\nPriority: -1\nNot-Before: soon\n"
    assert schedule(junk.encode()) == Schedule((FIRST,))


def test_who_may_retry():
    bus = MemoryBus()
    assert [judged(bus, LAPTOP, leases.RETRY, agent, failure=FIRST).reason for agent in (ALICE, HANA)] == [None, None]
    assert judged(bus, MINI, leases.RETRY, BOB, failure=FIRST).reason.startswith("not_allowed")
    assert judged(MemoryBus(format=1), LAPTOP, leases.RETRY, ALICE, failure=FIRST).reason.startswith("old_format")


def test_a_retry_undoes_only_the_failure_that_it_cites():
    retry, failed = (
        judged(MemoryBus(), LAPTOP, leases.RETRY, ALICE, failure=FIRST),
        Standing("failed", BOB.id, TASK, 3, FIRST),
    )
    assert apply(failed, retry) == Standing(last=retry.id)
    for before in (
        failed._replace(last=SECOND),
        *(failed._replace(state=s) for s in ("open", "claimed", "done", "cancelled")),
    ):
        with pytest.raises(Invalid, match="superseded"):
            apply(before, retry)


def test_a_result_names_only_a_branch_of_gitbus():
    for branch, kept in (("gitbus/0123456789ab", True), ("main", False), ("--force", False)):
        change = judged(MemoryBus(format=1), MINI, leases.DONE, BOB, claim=FIRST, branch=branch, commit=SECOND).change
        assert (change.branch, change.commit, change.bundle) == (branch * kept, SECOND, "")
