"""How this machine wakes one of its agents, if it can."""

from gitbus.protocol import Json
from gitbus_registry.entries import Agent

from .bus import Bus


def wake_settings(bus: Bus, agent: Agent) -> Json | None:
    settings = bus.config.agent(agent.name)
    if agent.machine != bus.machine_id or "notify" not in settings:
        return None
    return {**settings["notify"], "dir": settings.get("dir") or settings["notify"].get("dir")}
