"""Shows *gates* to this machine's humans. A gate is a task for a human, which other tasks may wait for."""

import time
from collections.abc import Iterator

from gitbus.log import index
from gitbus.log.batch import Batch
from gitbus.log.bus import Bus
from gitbus.log.writer import Writer
from gitbus_registry.names import HUMAN


def ask_humans(bus: Bus, writer: Writer) -> None:
    """Put each ready gate before this machine's humans, even one who sent it or has joined since it was sent."""

    def gates(known: index.Index) -> Iterator[tuple[str, int]]:
        for human in (agent for agent in bus.local_agents() if agent.human):
            group, own = f"channel/{HUMAN}", f"inbox/{human.name}"
            yield from ((human.id, seq) for seq, _ in index.graph.unlisted_gates(known, human.id, [group], time.time()))
            for seq, cited in index.graph.unlisted_gates(known, human.id, [own], time.time()):
                if human.id in bus.registry.state_at(cited).agents:  # and not for an earlier one of that name
                    yield human.id, seq

    def ask(batch: Batch) -> None:
        for human, seq in list(gates(batch.index)):
            index.graph.list_gate(batch.index, human, seq)
            batch.indexer.recipients.add(human)

    if any(gates(bus.index)):
        writer.submit(ask)
