"""Automatic names, joining and launching with no name, and keeping the roster short."""

import json
import os
import pty
import shutil
import subprocess

import pytest

from gitbus import projects
from support.harness import GITBUS, eventually, git
from support.hooking import ProcessSession, Session
from support.projects import checkout, worktree


def set_up(machine, path):
    """A checkout that is tied to the machine's bus, as `setup` leaves it."""
    os.makedirs(os.path.dirname(projects.list_path()), exist_ok=True)
    with open(projects.list_path(), "a") as listed:
        print(path, machine.home, sep="\t", file=listed)
    return checkout(path)


@pytest.fixture
def shop(solo, scratch):
    return set_up(solo, scratch / "shop")


def names(machine):
    return {agent["name"] for agent in machine.client().call("agents")} - {"alice", "bob", "carol"}


def started(machine, directory, id="s1", runtime="claude-code"):
    """Run a session until it has a name, and return that."""
    with ProcessSession(machine, id, runtime, directory) as session:
        return name_of(session)


def name_of(session):
    session.fire("SessionStart")
    return eventually(lambda: json.loads(session.gitbus("whoami", "--json", exit=None)).get("name"))


def test_a_session_is_named_after_its_worktree_and_told_who_is_there(solo, shop, scratch):
    (inside := worktree(shop, scratch / "Fix_Café!") / "src").mkdir()
    with ProcessSession(solo, "s1", cwd=inside) as session:
        assert name_of(session) == "fix-cafe"
        text = session.fire("SessionStart", source="compact")
    assert "you are the agent fix-cafe@" in text and "Also here: alice, bob, carol" in text
    [agent] = [agent for agent in solo.json("agents") if agent["automatic"]]
    assert (agent["runtime"], agent["branch"], agent["dir"]) == ("claude-code", "Fix_Café!", str(inside.parent))
    assert Session(solo, "s2", cwd=checkout(scratch / "unrelated")).fire("SessionStart") == ""
    assert names(solo) == {"fix-cafe"}


def test_the_next_session_is_the_same_agent_and_those_beside_it_get_a_suffix(solo, shop):
    assert started(solo, shop) == "shop"
    solo.client("alice").send("shop", "while you were away")
    with ProcessSession(solo, "s2", cwd=shop) as again, ProcessSession(solo, "s3", cwd=shop) as beside:
        assert "| while you were away" in again.fire("SessionStart")
        assert name_of(beside) == "shop-2"
        assert started(solo, shop, "t1", "codex") == "shop-3"
        solo.client("alice").send("shop", "for the first")
        assert "for the first" not in beside.gitbus("inbox") and "for the first" in again.gitbus("inbox")
    assert started(solo, shop, "t2", "codex") == "shop-3"


def test_sessions_that_start_together_get_different_names(solo, shop):
    sessions = [Session(solo, f"s{number}", cwd=shop) for number in range(4)]
    waiters = [session.waiter("SessionStart") for session in sessions]
    try:
        assert sorted(map(name_of, sessions)) == ["shop", "shop-2", "shop-3", "shop-4"]
    finally:
        for waiter in waiters:
            waiter.kill()
            waiter.wait()
    assert len(names(solo)) == 4


def test_a_name_that_another_machine_has_gets_a_suffix(world, scratch):
    laptop = world.first("laptop")
    world.another("desk", "shop")
    assert started(laptop, set_up(laptop, scratch / "shop")) == "shop-2"


def test_a_session_that_starts_while_the_remote_is_away_is_told_and_named_later(world, scratch):
    laptop = world.first("laptop")
    shop = set_up(laptop, scratch / "shop")
    world.hub.rename(scratch / "away")
    with ProcessSession(laptop, "s1", cwd=shop) as session:
        assert "no name yet" in session.fire("SessionStart")
        assert "no name yet" in session.gitbus("inbox", exit=3)
        (scratch / "away").rename(world.hub)
        laptop.run("sync")
        eventually(lambda: names(laptop))
        assert "you are the agent shop@" in eventually(lambda: session.fire("UserPromptSubmit"))


def test_an_automatic_agent_goes_with_its_worktree_once_nothing_runs_as_it(solo, shop, scratch):
    done, busy, locked, moved = (worktree(shop, scratch / name) for name in ("done", "busy", "locked", "moved"))
    for path in (done, locked, moved):
        started(solo, path, path.name)
    solo.run("join", "named", "--dir", done)
    with ProcessSession(solo, "s1", cwd=busy) as session:
        name_of(session)
        git(shop, "worktree", "lock", locked)
        shutil.rmtree(locked)
        git(shop, "worktree", "move", moved, scratch / "there")
        git(shop, "worktree", "remove", busy)
        git(shop, "worktree", "remove", done)
        eventually(lambda: "done" not in names(solo))
        assert names(solo) == {"busy", "locked", "moved", "named"}
    eventually(lambda: "busy" not in names(solo))
    assert started(solo, scratch / "there", "s2") == "moved"
    assert "busy" not in (solo.home / "config.yaml").read_text()


def test_a_directory_on_a_disk_that_is_unmounted_is_not_gone(solo, scratch):
    (disk := scratch / "disk").mkdir()
    started(solo, set_up(solo, disk / "shop"))
    (disk / "shop").rename(scratch / "away")  # what is left is the empty mount point
    assert solo.json("prune") == [] and names(solo) == {"shop"}


def test_prune_takes_agents_that_are_gone_or_long_stopped_and_no_person(solo, shop, scratch):
    (gone := scratch / "gone").mkdir()
    solo.run("join", "old", "--dir", gone)
    solo.run("join", "ada", "--human", "--dir", gone)
    solo.client("alice").send("old", "unread")
    gone.rmdir()
    started(solo, shop)
    assert solo.text("prune", "--dry-run", "--idle", "1h") == f"Would retire old: {gone} is gone. Unread: 1."
    with ProcessSession(solo, "s2", GITBUS_AGENT="bob") as running:
        running.fire("SessionStart")
        assert [agent["name"] for agent in solo.json("prune", "--idle", "0")] == ["old", "shop"]
    assert {agent["name"] for agent in solo.json("agents")} == {"ada", "alice", "bob", "carol"}


def test_several_agents_are_retired_together_or_not_at_all(solo):
    assert solo.refused("retire", "alice", "nobody")["code"] == "unknown_agent"
    assert len(solo.json("agents")) == 3
    assert solo.json("retire", "alice", "Bob", "alice")["names"] == ["alice", "bob"]
    assert [agent["name"] for agent in solo.json("agents")] == ["carol"]


def test_join_with_no_name_takes_that_of_the_checkout(solo, scratch, monkeypatch):
    (inside := checkout(scratch / "bob") / "src").mkdir()
    solo.stop()
    monkeypatch.setenv("LOGNAME", "Ada")
    for _ in range(2):
        assert solo.json("join", "--runtime", "codex", cwd=inside)["name"] == "bob-2"
        assert solo.json("join", "--human")["name"] == "ada"
    with ProcessSession(solo, "t1", "codex", inside) as first, ProcessSession(solo, "t2", "codex", inside) as second:
        assert name_of(first) == "bob-2" and "Joined as bob-2@" in first.gitbus("join")
        assert "gets no mail" in second.fire("SessionStart")
        assert "Joined as bob-3@" in second.gitbus("join") and name_of(second) == "bob-3"
    monkeypatch.chdir(checkout(scratch / "script"))
    assert solo.client().join()["name"] == "script"


def test_joining_again_from_another_worktree_moves_the_directory(solo, scratch):
    shop = checkout(scratch / "shop")
    one, two = worktree(shop, scratch / "one"), worktree(shop, scratch / "two")

    def join(directory):
        directory.mkdir(exist_ok=True)
        return solo.json("join", "tmp", "--runtime", "claude-code", cwd=directory)["dir"]

    (scratch / ".git").mkdir()  # as a sandbox leaves it
    assert join(one) == join(one / "src") == join(scratch / "home") == str(one)
    assert join(two) == str(two)
    git(shop, "worktree", "remove", two)
    assert join(scratch / "plain") == str(scratch / "plain")


def test_run_with_no_name_takes_a_free_agent_of_the_directory(solo, shop):
    whoami = [GITBUS, "whoami", "--json"]

    def ran(*words):
        return json.loads(solo.text("run", *words, cwd=shop))["name"]

    assert ran("--", *whoami) == ran("--", *whoami) == "shop"
    assert ran("--", "sh", "-c", '"$@"; true', "sh", GITBUS, "run", "--", *whoami) == "shop-2"
    assert ran("bob", *whoami) == ran("bob", "--", *whoami) == ran("--", "bob", "--", *whoami) == "bob"
    assert b"'no-such-program'" in solo.run("run", "--", "no-such-program", "-x", exit=3).stderr


def test_a_person_at_a_terminal_is_the_human_and_a_script_is_not(solo, shop):
    solo.run("join", "ada", "--human")
    ours, theirs = pty.openpty()
    with open(ours), open(theirs) as terminal:
        typed = subprocess.run(
            [GITBUS, "whoami", "--json"], stdin=terminal, capture_output=True, cwd=shop, env={**os.environ, **solo.env}
        )
    assert json.loads(typed.stdout)["name"] == "ada"
    error = solo.refused("whoami", cwd=shop)
    assert error["code"] == "unknown_sender" and "Without a terminal" in error["message"]
    assert "terminal" not in solo.refused("whoami")["message"]  # outside the project, having one would not help


def test_names_come_and_go_with_no_daemon(solo, shop, scratch):
    solo.stop()
    solo.env["GITBUS_NO_DAEMON"] = "1"
    tree = worktree(shop, scratch / "fix")
    assert started(solo, tree) == "fix"
    git(shop, "worktree", "remove", tree)
    assert "fix" not in solo.text("agents")
