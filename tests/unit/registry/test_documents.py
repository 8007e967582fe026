"""Reading YAML, entries, names and policy."""

import random
from dataclasses import replace

import pytest

from gitbus_registry import documents, names, policy
from gitbus_registry.entries import parse_entry
from gitbus_registry.errors import RegistryError
from support.rulebook import BASE, BOB, DEV, JOB1, LAPTOP, OPEN, agent


def code(function, *arguments):
    with pytest.raises(RegistryError) as caught:
        function(*arguments)
    assert "\n" not in caught.value.message
    return caught.value.code


def test_scalars_stay_text():
    text = b"a: no\nb: 0123\nc: [~, 1e3]\n"
    assert documents.load("f", text) == {"a": "no", "b": "0123", "c": ["~", "1e3"]}
    assert documents.load("f", b"") == {}
    assert documents.load("f", b"\xef\xbb\xbfa: 1\r\nb: 2\r\n") == {"a": "1", "b": "2"}


def test_no_mutation_of_a_file_escapes_as_another_error():
    chance, outcomes = random.Random(1), set()
    pieces = [
        *(bytes([byte]) for byte in b"!&*%[]{}:,?|>'\"\\#- \n\t\0\xff"),
        b" !%C0%80 ",
        b'"\\U00110000"',
        b"\n---\n",
    ]
    for _ in range(5000):
        data = bytearray(BASE.files[BOB.path])
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(data))
            data[at:at] = chance.choice(pieces)
        try:
            outcomes.add(parse_entry(BOB.path, bytes(data)).name)
        except RegistryError as error:
            outcomes.add(error.code)
    assert outcomes == {"bob", "bad_document"}


@pytest.mark.parametrize(
    "text",
    [
        b"a: 1\na: 2\n",
        b"a: &x [1]\nb: *x\n",
        b"? [a]\n: 1\n",
        b"- a\n",
        b"word\n",
        b"a: 1\n---\nb: 2\n",
        b"a: [\n",
        b"format: !%C0%80 1\n",
        b"a: !!python/name:os.system x\n",
        b"a: ! x\n",
        b"a: &x 1\n",
        b"a: *x\n",
        b"%YAML 1.1\n---\na: 1\n",
        b"%TAG !e! tag:x\n---\na: 1\n",
        "a: 1\n".encode("utf-16"),
        b"a: \xff\n",
        b"a: \0\n",
        b'a: "\\ud800"\n',
        b"%TAG ! %ff\n---\na: !b c\n",
        b"a: " + b"[" * 5000 + b"]" * 5000,
        b"a: " + b"x" * documents.MAX_BYTES,
    ],
    ids=lambda text: repr(text[:20]),
)
def test_surprising_yaml_is_refused(text):
    assert code(documents.load, "f", text) == "bad_document"


def test_a_repeated_key_is_placed_on_its_own_line():
    with pytest.raises(RegistryError, match="line 4: the key 'a' is repeated"):
        documents.load("f", b"a:\n  b: 1\nc: 2\na: 3\n")


@pytest.mark.parametrize("name", ["no", "0123", "true", "null", "1e3", "1_000", "a" * 64])
def test_names_that_look_like_other_values_survive(name):
    entry = agent(name, LAPTOP, runtime=name)
    assert BASE.put(entry).agent(name) == entry


def test_unknown_fields_are_kept():
    entry = parse_entry(BOB.path, BASE.files[BOB.path] + b"colour: [red, {shade: dark}]\n")
    assert BASE.put(replace(entry, runtime="codex")).agent("bob").extra == {"colour": ["red", {"shade": "dark"}]}


@pytest.mark.parametrize(
    ("entry", "field", "value"),
    [
        (BOB, "id", "bob"),
        (BOB, "id", "eve-000000000000"),
        (BOB, "machine", None),
        (BOB, "human", "yes"),
        (BOB, "runtime", "a b"),
        (BOB, "keys", "none"),
        (BOB, "keys", ["x"]),
        (BOB, "keys", [{"public": "ssh-rsa AAAA", "principal": "bob@mini"}]),
        (BOB, "keys", [{**BOB.key.document(), "ended": {"inbox/x": ["HEAD"]}}]),
        (BOB, "keys", [{**BOB.key.document(), "ended": {"not a branch": []}}]),
        (JOB1, "expires", "tomorrow"),
        (JOB1, "expires", [["x"]]),
        (OPEN, "uses", "-1"),
        (DEV, "members", ["bob"]),
    ],
)
def test_bad_fields_are_refused(entry, field, value):
    assert parse_entry(entry.path, documents.dump(entry.document())) == entry
    assert code(parse_entry, entry.path, documents.dump({**entry.document(), field: value})) == "bad_document"


@pytest.mark.parametrize("name", sorted(names.RESERVED))
def test_reserved_names(name):
    assert code(BASE.put, agent(name, LAPTOP)) == code(BASE.put, replace(DEV, name=name)) == "reserved_name"


def test_names_as_typed():
    assert [names.normalise(typed) for typed in ("@Bob", "#dev", " a.b-c_d ")] == ["bob", "dev", "a.b-c_d"]
    for typed in ("", "-a", "a-", "a..b", "a.lock", "a/b", "a b", "a" * 65, "\u212a", "a\nb"):
        assert code(names.normalise, typed) == "bad_name"


def test_addresses():
    assert [BASE.branch_for(to) for to in ("@Bob@Mini", "#dev", "all")] == ["inbox/bob", "channel/dev", "channel/all"]
    assert code(BASE.branch_for, "bob@laptop") == code(BASE.branch_for, "bobb") == "unknown_recipient"


def test_policy_values():
    changed = BASE.policy.updated("Max-Body", "2 MiB").updated("ring", "nats://host:4222")
    stored = policy.parse_policy(documents.dump(changed.document()))
    assert (stored["max-body"], stored.ring) == (2 * 1024 * 1024, "nats://host:4222")
    assert code(changed.updated, "max-hop", "1") == "unknown_policy"
    for pair in [("max-hops", "-1"), ("max-hops", "1k"), ("max-body", "0"), ("ring", "nats://user:word@host")]:
        assert code(changed.updated, *pair) == "bad_value"
    assert code(policy.parse_policy, b"format: 1\npolicy: {max-body: 0}\n") == "bad_value"
    assert code(policy.parse_policy, b"policy: {}\n") == "bad_document"
