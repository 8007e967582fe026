"""The life of the committer's process, and its socket."""

import json
import os
import re
import shutil
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil

import gitbus
from gitbus.home import Home
from support.harness import bodies, eventually, git
from support.processes import finish, finish_json, greeting, is_alive, started


def committers(machine):
    wanted = ["gitbus.committer", str(machine.home)]
    return [p.pid for p in psutil.process_iter(["cmdline"]) if (p.info["cmdline"] or [])[3:5] == wanted]


def install_copy(directory, version):
    """Another installation, and the environment that chooses it."""
    shutil.copytree(Path(gitbus.__file__).parent, directory / "gitbus")
    (directory / "gitbus/version.py").write_text(f'__version__ = "{version}"\n')
    return {"PYTHONPATH": str(directory)}


def test_racing_clients_start_one_committer(solo):
    solo.stop()
    with ExitStack() as stack:
        racers = [stack.enter_context(started(solo, "daemon", "start", "--json")) for _ in range(6)]
        pids = {finish_json(racer)["pid"] for racer in racers}
    assert committers(solo) == list(pids) == [solo.pid()]


def test_daemon_stop_status_and_run(solo):
    pid = solo.pid()
    assert b"already_running" in solo.run("daemon", "run", exit=3).stderr
    assert solo.json("daemon", "stop")["stopped"] == pid
    assert not is_alive(pid)
    assert solo.text("daemon", "stop") == "Not running."
    assert solo.pid() is None
    assert committers(solo) == []
    for end in (lambda child: solo.stop(), lambda child: child.terminate()):
        with started(solo, "daemon", "run") as foreground:
            assert eventually(lambda: greeting(solo))["pid"] == foreground.pid
            solo.client("alice").send("bob", "hi")
            end(foreground)
            finish(foreground)
    assert solo.git("rev-list", "--count", "inbox/bob") == "2"


def test_a_newer_client_replaces_the_committer_and_an_older_one_does_not(solo, scratch):
    alice, old = solo.client("alice"), solo.pid()
    alice.send("bob", "before")
    solo.run("send", "bob", "newer", "--as", "alice", env=install_copy(scratch / "new", "99.0.0"))
    new = greeting(solo)
    assert new["version"] == "99.0.0"
    eventually(lambda: not is_alive(old))
    alice.send("bob", "older")
    assert greeting(solo) == new
    assert bodies(alice.log()) == ["before", "newer", "older"]


def test_the_committer_restarts_itself_when_its_files_are_replaced(solo, scratch):
    solo.stop()
    solo.run("daemon", "start", env=install_copy(scratch / "site", "98.0.0"))
    alice = solo.client("alice")
    alice.send("bob", "before")
    shutil.rmtree(scratch / "site")
    install_copy(scratch / "site", "98.0.10")
    eventually(lambda: greeting(solo).get("version") == "98.0.10")
    alice.send("bob", "after")
    assert bodies(alice.log()) == ["before", "after"]
    assert len(committers(solo)) == 1


def test_the_committer_exits_when_its_home_is_deleted(solo):
    pid = solo.pid()
    with started(solo, "wait", "--as", "bob") as waiting:
        shutil.rmtree(solo.home.rename(solo.home.with_name("trash")))
        eventually(lambda: not is_alive(pid))
        assert b"no_bus" in finish(waiting, exit=3)[1]
    assert not solo.home.exists()


def test_a_long_home_with_spaces_works_and_is_private(world, scratch):
    machine = world.blank("long", scratch / ("a long name " * 17 + "é's"))
    machine.run("init", "--machine", "long")
    machine.run("join", "alice")
    machine.run("send", "alice", "a note", "--as", "alice")
    assert bodies(machine.json("inbox", "--as", "alice")) == ["a note"]
    assert git(machine.text("path"), "log", "--format=%G?", "inbox/alice") == "G"
    assert machine.home.stat().st_mode & 0o777 == 0o700
    assert {key.stat().st_mode & 0o777 for key in (machine.home / "keys").iterdir()} == {0o600}
    address = Home(machine.home).socket_path()
    machine.stop()
    assert not os.path.exists(address)


def test_bad_requests_get_errors_and_keep_their_connection(solo):
    home = Home(solo.home)
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answers:
        connection.connect(home.socket_path())

        def ask(request):
            connection.sendall((request if isinstance(request, bytes) else json.dumps(request).encode()) + b"\n")
            return json.loads(answers.readline())

        assert ask({"op": "agents"})["error"]["code"] == "bad_request"
        assert ask({"protocol": 1, "bus": "0" * 40})["error"]["code"] == "wrong_bus"
        for protocol in (0, 2, 999):
            refusal = ask({"protocol": protocol, "bus": home.bus_id()})["error"]
            assert (refusal["code"], refusal["protocol"]) == ("unsupported_protocol", 1)
        assert "send" in ask({"protocol": 1, "features": ["unheard-of"], "bus": home.bus_id()})["features"]
        for unknown in ({}, {"op": "teleport"}, {"op": ["send"]}):
            assert ask(unknown)["error"]["code"] == "unknown_request"
        generation = ask({"op": "watch"})["result"]["next"].partition(":")[0]
        for malformed in (
            b"",
            b"\xff\0",
            b"[" * 100_000,
            [1],
            {"op": "inbox", "caller": "bob"},
            {"op": "log", "args": []},
            {"op": "log", "args": {"limit": -1}},
            {"op": "log", "args": {"limit": True}},
            {"op": "log", "args": {"after": [1]}},
            {"op": "log", "args": {"after": [1, 1, "\ud800"]}},
            {"op": "log", "args": {"before": [2**63, 1, "0" * 40]}},
            {"op": "overview_threads", "args": {"before": [1, 1, "\ud800"]}},
            *({"op": "watch", "args": {"after": cursor}} for cursor in ("", "x", f"{generation}:{'9' * 30}", 7)),
            {"op": "watch", "args": {"seen": ["HEAD"]}},
            {"op": "show", "args": {}},
            {"op": "send", "args": {"messages": [{"to": "bob", "body": "x", "key": "k"}]}},
            {"op": "record_wakes", "args": {"outcomes": [{}]}},
        ):
            assert ask(malformed)["error"]["code"] == "bad_request", malformed
        assert len(ask({"op": "agents"})["result"]) == 3
        connection.sendall(b'{"op": "half a requ')
    assert solo.client("alice").send("bob", "still here")


def test_a_client_of_a_running_committer_imports_nothing_heavy(solo):
    for words in (["log"], ["whoami", "--as", "bob"]):
        trace = solo.run(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.decode()
        imported = set(re.findall(r"\| +(\w+)[\w.]*$", trace, re.MULTILINE))
        assert "click" in imported
        assert not imported & {"pygit2", "cryptography", "yaml", "sqlite3", "watchdog", "psutil"}


def test_a_command_with_closed_streams_can_start_the_committer(solo):
    solo.stop()
    with started(solo, program=("sh", "-c", "exec gitbus daemon start --json <&- 2>&-")) as starting:
        pid = finish_json(starting)["pid"]
    assert Home(solo.home).try_lock() is None
    assert solo.pid() == pid


def test_a_module_in_the_project_does_not_shadow_the_committers(solo, scratch):
    solo.stop()
    (scratch / "yaml.py").write_text("raise SystemExit('the wrong yaml')\n")
    solo.run("send", "bob", "hi", "--as", "alice")
    with started(solo, "inbox", "--as", "bob", "--json", program=(sys.executable, "-m", "gitbus")) as reading:
        assert bodies(finish_json(reading)) == ["hi"]


def test_git_variables_aimed_at_a_project_leave_it_untouched(world, scratch):
    project = scratch / "project"
    git(scratch, "init", "--quiet", project)
    git(project, "commit", "--allow-empty", "-m", "mine")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in project.rglob("*")}

    before, machine = contents(), world.blank("laptop")
    machine.env |= {
        "GIT_DIR": f"{project}/.git",
        "GIT_COMMON_DIR": f"{project}/.git",
        "GIT_WORK_TREE": str(project),
        "GIT_INDEX_FILE": f"{project}/.git/index",
        "GIT_OBJECT_DIRECTORY": f"{project}/.git/objects",
        "GIT_NAMESPACE": "theirs",
    }
    for words in (
        ["hub", "create", world.hub],
        ["init", "--remote", world.hub],
        ["join", "alice"],
        ["send", "alice", "hi", "--as", "alice", "--wait", "synced"],
        ["audit"],
    ):
        machine.run(*words, cwd=project)
    assert git(world.hub, "log", "--format=%s", "inbox/alice") == "hi"
    assert contents() == before
