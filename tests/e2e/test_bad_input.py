"""Bad input gets one line with the cause and a remedy, the right exit code, and stores nothing."""

import os
import re
import shlex

import psutil
import pytest

import gitbus
from support.harness import bodies, eventually
from support.processes import finish, finish_json, started

MIB = 1024 * 1024


def check(machine, code, advice, *words, exit=3, **options):
    done = machine.run(*words, exit=exit, **options)
    [line] = done.stderr.decode().splitlines()
    assert done.stdout == b""
    assert line.startswith(f"gitbus: {code}: ") and advice in line and len(line) < 400, line


def test_unknown_names_are_refused_with_a_suggestion(solo):
    alice = solo.client("alice")
    alice.call("join", name="engineer")
    alice.call("channel_create", name="backend", members=["alice", "bob"])
    before = solo.tips()
    check(solo, "unknown_recipient", "Did you mean engineer?", "send", "enginer", "hi", "--as", "alice")
    check(solo, "unknown_recipient", "Did you mean backend?", "send", "#bakend", "hi", "--as", "alice")
    check(solo, "unknown_recipient", "gitbus agents", "send", ",", "hi", "--as", "alice")
    check(solo, "unknown_recipient", "gitbus agents", "send", "bob smith", "hi", "--as", "alice")
    check(solo, "unknown_sender", "Did you mean alice?", "send", "bob", "hi", "--as", "alcie")
    check(solo, "unknown_sender", "--as NAME", "send", "bob", "hi")
    check(solo, "unknown_sender", "gitbus agents", "inbox", "--as", b"\xff\n")
    check(solo, "unknown_channel", "Did you mean backend?", "channel", "add", "bakend", "carol")
    check(solo, "unknown_recipient", "Did you mean backend?", "log", "bakend")
    check(solo, "unknown_message", "gitbus log", "reply", "f" * 40, "hi", "--as", "alice")
    check(solo, "unknown_message", "gitbus log", "reply", "", "hi", "--as", "alice")
    check(solo, "unknown_message", "gitbus log", "show", b"\xff")
    assert solo.json("send", "enginer", "hi", "--as", "alice", exit=3) == {
        "error": {
            "code": "unknown_recipient",
            "message": "No agent or channel named enginer. Did you mean engineer? See: gitbus agents",
        }
    }
    assert solo.tips() == before


def test_bad_bodies_and_options_are_refused(solo):
    before, send = solo.tips(), ("send", "bob", "--as", "alice")
    check(solo, "empty_body", "stdin", *send, "")
    check(solo, "empty_body", "stdin", *send, stdin=b" \r\n")
    check(solo, "empty_body", "stdin", *send, stdin="\ufeff\r\n".encode())
    check(solo, "not_utf8", "--attach", *send, b"caf\xe9")
    check(solo, "not_utf8", "--attach", *send, stdin="hi".encode("utf-16"))
    check(solo, "too_large", "--attach", *send, stdin=b"x" * (MIB + 1))
    check(solo, "bad_file", "missing.md", *send, "--file", "missing.md")
    check(solo, "bad_subject", "one line", *send, "hi", "--subject", "two\nlines")
    check(solo, "bad_key", "1 to 200", *send, "hi", "--key", "")
    check(solo, "unknown_act", "Did you mean request?", *send, "hi", "--act", "reqest", exit=2)
    check(solo, "secret", "--allow-secret", *send, "use ghp_" + "a" * 36)
    for words, advice in (
        (["hi", "--file", "x"], b"not both"),
        (["hi", "--timeout", "soon"], b"duration"),
        (["hi", "--wait", "seen"], b"answered"),
        (["- a list"], b"on stdin"),
    ):
        assert advice in solo.run(*send, *words, exit=2).stderr
    assert b"Options follow the command" in solo.run("--as", "bob", "inbox", exit=2).stderr
    assert b"Did you mean inbox?" in solo.run("inbx", exit=2).stderr
    for body, code in (("\ud800", "not_utf8"), ("é" * (MIB // 2 + 1), "too_large")):
        with pytest.raises(gitbus.Refused) as raised:
            solo.client("alice").send("bob", body)
        assert raised.value.code == code
    assert solo.tips() == before
    assert len(solo.json(*send, stdin=b"x" * MIB)[0]["body"]) == MIB


def test_endless_input_is_refused_without_reading_it_all(world, solo):
    with open("/dev/zero", "rb") as endless:
        with started(solo, "send", "bob", "--as", "alice", "--json", stdin=endless) as sending:
            assert finish_json(sending, exit=3)["error"]["code"] == "too_large"
        with started(world.blank("new"), "connect", "-", "--json", stdin=endless) as connecting:
            assert finish_json(connecting, exit=3)["error"]["code"] == "bad_token"
    check(solo, "too_large", "max-body", "send", "bob", "--file", "/dev/zero", "--as", "alice")
    assert solo.client().log() == []


def test_bad_attachments_are_refused(solo, scratch):
    os.mkfifo("pipe")
    with open("huge", "wb") as sparse:
        sparse.truncate(1 << 40)
    for name in ("fine", "home/fine", "line\nbreak"):
        (scratch / name).write_text("x")
    before, send = solo.tips(), ("send", "bob", "hi", "--as", "alice", "--attach", "fine", "--attach")
    check(solo, "bad_attachment", "No such file", *send, "missing")
    for special in ("pipe", "home", "/dev/zero"):
        check(solo, "bad_attachment", "not a regular file", *send, special)
    check(solo, "too_large", "max-attachment", *send, "huge")
    check(solo, "bad_attachment", "same file name", *send, "home/fine")
    check(solo, "bad_attachment", "Rename", *send, "line\nbreak")
    assert solo.tips() == before


def test_a_bad_token_leaves_no_bus(world):
    token, new = world.first("laptop").text("invite"), world.blank("new")
    for bad in ("", "hello", token[:-9], token[:40] + token[41:], b"gitbus1_\xff"):
        check(new, "bad_token", "gitbus invite", "connect", bad)
    check(new, "no_bus", "gitbus init", "inbox")
    assert not new.home.exists()
    wrapped = "\ufeff" + "\r\n".join(re.findall(".{1,72}", token)) + "\r\n"
    new.run("connect", "-", "--machine", "new", stdin=wrapped.encode())


def test_an_unusable_home_is_named(world, scratch):
    (scratch / "odd/bus-id").mkdir(parents=True)
    (scratch / "garbled").mkdir()
    (scratch / "garbled/bus-id").write_bytes(b"\xff\xfe")
    for name in ("odd", "garbled", "n" * 256):
        done = world.blank("any").run("inbox", exit=3, env={"GITBUS_HOME": str(scratch / name)})
        assert done.stderr.startswith(b"gitbus: no_bus: ") and name.encode() in done.stderr


def test_a_broken_configuration_is_named_and_can_be_mended(solo):
    config, alice = solo.home / "config.yaml", solo.client("alice")
    for text, cause in (
        ("agents: [", "line"),
        ("agents:\n  bob: {}\n  bob: {}\n", "repeated"),
        ("agents:\n  bob:\n    dir: relative\n", "absolute"),
        ("agents:\n  Bob:\n    dir: /\n", "Bob"),
        ("agents:\n  bob:\n    notify: beep\n", "notify"),
        ("agents:\n  bob:\n    notify: {adapter: command}\n", "command"),
    ):
        config.write_text(text)
        with pytest.raises(gitbus.Refused, match=rf"config\.yaml.*{cause}"):
            alice.send("bob", "refused")
    # What is left when a person deletes entries.
    for text in ("", "agents:\n", "agents:\n  bob:\n", "agents:\n  bob:\n    notify:\n"):
        config.write_text(text)
        alice.send("bob", "stored")
        alice.call("join", name="carol", directory="/")
    assert bodies(alice.log()) == 4 * ["stored"]


def test_an_unknown_key_in_the_configuration_is_a_finding_and_stops_nothing(solo):
    (solo.home / "config.yaml").write_text("ring: none\nagents:\n  bob:\n    notfy: {adapter: desktop}\n")
    solo.run("policy", "set", "ring", "nats://127.0.0.1:1")
    for command in ("status", "doctor"):
        said = solo.run(command, exit=6).stdout.decode()
        assert "agents.bob.notfy" in said and "Did you mean notify?" in said
    assert "no NATS server is set" in said
    solo.run("send", "bob", "hi", "--as", "alice")
    solo.run("sync")


@pytest.mark.parametrize("room", [0, 4096], ids=["for the commit", "for the index"])
def test_no_room_gives_exit_4_and_a_bus_that_works_once_there_is_some(solo, scratch, room):
    """A limit on file size fails the committer's writes as a full disk does, and needs no privilege."""
    bob, send = solo.client("bob"), ("send", "bob", "hi", "--as", "alice")
    bob.call("join", name="bob", notify_command=shlex.join(["mkdir", "-p", str(scratch / "woken")]))
    bob.send("carol", "earlier")
    committer = psutil.Process(solo.pid())
    committer.rlimit(psutil.RLIMIT_FSIZE, (room, psutil.RLIM_INFINITY))
    error = solo.refused(*send, exit=4)
    assert f"--key {error['key']}" in error["message"]
    check(solo, error["code"], f"--key {error['key']}", *send, "--key", error["key"], exit=4)
    assert not (scratch / "woken").exists()
    if not room:
        assert error["code"] == "disk_full" and "inbox/bob" not in solo.tips()
        assert bob.inbox() == []
        assert (
            bodies(solo.json("inbox", "--as", "carol", exit=6)) == bodies(solo.client("carol").inbox()) == ["earlier"]
        )

    committer.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
    solo.run(*send, "--key", error["key"])
    assert bodies(bob.inbox()) == solo.git("log", "--format=%s", "inbox/bob").split() == ["hi"]
    eventually((scratch / "woken").exists)
    solo.stop()  # fsck takes a commit that is written while it runs for a missing one
    solo.git("fsck", "--strict")


def test_a_committer_that_cannot_start_for_lack_of_room_gives_exit_4(solo):
    solo.stop()
    limited = ("sh", "-c", 'ulimit -f 0; exec gitbus "$@"', "sh")
    for env in ({}, {"GITBUS_NO_DAEMON": "1"}):
        with started(solo, "send", "bob", "hi", "--key", "k", "--as", "alice", program=limited, env=env) as sending:
            assert b"--key k" in finish(sending, exit=4)[1]
        solo.stop()
    solo.run("send", "bob", "hi", "--key", "k", "--as", "alice")
    assert bodies(solo.client("bob").inbox()) == ["hi"]
