"""What must be true after a schedule of accidents, once every machine has caught up.

Who can read a message is taken from the agents' inboxes and the schedule's own record, never from its state.
"""

import subprocess
from contextlib import closing

import gitbus
from faults.accidents import TERM_S
from faults.rounds import tally
from gitbus.store.repository import HEADS, Repository

_MOST_ROUNDS = 8


def settle(schedule):
    """Sync until the hub stands still. The only other help is the manual's remedy for a key that a backup lacks."""
    for machine in schedule.machines:
        machine.plug_in()
    seen = {}
    for _ in range(_MOST_ROUNDS):
        behind = [machine for machine in schedule.machines if seen.get(machine) != _tips(schedule)]
        if not behind:
            return
        for machine in behind:
            if machine.name in schedule.revoked:
                assert _refusal(machine, "sync") == "revoked"
            else:
                machine.call("sync")
                _replace_lost_keys(machine)
                machine.push()
            seen[machine] = _tips(schedule)
    raise AssertionError("the machines never stop changing the bus")


def _tips(schedule):
    with closing(Repository(str(schedule.root / "hub.git"))) as hub:
        return hub.refs(HEADS)


def _replace_lost_keys(machine):
    for agent in machine.agents:
        try:
            machine.committer.bus.keys.signer(agent)
        except gitbus.Error:
            print(f"{machine.name}: replaces the lost key of {agent.id}")
            machine.call("key_rotate", name=agent.name)
            machine.call("sync")


def _refusal(machine, operation, **arguments):
    try:
        machine.call(operation, **arguments)
    except gitbus.Error as error:
        return error.code


def _members(schedule):
    return [machine for machine in schedule.machines if machine.name not in schedule.revoked]


def _state(machine, id):
    try:
        return machine.call("show", id=id)["state"]
    except gitbus.Refused as refusal:
        return refusal.details.get("state", refusal.code)


def _inboxes(schedule):
    """Each current agent's unread mail, by its id."""
    return {
        agent.id: {message["id"] for message in machine.call("inbox", agent)["messages"]}
        for machine in _members(schedule)
        for agent in machine.agents
    }


def _reported(machine):
    findings = machine.call("status")["findings"]
    return " ".join(finding["message"] for finding in findings if finding["code"] == "undeliverable")


def check_mail(schedule):
    members = _members(schedule)
    log = members[0].call("log")["messages"]
    notices = [message for message in log if message.get("notice") == "undeliverable"]
    assert not [notice["subject"] for notice in notices if notice["held"]], "a notice is held"
    _release_held_mail(schedule, log)
    homes = {agent.id: agent.machine for machine in members for agent in machine.agents}
    inboxes, reported = _inboxes(schedule), {machine: _reported(machine) for machine in schedule.machines}
    for sent in filter(lambda sent: sent.recipients, schedule.sent):
        states = {_state(machine, sent.id) for machine in members}
        told = [notice for notice in notices if sent.id in notice["key"]]
        about = f"{sent.label}, which is {states}"
        assert len(states) == 1, f"the machines disagree on {about}"
        assert len(told) <= 1, f"more than one notice for {about}"
        was_read = sent.id in schedule.claimed or any((sent.id, agent) in schedule.read_by for agent in sent.recipients)
        shut_out = {agent for agent in sent.recipients & homes.keys() if not sent.opens_on(homes[agent])}
        assert not any(sent.id in inboxes[agent] for agent in shut_out), f"an inbox that cannot open it has {about}"
        if any(sent.id in inboxes.get(agent, ()) for agent in sent.recipients):
            was_shut_out = not all(sent.opens_on(id) for agent in sent.recipients for id in schedule.moved_to[agent])
            assert (was_shut_out or not told) and states != {"undeliverable"}, f"a false alarm for {about}"
            fate = "readable"
        elif was_read and not states & {"undeliverable", "unknown_message"}:
            fate = "read"  # it may have a notice too, if the receipt was late
        elif told:
            assert states == {"undeliverable"}, f"a notice for {about}"
            if (sender := sent.sender.id) in inboxes and (told[0]["id"], sender) not in schedule.read_by:
                assert told[0]["id"] in inboxes[sender], f"its sender cannot see the notice for {about}"
            fate = "returned"
        else:
            is_cut_off = states == {"unknown_message"} and sent.machine.name in schedule.revoked
            assert sent.sender.id in schedule.gone or is_cut_off, f"no notice for {about}"
            witnesses = [sent.machine] if is_cut_off else members
            assert any(sent.id[:12] in reported[machine] for machine in witnesses), f"no status reports {about}"
            fate = "reported by status"
        # Once a task has been claimed it is nobody's unread mail, so those who cannot open it miss nothing.
        is_missed = sent.id not in schedule.claimed and any((sent.id, id) not in schedule.read_by for id in shut_out)
        if fate in ("readable", "read") and is_missed:
            assert told or sent.sender.id in schedule.gone, f"no notice for {about}, though {shut_out} cannot open it"
        tally["accidents: messages that a recipient cannot open"] += bool(shut_out)
        tally[f"accidents: messages {fate}"] += 1


def _release_held_mail(schedule, log):
    """Mail past max-hops waits for a human, so one joins on a machine that can open it."""
    held = [message["id"] for message in log if message["state"] == "held"]
    for id in held:
        able = [machine for machine in _members(schedule) if machine.call("show", id=id)["body"] is not None]
        assert able, f"no machine can release {id[:12]}"
        machine, name = able[0], f"ada-{able[0].name}"
        if name not in machine.registry.agents_by_name:
            machine.call("join", name=name, human=True)
        machine.call("release", machine.registry.agents_by_name[name], id=id)
    for member in 2 * _members(schedule) if held else ():
        member.call("sync")


def check_sealing(schedule):
    """A message's text shows on the machines that it was sealed for. It is on no other, and not on the hub."""
    for machine in _members(schedule):
        shown = {message["id"]: message["body"] for message in machine.call("log")["messages"]}
        for sent in filter(lambda sent: sent.id in shown, schedule.sent):
            body = sent.body if sent.opens_on(machine.committer.bus.machine_id) else None
            assert shown[sent.id] == body, f"{machine.name} shows {shown[sent.id]} for {sent.label}"
    dump = ["git", "-C", schedule.root / "hub.git", "cat-file", "--batch-all-objects", "--batch"]
    objects = subprocess.check_output(dump)
    for sent in filter(lambda sent: sent.readers, schedule.sent):
        assert sent.body.encode() not in objects, f"the hub can read {sent.label}"
        tally[f"accidents: messages that are {'private' if sent.is_private else 'sealed'}"] += 1


def check_tasks(schedule):
    """`Schedule.claim` has checked each claim as it was made. This checks what is left, and that it runs out."""
    for machine in _members(schedule):
        tasks = {task["id"]: task for task in machine.call("task_list")}
        for id, claim in schedule.claims.items():
            if id not in tasks:  # it was quarantined with its submitter's key
                continue
            about = f"{id[:12]} of {claim.holder.id} is {tasks[id]['state']} on {machine.name}"
            if schedule.live_holder(id):
                assert (tasks[id]["state"], tasks[id]["holder"]) == ("claimed", claim.holder.name), f"early: {about}"
            elif claim.holder.id in schedule.gone:
                assert not _is_claimed_with_attempts_left(tasks[id]), f"its holder has gone, yet {about}"
    schedule.clocks.passed_s += 1.1 * TERM_S
    for machine in _members(schedule):
        held = [task for task in machine.call("task_list", state="claimed") if _is_claimed_with_attempts_left(task)]
        assert not held, f"a claim outlasts its term on {machine.name}"


def _is_claimed_with_attempts_left(task):
    """A last attempt stays claimed until a committer's timer fails the task, and these machines run no timers."""
    return task["state"] == "claimed" and task["attempts"] < task["max_attempts"]
