"""Writes a small bus that uses every part of the format.

    python tests/support/released/make_bus.py tests/support/released/NAME.tar.gz

Run it once for each release that changes what is stored, and never replace an archive. Its keys guard nothing.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from support.harness import World, eventually
from support.hooking import Session
from support.transcripts import append, claude

REPORTS = [["log"], ["task", "list"], ["channel", "list"], ["policy", "show"], ["inbox", "--peek", "--as", "bob"]]
FORMAT_2_REPORTS = [
    ["pin", "list"],
    ["skill", "list"],
    ["usage"],
    *([kind, "list"] for kind in ("volume", "invite", "token")),
]
PLAN = """
- {name: build, to: alice, body: Build it, priority: 0}
- {name: ship, to: alice, body: Ship it, after: build}
"""


def drop_a_volume(world, laptop, mini):
    """mini is away meanwhile, so it writes its reply again in volume 2."""
    [asked] = laptop.client("alice").send("bob", "Dropped with its volume", act="query")
    world.sync()
    mini.close()
    world.hub.rename("away")
    mini.run("reply", asked.id, "Written again after the drop", "--as", "bob")
    mini.stop()
    Path("away").rename(world.hub)
    laptop.run("volume", "roll")
    laptop.run("volume", "drop", 1, "--archive", "volume-1.bundle", "--force")
    world.sync()
    eventually(lambda: world.sync() or any(message.get("replaces") for message in laptop.json("log")))


def use_plans(laptop):
    Path("plan.yaml").write_text(PLAN)
    laptop.run("task", "plan", "plan.yaml", "--as", "alice")
    laptop.run("task", "submit", "alice", "Celebrate", "--not-before", "36500d", "--as", "alice")
    build = laptop.json("task", "claim", "--as", "alice")["id"]
    laptop.run("task", "fail", build, "Out of disk", "--as", "alice")
    laptop.run("task", "retry", build, "--as", "alice")


def use_knowledge_and_usage(world, laptop, mini):
    alice = laptop.client("alice")
    alice.pin_add(alice.send("dev", "Run the tests before you push")[0].id)
    Path("notes").mkdir()
    Path("notes/SKILL.md").write_text("---\nname: notes\ndescription: Write release notes\n---\nKeep them short.\n")
    alice.skill_share("notes", "dev")
    Session(laptop, "s2", GITBUS_AGENT="alice").fire("Stop", transcript_path=append("s2.jsonl", claude("m1")))
    used = eventually(lambda: laptop.json("usage"))
    eventually(lambda: world.sync() or mini.json("usage") == used)


def use_format_2(world, laptop, mini):
    """mini is no reader of alice's private mail to owner, and the limited machine is none of any but its own.

    Nothing here may run out, or the archive would open differently one day. So one ephemeral machine is revoked,
    and the other lives for a century.
    """
    laptop.run("policy", "set", "encryption", "on")
    laptop.run("invite", "--admin", "--name", "recovery", "--expires", "never")
    job = world.blank("job")
    token = laptop.text("invite", "--name", "ci", "--to", "dev", "--uses", 3)
    job.run("connect", token, "--machine", "job", "--ephemeral")
    job.run("join", "builder")
    elsewhere = {"GITBUS_HOME": str(world.root / "runner"), "GITBUS_NO_DAEMON": "1"}
    job.run("connect", token, "--machine", "runner", "--ephemeral", "--ttl", "36500d", env=elsewhere)
    world.sync()
    alice, bob = laptop.client("alice"), mini.client("bob")
    job.client("builder").send("dev", "The build passed")
    [sealed] = alice.send("dev", "Sealed for the bus", attach=["trace.log"])
    alice.send("bob", "Private, for bob", private=True)
    alice.send("owner", "Private, for owner", private=True)
    [slip] = alice.send("bob", "Not meant for the bus")
    laptop.run("redact", slip.id, "--reason", "Pasted by mistake", "--as", "alice")
    task = alice.task_submit("dev", "Sign the build")
    world.sync()
    bob.task_claim(task["id"])
    bob.task_done(task["id"], "Signed")
    world.sync()
    laptop.run("volume", "roll")
    alice.reply(sealed.id, "In a later volume than its cause", act="query")
    use_plans(laptop)
    use_knowledge_and_usage(world, laptop, mini)
    job.close()
    world.machines.remove(job)
    laptop.run("revoke", "job")
    mini.run("token", "create", "bob")
    laptop.run("policy", "set", "encryption", "off")
    world.sync()


def fill(world):
    laptop = world.first("laptop", "alice", "gone")
    mini = world.another("mini", "bob")
    has_format_2 = "format: 1" not in laptop.git("show", "registry:bus.yaml").splitlines()
    if has_format_2:
        drop_a_volume(world, laptop, mini)
    laptop.run("join", "owner", "--human", "--wake", "none")
    laptop.run("channel", "create", "dev", "alice", "bob")
    laptop.run("policy", "set", "max-hops", 5)
    alice, bob = laptop.client("alice"), mini.client("bob")
    Path("trace.log").write_bytes(bytes(range(256)))
    Path("handoff.md").write_text("## [alice->bob] 2026-12-01 09:00Z An old note\n\nFrom before the bus.\n")
    [request] = alice.send("bob", "Review the refresh\n\nIt drops a token.", act="request", attach=["trace.log"])
    [held] = alice.send("bob", "Deploy?", needs_human=True)
    laptop.client("gone").send("all", "A body for the tree\n---\n\x1b[0m é", urgent=True)
    laptop.run("import", "handoff.md", "--into", "dev", "--as", "alice")
    laptop.run("retire", "gone")
    world.sync()
    Session(mini, "s1", GITBUS_AGENT="bob").fire("SessionStart")
    bob.reply(request.id, "Looks right", act="done")
    laptop.run("release", held.id, "--as", "owner")
    laptop.run("key", "rotate", "alice")
    done = alice.task_submit("dev", "Write the changelog")
    alice.task_submit("dev", "Tag the release")
    world.sync()
    bob.task_claim(done["id"])
    bob.task_done(done["id"], "Written")
    mini.run("lease", "take", "src/**", "--as", "bob")
    mini.run("lease", "release", "src/**", "--as", "bob")
    if has_format_2:
        use_format_2(world, laptop, mini)
    world.close()
    for machine, agent in ((laptop, "alice"), (mini, "bob")):  # each while the other cannot hear, so that they merge
        world.hub.rename("away")
        machine.run("send", "dev", f"From {agent}, offline", "--as", agent, "--key", "offline")
        machine.stop()
        Path("away").rename(world.hub)
    world.sync()
    world.sync()
    return {" ".join(words): mini.json(*words) for words in REPORTS + FORMAT_2_REPORTS * has_format_2}


def anonymous(member):
    leftovers = member.name.endswith((".log", ".sample", "FETCH_HEAD")) or not (member.isfile() or member.isdir())
    return None if leftovers else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory(prefix="gitbus-") as root:
        os.chdir(root)
        os.environ.clear()
        os.environ.update(HOME=root, PATH=os.defpath, GIT_CONFIG_NOSYSTEM="1")
        try:
            Path("reports.json").write_text(json.dumps(fill(world := World(Path(root))), indent=1))
        finally:
            world.close()
        with tarfile.open(target, "x:gz") as archive:
            for name in ("hub.git", "laptop", "mini", "reports.json", "volume-1.bundle"):
                archive.add(name, filter=anonymous)
