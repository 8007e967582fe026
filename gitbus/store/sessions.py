"""sessions.json: which runtime session or process is which agent, and when each agent was woken.

It never leaves the machine. Losing it costs the bindings, never mail.
"""

import json
import logging
import threading
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from . import durable

logger = logging.getLogger(__name__)
# Ended sessions are kept because they can be resumed.
_MOST_PER_AGENT = 30
# For a session of a shared process that is no agent, whatever GITBUS_AGENT its commands inherit.
NOBODY = ""

Activity = Literal["busy", "idle", "ended", "unknown"]


class Process(NamedTuple):
    pid: int
    started: float  # tells it from a later process with the same number


@dataclass(kw_only=True)
class Binding:
    agent: str  # its id, or NOBODY
    kind: Literal["session", "run", "shell"] = "session"
    runtime: str | None = None
    session: str = ""  # the runtime's id for it. Without one, the process is what is bound.
    variable: str | None = None  # where its commands find that id
    process: Process | None = None
    shared: bool = False  # the process serves other terminals too
    terminal: Process | None = None  # the one that shows it, if the process is shared
    overrides: str | None = None  # the GITBUS_AGENT that `bind` replaced
    directory: str | None = None
    activity: Activity = "unknown"
    active_at: float = 0
    adapter: str | None = None
    environment: dict[str, str] = field(default_factory=dict)  # what an adapter needs to find it
    introduced: bool = False  # it has been told who it is
    unseen: list[str] = field(default_factory=list)  # handed over at its start, and no turn has followed
    owed: list[str] = field(default_factory=list)  # worth a wake, though read or woken for already
    continuations: int = 0  # turns continued in a row
    subagents: int = 0  # running now, where the runtime does not mark their events
    announced: list[str] = field(default_factory=list)  # messages too long to hand over

    @property
    def key(self) -> str:
        return self.session or f"{self.kind} {self.process and self.process.pid}"

    @property
    def own_process(self) -> Process | None:
        return self.terminal if self.shared else self.process

    @property
    def is_live(self) -> bool:
        return self.activity != "ended"


class Sessions:
    """Hold `lock` to change anything. `bindings` is replaced rather than changed, so it may be read without."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.lock = threading.RLock()
        self.bindings: dict[str, Binding] = {}
        self.wakes: dict[str, list[float]] = {}  # by agent, in the last hour
        self.told: dict[str, float] = {}  # when the humans last heard that an agent ran out of wakes
        try:
            stored = json.loads(Path(path).read_bytes())
            found = list(map(_binding, stored["bindings"]))
            self.bindings, self.wakes, self.told = {b.key: b for b in found}, stored["wakes"], stored["told"]
        except FileNotFoundError:
            pass
        except (OSError, ValueError, TypeError, KeyError) as error:
            logger.warning("forgetting the sessions in %s: %r", path, error)

    def of(self, agent: str) -> list[Binding]:
        """The most recently active first."""
        return sorted((b for b in self.bindings.values() if b.agent == agent), key=lambda b: -b.active_at)

    def live(self, agent: str) -> list[Binding]:
        return [binding for binding in self.of(agent) if binding.is_live] if self.bindings else []

    def put(self, binding: Binding) -> None:
        with self.lock:
            self.bindings = {**self.bindings, binding.key: binding}
            stale = {b.key for b in sorted(self.of(binding.agent), key=lambda b: not b.is_live)[_MOST_PER_AGENT:]}
            self.bindings = {key: kept for key, kept in self.bindings.items() if key not in stale}
            self.save()

    def save(self) -> None:
        with self.lock:
            stored = {"bindings": list(map(asdict, self.bindings.values())), "wakes": self.wakes, "told": self.told}
            try:
                durable.save(self._path, json.dumps(stored).encode())
            except OSError as error:  # a full disk must not stop mail from being read
                logger.warning("could not save the sessions: %s", error)


def _binding(stored: dict[str, Any]) -> Binding:
    stored.update({name: Process(*stored[name]) for name in ("process", "terminal") if stored[name]})
    return Binding(**stored)
