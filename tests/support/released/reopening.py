"""What must be true of a bus that `make_bus.fill` wrote, whichever version ran it."""


def as_in(old, new):
    """`new`, without the fields that were added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: as_in(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_in, old, new))
    return new


def check_opens_whole(world, reports):
    laptop, mini = world.blank("laptop"), world.blank("mini")
    for machine in (laptop, mini):
        machine.run("remote", "set", world.hub)
    for volume in reports.get("volume list", []):
        del volume["bytes"]  # disk use, which a repack or a presence report changes
    for _ in ("with its own index", "with a new one"):
        for command, old in reports.items():
            assert as_in(old, mini.json(*command.split())) == old
        mini.run("reindex")
    assert mini.json("audit", "--repo", world.hub)["ok"]
    assert mini.json("whoami", env={"CLAUDE_CODE_SESSION_ID": "s1"})["name"] == "bob"

    before = mini.json("log")
    assert mini.json("send", "dev", "From bob, offline", "--as", "bob", "--key", "offline")[0] in before
    assert mini.json("task", "claim", "--as", "bob")["body"] == "Tag the release"
    newcomer = world.another("newcomer", "carol")
    newcomer.client("carol").send("alice", "hello")
    world.sync()
    assert laptop.client("alice").inbox()[-1].body == "hello"
    assert {message["id"] for message in before} < {message["id"] for message in newcomer.json("log")}
    assert newcomer.json("audit")["ok"]
