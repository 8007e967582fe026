"""A hub behind OpenSSH's sshd."""

import shlex
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from gitbus import projects
from gitbus.store.repository import Repository
from gitbus.sync.transport import hub
from gitbus.sync.transport.remote import Remote
from support.harness import bodies, eventually, git
from support.network import alive, arrives, codes, never_poll, plain_remote, script, status
from support.processes import kill_committer
from support.projects import checkout, user, worktree  # noqa: F401
from support.servers import keygen


def ssh_pair(world, url=None):
    hub.create(str(world.hub))
    laptop = world.first("laptop", "alice", remote=url or f"hubhost:{world.hub}")
    mini = world.another("mini", "bob")
    laptop.client().sync()
    return laptop, mini


def listeners(world):
    pids = {int(pipe.stem) for pipe in (world.hub / "rings").glob("*.pipe")}
    return alive(process for process in psutil.process_iter() if process.pid in pids)


def test_one_held_connection_rings_and_is_made_again_after_an_outage(sshd, world):
    laptop, mini = ssh_pair(world)
    never_poll(mini, "ssh")
    eventually(lambda: "ssh" in status(laptop)["rings"] and len(listeners(world)) == 2)
    held, alice = set(listeners(world)), laptop.client("alice")
    alice.send("bob", "one")
    arrives(mini, "bob", "one")
    alice.send("bob", "two")
    arrives(mini, "bob", "one", "two")
    assert set(listeners(world)) == held

    sshd.stop()
    alice.send("bob", "three")
    eventually(lambda: not status(mini)["rings"] and "Connection refused" in str(status(laptop)["last_error"]))
    sshd.start()
    arrives(mini, "bob", "one", "two", "three")
    eventually(lambda: status(mini)["rings"] == status(laptop)["rings"] == ["ssh"])
    eventually(lambda: len(listeners(world)) == 2)


def logins(sshd):
    return sshd.log.read_text().count("Accepted publickey")


def exchange(laptop, mini, rounds=3):
    alice, bob = laptop.client("alice"), mini.client("bob")
    for number in range(rounds):
        alice.send("bob", f"question {number}", act="query")
        [question] = bob.wait(90)
        bob.reply(question.id, "answer")
        alice.ack(*(answer.id for answer in alice.wait(90)))


def ssh_programs(machine):
    return alive(psutil.Process(machine.pid()).children(True), lambda child: child.name() == "ssh")


@pytest.mark.parametrize("account", ["shell", "git-shell"])
def test_each_machine_logs_in_once(sshd, world, account):
    if account == "git-shell":
        key = sshd.authorized_keys.read_text()
        sshd.authorized_keys.write_text(f'restrict,command="git shell -c \\"$SSH_ORIGINAL_COMMAND\\"" {key}')
    laptop, mini = ssh_pair(world)
    laptop.stop()
    mini.stop()
    before = logins(sshd)
    exchange(laptop, mini)
    laptop.run("join", "carol")
    mini.run("lease", "take", "src/**", "--as", "bob")
    assert logins(sshd) - before == 2
    running = [*ssh_programs(laptop), *ssh_programs(mini)]
    laptop.stop()
    kill_committer(mini)
    eventually(lambda: not alive(running))


def test_a_command_with_no_daemon_logs_in_once_and_leaves_nothing_running(sshd, world):
    laptop, mini = ssh_pair(world)
    laptop.stop()
    mini.stop()
    before = logins(sshd)
    laptop.run("send", "bob", "hello", "--as", "alice", env={"GITBUS_NO_DAEMON": "1"})
    assert logins(sshd) - before == 1 and not list(laptop.home.glob("ssh-*"))
    eventually(lambda: not alive(psutil.Process(sshd.process.pid).children()))


def test_the_users_own_sharing_or_refusal_of_it_stands(sshd, world, monkeypatch):
    command = git(world.root, "config", "--global", "core.sshCommand")
    with (Path.home() / ".ssh/config").open("a") as config:
        config.write(f"ControlMaster auto\nControlPath {world.root}/theirs\n")
    laptop, mini = ssh_pair(world)
    exchange(laptop, mini)
    eventually((world.root / "theirs").exists)
    assert not [*laptop.home.glob("ssh-*"), *mini.home.glob("ssh-*")]

    monkeypatch.setenv("GIT_SSH_COMMAND", f"{command} -o ControlPath=none")
    laptop.stop()
    laptop.run("sync")
    before = logins(sshd)
    laptop.run("sync")
    assert logins(sshd) > before and not list(laptop.home.glob("ssh-*"))


def test_a_session_that_shares_the_users_socket_neither_holds_up_git_nor_ends_with_the_committer(sshd, world):
    laptop, mini = ssh_pair(world)
    laptop.stop()
    mini.stop()
    with (Path.home() / ".ssh/config").open("a") as config:
        config.write(f"ControlMaster auto\nControlPath {world.root}/theirs\n")
    laptop.run("sync")
    eventually(lambda: status(laptop)["rings"] == ["ssh"])
    before, ssh = logins(sshd), shlex.split(git(world.root, "config", "--global", "core.sshCommand"))
    with subprocess.Popen([*ssh, "hubhost", "echo in; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as session:
        assert session.stdout.readline() == b"in\n"
        laptop.run("join", "carol")
        laptop.stop()
        assert session.communicate(b"still here")[0] == b"still here"
    assert logins(sshd) == before


@pytest.mark.parametrize("sharing", ["", " -o ControlPath=none"])
def test_after_a_refused_key_neither_the_loop_nor_the_ring_logs_in(sshd, world, monkeypatch, sharing):
    monkeypatch.setenv("GIT_SSH_COMMAND", git(world.root, "config", "--global", "core.sshCommand") + sharing)
    hub.create(str(world.hub))
    laptop = world.first("laptop", "alice", remote=f"hubhost:{world.hub}")
    key = sshd.authorized_keys.read_text()
    laptop.stop()
    sshd.authorized_keys.write_text("")
    eventually(lambda: "Permission denied" in str(status(laptop)["last_error"]))
    time.sleep(1)
    tried = sshd.log.read_text().count("[preauth]")
    time.sleep(6)  # the ring would have tried twice
    assert sshd.log.read_text().count("[preauth]") == tried > 0
    sshd.authorized_keys.write_text(key)
    laptop.run("sync")
    eventually(lambda: status(laptop)["rings"] == ["ssh"], timeout=45)


def test_a_connection_that_has_gone_silent_is_replaced(sshd, world, monkeypatch):
    monkeypatch.setenv("GITBUS_NETWORK_TIMEOUT", "3600")  # so that only ssh's own checks can notice
    laptop, mini = ssh_pair(world)
    never_poll(mini, "ssh")
    exchange(laptop, mini, 1)
    for session in (frozen := psutil.Process(sshd.process.pid).children()):
        session.suspend()
    try:
        laptop.client("alice").send("bob", "after the sleep")
        assert bodies(mini.client("bob").wait(60)) == ["after the sleep"]
    finally:
        for session in alive(frozen):
            session.kill()


def test_what_the_hub_says_reaches_status_through_a_spare_session(sshd, world):
    laptop, mini = ssh_pair(world)
    eventually(lambda: status(laptop)["rings"] == ["ssh"])
    exchange(laptop, mini, 1)
    (world.hub / "HEAD").rename(world.hub / "HEAD.away")
    assert b"does not appear to be a git repository" in laptop.run("sync", exit=6).stderr
    (world.hub / "HEAD.away").rename(world.hub / "HEAD")
    laptop.run("sync")


def test_pushes_that_go_to_another_host_do_not_use_the_connection(sshd, world):
    laptop, _ = ssh_pair(world)
    git(world.root, "config", "--global", "url.ssh://nobody@hubhost/.pushInsteadOf", "hubhost:")
    laptop.stop()
    laptop.client("alice").send("bob", "hello")
    assert b"Permission denied" in laptop.run("sync", exit=6).stderr


def test_listeners_leave_the_hub_when_a_committer_stops_or_is_killed(sshd, world):
    world.hub = world.root / "sshd/a hub.git"
    laptop, mini = ssh_pair(world, "ssh://hubhost/~/a%20hub")
    eventually(lambda: status(mini)["rings"] == status(laptop)["rings"] == ["ssh"])
    on_the_hub = [process for listener in listeners(world) for process in (listener, *listener.children(True))]
    laptop.stop()
    kill_committer(mini)
    eventually(lambda: not alive(on_the_hub))
    assert [path.name for path in (world.hub / "rings").iterdir()] == ["bell"]


def test_an_account_limited_to_git_shell_polls(sshd, world):
    key = sshd.authorized_keys.read_text()
    sshd.authorized_keys.write_text(f'restrict,command="git shell -c \\"$SSH_ORIGINAL_COMMAND\\"" {key}')
    laptop, mini = ssh_pair(world)
    laptop.client("alice").send("bob", "polled")
    arrives(mini, "bob", "polled")
    assert (status(mini)["rings"], codes(status(mini))) == ([], set())


@pytest.mark.parametrize("question", ["passphrase", "host key"])
def test_what_ssh_would_ask_about_fails_without_a_prompt(sshd, world, question):
    ssh, asked = Path.home() / ".ssh", world.root / "asked"
    if question == "passphrase":
        (ssh / "key").unlink()
        sshd.authorized_keys.write_text(keygen(ssh / "key", "open sesame"))
    else:
        (ssh / "known_hosts").write_text("")
    laptop = world.blank("laptop")
    laptop.run("hub", "create", world.hub)
    askpass = str(script(world.root / "askpass", f"touch {asked}; sleep 600"))
    desktop = {"DISPLAY": ":9", "SSH_ASKPASS": askpass, "SSH_ASKPASS_REQUIRE": "force", "GIT_ASKPASS": askpass}
    error = laptop.refused("init", "--remote", f"hubhost:{world.hub}", env=desktop)
    assert error["code"] == "remote_unreachable"
    assert ("Permission denied" if question == "passphrase" else "Host key verification failed") in error["message"]
    assert not asked.exists()
    assert not laptop.home.exists()


def test_an_alias_does_not_hide_the_host_from_its_push_budget(sshd, world):
    store = Repository(str(plain_remote(world.root / "any.git")))
    assert Remote(store, "git@hubhost:team/bus.git", "").host == "127.0.0.1"


def test_setup_shares_a_projects_bus_and_can_be_repeated_after_an_outage(sshd, world, user, scratch):  # noqa: F811
    hub.create(str(world.hub))
    shop, url = checkout(scratch / "shop"), f"hubhost:{world.hub}"
    setup = ("setup", "--yes", "--bus", "shop", "--runtime", "claude-code")
    sshd.stop()
    failed = user.run(*setup, "--remote", url, cwd=shop, exit=3)
    assert b"Connection refused" in failed.stderr
    assert not (user.home / ".claude").exists() and not projects.listed()
    sshd.start()
    user.run(*setup, "--remote", url, cwd=shop)
    assert not user.json(*setup, "--remote", url, cwd=shop)["changed"]

    (other_home := scratch / "other").mkdir()
    (other_home / ".gitconfig").write_text((user.home / ".gitconfig").read_text())
    there = {"cwd": checkout(scratch / "clone"), "env": {"HOME": str(other_home), "LOGNAME": "bo"}}
    user.run("connect", user.text("invite", cwd=shop), "--bus", "shop", "--machine", "mini", **there)
    user.run(*setup, **there)
    user.run("send", "ada", "over SSH", "--as", "bo", **there)
    assert bodies(user.json("wait", "--as", "ada", "--timeout", "60", cwd=worktree(shop, scratch / "wt"))) == [
        "over SSH"
    ]
