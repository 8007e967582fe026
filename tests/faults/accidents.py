"""One schedule of ordinary accidents, and a record of what gitbus acknowledged meanwhile."""

import time
from collections import defaultdict
from dataclasses import dataclass

import gitbus
from faults.rounds import tally
from faults.stepping import SteppedMachine
from gitbus.home import Home
from gitbus.log.index import delete_index
from gitbus.roster import setup
from gitbus_registry.entries import Agent
from support.harness import git

HOMES = {"m0": ["ann"], "m1": ["bob", "cat"], "m2": ["dan", "eve"]}
NAMES = [name for names in HOMES.values() for name in names]
MAX_HOPS, TERM_S, DAY_S = 1, 600, 86400
# How a bus begins. An upgraded one has format 1 until the middle of its schedule, and then turns encryption on.
KINDS = PLAIN, ENCRYPTED, UPGRADED = "plain", "encrypted", "upgraded"
# A step's name, and how often it is chosen.
STEPS = {
    **{"send": 12, "reply": 14, "read": 3, "sync": 5, "push": 3, "submit": 1, "claim": 5, "renew": 3, "finish": 2},
    **{"retire": 3, "rejoin": 6, "move": 3, "revoke": 2, "rotate": 1, "back_up": 2, "restore": 2},
    **{"step_clock": 4, "wait": 2, "cut_off": 1, "plug_in": 4, "restart": 1, "lose_index": 1},
}
# What a machine may answer when it is out of date, cut off or revoked, or has lost a key with its disk.
REFUSALS = {
    *("remote_unreachable", "sync_failed", "revoked", "unknown_sender", "unknown_recipient", "unknown_agent"),
    *("unknown_machine", "taken", "not_local", "not_member", "held", "unknown_task", "finished", "none_free"),
    *("terminal_act", "task_held", "key_missing", "not_allowed", "unverified", "unsynced_mail"),
}
# These refuse to give an agent what its machine cannot open.
MAY_REFUSE_AS_SEALED = ("move", "claim")


@dataclass
class Sent:
    id: str
    label: str
    machine: SteppedMachine
    sender: Agent
    recipients: set[str]  # agents' ids, since a name can be taken again
    body: str
    is_private: bool
    readers: set[str] | None  # the ids of the machines that it is sealed for, or None if it is plain

    def opens_on(self, machine_id):
        return self.readers is None or machine_id in self.readers


@dataclass
class Claim:
    holder: Agent
    began: float  # by elapsed time, and no later than the holder's machine can have counted from


def create_bus(root, clocks, kind=PLAIN):
    """Three machines, of which m0 and m1 are admins, and m2 is ephemeral. The hub has no hooks, as on a host."""
    root.mkdir()
    git(root, "init", "--quiet", "--bare", "--template=", "hub.git")
    git(root / "hub.git", "config", "receive.autogc", "false")
    first, second, job = machines = [SteppedMachine(root, name, clocks) for name in HOMES]
    setup.init(Home(first.home), first.name, str(first.link), "", 1 if kind == UPGRADED else 2, kind == ENCRYPTED)
    connect(second, first)
    connect(job, first, DAY_S / 2)  # longer than any schedule, so only a wrong clock could end it
    first.call("admin", machine="m1", grant=True)
    first.call("policy_set", key="max-hops", value=str(MAX_HOPS))
    for machine in machines:
        for name in HOMES[machine.name]:
            machine.call("join", name=name)
    for machine in 2 * machines:
        machine.call("sync")
    for machine in machines:
        machine.stop()


def connect(machine, admin, lifetime_s=None):
    token = admin.call("invite")["token"]
    machine.clocks.error_s = 0
    setup.connect(Home(machine.home), token, machine.name, str(machine.link), lifetime_s)


class Schedule:
    """Each step returns what it did, or None if there was nothing to do it to."""

    weights, refusals = STEPS, REFUSALS

    def __init__(self, root, clocks, random, kind=PLAIN):
        self.root, self.clocks, self.random, self.kind = root, clocks, random, kind
        self.owed = ["upgrade", "encrypt"] if kind == UPGRADED else []
        self.moved_to = defaultdict(set)  # machines' ids, by the agent's
        self.machines = [SteppedMachine(root, name, clocks) for name in HOMES]
        self.sent, self.tasks, self.claims = [], [], {}
        self.claimed = set()
        self.read_by = set()  # (message, agent), both as ids
        self.gone, self.revoked = set(), set()  # agents' ids, and machines' names
        self.may_gain_a_day = random.choice(self.machines)

    def run(self, steps):
        self.random.choice(self.machines).back_up()
        print(self.submit(self.random.choice(self.machines)))
        self.take_steps(steps)

    def take_steps(self, steps):
        step, upgrade_at = "submit", self.owed and self.random.randint(steps // 2, 3 * steps // 4)
        while steps:
            if self.owed and steps <= upgrade_at and self.random.random() < 0.5:
                step = self.owed[0]
            elif step in ("submit", "step_clock") and self.random.random() < 0.7:  # when a claim tells most
                step = "claim"
            else:
                [step] = self.random.choices(list(self.weights), self.weights.values())
            machine = self.random.choice(self.machines)
            try:
                if not (done := getattr(self, step)(machine)):
                    continue
                tally[f"accidents: steps that {step.replace('_', ' ')}"] += 1
            except gitbus.Error as error:
                is_sealed = error.code == "sealed" and step in MAY_REFUSE_AS_SEALED and self.kind != PLAIN
                assert error.code in self.refusals or is_sealed, (
                    f"{step} on {machine.name}: {error.code}: {error.message}"
                )
                done = f"cannot {step}: {error.code}"
            print(f"{machine.name}: {done}")
            steps -= 1
        assert not self.owed, f"the schedule ended before it could {self.owed[0]}"

    def close(self):
        for machine in self.machines:
            machine.stop()

    def _any(self, items):
        return self.random.choice(items) if items else None

    def _acknowledged(self, machine, sender, view, private=False, cause=None):
        """Record a message, with the readers that docs/format.md gives it in the registry that its machine has."""
        state, earlier = machine.registry, next((sent for sent in self.sent if sent.id == cause), None)
        recipients = {state.agents_by_name[name].id for name in view["recipients"]}
        if earlier:
            private, sealed = private or earlier.is_private, earlier.readers is not None
        elif cause:  # gitbus wrote it
            shown = machine.call("show", id=cause)
            private, sealed = private or shown["private"], shown["sealed"]
        if private:
            readers = {state.agents[id].machine for id in (sender.id, *recipients)}
        elif state.policy.encrypts or (cause and sealed):
            readers = {other.id for other in state.machines_by_name.values()}
        else:
            readers = None
        label = f"{view['id'][:12]} from {sender.id} to {view['to']} {sorted(recipients)}, hop {view['hops']}"
        label += f", {'private' if private else 'sealed'} for {sorted(readers)}" if readers else ""
        assert (view["sealed"], view["private"]) == (bool(readers), private), f"wrongly sealed: {label}"
        self.sent.append(Sent(view["id"], label, machine, sender, recipients, view["body"], private, readers))
        return label

    def _text(self):
        return {"body": (text := f"text {self.random.random()}"), "key": text.replace(" ", "-")}

    def _is_private(self, machine):
        return self.kind != PLAIN and machine.registry.format > 1 and self.random.random() < 0.4

    def _address(self, machine, sender):
        return self._any([name for name in NAMES if name != sender.name] + ["all"])

    def send(self, machine):
        if sender := self._any(machine.agents):
            draft = {"to": [self._address(machine, sender)], "act": self._any(["inform", "request"]), **self._text()}
            [view] = machine.call(
                "send", sender, messages=[{**draft, "private": (private := self._is_private(machine))}]
            )
            return f"sends {self._acknowledged(machine, sender, view, private)}"

    def reply(self, machine):
        sender = self._any(machine.agents)
        if cause := sender and self._unread(machine, sender):
            [view] = machine.call("send", sender, messages=[{"reply_to": cause, "act": "request", **self._text()}])
            self.read_by.add((cause, sender.id))
            return f"answers {cause[:12]} with {self._acknowledged(machine, sender, view, cause=cause)}"

    def read(self, machine):
        reader = self._any(machine.agents)
        if message := reader and self._unread(machine, reader):
            machine.call("ack", reader, ids=[message])
            self.read_by.add((message, reader.id))
            return f"{reader.id} reads {message[:12]}"

    def _unread(self, machine, agent):
        return self._any([message["id"] for message in machine.call("inbox", agent)["messages"]])

    def sync(self, machine):
        machine.call("sync")
        return "syncs"

    def push(self, machine):
        machine.push()
        return "pushes"

    def submit(self, machine):
        if sender := self._any(machine.agents):
            to = self._any(["all", "all", "all", self._address(machine, sender)])
            private = self._is_private(machine)
            task = machine.call("task_submit", sender, to=to, private=private, **self._text())["id"]
            self.tasks.append(task)
            label = self._acknowledged(machine, sender, machine.call("show", id=task), private)
            machine.push()
            return f"submits {label}"

    def claim(self, machine):
        agent, task, began = self._any(machine.agents), self._any(self.tasks[-2:]), time.monotonic()
        if agent and task:
            _change_task(machine, "task_claim", agent, id=task, ttl=TERM_S)
            rival = self.live_holder(task)
            assert not rival, f"two live holders: {agent.id} on {machine.name} took {task[:12]} from {rival.id}"
            self.claims[task] = Claim(agent, began)
            self.claimed.add(task)
            return f"{agent.id} claims {task[:12]}"

    def live_holder(self, task):
        claim = self.claims.get(task)
        if claim and claim.holder.id not in self.gone and time.monotonic() < claim.began + TERM_S:
            return claim.holder

    def _held_on(self, machine):
        return self._any([task for task in self.claims if self.live_holder(task) in machine.agents])

    def renew(self, machine):
        if task := self._held_on(machine):
            claim, began = self.claims[task], time.monotonic()
            _change_task(machine, "task_renew", claim.holder, id=task)
            claim.began = began
            return f"renews {task[:12]}"

    def finish(self, machine):
        if task := self._held_on(machine):
            _change_task(machine, "task_done", self.claims[task].holder, id=task, body="result")
            del self.claims[task]
            return f"finishes {task[:12]}"

    def _in_its_power(self, machine):
        """An agent that it may retire or move, and that is the latest of its name."""
        agents = machine.registry.agents_by_name.values() if machine.committer.bus.machine.admin else machine.agents
        return self._any(sorted((agent for agent in agents if agent.id not in self.gone), key=lambda a: a.name))

    def retire(self, machine):
        if agent := self._in_its_power(machine):
            self._end_keys(machine, "retire", name=agent.name)
            self.gone.add(agent.id)
            return f"retires {agent.id}"

    def rejoin(self, machine):
        if name := self._any([name for name in NAMES if name not in machine.registry.agents_by_name]):
            machine.call("join", name=name)
            return f"joins {machine.registry.agents_by_name[name].id}"

    def move(self, machine):
        target = self._any([other.name for other in self.machines if other.name not in self.revoked])
        if agent := self._in_its_power(machine):
            self._end_keys(machine, "move", name=agent.name, machine=target)
            self.moved_to[agent.id].add(machine.registry.agents[agent.id].machine)
            return f"moves {agent.id} to {target}"

    def _end_keys(self, machine, operation, /, **arguments):
        try:
            machine.call(operation, **arguments)
        except gitbus.NeedsAttention as problem:  # which says that it was done
            assert problem.code == "mail_disowned", problem.message

    def rotate(self, machine):
        if agent := self._any(machine.agents):
            machine.call("key_rotate", name=agent.name)
            return f"rotates the key of {agent.id}"

    def revoke(self, machine):
        """Half of the time, a new machine takes its place. The old one runs on."""
        victim = self._any([other for other in self.machines if other is not machine])
        if machine.committer.bus.machine.admin and not {machine.name, victim.name} & self.revoked:
            machine.call("revoke", machine=victim.name)
            self.revoked.add(victim.name)
            self.gone |= {agent.id for agent in machine.registry.agents.values() if agent.retired}
            if self.random.random() < 0.5:
                connect(new := SteppedMachine(self.root, f"m{len(self.machines)}", self.clocks), machine)
                self.machines.append(new)
            return f"revokes {victim.name}, leaving {[m.name for m in self.machines if m.name not in self.revoked]}"

    def upgrade(self, machine):
        """By force, since these committers report no presence."""
        return self._as_admin(machine, "upgrade", force=True) and "upgrades the bus"

    def encrypt(self, machine):
        return self._as_admin(machine, "policy_set", key="encryption", value="on") and "turns encryption on"

    def _as_admin(self, machine, operation, /, **arguments):
        if machine.committer.bus.machine.admin and machine.name not in self.revoked:
            machine.plug_in()
            machine.call(operation, **arguments)
            return self.owed.pop(0)

    def back_up(self, machine):
        machine.back_up()
        return "is backed up"

    def restore(self, machine):
        """A message that was only on the disk that is replaced goes with it, and nothing can know of it."""
        if machine.backup.exists():
            machine.restore()
            kept = "".join(git(disk, "rev-list", "--all") for disk in (self.root / "hub.git", machine.home / "bus.git"))
            lost = [sent for sent in self.sent if sent.machine is machine and sent.id not in kept]
            self.sent = [sent for sent in self.sent if sent not in lost]
            tally["accidents: messages exempt, as they were only on a disk that a backup replaced"] += len(lost)
            return f"is restored, and loses {[sent.id[:12] for sent in lost]}"

    def step_clock(self, machine):
        """Only one gains a whole day, since two clocks that agree are believed when they end an ephemeral machine."""
        most = DAY_S if machine is self.may_gain_a_day else 5 * TERM_S
        machine.clock_error_s += (seconds := self._any([-DAY_S, -2 * TERM_S, -90, 90, 2 * TERM_S, most]))
        return f"has its clock stepped by {seconds} s"

    def wait(self, machine):
        self.clocks.passed_s += (seconds := TERM_S * self._any([0.35, 0.35, 1.2]))
        return f"waits {seconds:.0f} s, as all do"

    def cut_off(self, machine):
        machine.link.unlink(missing_ok=True)
        return "is cut off"

    def plug_in(self, machine):
        if not machine.link.exists():
            machine.plug_in()
            return "is plugged in"

    def restart(self, machine):
        machine.stop()
        return "restarts its committer"

    def lose_index(self, machine):
        machine.stop()
        delete_index(Home(machine.home).index)
        return "loses its index"


def _change_task(machine, operation, agent, /, **arguments):
    try:
        machine.call(operation, agent, **arguments)
    except gitbus.NotStored as error:  # the machine signs the change, but a key that a backup lacks signs its message
        assert error.code == "key_missing" and error.message.startswith("Recorded"), error.message
