"""Rolls and drops lose and double nothing outside a dropped volume, and what is dropped never comes back."""

import os
from contextlib import closing

import pytest

from faults import retention
from faults.accidents import ENCRYPTED, PLAIN, create_bus
from faults.rounds import SEED, chance, rounds, tally
from faults.stepping import Clocks

STEPS = 50
# One number, or the first and the last, as in 0-49.
CHOSEN = os.environ.get("GITBUS_SCHEDULES", rounds("0-1", "0-199")).split("-")


@pytest.mark.parametrize("number", range(int(CHOSEN[0]), int(CHOSEN[-1]) + 1))
def test_rolls_and_drops_among_kills_and_partitions(scratch, monkeypatch, caplog, number):
    print(f"To replay this one alone: GITBUS_SEED={SEED} GITBUS_SCHEDULES={number} .venv/bin/pytest {__file__}")
    clocks, kind = Clocks(monkeypatch), (PLAIN, ENCRYPTED)[number % 2]
    create_bus(scratch / "bus", clocks, kind)
    with closing(retention.Rolling(scratch / "bus", clocks, chance("retention", number), kind)) as schedule:
        schedule.run(STEPS)
        retention.check(schedule)
    assert not [record for record in caplog.records if record.exc_info]
    tally[f"retention: schedules that are {kind}"] += 1
