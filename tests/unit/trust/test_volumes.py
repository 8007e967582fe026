"""Verdicts on what volumes add: who rolls and drops, which branch a commit belongs on, and replies across them."""

from dataclasses import replace

import pytest

from gitbus.format import leases, records
from gitbus.format.message import Replaced
from gitbus.trust.judge import Judge
from gitbus.trust.leases import judge_alone
from gitbus_registry import drops
from gitbus_registry.drops import Drop
from gitbus_registry.errors import RegistryError
from support.memory_bus import MemoryBus
from support.rulebook import ALICE, LAPTOP, MINI, signer

ABSENT = "f" * 40


@pytest.fixture
def bus():
    """It has rolled once."""
    bus = MemoryBus()
    bus.before = bus.registry.head
    bus.change(LAPTOP, replace(bus.state.policy, volume=2))
    return bus


def dropping(bus, volume):
    return drops.recorded(bus.state, Drop(volume, 0, 0, None)).files


def code_in(bus, volume, **fields):
    return bus.code(bus.mail(signer(ALICE), volume=volume, **fields), f"v{volume}/inbox/bob".removeprefix("v1/"))


def test_a_commit_belongs_to_the_volume_of_the_state_that_it_cites(bus):
    assert [code_in(bus, volume) for volume in (1, 2, 3)] == ["wrong_volume", None, "wrong_volume"]
    assert [code_in(bus, volume, registry=bus.before) for volume in (1, 2)] == [None, "wrong_volume"]
    assert bus.code(bus.mail(signer(ALICE), registry=bus.before), "v2/inbox/bob") == "wrong_branch"


def test_a_cause_in_an_earlier_volume_is_not_awaited(bus):
    reply = {"in_reply_to": ABSENT, "thread": ABSENT, "hops": 1}
    assert code_in(bus, 2, cause_volume=1, **reply) is None and code_in(bus, 2, **reply)
    assert code_in(bus, 2, cause_volume=2, **reply) == code_in(bus, 2, cause_volume=1) == "malformed"


def test_only_a_message_of_a_dropped_volume_is_replaced(bus):
    assert code_in(bus, 2, replaces=Replaced(ABSENT, 1)) == "not_allowed"
    assert bus.adopt(bus.edit(signer(LAPTOP), dropping(bus, 1))) is None
    assert code_in(bus, 2, replaces=Replaced(ABSENT, 1)) is None


def test_an_admin_rolls_and_drops_one_volume_at_a_time(bus):
    def code(by, files):
        return bus.adopt(bus.edit(signer(by), files))

    def with_policy(**fields):
        return bus.state.put(replace(bus.state.policy, **fields)).files

    assert code(MINI, with_policy(volume=3)) == code(MINI, dropping(bus, 1)) == "not_allowed"
    assert code(LAPTOP, with_policy(volume=4)) == code(LAPTOP, with_policy(volume=1)) == "not_allowed"
    assert code(LAPTOP, with_policy(dropped=1)), "a drop needs its record"
    assert code(LAPTOP, bus.state.files.changed({drops.path_of(1): b"volume: 1\n"})) == "not_allowed"
    assert code(LAPTOP, dropping(bus, 1)) is None
    with pytest.raises(RegistryError, match="more than 'dropped'"):
        dropping(bus, 2)
    assert code(LAPTOP, bus.state.files.changed({drops.path_of(1): b"volume: 1\n"})) == "not_allowed"


def test_only_an_admin_closes_a_ledger_and_only_one_that_has_begun(bus):
    def code(by, branch):
        trailers = [("Registry", bus.registry.head), *leases.Change(leases.CLOSE).trailers()]
        commit = bus.commit(by, records.ledger_text(branch, "Close", trailers))
        reason = judge_alone(bus, Judge(bus, bus.registry), branch, commit).reason
        return reason and reason.partition(":")[0]

    assert [code(LAPTOP, branch) for branch in ("leases", "v2/leases", "v3/leases")] == [None, None, "wrong_volume"]
    assert code(MINI, "v2/leases") == "not_allowed"
