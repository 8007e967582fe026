"""What is stored, as stock git and gitbus's own readers see it."""

import random
from collections import Counter

import pytest

from gitbus.errors import Refused
from gitbus.format import Invalid, message, objects, records, sshsig, token
from gitbus.format.trailers import Trailers
from gitbus_registry import documents
from gitbus_registry.errors import RegistryError
from gitbus_registry.state import State
from harness import bodies, git

PIECES = [
    *("word", "two words", "é", "日本語", "🙂", " ", "\t", "\n", "\n", "\n\n", "\r", "\r\n", "%s", "\\", "#", "-", ":"),
    *("\0", "\x1b[2J", "\x0c", "\x7f", "\x85", "\xa0", "\u2028", "\u202e", "\ufeff", "\U0010ffff"),
    *("---", "\n---\n", "\n--- a/file\n", "\n# ------------------------ >8 ------------------------\n", "- >8"),
    *("\n\nChannel: inbox/carol\nTo: carol\n", "\nAct: done", "\nSigned-off-by: x\n", "\nConflicts:\n\tfile\n"),
    *("\ngpgsig x\n", "\n-----BEGIN SSH SIGNATURE-----\n", "\n-----BEGIN PGP SIGNATURE-----\n", "\ndiff --git a b\n"),
    *("x" * 119, "y" * 1023, "é" * 8190),
]


def random_bodies(seed, count):
    chance = random.Random(seed)
    made = ("".join(chance.choices(PIECES, k=chance.choice((1, 2, 3, 5, 12)))) for _ in range(count))
    return [body for body in (*PIECES, *made) if body.removeprefix("\ufeff").encode().strip()]


def mutations(seed, data, count):
    chance = random.Random(seed)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(chance.choice((1, 1, 2, 5))):
            at, other = chance.randrange(len(changed) + 1), chance.randrange(len(data))
            new = chance.choice([b"", chance.randbytes(1), bytes([chance.choice(b"\n :-[{&*!%09")]), data[other:][:40]])
            changed[at : at + chance.choice((0, 1, 1, 30))] = new
        if changed != data:
            yield bytes(changed)


class Memory(dict):
    def read(self, object_id, kind):
        found = self.get(object_id)
        return found.data if found and found.kind == kind else None

    def size(self, object_id, kind):
        return None if (data := self.read(object_id, kind)) is None else len(data)


def test_any_valid_body_returns_byte_for_byte_and_git_agrees_about_its_trailers(solo):
    alice, given = solo.client("alice"), random_bodies(seed=1, count=900)
    sent = alice.send_many({"to": "bob", "body": body} for body in given)
    alice.call("reindex")
    assert bodies(solo.client("bob").inbox()) == given

    shown = solo.git("log", "--reverse", "-z", "--format=%H%x01%(trailers:only,unfold)%x01%B", "inbox/bob")
    for stored, entry in zip(sent, shown.split("\0")[:-1], strict=True):
        commit, trailers, text = entry.split("\x01")
        pairs = [line.split(": ") for line in trailers.splitlines()]
        ours = [["Channel", "inbox/bob"], ["To", "bob"], ["Act", "inform"], ["Key", stored.key]]
        assert (commit, pairs[:4]) == (stored.id, ours), stored.body
        assert [name for name, _ in pairs[4:]] == ["Clock", "Registry", "Body"]
        assert text.startswith(stored.subject + "\n") and not set(text) & set("\r\x1b\x7f\x85\u202e")
        if (place := pairs[-1][1]) != "tree":
            offset, length = map(int, place.split())
            assert text.encode()[offset : offset + length] == stored.body.encode()
    assert solo.git("fsck", "--strict", "--no-dangling") == ""
    assert solo.json("audit")["findings"] == []


def test_the_command_line_keeps_every_byte(solo):
    for body in (b"\xef\xbb\xbfa\r\n\0\x1b[0m\n---\n\n\n", b"  indented \n\n", "é".encode() * 60_000):
        [sent] = solo.json("send", "bob", "--as", "alice", stdin=body, env={"LC_ALL": "C"})
        assert solo.run("show", sent["id"], "--body", env={"LC_ALL": "C"}).stdout == body


def test_stock_git_verifies_every_commit_here_and_in_a_clone(world, pair, scratch):
    laptop, mini = pair
    alice, bob = laptop.client("alice"), mini.client("bob")
    (scratch / ".git").write_text("a name that hosts refuse in a tree")
    away = world.hub.rename(scratch / "away.git")
    alice.send("all", "from alice", attach=[".git"])
    bob.send("all", "from bob\n-----BEGIN SSH SIGNATURE-----\n")
    away.rename(world.hub)
    [request] = alice.send("bob", "in the tree\0", act="request")
    world.sync()
    bob.reply(request.id, "done")
    world.sync()

    (scratch / ".git").unlink()
    git(scratch, "clone", "--quiet", world.hub, "clone")
    clone = scratch / "clone"
    (scratch / "signers").write_text(git(clone, "show", "origin/registry:allowed_signers") + "\n")
    git(clone, "config", "gpg.ssh.allowedSignersFile", scratch / "signers")
    for repository in (laptop.text("path"), mini.text("path"), clone):
        lines = git(repository, "log", "--all", "--format=%G? %GS %ae %s").splitlines()
        rows = [line.split(" ", 3) for line in lines]
        assert [row for row in rows if row[0] != "G" or row[1] != row[2]] == []
        assert {"Merge", "Receipts", "from alice", "from bob", "done"} <= {row[3] for row in rows}
        assert git(repository, "fsck", "--strict", "--no-dangling") == ""


@pytest.mark.parametrize("body", ["Subject\n\nAn inline body.\n", "A body for the tree\0"])
def test_a_damaged_commit_is_invalid_and_never_a_crash(body):
    blob = objects.make("blob", b"attached")
    original = message.Message(
        channel="inbox/bob",
        subject="Subject",
        body=body,
        key="a key",
        clock=5,
        registry="1" * 40,
        in_reply_to="2" * 40,
        thread="3" * 40,
        hops=1,
        urgent=True,
        attachments=(message.Attachment("a b.txt", 8, blob.id),),
    )
    text, tree = message.encode(original)
    store, root = Memory({item.id: item for item in (blob, *tree)}), tree[-1]
    assert message.decode(store, root.id, Trailers(text)) == original

    signer = objects.Signer("alice", "alice@laptop", sshsig.SigningKey())
    commit = objects.make_commit(signer, 1, root.id, ["4" * 40], text).data
    assert objects.verify_commit(commit).public == signer.key.public
    for damaged in mutations(1, commit, 2000):
        with pytest.raises(Invalid):
            objects.verify_commit(damaged)

    # A member can sign anything, so what lies behind the signature must hold up too.
    outcomes = Counter()
    trees = [objects.make("tree", data) for data in mutations(2, root.data, 500)]
    store.update({item.id: item for item in trees})
    for tree_id, damaged in [*((root.id, t) for t in mutations(3, text, 4000)), *((t.id, text) for t in trees)]:
        try:
            message.decode(store, tree_id, Trailers(damaged)).digest()
        except Invalid as invalid:
            outcomes[invalid.code] += 1
    assert set(outcomes) == {"malformed", "bad_body", "bad_tree"}


def test_damaged_receipts_are_invalid_or_well_formed():
    marks = [records.Mark("read", "bob-0123456789ab", "5" * 40)] * 3
    text = records.receipts_text("receipts/mini", "1" * 40, marks)
    assert records.decode_receipts(Trailers(text)) == marks
    for damaged in mutations(4, text, 2000):
        try:
            assert all(len(mark.message) == 40 for mark in records.decode_receipts(Trailers(damaged)))
        except Invalid as invalid:
            assert invalid.code == "malformed"


def test_a_damaged_token_is_refused_or_means_the_same():
    good = token.Token("ssh://example.invalid/hub.git", "gitbus", "1" * 40, sshsig.SigningKey()).encode()
    for damaged in mutations(5, good.encode(), 3000):
        try:
            assert token.decode(damaged.decode(errors="surrogateescape")).encode() == good
        except Refused as error:
            assert error.code == "bad_token"


def test_damaged_registry_files_give_only_registry_errors(solo):
    solo.client().call("channel_create", name="dev", members=["alice", "bob"])
    paths = solo.git("ls-tree", "-r", "--name-only", "registry").splitlines()
    files = {path: solo.git("show", f"registry:{path}").encode() for path in paths if path.endswith(".yaml")}
    assert set(State(files).agents_by_name) == {"alice", "bob", "carol"}
    for seed, (path, data) in enumerate(files.items()):
        refused = 0
        for damaged in mutations(seed, data, 400):
            try:
                State({**files, path: damaged}).allowed_signers()
            except RegistryError:
                refused += 1
        assert refused, path
    for bomb in (b"a: &a [x]\nb: [*a, *a]", b"a: " + b"[" * 5000, b"a: 1\na: 2"):
        with pytest.raises(RegistryError):
            documents.load("bomb.yaml", bomb)
