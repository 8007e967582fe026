"""What machines have said about their agents, as the index holds it."""

import json

from gitbus.format.presence import Presence

from .bus import Bus


def presence_of(bus: Bus, machine: str) -> tuple[Presence, int | None]:
    """A machine's last report, and its date."""
    for report, date in bus.query("SELECT report, date FROM presence WHERE branch = ?", (f"receipts/{machine}",)):
        runtimes, agents = json.loads(report)
        return Presence(tuple(runtimes), agents), date
    return Presence((), {}), None


def last_read(bus: Bus, agent: str) -> int | None:
    return next((date for (date,) in bus.query("SELECT date FROM last_read WHERE agent = ?", (agent,))), None)
