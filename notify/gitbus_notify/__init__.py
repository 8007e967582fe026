"""Ways to wake an agent. A package adds one under the entry point group `gitbus.notify`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

ENTRY_POINT_GROUP = "gitbus.notify"


@dataclass(frozen=True)
class Wake:
    """A pointer to waiting mail. It never holds text that a sender wrote."""

    home: str
    agent: str
    unread: int
    message_id: str
    timeout_s: float
    settings: Mapping[str, Any] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)  # to add for any process that is started
    # Known once a runtime session is bound to the agent.
    session: str | None = None
    program: str | None = None
    fifo: str | None = None
    empty_prompt: str | None = None
    draws_prompt: bool = False  # so it reads whole lines only while it is starting
    pid: int | None = None  # the process that shows the session, or that `gitbus run` launched
    runtime: str | None = None  # the name of its manifest

    @property
    def text(self) -> str:
        if not self.unread:
            return f"gitbus: mail for {self.agent} was shown at the start of this session. See to it."
        advice = "If it is not shown here, run" if self.session else "Run"  # a hook will hand it over
        return f"gitbus: {self.unread} unread for {self.agent}. {advice}: gitbus inbox --as {self.agent}"


class WakeError(Exception):
    """The agent was not woken. The committer will try again."""


class NotNow(WakeError):
    """Waking it now would disturb someone. The committer will try again in a few seconds."""


class Adapter(Protocol):
    def wake(self, wake: Wake) -> None:
        """Wake the agent within `wake.timeout_s`, or raise WakeError."""


def load_adapter(name: str) -> Adapter:
    from importlib.metadata import entry_points  # slow to import, and most commands wake nobody

    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        raise WakeError(f"no wake adapter named {name!r}; installed: {', '.join(sorted(installed.names))}")
    adapter: Adapter = installed[name].load()()
    return adapter
