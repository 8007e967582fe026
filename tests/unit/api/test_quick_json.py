"""`quick_json` against `json`."""

import json

import pytest

from gitbus.api import quick_json


def test_it_reads_and_writes_as_json_does():
    document = {"text": 'caf\xe9 \U0001f600 \udcff "\n', "numbers": (0, -1.5, 2**70, float("inf")), 1: [None, True, {}]}
    text = quick_json.dumps(document)
    assert text == json.dumps(document)
    assert quick_json.loads(f"  {text}\n".encode()) == json.loads(text)


@pytest.mark.parametrize("line", [b"", b"{", b'{"a":1} x', b'["\n"]'])
def test_it_refuses_as_json_does(line):
    with pytest.raises(json.JSONDecodeError):
        quick_json.loads(line)
