"""The worker, with a scripted runtime as a real process."""

import json
import signal
import time
from pathlib import Path

import pytest

import gitbus
from support import scripted_runtime
from support.harness import bodies, eventually
from support.network import unplugged
from support.processes import is_alive, kill_committer
from support.working import configure, employ, ended, manifest, progress, working


@pytest.fixture
def project(solo):
    return employ(solo)


def read(path):
    eventually(path.exists)
    return json.loads(path.read_text())


@pytest.mark.parametrize("flags", [(), ("--headless",), ("--runtime", "no-adapter")])
def test_a_task_runs_as_the_agent_and_its_body_stays_text(solo, project, flags):
    alice = solo.client("alice")
    task = alice.task_submit("bob", "/quit\n!rm x\n--flag $(touch pwned)\n@/etc/passwd\n\x1b[2J")
    inherited = {"CODEX_THREAD_ID": "the-launcher", "GITBUS_AGENT": "carol"}
    lines = solo.text("worker", "BOB", "--once", *flags, env=inherited).splitlines()
    assert [line.split()[1] for line in lines] == ["ready", "claimed", "done"]
    done, seen = ended(alice, task), read(project / "seen.json")
    assert (done["state"], done["result"], progress(done)) == ("done", "did /quit", ["Stop reason: end_turn"])
    assert bodies(alice.inbox()) == ["did /quit"]
    assert seen["argv"] == ["--headless"] * bool(flags) and seen["prompt"].startswith("You are the gitbus agent bob")
    at = r"\x40" if flags else "@"
    assert f"  | /quit\n  | !rm x\n  | --flag $(touch pwned)\n  | {at}/etc/passwd\n  | \\x1b[2J\n" in seen["prompt"]
    assert (seen["env"]["GITBUS_AGENT"], seen["env"]["GITBUS_HOME"]) == ("bob", str(solo.home))
    assert "CODEX_THREAD_ID" not in seen["env"]
    if not flags:
        session = read(project / "session.json")
        assert session["cwd"] == str(project) and session["mcp"][0]["args"][-3:] == ["mcp", "--as", "bob"]


def test_each_failure_is_loud_and_the_worker_carries_on(solo, project):
    alice = solo.client("alice")
    expected = {
        ("crash", None): ("exited with status 7", "out of cheese"),
        ("crash", "no-adapter"): ("exited with status 7", "out of cheese"),
        ("crash leaking", "no-adapter"): ("exited with status 7", "seems to hold a secret"),
        ("stop refusal", None): ("Failed (refusal)", "did stop"),
        ("stop max_tokens", None): ("Failed (max_tokens)", "did stop"),
        ("nothing", "no-adapter"): ("gave no answer",),
        ("anything", "absent"): ("absent is not installed: no no-such-program on PATH",),
    }
    tasks = [alice.task_submit("bob", body, runtime=runtime) for body, runtime in expected]
    with working(solo, "bob"):
        for task, phrases in zip(tasks, expected.values(), strict=True):
            failed = ended(alice, task)
            assert failed["state"] == "failed" and all(phrase in failed["result"] for phrase in phrases), failed
            assert len(failed["result"]) < 2500
        assert ended(alice, alice.task_submit("bob", "tools"))["result"] == "did tools"
        (project / "logged-out").touch()
        assert "Failed (login_required)" in ended(alice, alice.task_submit("bob", "more"))["result"]


def test_a_runtime_that_hangs_is_timed_out(solo, project):
    manifest("mute", acp=["sh", "-c", "echo $$ >pid; echo starting up >&2; exec sleep 300"])
    alice = solo.client("alice")
    at_start = alice.task_submit("bob", "x", runtime="mute")
    solo.run("worker", "bob", "--once", "--timeout", "1", exit=6)
    assert "did not open a session in 1 s.\n\nThe end of its stderr:\nstarting up" in ended(alice, at_start)["result"]
    assert not is_alive(read(project / "pid"))
    later = alice.task_submit("bob", "hang")
    solo.run("worker", "bob", "--once", "--timeout", "1", "--headless", exit=6)
    assert "Failed (timeout): scripted timed out after 1 s" in ended(alice, later)["result"]


def test_a_result_that_cannot_be_sent_is_kept(solo, project):
    alice = solo.client("alice")
    alice.call("policy_set", key="max-body", value="2000")
    secret, long = alice.task_submit("bob", "secret"), alice.task_submit("bob", "long")
    with working(solo, "bob", "--headless") as worker:
        secret, long = ended(alice, secret), ended(alice, long)
        kept = [Path(event["path"]) for event in worker.events("kept")]
    assert [path.read_text() for path in kept] == [scripted_runtime.SECRET, scripted_runtime.LONG]
    assert "seems to hold a secret" in secret["result"] and str(kept[0]) in secret["result"]
    assert scripted_runtime.SECRET not in solo.git("log", "--all", "--patch")
    assert long["state"] == "done" and "over max-body" in long["result"] and "many words" in long["result"]
    [whole] = [message for message in long["history"] if message["attachments"]]
    assert Path(alice.save_attachments(whole["id"], "saved")[0]).read_text() == scripted_runtime.LONG


def test_a_result_that_cannot_be_sent_or_saved_is_said_to_be_lost(solo, project):
    alice = solo.client("alice")
    alice.call("policy_set", key="max-body", value="2000")
    (solo.home / "results").mkdir()
    (solo.home / "results/bob").symlink_to("nowhere/at/all")
    task = alice.task_submit("bob", "long")
    with working(solo, "bob", "--headless") as worker:
        result = ended(alice, task)["result"]
        assert worker.events("warning") and not worker.events("kept")
    assert "could not be saved" in result and "many words" in result and "None" not in result


def test_permissions_are_denied_unless_configured(solo, project):
    alice = solo.client("alice")
    with working(solo, "bob"):
        denied = ended(alice, alice.task_submit("bob", "ask edit execute"))["result"]
        assert denied.startswith("reject_once reject_once\n") and "denied (execute): Try to execute" in denied
        configure(solo, "bob", permissions=["edit"])
        partly = ended(alice, alice.task_submit("bob", "ask edit execute"))["result"]
        assert partly.startswith("allow_once reject_once\n") and "(edit)" not in partly
        configure(solo, "bob", permissions="all")
        assert ended(alice, alice.task_submit("bob", "ask edit execute"))["result"] == "allow_once allow_once"


def test_the_claim_is_renewed_until_a_cancel_ends_every_process(solo, project):
    alice = solo.client("alice")
    task = alice.task_submit("bob", "hang")
    with working(solo, "bob", "--once", "--ttl", "3") as worker:
        pids = read(project / "pids")
        worker.said("progress")
        first = eventually(lambda: alice.task_show(task.id).expires_at)
        eventually(lambda: (alice.task_show(task.id).expires_at or "") > first)
        alice.task_cancel(task.id)
        assert worker.child.wait(60) == 0 and worker.said("cancelled")["task"] == task.id
    assert (project / "cancelled").exists() and not any(map(is_alive, pids))
    assert 1 <= len(progress(ended(alice, task))) <= 3  # of 50 tool calls


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_runtime_dies_with_the_worker_and_the_task_goes_back(solo, project, ending):
    alice = solo.client("alice")
    task = alice.task_submit("bob", "hang")
    with working(solo, "bob", "--headless", "--ttl", "2" if ending == signal.SIGKILL else "1h") as worker:
        pids = read(project / "pids")
        worker.child.send_signal(ending)
        assert worker.child.wait(60) == (0 if ending == signal.SIGTERM else -ending)
    eventually(lambda: not any(map(is_alive, pids)) and alice.task_show(task.id).state == "open")


def test_a_worker_whose_claim_was_replaced_stops_the_runtime(solo, project):
    bob = solo.client("bob")
    task = solo.client("alice").task_submit("bob", "hang")

    def take_over():
        try:
            return bob.task_claim(task.id)
        except gitbus.Refused as error:  # a last renewal may land after the claim has once run out
            assert error.code == "taken"

    with working(solo, "bob", "--headless", "--once", "--ttl", "1") as worker:
        pids = read(project / "pids")
        worker.child.send_signal(signal.SIGSTOP)
        second = eventually(take_over)
        worker.child.send_signal(signal.SIGCONT)
        assert worker.child.wait(60) == 6 and worker.said("lost")
    assert not any(map(is_alive, pids)) and bob.task_show(task.id).claim == second.claim


def test_a_remote_sender_is_told_once_and_served_once_allowed(pair):
    laptop, mini = pair
    project, alice = employ(mini), laptop.client("alice")
    task = alice.task_submit("bob", "this")
    for _ in range(2):
        with working(mini, "bob", "--headless") as worker:
            assert '"- alice@laptop" under agents.bob.worker.senders' in worker.said("skipped")["text"]
            eventually(alice.inbox)
            assert ended(mini.client("bob"), mini.client("bob").task_submit("bob", "local"))["state"] == "done"
            assert "this" in bodies(mini.client("bob").inbox())
            assert len(worker.events("skipped")) == 1 and alice.task_show(task.id).state == "open"
    assert "| local" in read(project / "seen.json")["prompt"]
    with working(mini, "bob", "--headless") as worker:
        worker.said("skipped")
        configure(mini, "bob", senders=["*@laptop"])
        assert ended(alice, task)["result"] == "did this"
    notice, _ = alice.inbox()
    assert "takes no tasks from alice@laptop" in notice.body and task.id[:12] in notice.body


def test_a_groups_task_that_cannot_run_here_is_left_for_another_member(solo, project):
    alice = solo.client("alice")
    alice.call("channel_create", name="crew", members=["alice", "bob", "carol"])
    left = [alice.task_submit("crew", body, runtime="absent") for body in ("one", "two")]
    with working(solo, "bob", "--headless") as worker:
        eventually(lambda: len(worker.events("skipped")) == 2)
        assert ended(alice, alice.task_submit("crew", "three"))["state"] == "done"
    assert [alice.task_show(task.id).state for task in left] == ["open", "open"]
    notice, _ = alice.inbox()
    assert "cannot run absent" in notice.body


def test_a_result_outlasts_the_remote_the_committer_and_the_worker(world, pair):
    _, mini = pair
    project, bob = employ(mini), mini.client("bob")
    first = bob.task_submit("bob", "gate")
    with working(mini, "bob", "--headless") as worker:
        eventually((project / "waiting").exists)
        bob.sync()  # a hub that moves during a push is left with that push's lock
        with unplugged(world.hub):
            kill_committer(mini)
            (project / "open").touch()
            eventually(lambda: "remote_unreachable" in [event["code"] for event in worker.events("retrying")])
            worker.child.kill()
    (project / "seen.json").unlink()
    with working(mini, "bob", "--headless") as worker:
        done = ended(bob, first)
        assert (done["result"], done["attempts"]) == ("did gate", 1) and not (project / "seen.json").exists()
        bob.sync()
        with unplugged(world.hub):
            second = bob.task_submit("bob", "next")
            worker.said("retrying")
        assert ended(bob, second)["result"] == "did next"
        eventually(lambda: not list((mini.home / "results/bob").iterdir()))


def test_no_progress_follows_the_stop_reason_while_the_ending_waits_for_the_remote(world, pair):
    _, mini = pair
    project, bob = employ(mini), mini.client("bob")
    task = bob.task_submit("bob", "gate tools")
    with working(mini, "bob") as worker:
        eventually((project / "waiting").exists)
        bob.sync()
        with unplugged(world.hub):
            (project / "open").touch()
            worker.said("retrying")
            time.sleep(2)  # the keeper looks for news every second
        assert progress(ended(bob, task))[-1] == "Stop reason: end_turn"


def test_it_works_without_a_background_process(solo, project):
    task = solo.client("alice").task_submit("bob", "this")
    solo.stop()
    solo.run("worker", "bob", "--once", env={"GITBUS_NO_DAEMON": "1"})
    assert solo.client("alice").task_show(task.id).result == "did this"


def test_mistakes_are_refused_before_anything_is_claimed(solo, project):
    task = solo.client("alice").task_submit("bob", "this")
    solo.client().call("join", name="dana", human=True)
    for words, code in {
        ("dana", "--runtime", "scripted"): "not_allowed",
        ("nobody",): "unknown_sender",
        ("carol",): "unknown_runtime",
        ("bob", "--runtime", "sh -c id"): "unknown_runtime",
        ("bob", "--runtime", "absent"): "not_installed",
    }.items():
        assert solo.refused("worker", *words)["code"] == code
    solo.run("worker", "bob", "--ttl", "30d", exit=2)
    for field, value in {"senders": ["*"], "permissions": ["exec"], "sender": ["alice"]}.items():
        configure(solo, "bob", **{field: value})
        message = solo.refused("worker", "bob")["message"]
        assert f"{solo.home}/config.yaml: agents.bob.worker" in message and repr(field) in message
    assert solo.client("alice").task_show(task.id).attempts == 0
