"""The command that an error advises is taken from its message and run by a shell, and puts the error right."""

import os
import re
import shlex
import subprocess

# What a person would put in place of a word in capitals.
FILLED = {"NAME": "alice", "HUMAN": "dana", "TEXT": "'Some text'", "CMD": "true", "PATH": "hub.git", "MACHINE": "lost"}


def follow(machine, message):
    """Run the first command that a message advises, and return what it prints."""
    advice = re.search(r": ((?:\w+=\S+ )?gitbus .*?)(?= \(|[.,] |$)", message, re.MULTILINE)[1]
    command = re.sub(r"(?<= )[A-Z]+\b(?!_)", lambda word: FILLED[word[0]], advice)
    done = subprocess.run(command, shell=True, env=os.environ | machine.env, capture_output=True, text=True)
    assert done.returncode == 0, (command, done.stderr)
    return done.stdout


def check(machine, table):
    """Each command fails with its code, and succeeds once the advice has been followed."""
    for code, line in table:
        error = machine.refused(*shlex.split(line))
        assert error["code"] == code
        follow(machine, error["message"])
        machine.run(*shlex.split(line))


def test_advice_while_setting_up(world):
    laptop = world.first("laptop", remote=None, options=("--format", 1))
    assert "Joined as alice" in follow(laptop, laptop.refused("inbox")["message"])
    table = [
        ("no_remote", "invite"),
        ("remote_unreachable", """remote set "the team's hub.git" """),
        ("old_format", "send alice secret --private --as alice"),
        ("no_launch", "start alice"),
        ("current_volume", "volume drop 1 --no-archive --force"),
    ]
    check(laptop, table)


def test_advice_on_mail_and_tasks_says_who_is_to_act(solo):
    alice, bob = solo.client("alice"), solo.client("bob")
    alice.call("join", name="dana", human=True, wake="none")
    solo.run("channel", "create", "dev", "alice", "bob")
    held = alice.send("bob", "May I deploy?", act="request", needs_human=True)[0].id
    first, second = (solo.json("task", "submit", "bob", text, "--as", "alice")["id"] for text in ("One", "Two"))
    table = [
        ("not_member", "send dev hello --as carol"),
        ("held", f"reply {held} yes --as bob"),
        ("not_claimed", f"task done {first} --as bob"),
    ]
    assert "One" in follow(solo, solo.refused("task", "done", first, "--as", "carol")["message"])
    check(solo, table)

    assert "done" in follow(solo, solo.text("task", "claim", second, "--as", "bob").splitlines()[-2])
    ended = bob.reply(held, "Deployed", act="done").id
    assert "to bob" in follow(solo, solo.refused("reply", ended, "Where?", "--as", "alice")["message"])
    timed_out = solo.run("ask", "alice", "Which port?", "--timeout", 0, "--as", "carol", exit=5)
    alice.reply(timed_out.stdout.split()[0].decode(), "8443")
    assert "8443" in follow(solo, timed_out.stderr.decode())


def test_advice_after_connecting_to_a_named_bus_acts_on_that_bus(world, scratch):
    key = world.first("lost").text("invite", "--admin")
    spare = world.blank("spare", scratch / "data/gitbus/shop")
    spare.env = {"GITBUS_HOME": "", "XDG_DATA_HOME": str(scratch / "data")}
    said = spare.text("connect", key, "--bus", "shop", "--machine", "spare")
    assert "lost is revoked" in follow(spare, said.splitlines()[1])


def test_join_says_when_it_takes_the_current_directory(solo, scratch):
    (shop := scratch / "shop").mkdir()
    assert f"Commands in {shop} act as dave" in solo.text("join", "dave", "--runtime", "codex", cwd=shop)
    assert solo.json("whoami", cwd=shop)["name"] == "dave"
    assert "Commands in" not in solo.text("join", "dave", "--runtime", "codex", "--dir", scratch / "home", cwd=shop)
    assert solo.refused("whoami", cwd=shop)["code"] == "unknown_sender"
