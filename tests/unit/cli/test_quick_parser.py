"""The quick parser against click's."""

import itertools

import pytest

from gitbus.cli import quick, receiving, sending
from gitbus.cli.options import to_click
from gitbus.cli.parameters import AS, JSON, seconds_in

WORDS = ["bob", "", "-", "--", "-x", "7", "read", "--peek", "--open", "--urgent=1", "--key", "--key=", "--key=a=b"]
WORDS += ["--attach", "--file=f", "--wait", "--limit", "--limit=\u0667", "--timeout", "--timeout=1.5m", "--help"]


@pytest.mark.parametrize("declared", [sending.send, receiving.inbox, receiving.wait, receiving.ack])
def test_whatever_it_accepts_click_reads_alike(declared):
    command, accepted = to_click(declared), 0
    for words in itertools.chain(*(itertools.product(WORDS, repeat=length) for length in range(4))):
        try:
            values = quick.parse(declared, list(words))
        except quick.Unsure:
            continue
        accepted += 1
        assert {JSON.name: False, AS.name: None, **command.make_context("", list(words)).params} == values, words
    assert accepted > 20


def test_durations():
    assert [seconds_in(text) for text in ("0", "30", ".5", " 1.5H ", "2 m", "1w")] == [0, 30, 0.5, 5400, 120, 604800]
    for text in ("", "s", ".", "1.", "-1", "1e3", "1_0", "nan", "\u0667", "1  s", "1.2.3", "123456.1", "9999999999m"):
        assert seconds_in(text) is None, text
