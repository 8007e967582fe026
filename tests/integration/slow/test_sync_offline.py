"""With the remote gone or hanging, mail is stored, the trouble shows, and recovery needs no help."""

import psutil

from support.harness import bodies, eventually
from support.network import NO_DAEMON, alive, arrives, codes, hanging, restart, shift_clock, status, unplugged


def test_mail_sent_while_the_remote_is_gone_follows_when_it_returns(world, pair):
    laptop, mini = pair
    with unplugged(world.hub):
        [message] = laptop.json("send", "bob", "queued", "--as", "alice")
        assert message["state"] == "stored"
        eventually(lambda: status(laptop)["last_error"])
        report = laptop.json("status", exit=6)
        assert (codes(report), report["backlog"]) == ({"sync_failed"}, 1)
        assert laptop.refused("sync", exit=6)["code"] == "sync_failed"
        assert laptop.refused("join", "dave")["code"] == "remote_unreachable"
        laptop.stop()
        assert codes(laptop.json("status", exit=6)) == {"sync_failed"}
    arrives(mini, "bob", "queued")
    eventually(lambda: status(laptop)["ok"])
    assert laptop.json("status")["backlog"] == 0


def test_an_old_backlog_needs_attention(world, pair):
    laptop, _ = pair
    with unplugged(world.hub):
        laptop.client("alice").send("bob", "queued")
        shift_clock(laptop, 3600)
        report = laptop.json("status", exit=6)
    assert "old_backlog" in codes(report)
    assert report["backlog_age"] >= 3600


def test_a_hanging_remote_is_given_up_on_and_tried_again(world, pair):
    laptop, mini = pair
    mini.stop()
    with hanging(world.hub):
        restart(laptop, GITBUS_NETWORK_TIMEOUT="2")
        laptop.client("alice").send("bob", "queued")
        eventually(lambda: status(laptop)["last_error"])
        assert "did not answer in time" in laptop.text("status", exit=6)
    arrives(mini, "bob", "queued")
    eventually(lambda: status(laptop)["ok"])


def test_a_call_that_hangs_blocks_no_command_and_dies_with_the_committer(world, pair):
    laptop, mini = pair
    mini.stop()
    laptop.stop()
    with hanging(world.hub) as server:
        restart(laptop, GITBUS_NETWORK_TIMEOUT="3000")
        with server.accept()[0]:
            laptop.run("send", "bob", "queued", "--as", "alice")
            assert bodies(laptop.json("log", "bob")) == ["queued"]
            assert laptop.refused("send", "nobody", "lost", "--as", "alice")["code"] == "unknown_recipient"
            committer = psutil.Process(laptop.pid())
            children = committer.children(recursive=True)
            assert alive(children, lambda child: child.name() == "git")
            committer.kill()
            eventually(lambda: not alive(children))
    laptop.run("daemon", "start")
    arrives(mini, "bob", "queued")


def test_the_committer_stops_in_the_middle_of_a_call_that_hangs(world, solo):
    solo.run("hub", "create", world.hub)
    solo.run("remote", "set", world.hub)
    solo.stop()
    with hanging(world.hub) as server:
        restart(solo, GITBUS_NETWORK_TIMEOUT="3000")
        with server.accept()[0]:
            children = psutil.Process(solo.pid()).children(recursive=True)
            solo.stop()
            eventually(lambda: not alive(children))


def test_without_a_committer_a_hanging_remote_fails_by_the_deadline(world, pair):
    laptop, _ = pair
    laptop.stop()
    laptop.env.update(NO_DAEMON, GITBUS_NETWORK_TIMEOUT="0.5")
    with hanging(world.hub):
        assert b"did not answer in time" in laptop.run("send", "bob", "queued", "--as", "alice", exit=6).stderr
    assert laptop.json("sync", env={"GITBUS_NETWORK_TIMEOUT": "20"})["backlog"] == 0


def test_a_lock_left_by_a_killed_fetch_does_not_stop_later_ones(pair):
    laptop, mini = pair
    (tracking := mini.repository / "refs/remotes/bus/inbox").mkdir(exist_ok=True)
    (tracking / "bob.lock").touch()
    laptop.client("alice").send("bob", "unblocked")
    arrives(mini, "bob", "unblocked")
