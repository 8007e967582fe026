"""Whatever bytes a stored format is given, the result is a value or a typed error, within a budget."""

import base64
import zlib
from pathlib import Path

import pytest

from faults.fuzzing import encoded, outcomes, peak_bytes
from faults.rounds import some
from gitbus.api.errors import Refused
from gitbus.format import (
    Invalid,
    age,
    leases,
    message,
    objects,
    presence,
    records,
    redactions,
    sealed,
    skill,
    sshsig,
    token,
)
from gitbus.format.trailers import Trailers
from gitbus.store.keys import Keys
from gitbus_registry import changes, documents, runtimes
from gitbus_registry.errors import RegistryError
from gitbus_registry.state import State
from support.rulebook import ALICE, BOB, DEV, HANA, LAPTOP, MINI, SPENT, signer

ID = "1" * 40


class Memory(dict):
    def add(self, *new):
        self.update({item.id: item for item in new})
        return new[-1].id

    def read(self, object_id, kind):
        found = self.get(object_id)
        return found.data if found and found.kind == kind else None

    def size(self, object_id, kind):
        return None if (data := self.read(object_id, kind)) is None else len(data)


def test_no_change_to_a_commit_or_its_signature_is_accepted():
    commit = objects.make_commit(signer(ALICE), 1, objects.EMPTY_TREE, [ID], b"Subject\n\nChannel: inbox/bob\n").data
    assert set(outcomes(objects.verify_commit, commit, Invalid, 2000)) == {"unsigned", "malformed", "bad_signature"}
    signature = signer(ALICE).key.sign(b"payload")
    assert set(outcomes(lambda data: sshsig.verify(data, b"payload"), signature, Invalid, 1000)) == {"bad_signature"}


def test_a_signature_of_many_lines_costs_little_more_than_its_size():
    commit = objects.make_commit(signer(ALICE), 1, objects.EMPTY_TREE, [], b"Subject\n").data
    padded = commit.replace(b"\n -----END", b"\n " * 500_000 + b"\n -----END")
    with pytest.raises(Invalid):
        objects.verify_commit(padded)
    assert peak_bytes(objects.verify_commit, padded, Invalid) < 4 * len(padded)


@pytest.mark.parametrize("body", ["Subject\n\nAn inline body.\n", "A body for the tree\0"], ids=["inline", "tree"])
def test_messages(body):
    """A member can sign anything, so what lies behind the signature must hold up too."""
    blob, store = objects.make("blob", b"attached"), Memory()
    original = message.Message(
        **{"channel": "inbox/bob", "subject": "Subject", "body": body, "key": "a key", "clock": 5, "registry": ID},
        **{"in_reply_to": ID, "thread": ID, "hops": 1, "urgent": True, "labels": {"Task": "new"}},
        attachments=(message.Attachment("a b.txt", 8, blob.id),),
    )
    text, tree = message.encode(original)
    root = store.add(blob, *tree)
    assert message.decode(store, root, Trailers(text)) == original

    def with_tree(data):
        return message.decode(store, store.add(objects.make("tree", data)), Trailers(text))

    found = outcomes(lambda data: message.decode(store, root, Trailers(data)).digest(), text, Invalid, 3000)
    found += outcomes(with_tree, tree[-1].data, Invalid, 500)
    assert set(found) - {None} == {"malformed", "bad_body", "bad_tree"}


def test_sealed_messages(scratch):
    """The commit, the age file and what that decrypts to are each a sender's to choose."""
    keys, store, attached = Keys(str(scratch)), Memory(), objects.make("blob", b"ciphertext")
    key = keys.create()
    identities = [age.identity(keys.path(key.public).read_bytes())]
    original = message.Message(
        **{"channel": "inbox/bob", "subject": "Subject", "body": "A body.\n", "key": "a key", "registry": ID},
        **{"labels": {"Imported-From": "someone"}, "sealed": message.PRIVATE, "has_telling_key": True},
        attachments=(message.Attachment("a b.txt", 8, ID, attached.id, "AGE-SECRET-KEY-1" + "Q" * 58),),
    )
    text, tree = sealed.encode(original, key, age.encrypt(sealed.inside(original, ALICE.id, key), [key.public]))
    root, file = store.add(attached, *tree), tree[0].data
    closed, plain = sealed.decode(store, root, Trailers(text)), age.decrypt(file, identities, 1)
    assert sealed.opened(closed, ALICE.id, plain, (8, 8)).digest() == original.digest()

    def with_tree(data):
        return sealed.decode(store, store.add(objects.make("tree", data)), Trailers(text), (8, 8))

    found = outcomes(lambda data: sealed.decode(store, root, Trailers(data), (8, 8)), text, Invalid, 1500)
    found += outcomes(with_tree, tree[-1].data, Invalid, 500)
    assert set(found) - {None} == {"malformed", "bad_body", "bad_tree"}
    found = outcomes(lambda data: sealed.opened(closed, ALICE.id, data, (8, 8)).digest(), plain, Invalid, 3000)
    assert set(found) - {None} == {"malformed", "bad_body", "bad_tree", "too_large", "unreadable"}
    assert set(outcomes(lambda data: age.decrypt(data, identities, 1), file, Invalid, 1500)) == {"unreadable"}


def test_skills():
    archive = skill.pack({"SKILL.md": skill.File(b"Read me"), "bin/é": skill.File(b"#!/bin/sh", True)})
    assert set(outcomes(skill.unpack, archive[:4096], Invalid, 1000)) - {None, "too_large"} == {"bad_skill"}


def test_redactions():
    text = redactions.Redaction("redactions/mini", ID, ALICE.id, BOB.id).text("redactions/mini", ID)
    found = outcomes(lambda data: redactions.decode(Memory(), objects.EMPTY_TREE, Trailers(data)), text, Invalid, 1000)
    assert set(found) == {None, "malformed"}


def test_receipts_and_presence():
    text = records.receipts_text("receipts/mini", ID, [records.Mark("read", BOB.id, ID)] * 3)
    found = outcomes(lambda data: records.decode_receipts(Trailers(data)), text, Invalid, 1000)
    assert set(found) == {None, "malformed"}
    text = presence.encode("receipts/mini", ID, presence.Presence(("codex",), {BOB.id: "busy", ALICE.id: "idle"}))
    assert set(outcomes(lambda data: presence.decode(Trailers(data)), text, Invalid, 1000)) == {None, "malformed"}


@pytest.mark.parametrize("kind", [leases.CLAIM, leases.DONE, leases.RETRY, leases.TAKE])
def test_changes_to_leases(kind):
    change = leases.Change(kind, BOB.id, ID, "inbox/bob", ALICE.id, ID, failure=ID, commit=ID, cost="5", key="key")
    change = change._replace(pattern="src/**/[a-z]*.py", project="*", expires=2000, ttl=1000)
    text = records.ledger_text("leases", "Change", change.trailers())
    found = outcomes(lambda data: leases.decode(Memory(), objects.EMPTY_TREE, Trailers(data)), text, Invalid, 1500)
    assert {None, "malformed"} <= set(found) <= {None, "malformed", "bad_pattern", "too_large"}


def test_registry_files():
    files = changes.first_state(LAPTOP).put(SPENT, MINI, ALICE, BOB, HANA, DEV).files
    for path in (path for path in files if path.endswith(".yaml")):
        found = outcomes(
            lambda data, path=path: State({**files, path: data}).allowed_signers(), files[path], RegistryError, 100
        )
        assert found["bad_document"], path
    for bomb in (b"a: &a [x]\nb: [*a, *a]", b"a: " + b"[" * 5000, b"a: 1\na: 2"):
        with pytest.raises(RegistryError):
            documents.load("bomb.yaml", bomb)


@pytest.mark.parametrize("name", some(["claude-code", "codex", "droid", "gemini", "opencode"], 2))
def test_manifests(name):
    runtimes.user_directory().mkdir(parents=True)

    def load(data):
        (runtimes.user_directory() / "mine.yaml").write_bytes(data)
        return runtimes.load("mine")

    good = Path(runtimes.__file__).with_name(f"{name}.yaml").read_bytes()
    assert set(outcomes(load, good, RegistryError, 150)) == {None, "bad_manifest"}


def test_tokens():
    fields = token.Token("ssh://example.invalid/hub.git", "gitbus", ID, sshsig.SigningKey())
    good = fields.encode()

    def same_or_refused(data):
        assert token.decode(data.decode(errors="surrogateescape")).encode() == good

    def with_a_good_checksum(payload):
        checked = payload + zlib.crc32(payload).to_bytes(4, "big")
        return token.decode(token.PREFIX + base64.urlsafe_b64encode(checked).decode())

    found = outcomes(same_or_refused, good.encode(), Refused, 1500)
    found += outcomes(with_a_good_checksum, encoded([*fields[:3], "00" * 32]), Refused, 1500)
    assert set(found) == {None, "bad_token"}
