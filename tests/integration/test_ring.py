"""Every supported runtime passes a message to the next, back and forth between two machines."""

import re

from gitbus_registry import runtimes
from support.agents import RUNTIMES, Shell
from support.harness import bodies, eventually


def test_a_message_goes_round_all_the_runtimes_over_ssh(world, lab, sshd):
    assert sorted(RUNTIMES) == runtimes.names()
    laptop = world.first("laptop", "alice")
    laptop.run("remote", "set", f"hubhost:{world.hub}")
    machines = [world.another("mini"), laptop]
    ring = [(kind(lab, machines[at % 2]), machines[at % 2]) for at, kind in enumerate(RUNTIMES.values())]
    for runtime, _ in ring:
        runtime.install().run("gitbus", "join", runtime.name, "--runtime", runtime.name)
    for machine in machines:
        machine.client().sync()
    names = list(RUNTIMES)

    laptop.run("send", names[0], "baton:alice", "--as", "alice")
    for (runtime, machine), following in zip(ring, [*names[1:], "alice"], strict=True):

        def pass_it_on(request, name=runtime.name, following=following):
            """All that it knows of the baton is what reached its model."""
            [baton] = re.findall(r"\| (baton:\S+)", request.text)
            return Shell(f"gitbus send {following} {baton},{name}")

        eventually(machine.client(runtime.name).inbox)
        runtime.model.script(pass_it_on)
        runtime.headless("See to your mail.")

    assert bodies(eventually(laptop.client("alice").inbox)) == [",".join(["baton:alice", *names])]
    eventually(lambda: [m.state for m in laptop.client().log()] == [*["read"] * len(names), "delivered"])
    assert [m.sender for m in laptop.client().log()] == ["alice", *names]
    machines[0].run("audit")
