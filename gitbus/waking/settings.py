"""How each agent on this machine is woken: reading that, and choosing it in `join`."""

import shlex

from gitbus.api.errors import UsageError
from gitbus.api.protocol import Json
from gitbus.log.bus import Bus
from gitbus.sessions.bindings import Sessions
from gitbus_notify import WakeError, desktop, load_adapter, terminal
from gitbus_registry.entries import Agent

_NO_WAKE = "none"


def wake_settings(bus: Bus, sessions: Sessions, agent: Agent) -> Json | None:
    """The adapter that wakes an agent, with its settings. Every send asks, so this looks only at memory.

    It is what the machine's configuration says, else the way of the agent's latest session, else a human's desktop.
    """
    if agent.machine != bus.machine_id:
        return None
    settings = bus.config.agent(agent.name)
    if not (notify := settings.get("notify")):
        adapter = next((binding.adapter for binding in sessions.live(agent.id) if binding.adapter), None)
        if not adapter and not (agent.human and desktop.program()):
            return None
        notify = {"adapter": adapter or "desktop"}
    return None if notify["adapter"] == _NO_WAKE else {**notify, "dir": settings.get("dir") or notify.get("dir")}


def command_settings(command: str, cwd: str | None, option: str) -> Json | None:
    """A command line for config.yaml, or None if it is empty. `cwd` is what its relative paths meant when typed."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError("bad_command", f"{option} cannot be split into words: {error}.") from None
    return {"command": command} | ({"dir": cwd} if cwd else {}) if words else None


def chosen_wake(command: str | None, cwd: str | None, adapter: str | None, pane: dict[str, str] | None) -> Json | None:
    """The `notify` section of config.yaml for these options of `join`. None leaves it to the runtime."""
    implied = {
        "command": command_settings(command or "", cwd, "--notify-command"),
        terminal.kind_of(adapter).program: pane,
    }
    chosen = {name for name, given in implied.items() if given} | ({adapter.lower()} if adapter else set())
    if len(chosen) > 1:
        raise UsageError("bad_wake", f"An agent is woken in one way, but this gives {' and '.join(sorted(chosen))}.")
    if (adapter := next(iter(chosen), "auto")) == "auto":
        return None
    if adapter == "command":
        if not implied["command"]:
            raise UsageError("bad_wake", "Give the command with --notify-command.")
        return {"adapter": adapter, **implied["command"]}
    try:
        if adapter != _NO_WAKE:
            load_adapter(adapter)
    except WakeError as error:
        raise UsageError("bad_wake", f"--wake takes auto, none or an adapter, and there is {error}.") from None
    if pane and (problem := terminal.KINDS[adapter].problem_with(pane.get("pane", ""), pane.get("socket", ""))):
        raise UsageError("bad_wake", problem)
    return {**{name: value for name, value in (pane or {}).items() if value}, "adapter": adapter}
