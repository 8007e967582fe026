"""What a machine signs in the course of syncing: delivery receipts, and merges that need a newer key."""

from gitbus.format import records
from gitbus.format.records import Mark
from gitbus.log import views
from gitbus.log.bus import Bus, KeyChanging


def sign_merges_again(bus: Bus) -> None:
    """Provisional merges made before this machine's key was rotated must not be pushed."""
    if bus.machine.key and len(bus.machine.keys) > 1:
        judge = bus.judge()
        stale = [n for n, b in bus.branches.items() if b.ref and b.heads[1:] and judge.judge(n, b.ref).reason]
        if stale:
            with bus.batch() as batch:
                batch.heads.update({name: batch.heads_of(name) for name in stale})


def acknowledge_delivery(bus: Bus) -> None:
    marks = []
    query = "SELECT id FROM unread INDEXED BY undelivered JOIN commits USING (seq) WHERE agent = ? AND undelivered = 1"
    for agent in bus.local_agents():
        kinds = [records.DELIVERED, records.WAKING] if views.wake_settings(bus, agent) else [records.DELIVERED]
        marks += [Mark(kind, agent.id, message) for (message,) in bus.query(query, (agent.id,)) for kind in kinds]
    if marks:
        with bus.batch() as batch:
            try:
                batch.append_marks(marks)
            except KeyChanging:  # the registry change that follows brings us back here
                return
