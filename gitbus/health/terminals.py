"""For `doctor`: whether a wake could be typed into the terminal of each agent that is woken that way."""

from collections.abc import Iterator

from gitbus.api.health import Check, finding
from gitbus.log.bus import Bus
from gitbus.sessions.bindings import Sessions
from gitbus.waking.notifier import Notifier
from gitbus_notify import WakeError, load_adapter, terminal
from gitbus_notify.panes import Unreachable
from gitbus_notify.typist import Typist


def checks(bus: Bus, sessions: Sessions, notifier: Notifier) -> Iterator[Check]:
    """Yield a check for each local agent that is woken by typing. Its pane is looked for, and nothing is typed."""
    sessions.end_dead()
    for agent in bus.local_agents():
        if not (wake := notifier.trial(agent)) or wake.settings["adapter"] not in (terminal.NAME, *terminal.KINDS):
            continue
        check: Check = {"check": f"terminal of {agent.name}", "findings": [], "agent": agent.name}
        if not wake.settings.get("pane") and not sessions.running(agent.id):
            yield {**check, "not_checked": "it is not running"}
            continue
        try:
            if isinstance(adapter := load_adapter(wake.settings["adapter"]), Typist):
                adapter.find(wake)
        except WakeError as error:
            no_wakes = f"To do without wakes, run: gitbus join {agent.name} --wake none"
            cause, remedy = (error.cause, error.remedy) if isinstance(error, Unreachable) else (str(error), no_wakes)
            check["findings"] = [finding("no_terminal", f"No wake can be typed for {agent.name}: {cause}.", remedy)]
        yield check
