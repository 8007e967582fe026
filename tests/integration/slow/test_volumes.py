"""Rolls and drops among several machines, a hub, and hosts that behave otherwise."""

import shutil

from support.harness import bodies, eventually, git
from support.network import script
from support.volumes import branches_of, files_with, read_everything, transcript


def offline(machine):
    machine.stop()
    machine.git("config", "remote.bus.url", "/nowhere")


def online(world, machine):
    machine.stop()
    machine.git("config", "remote.bus.url", world.hub)


def test_after_a_drop_no_home_and_no_hub_has_a_word_of_it(world, pair, scratch):
    laptop, mini = pair
    (file := scratch / "file").write_text("zebrafish")
    laptop.client("alice").send("bob", "zebrafish", attach=[file])
    task = mini.client("bob").task_submit("alice", "a zebrafish task")
    world.sync()
    laptop.client("alice").task_done(laptop.client("alice").task_claim(task.id).id, "a zebrafish result")
    world.sync()
    assert mini.json("search", "zebrafish")
    read_everything(mini, "bob")
    git(scratch, "clone", "--quiet", "--mirror", world.hub, stale := scratch / "stale.git")
    assert "laptop" in mini.refused("volume", "roll")["message"]
    laptop.run("volume", "roll")
    laptop.client("alice").send("bob", "kept")
    world.sync()
    assert git(stale, "push", world.hub, ":inbox/bob", check=False) == "" and "inbox/bob" in branches_of(world.hub)

    laptop.run("volume", "drop", 1, "--archive", scratch / "1.bundle")
    # The other machine and the hub need no command.
    eventually(lambda: not files_with("zebrafish", laptop.home, mini.home, world.hub))
    assert all(name == "registry" or name.startswith("v2/") for name in branches_of(world.hub))
    for refspec in ("inbox/bob", ":v2/inbox/bob", ":registry"):
        git(stale, "push", world.hub, refspec, check=False)
    assert {"registry", "v2/inbox/bob"} <= branches_of(world.hub) and "inbox/bob" not in branches_of(world.hub)
    late = world.another("late")
    world.sync()
    for machine in (laptop, mini, late):
        assert bodies(transcript(machine)) == ["kept"] and machine.json("status")["ok"] and machine.json("audit")["ok"]
    assert mini.json("audit", "--repo", scratch / "1.bundle")["archive"]["volume"] == 1
    assert git(world.hub, "fsck", "--no-dangling") == "" and laptop.json("audit", "--repo", world.hub)["ok"]


def test_a_machine_that_is_offline_across_both_sends_its_mail_again(world, scratch):
    laptop = world.first("laptop", "alice", "gone")
    mini = world.another("mini", "bob", "carol")
    [asked] = laptop.client("alice").send("bob", "which port?", act="query")
    mini.client("bob").send("alice", "in time")
    world.sync()
    read_everything(laptop, "alice"), read_everything(mini, "bob")
    world.sync()
    offline(mini)
    bob, carol = mini.client("bob"), mini.client("carol")
    (file := scratch / "file").write_text("contents")
    answer = bob.reply(asked.id, "8443")
    [private] = bob.send("alice", "private", attach=[file], private=True)
    [plain] = bob.send("alice", "plain", attach=[file], key="mine")
    [local] = bob.send("carol", "local", act="query")
    carol.reply(local.id, "local answer")
    first = bob.task_submit("alice", "first")
    mini.run("task", "submit", "alice", "second", "--after", first.id, "--as", "bob")
    [lost] = bob.send("gone", "for nobody", attach=[file])
    mini.run("redact", bob.send("alice", "a mistake")[0].id, "--as", "bob")

    for words in (("retire", "gone"), ("policy", "set", "encryption", "on"), ("volume", "roll"), ("volume", "roll")):
        laptop.run(*words)
    laptop.run("volume", "drop", 1, "--no-archive", "--force")
    laptop.run("volume", "drop", 2, "--no-archive")
    online(world, mini)
    world.sync()

    alice = laptop.client("alice")
    arrived = {mail.body: mail for mail in alice.inbox() if mail.sender == "bob"}
    assert list(arrived) == ["8443", "private", "plain", "first"]
    assert [arrived[m.body].replaces for m in (answer, private, plain)] == [answer.id, private.id, plain.id]
    assert arrived["private"]["private"] and arrived["plain"]["sealed"] and arrived["8443"].thread == asked.id
    for name in ("private", "plain"):
        laptop.run("show", arrived[name].id, "--save", scratch / name)
        assert (scratch / name / "file").read_text() == "contents"
    assert alice.show(plain.id).id == arrived["plain"].id and arrived["plain"]["key"] == "mine"
    assert bodies(bob.thread(local.id)) == ["local", "local answer"] and bob.show(local.id).state == "answered"
    assert carol.inbox() == [] and [mail.notice for mail in bob.inbox()] == [None, "dropped"]
    alice.task_done(alice.task_claim().id, "one")
    assert alice.task_claim().body == "second"

    assert (mini.home / "unsent" / lost.id / "files/1-file").read_text() == "contents"
    assert [finding["code"] for finding in mini.json("status", exit=6)["findings"]] == ["undeliverable"]
    shutil.rmtree(mini.home / "unsent" / lost.id)
    world.sync()
    before = transcript(laptop)
    for machine in (laptop, mini):
        assert transcript(machine) == before and machine.json("status")["ok"] and machine.json("audit")["ok"]
        machine.run("reindex")
        assert transcript(machine) == before
    assert not any(name.startswith(("inbox/", "v2/")) for name in branches_of(world.hub) | branches_of(mini.repository))


def test_mail_that_slips_in_as_the_drop_is_recorded_is_not_doubled(world, pair):
    """The remote gets it after the admin's last look, and another machine reads and answers it."""
    laptop, mini = pair
    desk = world.another("desk", "carol")
    laptop.client("alice").send("alice", "read long ago")
    read_everything(laptop, "alice")
    world.sync()
    offline(mini)
    [asked] = mini.client("bob").send("carol", "just in time", act="query")
    task = mini.client("bob").task_submit("carol", "a task")
    laptop.run("volume", "roll")
    # The admin drops on a copy of the hub, so that the others go on with the volume meanwhile.
    git(world.root, "clone", "--quiet", "--mirror", world.hub, side := world.root / "side.git")
    laptop.stop()
    laptop.git("config", "remote.bus.url", side)
    laptop.run("volume", "drop", 1, "--no-archive")
    laptop.stop()
    online(world, mini)
    world.sync(mini, desk)
    offline(mini)
    carol = desk.client("carol")
    carol.reply(asked.id, "seen it")
    carol.task_claim(task.id)
    carol.sync()
    online(world, laptop)
    laptop.run("key", "rotate", "alice")  # which makes the other rebuild its index as it hears of the drop
    online(world, mini)
    world.sync()

    again = mini.client("bob").show(asked.id)
    assert again.replaces == asked.id and again.state == "answered" and carol.inbox() == []
    assert sorted(bodies(carol.thread(again.id))) == ["just in time", "seen it"]
    assert desk.refused("task", "claim", "--as", "carol")["code"] == "none_free"
    assert "may have been claimed" in mini.client("bob").inbox()[-1].body
    assert files_with("read long ago", mini.home / "unsent") == []
    late = world.another("late")
    world.sync()
    assert transcript(late) == transcript(desk) == transcript(mini)


def test_a_host_that_refuses_deletions_is_named_and_its_branches_are_never_fetched(world, scratch):
    git(scratch, "init", "--quiet", "--bare", host := scratch / "host.git")
    laptop = world.first("laptop", "alice", remote=host, options=["--prefix", "bus"])
    laptop.client("alice").send("all", "zebrafish")
    laptop.client().sync()
    git(host, "branch", "bus/v2", "bus/registry")
    assert laptop.refused("volume", "roll")["code"] == "branch_in_the_way"
    git(host, "branch", "--move", "bus/v2", "inbox/unrelated")
    laptop.run("volume", "roll")
    git(host, "config", "receive.denyDeletes", "true")
    said = laptop.text("volume", "drop", 1, "--no-archive", exit=6)
    assert "the remote still has its branches" in said and "deletion prohibited" in said
    mini = world.another("mini")
    world.sync()
    assert "branches of dropped volumes" in mini.text("doctor", exit=None) and mini.json("status")["ok"]
    assert files_with("zebrafish", laptop.home, mini.home) == []

    git(host, "config", "receive.denyDeletes", "false")
    git(host, "branch", "kept", "bus/channel/all")
    laptop.run("volume", "drop", 1, "--no-archive")
    git(host, "branch", "bus/channel/all", "kept")  # as from a stale clone
    mini.run("sync")
    assert {name for name in branches_of(host) if "/v2/" not in name} == {"bus/registry", "inbox/unrelated", "kept"}
    assert files_with("zebrafish", laptop.home, mini.home) == [] and laptop.json("status")["ok"]


def test_leases_stay_exclusive_while_a_roll_is_cut_off_between_its_steps(world, pair):
    laptop, mini = pair
    laptop.run("lease", "take", "old/**", "--as", "alice")
    hook = world.hub / "hooks/update"
    script(hook, 'test "$1" != refs/heads/registry')
    assert laptop.refused("volume", "roll")["code"] == "remote_rejected"
    assert mini.refused("lease", "take", "old/a", "--as", "bob")["code"] == "taken"
    mini.run("lease", "take", "new/**", "--as", "bob")
    assert laptop.refused("lease", "take", "new/a", "--as", "alice")["code"] == "taken"
    hook.unlink()
    assert laptop.json("volume", "roll")["volume"] == 2
    world.sync()
    assert len(world.another("late").json("lease", "list")) == 2 and mini.json("audit")["ok"]


def test_a_limited_machine_stays_narrow_across_volumes(world):
    laptop = world.first("laptop", "alice", "bob")
    laptop.client("alice").send("bob", "not for the job")
    job = world.another("job", "ci", options=["--limited"])
    world.sync()
    [early] = laptop.client("alice").send("ci", "before")
    laptop.run("volume", "roll")
    laptop.client("alice").send("bob", "nor this")
    laptop.client("alice").send("ci", "after")
    world.sync()
    assert bodies(job.client("ci").inbox()) == ["before", "after"]
    job.client("ci").reply(early.id, "an answer", act="query")
    read_everything(laptop, "bob")
    world.sync()
    assert bodies(laptop.client("alice").inbox()) == ["an answer"]
    laptop.run("volume", "drop", 1, "--no-archive")
    world.sync()
    assert bodies(job.client("ci").inbox()) == ["after"] and "v2/inbox/bob" not in branches_of(job.repository)


def test_a_repair_keeps_a_drop_that_only_one_side_of_a_fork_has(world, pair):
    laptop, mini = pair
    laptop.client("alice").send("all", "old")
    world.sync()
    read_everything(mini, "bob")
    world.sync()
    offline(mini)
    shutil.copytree(world.hub, backup := world.root / "backup.git", ignore=shutil.ignore_patterns("*.pipe"))
    laptop.run("volume", "roll")
    laptop.run("volume", "drop", 1, "--no-archive")
    laptop.stop()
    for machine in (mini, laptop):
        machine.git("config", "remote.bus.url", backup)
    mini.run("join", "dave")
    mini.client("dave").send("alice", "from the other side")
    mini.client().sync()
    assert laptop.json("repair")["repaired"]
    world.sync()
    assert [volume["state"] for volume in mini.json("volume", "list")] == ["dropped", "current"]
    assert bodies(transcript(laptop)) == bodies(transcript(mini)) == ["from the other side"]
