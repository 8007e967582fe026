"""Seeded runs of everything at once: mail, reads, kills, rotations, an absent remote and one that rolls back."""

import contextlib
import os
import random
import signal
import time

import pytest

import gitbus
from gitbus.sync import hub
from harness import git

AGENTS = ("alice", "bob", "carol")
SEEDS = range(int(os.environ.get("SCHEDULES", "2")))


class Run:
    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        # Machines reach the hub through a link, so that cutting it off harms no push in progress.
        self.link = world.root / "link.git"
        hub.create(str(world.hub))
        self.heal(None)
        self.machines = {"alice": world.first("m0", "alice", remote=self.link)}
        self.machines |= {agent: world.another(f"m{n}", agent) for n, agent in enumerate(AGENTS[1:], 1)}
        self.clients = {agent: machine.client(agent) for agent, machine in self.machines.items()}
        self.clients["alice"].call("channel_create", name="dev", members=list(AGENTS))
        world.sync()
        self.sent, self.read = {}, {agent: set() for agent in AGENTS}

    def send(self, agent):
        to = self.random.choice(["dev", "dev", *AGENTS])
        [message] = self.clients[agent].send(to, f"message {len(self.sent)}", act="request")
        self.sent[message.id] = message

    def answer(self, agent):
        for message in self.clients[agent].inbox(limit=2):
            assert message.id not in self.read[agent]
            self.clients[agent].ack(message.id)
            self.read[agent].add(message.id)
            if message.act == "request":
                reply = self.clients[agent].reply(message.id, f"answer {len(self.sent)}")
                self.sent[reply.id] = reply

    def kill(self, agent):
        if pid := self.machines[agent].pid():
            os.kill(pid, signal.SIGKILL)

    def rotate(self, agent):
        with contextlib.suppress(gitbus.Refused):  # the remote is away
            self.clients[agent].call("key_rotate", name=self.random.choice([agent, self.machines[agent].name]))

    def reindex(self, agent):
        self.clients[agent].call("reindex")

    def pause(self, agent):
        time.sleep(self.random.uniform(0, 0.2))

    def cut(self, agent):
        self.link.unlink(missing_ok=True)

    def heal(self, agent):
        if not self.link.exists():
            self.link.symlink_to(self.world.hub)

    def roll_back(self, agent):
        branch = self.random.choice(["channel/dev", f"inbox/{agent}", f"receipts/{self.machines[agent].name}"])
        git(self.world.hub, "update-ref", f"refs/heads/{branch}", f"{branch}~2", check=False)

    def play(self, steps):
        weights = {self.send: 40, self.answer: 15, self.pause: 15, self.heal: 8, self.cut: 3}
        weights |= {self.kill: 4, self.rotate: 3, self.roll_back: 3, self.reindex: 2}
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            step(self.random.choice(AGENTS))
        self.heal(None)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_machine_ends_with_every_message_once_in_one_order(world, seed):
    run = Run(world, seed)
    run.play(120)
    world.sync()

    transcripts = [[message.id for message in client.log()] for client in run.clients.values()]
    assert sorted(transcripts[0]) == sorted(run.sent)
    assert transcripts[1:] == transcripts[:1] * 2
    for agent, client in run.clients.items():
        addressed = {message.id for message in run.sent.values() if agent in message.recipients}
        assert {message.id for message in client.inbox()} == addressed - run.read[agent]
    for machine in world.machines:
        assert machine.json("audit", exit=None)["findings"] == []
        assert "Traceback" not in (machine.home / "committer.log").read_text()
        machine.stop()
        machine.git("fsck", "--strict", "--no-dangling")
