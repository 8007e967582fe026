"""A schedule that rolls and drops among kills and partitions, with one machine offline across both.

What a drop took is read from the hub just before it, never from the registry's record. Messages are told apart by
their bodies, since one that is written again has a new id.
"""

import re
import time
from collections import Counter
from contextlib import suppress

import yaml

import gitbus
from faults import settling
from faults.accidents import REFUSALS, TERM_S, Claim, Schedule, connect
from faults.aftermath import age_locks
from faults.killing import steps_until_killed
from faults.rounds import tally
from faults.stepping import SteppedMachine
from support.harness import git
from support.volumes import branches_of, files_with

_MOST_STEPS_BEFORE_A_KILL = 120
_STEPS = {
    **{"send": 14, "reply": 8, "read": 5, "sync": 5, "push": 4, "submit": 2, "claim": 4, "renew": 1, "finish": 1},
    **{"lease": 3, "roll": 2, "drop": 2, "kill": 4, "push_stale_clone": 1, "rotate": 1},
    **{"wait": 1, "cut_off": 1, "plug_in": 4, "restart": 1, "lose_index": 1},
}


def _volume_of(branch):
    return int(match[1]) if (match := re.match(r"v(\d+)/", branch)) else 1


class Rolling(Schedule):
    weights, refusals = _STEPS, REFUSALS | {"current_volume"}

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.hub, self.stale = self.root / "hub.git", self.root / "stale.git"
        self.taken = {}  # by volume, the bodies that the hub had in it when it was dropped
        self.bodies = {}  # by id
        self.sleeper = self.path_lease = None

    def run(self, steps):
        admin = self.machines[0]
        print(self.submit(admin))
        self.take_steps(steps // 5)
        sleeper = self.sleeper = self.random.choice(self.machines[1:])
        self.cut_off(sleeper)
        print(f"{sleeper.name} goes offline, and {self.send(sleeper)}")
        for step in (self.roll, self.drop):
            self.take_steps(steps // 5)
            admin.plug_in()
            if step == self.drop and self._policy("dropped") + 1 == self._policy("volume"):
                self.roll(admin)
            print(f"{admin.name}: {step(admin)}")
        self.sleeper = None
        self.take_steps(2 * steps // 5)

    def plug_in(self, machine):
        return machine is not self.sleeper and super().plug_in(machine)

    def _unread(self, machine, agent):
        self.bodies |= {message["id"]: message["body"] for message in machine.call("inbox", agent)["messages"]}
        return super()._unread(machine, agent)

    def _policy(self, name):
        return yaml.safe_load(git(self.hub, "show", "registry:bus.yaml")).get(name, int(name == "volume"))

    def lease(self, machine):
        agent, began, earlier = self._any(machine.agents), time.monotonic(), self.path_lease
        machine.call("lease_take", agent, pattern="src/**", ttl=TERM_S)
        if earlier and earlier[0].holder.id != agent.id and earlier[1] > self._policy("dropped"):
            assert time.monotonic() > earlier[0].began + TERM_S, f"two live holders of a path: {agent.id}, {earlier}"
        self.path_lease = Claim(agent, began), self._policy("volume")
        return f"{agent.id} leases a path"

    def roll(self, machine):
        return f"rolls to volume {machine.call('volume_roll')['volume']}"

    def drop(self, machine):
        machine.call("volume_drop", volume=(volume := self._before_a_drop(machine)), force=True)
        return f"drops volume {volume}"

    def _before_a_drop(self, machine):
        machine.call("sync")
        volume = self._policy("dropped") + 1
        its = [name for name in branches_of(self.hub) if _volume_of(name) == volume and name != "registry"]
        keys = re.findall(r"^Key: (text-.*)", git(self.hub, "log", "--format=%B", "registry", *its, "--"), re.M)
        self.taken[volume] = {key.replace("-", " ", 1) for key in keys}
        if not self.stale.exists():
            git(self.root, "clone", "--quiet", "--mirror", self.hub, self.stale)
        return volume

    def kill(self, machine):
        operation, arguments = self._any(["sync", "sync", "volume_roll", "volume_drop", "volume_drop"]), {}
        if operation == "volume_drop":
            arguments = {"volume": self._before_a_drop(machine), "force": True}
        machine.stop()

        def action():
            with suppress(gitbus.Error):
                machine.call(operation, **arguments)

        step = steps_until_killed(action, self.random.randrange(_MOST_STEPS_BEFORE_A_KILL))[-1]
        age_locks(self.root)
        tally["retention: kills before the answer"] += step != "answer"
        return f"is killed in {operation}, before {step}"

    def push_stale_clone(self, machine):
        if self.stale.exists():
            dropped = self._policy("dropped")
            old = [name for name in branches_of(self.stale) - {"registry"} if _volume_of(name) <= dropped]
            if missing := sorted(set(old) - branches_of(self.hub)):
                git(self.stale, "push", "--quiet", self.hub, *missing)
                return "sees a stale clone push dropped branches"


def check(schedule):
    """On every machine, and on one that joins now."""
    settling.settle(schedule)
    connect(newcomer := SteppedMachine(schedule.root, "new", schedule.clocks), schedule.machines[0])
    schedule.machines.append(newcomer)
    settling.settle(schedule)
    dropped = schedule._policy("dropped")
    gone = {body for volume, bodies in schedule.taken.items() if volume <= dropped for body in bodies}
    assert dropped, "nothing was dropped"
    for repository in (schedule.hub, *(machine.home / "bus.git" for machine in schedule.machines)):
        old = [name for name in branches_of(repository) - {"registry"} if _volume_of(name) <= dropped]
        assert not old, f"dropped history is back in {repository}: {old}"
    logs = {machine: machine.call("log", limit=1000)["messages"] for machine in schedule.machines}
    for machine, log in logs.items():
        assert _ids(log) == _ids(logs[newcomer]), f"{machine.name} disagrees with a new machine"
    for sent in schedule.sent:
        _check_message(schedule, sent, logs[sent.machine], sent.body in gone)
    _check_senders_are_told(schedule, logs, schedule.taken[dropped])
    for machine in schedule.machines:
        machine.committer.retention.prune()
        machine.stop()
        traces = [(body, found) for body in sorted(gone)[:3] if (found := files_with(body, machine.home))]
        assert not traces, f"dropped text is left: {traces}"


def _ids(log):
    return [message["id"] for message in log]


def _check_message(schedule, sent, log, is_gone):
    copies = [message for message in log if message["body"] == sent.body]
    saved = [path for path in sent.machine.home.glob("unsent/*/message.txt") if sent.body in path.read_text()]
    if is_gone:
        assert not copies and not saved, f"dropped history is back: {sent.label}"
        tally["retention: messages dropped"] += 1
        return
    assert copies or saved, f"lost: {sent.label}"
    assert len(copies) + len(saved) == 1, f"doubled: {sent.label}"
    assert copies or sent.id in schedule.tasks, f"not sent again: {sent.label}"
    tally[f"retention: messages {'saved' if saved else 'written again' if copies[0]['id'] != sent.id else 'kept'}"] += 1
    if saved or copies[0]["state"] == "held" or sent.id in schedule.tasks:
        return
    for machine in schedule.machines:
        for agent in (agent for agent in machine.agents if agent.id in sent.recipients):
            unread = Counter(message["body"] for message in machine.call("inbox", agent)["messages"])
            expected = int((sent.body, agent.id) not in _read(schedule))
            assert unread[sent.body] == expected, f"{agent.id} has {unread[sent.body]} unread of {sent.label}"


def _read(schedule):
    return {(schedule.bodies[id], agent) for id, agent in schedule.read_by}


def _check_senders_are_told(schedule, logs, taken):
    """Only for the last drop, since the notices of an earlier one may have been dropped in their turn."""
    for sent in (sent for sent in schedule.sent if sent.body in taken and sent.id not in schedule.tasks):
        if any((sent.body, agent) not in _read(schedule) for agent in sent.recipients):
            told = [message for message in logs[sent.machine] if message.get("notice") == "dropped"]
            assert any(message["to"] == sent.sender.name for message in told), f"no notice for {sent.label}"
