"""What agents use and cost: on the roster, across machines, by task, and against a budget."""

import json
import subprocess

import pytest

from support.harness import bodies, eventually
from support.hooking import Session
from support.markers import is_in_git
from support.processes import started
from support.transcripts import MODEL, append, claude
from support.webpage import Web
from support.working import employ, ended, manifest, working


def entry(machine, name):
    return next(agent for agent in machine.client().call("agents") if agent["name"] == name)


def turn(session, *records, event="Stop", **fields):
    return session.fire(event, transcript_path=append(f"{session.id}.jsonl", *records), **fields)


@pytest.mark.parametrize("no_daemon", [False, True])
def test_the_roster_the_sums_and_the_page_agree(solo, no_daemon):
    if no_daemon:
        solo.stop()
        solo.env["GITBUS_NO_DAEMON"] = "1"
    bob = Session(solo, "s1", GITBUS_AGENT="bob")
    turn(
        bob,
        claude("old", when="2026-01-01T12:00:00Z"),
        claude("m1", cached=49_000),
        event="PostToolUse",
        tool_name="Edit",
    )
    today = {"name": "bob", "input": 50_000, "cached": 49_000, "output": 100, "cost_usd": 0.0192}
    assert solo.json("usage", "--since", "1h") == [today]
    assert [(line["name"], line["input"]) for line in solo.json("usage", "--by", "model")] == [(MODEL, 51_000)]
    assert [line["name"] for line in solo.json("usage", "--by", "day")][:-1] == ["2026-01-01"]
    alice, shown, *_ = solo.json("agents")
    assert (shown["context"], shown["cost_usd"], alice["context"], alice["cost_usd"]) == (0.25, 0.0192, None, None)
    assert "estimates at list prices" in solo.text("usage") and "usage" in solo.json("doctor", exit=None)["passed"]
    if not no_daemon:
        assert shown["tool"] == "edit"
        with Web(solo) as web:
            assert "25% $0.02" in web.page("/agents").words and "bob, 20" in web.request("/usage").text


def test_a_bad_transcript_is_unknown_and_stops_no_mail(solo):
    bob = Session(solo, "s1", GITBUS_AGENT="bob")
    turn(bob, claude("m1"))
    solo.client("alice").send("bob", "still here")
    assert "still here" in turn(bob, {"type": "assistant", "spent": 5})
    assert solo.json("usage") == [{"name": "bob", "input": None, "cached": None, "output": None, "cost_usd": None}]
    assert "Today's usage of bob is unknown" in solo.text("doctor", exit=6) and "unknown" in solo.text("usage")
    solo.stop()
    (solo.home / "usage.sqlite").write_text("not a database" * 100)
    solo.client("alice").send("bob", "and again")
    assert "and again" in turn(bob, claude("m2")) and "Usage cannot be recorded" in solo.text("doctor", exit=6)
    assert {line["cost_usd"] for line in solo.json("usage", "--by", "day")} == {None}


def test_a_budget_below_what_is_spent_is_announced_and_its_agent_cannot_raise_it(solo):
    solo.run("join", "hana", "--human", "--wake", "none")
    turn(Session(solo, "s1", GITBUS_AGENT="bob"), claude("m1"))
    solo.run("usage")
    solo.run("join", "bob", "--budget", "0.001")
    assert [notice.notice for notice in solo.client("hana").inbox()] == ["budget"]
    solo.env["CLAUDE_CODE_SESSION_ID"] = "s1"
    assert {solo.refused("join", "bob", "--budget", more)["code"] for more in ("none", "5")} == {"not_allowed"}
    solo.run("join", "bob", "--budget", "0")
    assert solo.refused("join", "bob", "--budget", "0.001")["code"] == "not_allowed"


def test_totals_travel_once_they_change_and_at_most_once_a_minute(world, pair):
    laptop, mini = pair
    bob = Session(mini, "s1", GITBUS_AGENT="bob")
    turn(bob, claude("m1", cached=49_000))
    ours = mini.json("usage")
    eventually(lambda: world.sync() or laptop.json("usage") == ours)
    laptop.run("reindex")
    assert laptop.json("usage") == ours and entry(laptop, "bob")["cost_usd"] == ours[0]["cost_usd"]
    turn(bob, claude("m2"))
    mini.stop()
    assert mini.json("usage") != ours
    world.sync()
    assert mini.git("log", "--format=%B", "receipts/mini").count("Usage: ") == 1 and not is_in_git(
        world.hub, "zanzibar"
    )


def test_a_machine_can_keep_its_usage_private(world, pair):
    laptop, mini = pair
    with open(mini.home / "config.yaml", "a") as config:
        config.write("usage: private\n")
    bob, task = mini.client("bob"), laptop.client("alice").task_submit("bob", "work")
    world.sync()
    bob.task_claim(task.id)
    turn(Session(mini, "s1", GITBUS_AGENT="bob"), claude("m1"), event="PostToolUse", tool_name="Read")
    assert bob.task_done(task.id).cost_usd is None and [line["name"] for line in bob.usage("task")] == [task.id]
    eventually(lambda: world.sync() or entry(laptop, "bob")["presence"] == "busy")
    assert laptop.json("usage") == [] and not any(
        is_in_git(world.hub, word) for word in ("Usage:", "Activity:", "Cost:")
    )


def test_two_auto_repliers_stop_at_a_budget_and_a_prompt_still_works(solo, scratch):
    solo.run("join", "hana", "--human", "--wake", "none")
    solo.run("join", "bob", "--budget", "5,00", exit=2)
    solo.run("join", "bob", "--budget", "$0.02")
    sessions = {name: Session(solo, name, GITBUS_AGENT=name) for name in ("alice", "bob")}
    solo.client("alice").send("bob", "ping")
    turns, speaker, listener = 0, "bob", "alice"
    while solo.json("usage") is not None and turn(sessions[speaker]) and turns < 30:
        solo.client(speaker).send(listener, "pong")
        turn(sessions[speaker], claude(f"m{turns}"))
        turns, speaker, listener = turns + 1, listener, speaker
    assert (turns, speaker, bodies(solo.client("bob").inbox())) == (10, "bob", ["pong"])  # five of $0.0045 each
    solo.run("join", "bob", "--notify-command", f"touch {scratch}/woken")
    solo.stop()
    assert "used up its budget" in solo.text("status", exit=6) and not (scratch / "woken").exists()
    [notice] = solo.client("hana").inbox()
    assert (notice.notice, notice.subject) == ("budget", "gitbus: bob has used 80% of its budget for today")
    assert "pong" in sessions["bob"].fire("UserPromptSubmit")
    solo.client("alice").send("bob", "more")
    solo.run("join", "bob", "--budget", "none")
    eventually((scratch / "woken").exists)


def test_a_result_has_its_cost_and_a_worker_stops_at_its_budget(world, pair):
    laptop, mini = pair
    employ(mini)
    mini.run("join", "bob", "--budget", 1)
    bob = mini.client("bob")
    free, dear, waiting = (bob.task_submit("bob", body) for body in ("quiet", "spend 1.25", "spend 0.5"))
    with working(mini, "bob") as worker:
        worker.said("paused")
        assert [bob.task_show(task.id).cost_usd for task in (free, dear)] == [None, 1.25]
        assert bob.task_show(waiting.id).attempts == 0
        mini.run("join", "bob", "--budget", 10)
        ended(bob, waiting)
    world.sync()
    assert "task: spend 1.25 (cost about $1.25)" in laptop.text("task", "show", dear.id)
    costs = {line["name"]: (line["input"], line["cost_usd"]) for line in bob.usage("task")}
    assert costs == {free.id: (None, None), dear.id: (None, 1.25), waiting.id: (None, 0.5)}


def test_machines_show_each_runtimes_version_and_whether_it_runs_tasks(world, pair, scratch):
    laptop, mini = pair
    (program := scratch / "acme").write_text("#!/bin/sh\necho 'acme 3.1.4 (stable)'\n")
    program.chmod(0o755)
    (packaged := scratch / "node_modules/@acme/idle/bin/idle").parent.mkdir(parents=True)
    packaged.write_text("#!/bin/sh\nexit 1\n")
    packaged.chmod(0o755)
    (packaged.parents[1] / "package.json").write_text('{"version": "2.0.1"}')
    manifest("acme", binaries=[str(program)], headless=[str(program)])
    manifest("idle", binaries=[str(packaged)])
    expected = "acme 3.1.4 (runs tasks), idle 2.0.1 (no tasks)"
    assert expected in mini.text("machines")
    eventually(lambda: world.sync() or laptop.text("machines").count(expected) == 2)


def test_watch_prints_the_roster_again_when_it_changes(solo):
    with started(solo, "agents", "--watch", "--json", stdout=subprocess.PIPE) as watcher:
        assert json.loads(watcher.stdout.readline())[1]["unread"] == 0
        solo.client("alice").send("bob", "hello")
        assert json.loads(watcher.stdout.readline())[1]["unread"] == 1
