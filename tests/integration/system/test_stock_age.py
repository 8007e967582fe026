"""Sealed mail from outside: the hub holds no text, and stock `age` opens it on exactly the right machines."""

import os
import subprocess
from pathlib import Path

from support.harness import bodies, git
from support.hooking import Session
from support.mailboxes import Mailbox
from support.markers import is_in_git

WORD = "zanzibar"


def opened_with_age(machine, blob):
    """As the manual says."""
    recipe = f"""cd "$(gitbus path)" && git show {blob} | age -d $(printf ' -i %s' ../keys/*)"""
    return subprocess.run(["sh", "-c", recipe], env={**os.environ, **machine.env}, capture_output=True)


def test_nothing_that_is_written_reaches_the_hub_in_the_clear(world, encrypted_pair, scratch):
    laptop, mini = encrypted_pair
    alice, bob = laptop.client("alice"), mini.client("bob")
    git(scratch, "init", "-q", "-b", WORD, "checkout")
    Session(mini, "s1", cwd="checkout", GITBUS_AGENT="bob").fire("SessionStart")
    Path(f"{WORD}.txt").write_text(f"a file about {WORD}")
    [sent] = alice.send("bob", f"{WORD} body\n", subject=f"{WORD} subject", attach=[f"{WORD}.txt"], act="request")
    done, dropped = (alice.task_submit("bob", f"{WORD} task {number}") for number in (1, 2))
    Path("old.md").write_text(f"## [{WORD}->{WORD}s] 2026-12-01 09:00Z {WORD} heading\n\n{WORD} from before\n")
    laptop.run("import", "old.md", "--into", "all", "--as", "alice")
    box = Mailbox(laptop, "script", scratch / "box")
    box.drop({"to": "bob", "body": f"{WORD} letter", "conversation": WORD}, name=WORD)
    box.drop(b"not JSON", name=f"{WORD}-broken")
    box.receive(1)
    world.sync()
    bob.reply(sent.id, f"{WORD} reply")
    bob.task_claim(done.id)
    bob.task_progress(done.id, f"{WORD} progress")
    bob.task_done(done.id, f"{WORD} result")
    alice.task_cancel(dropped.id, f"{WORD} cancelled")
    alice.redact(alice.send("bob", "a slip")[0].id, reason=f"{WORD} reason")
    world.sync()

    assert not is_in_git(world.hub, WORD)
    assert world.blank("stranger").json("audit", "--repo", world.hub)["ok"]
    for machine in (laptop, mini):
        machine.run("reindex")
        assert all(message["sealed"] for message in machine.json("log"))
        assert {f"{WORD} {part}" for part in ("letter", "reply", "progress", "result", "cancelled")} < {
            *bodies(machine.json("search", WORD))
        }
        assert [task["result"] for task in machine.json("task", "list")] == [f"{WORD} result", f"{WORD} cancelled"]
    mini.run("show", sent.id, "--save", "saved")
    assert Path("saved", f"{WORD}.txt").read_text() == f"a file about {WORD}"
    assert opened_with_age(mini, f"{sent.id}:message.age").stdout.endswith(f"{WORD} subject\n\n{WORD} body\n".encode())
    assert opened_with_age(mini, f"{sent.id}:files/1.age").stdout == f"a file about {WORD}".encode()

    before = mini.json("log")
    mini.run("import", "old.md", "--into", "all", "--as", "bob")
    assert mini.json("log") == before and f"{WORD} from before" in mini.text("export", "all")


def test_who_can_open_it(world, encrypted_pair):
    laptop, mini = encrypted_pair
    spare, alice = world.another("spare", "carol"), laptop.client("alice")
    world.sync()
    [early], [private] = alice.send("bob", "early"), alice.send("bob", "private", private=True)
    world.sync()
    mini.run("key", "rotate", "mini")
    laptop.run("revoke", "spare")
    [late] = alice.send("bob", "late")
    newcomer = world.another("newcomer")
    [last] = alice.send("bob", "last")
    world.sync(laptop, mini, newcomer)
    mini.stop()
    assert bodies(mini.json("log")) == ["early", "private", "late", "last"]
    assert bodies(newcomer.json("log")) == [None, None, None, "last"]
    assert "cannot be opened here" in newcomer.text("log")
    assert newcomer.refused("show", early.id, "--body")["code"] == "sealed"
    spare.stop()
    spare.git("fetch", "-q", world.hub, "inbox/bob")
    opens = [opened_with_age(spare, f"{sent.id}:message.age").returncode == 0 for sent in (early, private, late, last)]
    assert opens == [True, False, False, False]


def test_the_manuals_recipe_reads_a_sealed_inbox(world, encrypted_pair):
    laptop, mini = encrypted_pair
    Path("a.txt").write_text("attached")
    for number in (1, 2):
        laptop.client("alice").send("bob", f"{WORD} {number}", attach=["a.txt"])
    world.sync()
    manual = (Path(__file__).parents[3] / "docs/privacy.md").read_text()
    recipe = manual.partition("## Reading it without gitbus")[2].split("```")[1].removeprefix("sh")
    printed = subprocess.check_output(["sh", "-ec", recipe], env={**os.environ, **mini.env}, text=True)
    assert (printed.count(" alice G\n"), printed.count(f"\n{WORD} 1\n"), printed.count(f"\n{WORD} 2")) == (2, 2, 4)
