"""Finds what is still wanted in a volume, such as unread mail. Any of it blocks the drop, unless that is forced."""

from collections import defaultdict

from gitbus.api.volumes import Blocker
from gitbus.format import branches
from gitbus.knowledge import skills
from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.mail.returns import Returns
from gitbus_registry.drops import Unfinished

_MOST_SHOWN = 5
_MOST_RECORDED = 20
# For each kind, what to call it and how to clear it.
_KINDS = {
    "unread": ("Unread messages", "Their recipients read them: gitbus inbox --as NAME"),
    "held": ("Messages held for a human", "A human releases each, and it is then read: gitbus release ID --as HUMAN"),
    "open": (
        "Requests with no answer",
        "Answer each, or its sender calls it off: gitbus reply ID TEXT --act done --as NAME",
    ),
    "tasks": ("Unfinished tasks", "Finish each, or: gitbus task cancel ID --as NAME"),
    "prerequisites": ("Tasks that later, unfinished ones come after", "Finish or cancel those: gitbus task graph ID"),
    "pins": ("Pinned messages", "Send and pin each again if it still holds, then: gitbus pin remove ID --as NAME"),
    "skills": ("Skills", "Its author shares each again: gitbus skill share DIR --to CHANNEL --as NAME"),
    "undeliverable": ("Undeliverable messages whose senders have not been told", "On their machines: gitbus sync"),
    "leases": ("Path leases in force", "Their holders take them again, or: gitbus lease release --as NAME"),
}

Wanted = dict[str, dict[str, str]]  # by kind, the agent that each item is from, by the item's id


def find(bus: Bus, returns: Returns, volume: int) -> Wanted:
    current = [agent.id for agent in bus.state.agents_by_name.values()]
    ledger = branches.in_volume(volume, branches.LEASES)
    paths = index.leases.live_paths(bus.index, bus.time.cutoff())

    def of_volume(ids: list[str]) -> dict[str, str]:
        rows = (index.messages.by_id(bus.index, id) for id in ids if index.volumes.of_message(bus.index, id) == volume)
        return {row.id: row.sender for row in rows if row}

    lost = (lost for lost in returns.untold() if lost.message.volume == volume)
    found = index.volumes.wanted(bus.index, volume, current) | {
        "pins": of_volume([pin.message for pin in index.shares.pins(bus.index)]),
        "skills": of_volume(skills.latest_versions(bus)),
        "undeliverable": {each.id: each.sender.id for each in lost},
        "leases": {
            lease.id: lease.holder
            for lease in paths
            if lease.holder in current and index.leases.has_commit(bus.index, lease.id, ledger)
        },
    }
    return {kind: found[kind] for kind in _KINDS if found[kind]}


def present(wanted: Wanted) -> list[Blocker]:
    return [
        {
            "kind": kind,
            "count": len(items),
            "ids": [*items][:_MOST_SHOWN],
            "message": _KINDS[kind][0],
            "remedy": _KINDS[kind][1],
        }
        for kind, items in wanted.items()
    ]


def by_sender(bus: Bus, wanted: Wanted) -> dict[str, Unfinished]:
    """Return what the registry must record, so that each sender's machine can tell it even after the volume is gone."""
    ids = defaultdict(list)
    for id, sender in {id: sender for items in wanted.values() for id, sender in items.items()}.items():
        if sender and not bus.state.agents[sender].retired:  # a prerequisite that is quarantined has no sender
            ids[sender].append(id)
    return {sender: Unfinished(len(some), tuple(some[:_MOST_RECORDED])) for sender, some in sorted(ids.items())}
