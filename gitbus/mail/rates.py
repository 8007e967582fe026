"""The limit on how many messages an agent sends in a minute. Use it with the bus locked."""

import contextlib
import json
import math
from collections import deque
from pathlib import Path

from gitbus.api.errors import Refused
from gitbus.log import behind, index
from gitbus.log.batch import Batch
from gitbus.log.bus import Bus
from gitbus.store import durable
from gitbus_registry.entries import Agent

_WINDOW_S = 60
_REPORTED_S = 24 * 3600
_RECENT_ROWS = 20_000


class SendRates:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._sent: dict[str, deque[float]] = {}
        self._stops_file = bus.home.file("rate-limited.json")
        self._stops: dict[str, float] = {}  # when each agent last met the limit, to the minute
        with contextlib.suppress(FileNotFoundError, ValueError):
            self._stops = json.loads(Path(self._stops_file).read_bytes())

    def stopped(self) -> list[str]:
        """The agents that have met the limit lately. A loop that it ended must not go unseen overnight."""
        return sorted(name for name, moment in self._stops.items() if self._bus.time.now() - moment < _REPORTED_S)

    def clear(self) -> None:
        self._stops = {}
        durable.remove(self._stops_file)

    def take(self, batch: Batch, agent: Agent, count: int) -> None:
        """Count that many new messages, or refuse them all."""
        limit, now = self._bus.state.policy["rate-per-minute"], self._bus.time.now()
        if not limit or not count:
            return
        if agent.id not in self._sent:  # a restart must not reset the count
            dates, lead = index.counts.send_dates(self._bus.index, agent.id, _RECENT_ROWS), self._bus.time.wall(0)
            dates += behind.send_dates(self._bus, agent, now + min(lead, 0) - _WINDOW_S, _RECENT_ROWS)
            # A date may be from before the wall clock was stepped, or after.
            moments = (date - lead if now - _WINDOW_S < date - lead <= now else date for date in dates)
            self._sent[agent.id] = deque(sorted(moment for moment in moments if moment <= now))
        sent = self._sent[agent.id]
        while sent and sent[0] <= now - _WINDOW_S:
            sent.popleft()
        rule = f"{agent.name} may send {limit} messages a minute (policy rate-per-minute)."
        if count > limit:
            raise Refused("rate_limited", f"{rule} Send fewer at once.")
        if len(sent) + count > limit:
            wait_s = math.ceil(sent[len(sent) + count - limit - 1] + _WINDOW_S - now)
            if now - self._stops.get(agent.name, 0) > _WINDOW_S:
                self._stops = {**self._stops, agent.name: now}
                with contextlib.suppress(OSError):
                    durable.save(self._stops_file, json.dumps(self._stops).encode())
            raise Refused("rate_limited", f"{rule} Try again in {wait_s} s.", retry_after=wait_s)
        sent.extend([now] * count)
        batch.on_rollback.append(lambda: self._sent.pop(agent.id, None))  # to be counted again from the index
