"""Volumes on one machine: after a roll all reads as one history, and a drop removes only what nobody wants."""

import hashlib
import os
import pty
import subprocess

import pytest

from support.harness import GITBUS, bodies, git
from support.volumes import branches_of, files_with, read_everything, transcript
from support.webpage import Web


def states(machine):
    return [(volume["volume"], volume["state"], volume["messages"]) for volume in machine.json("volume", "list")]


def test_a_bus_that_never_rolls_shows_nothing_of_volumes(solo):
    solo.client("alice").send("bob", "hello")
    solo.run("lease", "take", "src/**", "--as", "alice")
    assert branches_of(solo.repository) == {"registry", "inbox/bob", "leases"}
    assert "volume" not in solo.git("show", "registry:bus.yaml") + solo.git("log", "--all", "--format=%B").lower()
    assert states(solo) == [(1, "current", 1)]


def test_mail_tasks_pins_and_leases_work_across_volumes(solo):
    alice, bob, carol = map(solo.client, ("alice", "bob", "carol"))
    [asked] = alice.send("bob", "which port?", act="request", key="once")
    [rule] = alice.send("all", "never force-push")
    first, claimed = alice.task_submit("bob", "schema"), alice.task_submit("carol", "docs")
    carol.task_claim(claimed.id)
    solo.run("lease", "take", "src/**", "--as", "alice")
    assert solo.json("volume", "roll")["volume"] == 2

    answer = bob.reply(asked.id, "port 8443")
    assert (answer.channel, answer.thread) == ("inbox/alice", asked.id)
    assert (
        "Channel: v2/inbox/alice\n" in (text := solo.git("log", "-1", "v2/inbox/alice")) and "Cause-Volume: 1" in text
    )
    assert alice.send("bob", "which port?", act="request", key="once")[0].id == asked.id
    alice.send("bob", "a later port")
    assert bodies(bob.inbox()) == ["never force-push", "schema", "a later port"]
    assert bodies(alice.thread(answer.id)) == ["which port?", "port 8443"] and alice.show(asked.id).state == "answered"
    assert bodies(solo.json("search", "port")) == ["which port?", "port 8443", "a later port"]
    assert bodies(solo.json("log", "bob")) == ["which port?", "schema", "a later port"]
    solo.run("pin", "add", rule.id, "--as", "bob")
    assert bodies(solo.json("pin", "list")) == ["never force-push"]

    second = solo.json("task", "submit", "bob", "api", "--after", first.id, "--as", "alice")
    assert solo.refused("task", "claim", second["id"], "--as", "bob")["code"] == "blocked"
    assert solo.refused("task", "claim", claimed.id, "--as", "bob")["code"]
    bob.task_done(bob.task_claim().id, "made")
    assert bob.task_claim().id == second["id"] and carol.task_done(claimed.id, "written").state == "done"
    assert first.id in solo.git("log", "leases") and second["id"] in solo.git("log", "v2/leases")
    assert solo.refused("lease", "take", "src/a.py", "--as", "bob")["code"] == "taken"
    solo.run("lease", "release", "--as", "alice")
    solo.run("lease", "take", "src/a.py", "--as", "bob")

    solo.run("redact", asked.id, "--as", "alice")
    solo.run("key", "rotate", "alice")
    before = transcript(solo), solo.json("task", "list"), solo.json("lease", "list")
    assert before[0][0]["body"].startswith("Redacted") and [lease["holder"] for lease in before[2]] == ["bob"]
    solo.run("reindex")
    assert (transcript(solo), solo.json("task", "list")) == before[:2] and solo.json("audit")["ok"]
    assert [lease["id"] for lease in solo.json("lease", "list")] == [before[2][0]["id"]]


def test_a_drop_says_what_blocks_it_and_forced_it_tells_the_senders(solo, scratch):
    solo.run("join", "hana", "--human", "--wake", "none")
    alice, bob, carol = map(solo.client, ("alice", "bob", "carol"))
    [rule] = alice.send("all", "a rule")
    solo.run("pin", "add", rule.id, "--as", "alice")
    (skill := scratch / "review").mkdir()
    (skill / "SKILL.md").write_text("---\nname: review\ndescription: How to review\n---\nRead it.\n")
    solo.run("skill", "share", skill, "--to", "all", "--as", "carol")
    [asked] = alice.send("bob", "unanswered", act="request")
    done = alice.task_submit("bob", "done already")
    bob.task_done(bob.task_claim().id, "yes")
    read_everything(solo, "alice", "bob", "carol", "hana")
    [unread], [held] = bob.send("carol", "unread"), bob.send("carol", "held", needs_human=True)
    task = carol.task_submit("alice", "unfinished")
    alice.task_claim()
    solo.run("lease", "take", "src/**", "--as", "alice")
    solo.run("volume", "roll")
    later = solo.json("task", "submit", "bob", "comes after", "--after", done.id, "--as", "alice")

    refusal = solo.refused("volume", "drop", 1, "--no-archive")
    found = {blocker["kind"]: blocker["ids"] for blocker in refusal["blockers"]}
    assert refusal["code"] == "volume_in_use" and len(found.pop("skills")) == len(found.pop("leases")) == 1
    expected = {"unread": unread, "held": held, "open": asked, "tasks": task, "prerequisites": done, "pins": rule}
    assert found == {kind: [item.id] for kind, item in expected.items()}
    shown = solo.text("volume", "drop", 1, "--dry-run")
    assert f"Unread messages: 1 ({unread.id[:12]})" in shown and states(solo)[0][1] == "kept"

    solo.run("volume", "drop", 1, "--no-archive", "--force")
    solo.run("sync")
    [told] = (mail for mail in bob.inbox() if mail.notice == "dropped")
    assert unread.id[:12] in told.body and held.id[:12] in told.body and "No archive" in told.body
    assert [mail.notice for mail in carol.inbox()] == ["dropped"]
    assert sorted(mail.notice for mail in alice.inbox()) == ["blocked", "dropped"]
    assert solo.json("pin", "list") == solo.json("skill", "list") == solo.json("lease", "list") == []
    assert solo.run("task", "wait", later["id"], exit=6) and solo.json("status")["held"] == 0
    before = transcript(solo)
    solo.run("reindex")
    solo.stop()
    assert transcript(solo) == before


def test_following_each_piece_of_advice_lets_the_drop_go_ahead(solo, scratch):
    alice, bob = solo.client("alice"), solo.client("bob")
    [rule], [asked], task = (
        alice.send("all", "a rule"),
        alice.send("bob", "?", act="query"),
        alice.task_submit("bob", "x"),
    )
    solo.run("pin", "add", rule.id, "--as", "alice")
    (skill := scratch / "review").mkdir()
    (skill / "SKILL.md").write_text("---\nname: review\ndescription: How to review\n---\nRead it.\n")
    sharing = ("skill", "share", skill, "--to", "all")
    for words in (sharing, ("lease", "take", "a"), ("volume", "roll"), sharing, ("lease", "take", "a")):
        solo.run(*words, "--as", "alice")
    for words in (("pin", "remove", rule.id), ("reply", asked.id, "no", "--act", "done"), ("task", "cancel", task.id)):
        solo.run(*words, "--as", "alice")
    read_everything(solo, "bob", "carol")
    solo.run("volume", "drop", 1, "--no-archive")
    assert len(solo.json("skill", "list")) == len(solo.json("lease", "list")) == 1 and not bob.inbox()


@pytest.mark.parametrize("no_daemon", ["", "1"])
def test_a_drop_leaves_no_trace_but_its_archive(no_daemon, solo, scratch, monkeypatch):
    solo.stop()
    monkeypatch.setenv("GITBUS_NO_DAEMON", no_daemon)
    (file := scratch / "notes.txt").write_text("zebrafish in a file")
    old = solo.json("send", "bob", "zebrafish in a body", "--key", "zebrafish", "--attach", file, "--as", "alice")
    old = old[0] if isinstance(old, list) else old
    assert solo.json("search", "zebrafish")
    solo.run("volume", "roll")
    solo.run("reply", old["id"], "a reply", "--act", "query", "--as", "bob")
    assert files_with("zebrafish", solo.home)

    done = solo.json("volume", "drop", 1, "--archive", archive := scratch / "v 1.bundle")
    assert files_with("zebrafish", solo.home) == [] and not list(scratch.glob("*.partial"))
    assert done["volume"]["archive"] == hashlib.sha256(archive.read_bytes()).hexdigest()
    assert states(solo) == [(1, "dropped", 1), (2, "current", 1)]
    solo.stop()
    assert solo.git("fsck", "--no-dangling") == ""
    [reply] = solo.json("inbox", "--as", "alice")
    assert bodies(solo.json("thread", reply["id"])) == ["a reply"] and solo.json("audit")["ok"]
    assert "volume that was dropped" in solo.refused("show", old["id"])["message"]
    solo.run("reply", reply["id"], "and another", "--as", "alice")
    solo.run("send", "bob", "its key is forgotten", "--key", "zebrafish", "--as", "alice")
    assert solo.json("volume", "drop", 1, "--archive", archive)["volume"] == done["volume"]

    git(scratch, "clone", "--quiet", "--mirror", archive, "copy.git")
    assert "zebrafish in a body" in git(scratch / "copy.git", "log", "inbox/bob")
    assert solo.json("audit", "--repo", archive)["archive"]["recorded"] is True
    elsewhere = solo.text("audit", "--repo", archive, env={"GITBUS_HOME": str(scratch / "none")})
    assert "Not checked against the registry" in elsewhere and "all verified" in elsewhere
    git(scratch / "copy.git", "bundle", "create", "--quiet", scratch / "less.bundle", "registry")
    assert "not_recorded" in solo.text("audit", "--repo", scratch / "less.bundle", exit=6)
    archive.write_bytes(archive.read_bytes()[:-40])
    assert solo.refused("audit", "--repo", archive)["code"] == "bad_archive"


def test_bad_requests_are_refused_and_drop_nothing(world, solo, scratch):
    solo.client("alice").send("bob", "kept")
    read_everything(solo, "bob")
    assert solo.refused("volume", "drop", 1, "--no-archive")["code"] == "current_volume"
    solo.run("volume", "roll")
    solo.run("volume", "roll")
    (mine := scratch / "mine.txt").write_text("mine")
    for words, code in [
        ((2, "--no-archive"), "not_oldest"),
        ((9, "--no-archive"), "unknown_volume"),
        ((1, "--archive", mine), "exists"),
        ((1, "--archive", scratch), "exists"),
        ((1, "--archive", scratch / "no/such/folder"), "bad_archive"),
    ]:
        assert solo.refused("volume", "drop", *words)["code"] == code
    for words in [(1,), (1, "--archive", "x", "--no-archive"), (0, "--no-archive"), ("one", "--no-archive")]:
        solo.run("volume", "drop", *words, exit=2)
    assert solo.refused("volume", "drop", 1, "--archive", "/proc/x", exit=4)["code"] == "archive_failed"
    assert states(solo)[0] == (1, "kept", 1) and mine.read_text() == "mine"
    old = world.first("old", remote=None, options=["--format", "1"])
    assert "gitbus upgrade" in old.refused("volume", "roll")["message"]


@pytest.mark.parametrize(("typed", "state"), [("n", "kept"), ("y", "dropped")])
def test_on_a_terminal_it_asks_first(solo, typed, state):
    solo.run("volume", "roll")
    ours, theirs = pty.openpty()
    os.write(ours, f"{typed}\n".encode())
    words, env = [GITBUS, "volume", "drop", "1", "--no-archive"], {**os.environ, **solo.env}
    asked = subprocess.run(words, stdin=theirs, env=env, capture_output=True, text=True).stderr
    os.close(ours), os.close(theirs)
    assert "Volume 1 takes" in asked and "No copy is kept. Drop it" in asked and states(solo)[0][1] == state


def test_doctor_suggests_a_roll_and_a_drop_near_the_limit(solo, scratch):
    def suggestion():
        return next((line for line in solo.text("doctor").splitlines() if "volume" in line), None)

    (file := scratch / "noise").write_bytes(os.urandom(800_000))
    solo.client("alice").send("bob", "large", attach=[file], allow_secret=True)
    read_everything(solo, "bob")
    assert suggestion() is None
    solo.git("config", "gitbus.sizeLimit", "1m")
    subprocess.run(suggestion().partition("run: ")[2], shell=True, env={**os.environ, **solo.env}, check=True)
    assert suggestion() is None and states(solo)[0][1] == "dropped"


def test_the_page_shows_a_thread_across_volumes_and_after_its_start_is_dropped(solo):
    solo.run("join", "hana", "--human", "--wake", "none")
    [asked] = solo.client("alice").send("bob", "the question", act="query")
    solo.run("volume", "roll")
    answer = solo.client("bob").reply(asked.id, "the answer")
    with Web(solo) as web:
        assert web.page("/thread", id=answer.id).ids("m") == [asked.id, answer.id]
        solo.run("volume", "drop", 1, "--no-archive")
        pages = [web.page(path, id=answer.id) for path in ("/thread", "/message")]
        for page in (*pages, web.page("/threads"), web.page("/search", q="answer")):
            assert "the answer" in page.text and "the question" not in page.text
        assert "bob" in web.page().text
