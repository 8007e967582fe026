"""What a machine signs in the course of syncing: delivery receipts, and merges that need a newer key."""

from gitbus.format import objects, records
from gitbus.format.records import Mark
from gitbus.log import contents, index, intake, unsealing
from gitbus.log.bus import Bus
from gitbus.log.replica import KeyChanging
from gitbus_registry.entries import Agent


def sign_merges_again(bus: Bus) -> None:
    """Replace the provisional merges that were signed before this machine's key was rotated, and so are invalid."""
    if bus.machine.key and len(bus.machine.keys) > 1:
        judge = bus.judge()
        stale = [n for n, b in bus.branches.items() if b.ref and b.heads[1:] and judge.judge(n, b.ref).reason]
        if stale:
            with bus.batch() as batch:
                batch.heads.update({name: batch.heads_of(name) for name in stale})


def acknowledge_delivery(bus: Bus) -> None:
    """Write receipts for mail that has reached local agents, or that they cannot open. Sends carry on meanwhile."""
    local, owed = {agent.id: agent for agent in bus.local_agents()}, []
    for agent, message in index.unread.undelivered(bus.index, list(local)):
        kinds = [records.DELIVERED, records.WAKING] if bus.can_wake(local[agent]) else [records.DELIVERED]
        owed.append([Mark(kind, agent, message) for kind in kinds])
    owed += [[Mark(records.UNREADABLE, *pair)] for pair in index.unread.unreadable(bus.index)]
    for chunk in intake.chunks(owed):
        with bus.batch() as batch:
            try:
                batch.append_marks(mark for marks in chunk for mark in marks)
            except KeyChanging:  # the registry change that follows brings us back here
                return


def return_unreadable(bus: Bus, agent: Agent) -> None:
    """Write receipts for the sealed mail that an agent brought to this machine, and that cannot be opened here."""
    for id in index.unread.sealed(bus.index, agent.id):
        author = objects.author_of(bus.repository.read(id, "commit") or b"")
        if not unsealing.whole(bus, contents.outline(bus, id), author):
            with bus.batch() as batch:
                batch.append_marks([Mark(records.UNREADABLE, agent.id, id)])
