"""A reader written from docs/format.md must agree with gitbus."""

import shutil
import subprocess

import pytest

from gitbus.format import objects
from support import outside_leases
from support.forgery import DATE, Forger, codes, stop
from support.harness import eventually, git
from support.outside_reader import Reader, name_of
from support.outside_sealed import Opener, blob_id, readers

BODIES = [
    "short",
    "short with a newline\n",
    "two\n\nparagraphs\n\n",
    "x" + "é" * 9000,
    "bell \x07, CR LF\r\nand \u202e reversed",
    "patch\n---\n# ------ >8 ------\nAct: done\n",
]
ATTACHMENTS = (("trace 100% é.log", bytes(range(256))), ("empty", b""))
LARGEST_SEALED = (1 << 20) + 1024 + 262_144  # under the default max-body
FIELDS = ("id", "channel", "act", "subject", "body", "thread", "in_reply_to", "hops", "urgent", "needs_human", "key")


def attached(root):
    for name, data in ATTACHMENTS:
        (root / name).write_bytes(data)
    return [root / name for name, _ in ATTACHMENTS]


def build(world, root):
    # A plain repository has no hooks, so it accepts the unsigned commit.
    git(root, "init", "--bare", world.hub)
    laptop = world.first("laptop", "alice", "carol", remote=world.hub)
    mini = world.another("mini", "bob")
    laptop.run("join", "dana", "--human")
    laptop.run("channel", "create", "dev", "alice", "bob", "carol")
    laptop.run("policy", "set", "max-hops", "1")
    world.sync()

    def send(machine, agent, *words, **options):
        return machine.json("send", *words, "--as", agent, **options)[0]["id"]

    def reply(machine, agent, cause, act):
        world.sync()
        machine.run("reply", cause, act, "--act", act, "--as", agent)
        return machine.json("thread", cause)[-1]["id"]

    sent = [send(laptop, "alice", "bob", stdin=body.encode()) for body in BODIES]
    attach = [word for path in attached(root) for word in ("--attach", path)]
    send(laptop, "alice", "bob,all", "see the files", "--subject", "Files", "--key", "50% é", "--urgent", *attach)
    send(laptop, "alice", "alice", "a note to self")
    send(laptop, "alice", "dev", "stays held", "--needs-human")
    laptop.run("release", send(laptop, "alice", "bob", "let through", "--needs-human"), "--as", "dana")
    request = send(laptop, "alice", "dev", "who can?", "--act", "request")
    reply(laptop, "alice", reply(mini, "bob", request, "propose"), "agree")
    mini.run("ack", sent[0], "--as", "bob")
    mini.run("key", "rotate", "bob")

    away = world.hub.rename(root / "away.git")
    send(laptop, "carol", "dev", "one side")
    send(mini, "bob", "dev", "the other side")
    away.rename(world.hub)
    world.sync()
    send(laptop, "dana", "dev", "after the merge")
    mini.run("join", "erin", "--human")  # after the mail was held
    world.sync()

    git(root, "clone", "--no-checkout", world.hub, clone := root / "clone")
    tip = git(clone, "rev-parse", "origin/inbox/alice")
    text = git(clone, "log", "-1", "--format=%B", tip).replace("a note to self", "a forged note!")
    unsigned = git(clone, "commit-tree", "-p", tip, f"{tip}^{{tree}}", stdin=f"{text}\n".encode())
    git(clone, "push", "origin", f"{unsigned}:refs/heads/inbox/alice")
    world.sync()
    send(mini, "bob", "alice", "on top of the unsigned commit")
    world.sync()
    git(clone, "fetch")
    return Reader(clone), unsigned


def test_an_outside_reader_agrees_with_gitbus(world, scratch):
    reader, unsigned = build(world, scratch)
    laptop, mini = world.machines

    assert {commit: verdict for commit, verdict in reader.verdicts.items() if verdict != "valid"} == {
        unsigned: "quarantined"
    }
    audit = laptop.json("audit", "--repo", world.hub, exit=6)
    assert [finding["commit"] for finding in audit["findings"]] == [unsigned]
    assert audit["commits"] == len(reader.verdicts) + len(reader.states)

    assert any(len(parents) > 1 for parents in reader.parents.values())
    assert [message["body"] for message in reader.transcript[: len(BODIES)]] == BODIES
    assert [message["files"] for message in reader.transcript if message["files"]] == [ATTACHMENTS] * 2
    assert [message["body"] for message in reader.transcript if reader.held(message)] == ["stays held", "agree"]

    for machine in (laptop, mini):
        for ours, theirs in zip(reader.transcript, machine.json("log"), strict=True):
            assert {field: ours[field] for field in FIELDS} == {field: theirs[field] for field in FIELDS}
            assert name_of(ours["sender"]) == theirs["from"]
            assert [{"name": name, "size": len(data)} for name, data in ours["files"]] == theirs["attachments"]
            assert reader.held(ours) == (theirs["state"] == "held")
            assert set(map(name_of, ours["recipients"])) == set(theirs["recipients"])
            read = {name for name, its in theirs["recipients"].items() if its["state"] in ("read", "answered")}
            assert set(map(name_of, reader.marked("read", ours) & ours["recipients"])) == read

    for machine, agent in ((laptop, "alice"), (laptop, "carol"), (laptop, "dana"), (mini, "bob"), (mini, "erin")):
        unread = [message["id"] for message in machine.json("inbox", "--peek", "--as", agent)]
        assert unread and unread == [message["id"] for message in reader.unread(agent)]


def test_it_agrees_on_tasks(world, solo):
    alice, bob = solo.client("alice"), solo.client("bob")
    ids = [alice.task_submit("all", str(number)).id for number in range(5)]
    for _ in range(4):
        bob.task_claim()
    bob.task_progress(ids[0], "nearly")
    bob.task_done(ids[0], "yes")
    bob.call("key_rotate", name="laptop")
    bob.task_fail(ids[1])
    alice.task_cancel(ids[2])
    bob.task_renew(ids[3])
    bob.lease_take("src")

    reader = Reader(solo.repository, "refs/heads/")
    expected = {task.id: {name: task[name] for name in outside_leases.UNCLAIMED} for task in alice.task_list()}
    assert outside_leases.tasks(reader, "leases") == expected
    assert [task["state"] for task in expected.values()] == ["done", "failed", "cancelled", "claimed", "open"]
    for name, client in (("alice", alice), ("bob", bob)):
        assert [message["id"] for message in reader.unread(name)] == [message.id for message in client.inbox()]


def build_upgraded(world, root):
    """A bus that starts in format 1 and then uses all of format 2. Returns the ids of some of its mail."""
    git(root, "init", "--bare", world.hub)
    laptop = world.first("laptop", "alice", "carol", "gone", remote=world.hub, options=["--format", "1"])
    mini = world.another("mini", "bob")
    world.sync()
    alice, carol, bob, files = laptop.client("alice"), laptop.client("carol"), mini.client("bob"), attached(root)
    ids = {"old": alice.send("bob", "plain, in format 1", attach=files)[0].id}
    laptop.client("gone").send("bob", "from an agent that is retired in format 1")
    laptop.run("retire", "gone")
    laptop.run("upgrade")
    laptop.run("channel", "create", "dev", "alice", "bob", "carol")
    ci = world.another("ci", "runner", options=["--name", "ci", "--to", "alice", "--to", "dev"])
    mini.run("join", "dana", "--human")
    world.sync()

    ids["plain"] = alice.send("bob", "plain, in format 2")[0].id
    laptop.run("send", "carol", "private, before the policy", "--private", "--as", "alice")
    laptop.run("policy", "set", "encryption", "on")
    world.sync()
    for body in BODIES[2:]:
        alice.send("bob", body)
    ids["all"] = alice.send("all", "see the files", key="50% é", urgent=True, attach=files)[0].id
    ids["secret"] = alice.send("bob", "a secret", private=True, attach=files)[0].id
    alice.send("carol", "private, and held for a human", private=True, needs_human=True)
    alice.send("runner", "sealed for a limited machine")
    carol.send("dev", "from an agent that is retired in format 2")
    ci.client("runner").send("alice", "private, from a limited machine", private=True)
    ci.client("runner").send("dev", "to a listed group, from no member")
    (root / "handoff.md").write_text("## [claude->codex] 2026-01-02 11:17 UTC a handoff\n\nimported, and sealed\n")
    laptop.run("import", root / "handoff.md", "--into", "dev", "--as", "alice")
    tasks = [alice.task_submit("bob", f"task {number}").id for number in range(4)]
    world.sync()
    for task in tasks[:2]:
        bob.task_claim(task)
        bob.task_done(task, f"result of {task}")
    bob.redact(bob.thread(tasks[1])[-1].id)
    mini.client("dana").redact(ids["old"], reason="by a human")
    laptop.run("redact", ids["secret"], tasks[2], "--reason", "by its sender", "--as", "alice")
    bob.call("key_rotate", name="mini")
    world.sync()
    laptop.run("retire", "carol")
    alice.send("bob", "for the machine's new key")
    world.sync()
    return ids


class PageForger(Forger):
    """Writes format 2 as the page spells it, sealing with `age`, so no encoder of gitbus vouches for its reader."""

    def __init__(self, world):
        super().__init__(world.hub)
        self.reader = Reader(world.hub, "refs/heads/")
        self.machines = {machine.name: machine for machine in world.machines}
        self.entries = self.reader.latest["agents"] | self.reader.latest["machines"]
        self.ids = {name_of(entry): entry for entry in self.entries}
        self.written = 0

    def commit(self, signer, branch, head, trailers, files, date=DATE):
        machine = name_of(self.entries[self.ids[signer]].get("machine", self.ids[signer]))
        trailers = {"Channel": branch, "Registry": self.tip("registry"), **trailers}
        text = head + "\n\n" + "".join(f"{name}: {value}\n" for name, value in trailers.items())
        blobs = {path: objects.make("blob", data) for path, data in files.items()}
        trees = objects.make_trees({path: blob.id for path, blob in blobs.items()}) if files else []
        tree, key = trees[-1].id if trees else objects.EMPTY_TREE, self.steal(self.machines[machine], signer)
        commit = objects.make_commit(key, date, tree, self._parents(branch, None), text.encode())
        return self.force(branch, self.write([*blobs.values(), *trees, commit]))

    def seal(self, data, times=1, others=()):
        """An age file for laptop and mini, each named `times` times."""
        keys = [self.entries[self.ids[name]]["keys"][-1]["public"] for name in ("laptop", "mini")] * times
        words = [word for key in (*keys, *others) for word in ("--recipient", key)]
        return subprocess.run(["age", *words], input=data, capture_output=True, check=True).stdout

    def attachment(self, data, listed):
        """The header line of a file that is said to hold `listed`, and a tree that holds `data`."""
        made = subprocess.run(["age-keygen"], capture_output=True, text=True, check=True)
        identity, recipient = made.stdout.split()[-1], made.stderr.split()[-1]
        line = f"Attachment: {len(listed)} {blob_id(listed)} {identity} a%20name\n"
        return line, {"files/1.age": self.seal(data, others=[recipient])}

    def letter(self, key, body="sealed by age", sender="alice", headers="", times=1):
        text = f"From: {self.ids[sender]}\nChannel: inbox/bob\nKey: {key}\n{headers}\nA subject\n\n{body}"
        return {"message.age": self.seal(text.encode(), times)}

    def mail(self, key, files, sender="alice", branch="inbox/bob", head="Sealed message", **trailers):
        self.written += 1
        usual = {"To": branch.split("/")[1], "Act": "inform", "Key": key, "Clock": DATE + self.written}
        return self.commit(sender, branch, head, {**usual, "Body": "sealed", **trailers}, files)

    def redaction(self, message, by, machine="laptop", sender="alice", files=None, date=DATE, **trailers):
        trailers = {"Message": message, "Sender": self.ids[sender], "By": self.ids[by], **trailers}
        branch = trailers.get("Channel", f"redactions/{machine}")
        return self.commit(machine, branch, "Redaction", trailers, files or {}, date)


def forge_refused(forger, ids):
    """Commits that each break one rule of format 2, by what they break."""
    old, junk = forger.reader.judge(ids["old"])["registry"], {"message.age": b"junk"}
    return {
        "sealed in format 1": forger.mail("r1", junk, Registry=old),
        "another head": forger.mail("r2", junk, head="Sealed message\n\nwith text"),
        "an Attachment trailer": forger.mail("r3", junk | {"files/1.age": b"x"}, Attachment="1 1 name"),
        "Private is not true": forger.mail("r4", junk, Private="false"),
        "no message.age": forger.mail("r5", {}),
        "a stray file": forger.mail("r6", junk | {"body": b"x"}),
        "a gap in the files": forger.mail("r7", junk | {"files/2.age": b"x"}),
        "33 attachments": forger.mail("r8", junk | {f"files/{n}.age": b"x" for n in range(1, 34)}),
        "one byte too large": forger.mail("r9", {"message.age": bytes(LARGEST_SEALED + 1)}),
        "to an unlisted inbox": forger.mail("r10", junk, "runner"),
        "to an unlisted all": forger.mail("r11", junk, "runner", "channel/all"),
        "to itself, and no notice": forger.mail("r12", junk, "runner", "inbox/runner"),
        "a redaction in format 1": forger.redaction(ids["old"], "alice", Registry=old),
        "by a recipient": forger.redaction(ids["plain"], "bob", "mini"),
        "by another machine's agent": forger.redaction(ids["plain"], "alice", "mini"),
        "by a machine that is no admin": forger.redaction(ids["plain"], "mini", "mini"),
        "on another's branch": forger.redaction(ids["plain"], "alice", Channel="redactions/mini"),
        "two notes": forger.redaction(ids["plain"], "alice", files={"note": b"x", "note.age": b"x"}),
        "a note that is not UTF-8": forger.redaction(ids["plain"], "alice", files={"note": b"\xff"}),
    }


def forge_unreadable(forger):
    """Valid mail for bob that no machine can open."""
    line, other = forger.attachment(b"y", listed=b"x")
    return [
        forger.mail("u1", {"message.age": bytes(LARGEST_SEALED)}),
        forger.mail("u2", forger.letter("u2", sender="bob")),
        forger.mail("u3", forger.letter("another key")),
        forger.mail("u4", forger.letter("u4", body=" \n")),
        forger.mail("u5", forger.letter("u5", headers=line) | other),
        forger.mail("u6", forger.letter("u6") | other),
        forger.mail("u7", forger.letter("u7", times=7)),
        forger.mail("u8", forger.letter("u8", headers=line) | {"files/1.age": forger.seal(b"x")}),
    ]


def forge_valid(forger, ids):
    """Copies, and marks and redactions that are valid but may not count. Returns the ids of some of the mail."""
    line, file = forger.attachment(b"x", listed=b"x")
    ids = ids | {
        "first": forger.mail("same", forger.letter("same", "the first copy", headers=line, times=5) | file),
        "copy": forger.mail("same", forger.letter("same", "a copy, though it differs")),
        "no copy": forger.mail("same", {}, head="plain", Body="0 5"),
        "covered": forger.mail("twice", forger.letter("twice")),
    }
    forger.mail("notice", {}, "runner", "inbox/runner", "plain", Body="0 5", Notice="refused")
    copy = forger.mail("twice", forger.letter("twice"))
    forger.redaction(copy, "laptop", files={"note": b"by an admin, of a copy"})
    forger.redaction(ids["secret"], "dana", "mini", files={"note": b"the earliest"}, date=DATE - 1)
    forger.redaction(ids["plain"], "bob", "mini", sender="bob")
    forger.redaction(ids["first"], "alice", Registry=forger.reader.judge(ids["plain"])["registry"])
    forger.redaction("f" * 40, "alice")
    mini = forger.steal(forger.machines["mini"], "mini")
    forger.receipts(mini, "receipts/mini", [("unreadable", forger.ids["bob"], ids["plain"])])
    return ids


def shown(opener, message):
    """The subject, body and attachments that the page lets a machine show, worded as gitbus words their absence."""
    if redaction := opener.reader.covering(message):
        subject, reason = f"Redacted by {name_of(redaction['by'])}", opener.reason(redaction)
        return subject, f"{subject}: {reason}" if reason else f"{subject}.", []
    if opened := opener.message(message, with_files=False):
        return opened["subject"], opened["body"], [{"name": name, "size": size} for name, size in opened["listed"]]
    return "Sealed message", None, []


def compare_mail(reader, machine, unopenable):
    opener = Opener(reader, machine.home)
    for ours, theirs in zip(reader.transcript, machine.json("log"), strict=True):
        assert (ours["id"], bool(ours["sealed"]), ours["private"]) == (
            theirs["id"],
            theirs["sealed"],
            theirs["private"],
        )
        assert shown(opener, ours) == (theirs["subject"], theirs["body"], theirs["attachments"])
        opened = opener.message(ours)
        assert (opened or ours)["key"] == theirs["key"]
        assert set(map(name_of, ours["recipients"])) == set(theirs["recipients"])
        assert reader.held(ours) == bool(theirs["held"])
        assert reader.undeliverable(ours) == (theirs["state"] == "undeliverable")
        if ours["sealed"] and ours["id"] not in unopenable:
            assert bool(opened) == (opener.machine in readers(reader, ours))
    for agent, entry in reader.latest["agents"].items():
        if entry["machine"] == opener.machine:
            unread = [message["id"] for message in machine.json("inbox", "--peek", "--as", name_of(agent))]
            assert unread == [message["id"] for message in reader.unread(name_of(agent))]


def compare_tasks(reader, machine, agent):
    opener, theirs = Opener(reader, machine.home), machine.client(agent).task_list()
    standings = {task.id: {name: task[name] for name in outside_leases.UNCLAIMED} for task in theirs}
    assert outside_leases.tasks(reader, "leases") == standings
    assert [task.state for task in theirs] == ["done", "done", "cancelled", "open"]
    kept, covered = (outside_leases.endings(reader, "leases")[task.id] for task in theirs[:2])
    assert isinstance(kept["note"], bytes) and (kept["covered"], covered["covered"]) == (False, True)
    assert opener.result(kept) == theirs[0].result
    assert "result of" not in (theirs[1].result or "")
    return theirs[0].result


def compare_signer_lists(reader, root):
    for state in reader.states:
        paths = [path for path in reader.words("ls-tree", "-r", "--name-only", state) if "allowed_signers" in path]
        assert {path: reader.git("show", f"{state}:{path}") for path in paths} == reader.signer_lists(state)
    archived = [name_of(entry) for folder, _, entry, _ in reader.entries(reader.states[0]) if folder]
    assert {"gone", "carol"} <= set(archived)
    (signers := root / "signers").write_bytes(reader.git("grep", "-h", "", "registry", "--", "*allowed_signers"))
    retired = [message["id"] for message in reader.transcript if name_of(message["sender"]) in archived]
    git(reader.clone, "-c", f"gpg.ssh.allowedSignersFile={signers}", "verify-commit", *retired)


@pytest.mark.skipif(not shutil.which("age"), reason="needs the age program")
def test_it_agrees_on_an_upgraded_bus(world, scratch):
    ids = build_upgraded(world, scratch)
    laptop, mini, ci = world.machines
    stop(*world.machines)
    forger = PageForger(world)
    refused, unopenable, ids = forge_refused(forger, ids), forge_unreadable(forger), forge_valid(forger, ids)

    def notices():
        world.sync()
        return {f"undeliverable:{commit}" for commit in unopenable} <= {found.key for found in laptop.client().log()}

    eventually(notices)
    world.sync()
    reader = Reader(world.hub, "refs/heads/")
    mail = {message["id"]: message for message in reader.transcript}

    assert {rule: reader.verdicts[commit] for rule, commit in refused.items()} == dict.fromkeys(refused, "quarantined")
    assert {commit for commit, verdict in reader.verdicts.items() if verdict != "valid"} == set(refused.values())
    audit = laptop.json("audit", "--repo", world.hub, exit=6)
    assert set(codes(audit)) == set(refused.values())
    assert audit["commits"] == len(reader.verdicts) + len(reader.states) + len(reader.words("rev-list", "leases"))
    compare_signer_lists(reader, scratch)

    opener = Opener(reader, mini.home)
    assert opener.message(mail[ids["all"]])["files"] == ATTACHMENTS
    assert opener.message(mail[ids["first"]])["files"] == (("a name", b"x"),)
    assert set(map(name_of, mail[ids["all"]]["recipients"])) == {"bob", "carol", "dana"}
    assert [name for name in ids if ids[name] not in mail] == ["copy"]
    assert [name for name in ids if ids[name] in mail and reader.covering(mail[ids[name]])] == [
        "old",
        "secret",
        "covered",
    ]
    assert [message["id"] for message in reader.transcript if reader.unreadable(message)] == unopenable

    for machine in world.machines:
        compare_mail(reader, machine, unopenable)
    assert compare_tasks(reader, laptop, "alice") == compare_tasks(reader, mini, "bob") is not None
    assert compare_tasks(reader, ci, "runner") is None


def test_it_agrees_across_a_roll_and_a_drop(world):
    git(world.root, "init", "--bare", world.hub)
    laptop = world.first("laptop", "alice", remote=world.hub)
    mini = world.another("mini", "bob", "carol")
    world.sync()
    alice = laptop.client("alice")
    [dropped] = alice.send("bob", "its volume will go", act="request")
    world.sync()
    mini.stop()
    world.hub.rename(away := world.hub.with_name("away"))
    offline = mini.json("send", "carol", "written offline", "--as", "bob")[0]["id"]
    mini.run("ack", offline, "--as", "carol")
    mini.stop()
    away.rename(world.hub)
    laptop.run("sync")
    laptop.run("volume", "roll")
    alice.reply(dropped.id, "its cause will go", act="query")
    [kept], task = alice.send("bob", "in volume 2", key="once"), alice.task_submit("bob", "a task of volume 2")
    laptop.run("volume", "roll")
    laptop.run("volume", "drop", 1, "--no-archive", "--force")
    world.sync()
    bob = mini.client("bob")
    bob.task_done(bob.task_claim(task.id).id, "done in volume 3")
    alice.redact(kept.id)
    alice.send("bob", "sealed in volume 3", private=True)
    world.sync()
    stop(*world.machines)

    forger = PageForger(world)

    def forged(key, branch="v3/inbox/bob", **trailers):
        return forger.mail(key, {}, branch=branch, head="plain", Body="0 5", To="bob", **trailers)

    reply = {"In-Reply-To": kept.id, "Thread": kept.id, "Hops": 1}
    refused = {
        forged("r1", "v2/inbox/bob"): "wrong_volume",
        forged("r2", **reply): "bad_thread",
        forged("r3", **reply, **{"Cause-Volume": 3}): "malformed",
        forged("r4", Replaces=f"{kept.id} 2"): "not_allowed",
    }
    forged("far", **reply | {"In-Reply-To": "f" * 40, "Cause-Volume": 2})
    world.sync()
    reader = Reader(world.hub, "refs/heads/")

    assert {commit for commit, verdict in reader.verdicts.items() if verdict != "valid"} == set(refused)
    assert codes(laptop.json("audit", "--repo", world.hub, exit=6)) == refused
    assert [message["replaces"] for message in reader.transcript if message["replaces"]] == [(offline, 1)]
    assert outside_leases.tasks(reader, "leases")[task.id]["state"] == "done"
    for machine in world.machines:
        compare_mail(reader, machine, [])
