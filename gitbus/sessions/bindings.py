"""Which runtime session or process is which agent. Every change to a stored binding is a method of `Sessions`.

They are kept in sessions.json, which never leaves the machine. Losing it costs the bindings, never mail.
"""

import json
import logging
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, TypedDict

from gitbus.home import Home
from gitbus.store import durable
from gitbus.store.clock import Clock, boot_id
from gitbus.usage.meter import Meter

from . import processes
from .processes import Process

logger = logging.getLogger(__name__)
# Ended sessions are kept because they can be resumed.
_MOST_PER_AGENT = 30
# A session whose process cannot be watched is taken to be running for this long after its last hook.
_PRESUMED_RUNNING_S = 600
# For a session that its hook found to be no agent, whatever GITBUS_AGENT its commands inherit.
NOBODY = ""
Activity = Literal["busy", "waiting", "idle", "ended", "unknown"]
# What a session is doing once a hook has run at each moment.
_ACTIVITY: dict[str, Activity] = {
    "start": "idle",
    "prompt": "busy",
    "tool": "busy",
    "wait": "waiting",
    "stop": "idle",
    "end": "ended",
}


@dataclass(frozen=True, kw_only=True)
class Binding:
    """What is known of one session, launched program or shell: which agent it is, and what it is doing."""

    agent: str  # its id, or NOBODY
    kind: Literal["session", "run", "shell"] = "session"
    runtime: str | None = None
    session: str = ""  # the runtime's id for it. Without one, the process is what is bound.
    variable: str | None = None  # where its commands find that id
    process: Process | None = None
    shared: bool = False  # the process serves other terminals too
    terminal: Process | None = None  # the one that shows it, if the process is shared
    overrides: str | None = None  # the GITBUS_AGENT that it inherited and does not go by
    directory: str | None = None
    refusal: list[str] = field(default_factory=list)  # of a NOBODY that could be taken for an agent: code and reason
    worktree: str = ""  # of a NOBODY that is waiting to be named after this directory
    for_task: bool = False  # a worker runs it, and it takes no mail
    activity: Activity = "unknown"
    active_at: float = 0  # this and the next two are by the home's Clock
    hooked_at: float = 0  # when one of its hooks last ran
    ended_at: float = 0  # when it was found to have ended, if no hook said so
    asker: str = ""  # while it is waiting, the subagent that asked, if one did
    adapter: str | None = None
    environment: dict[str, str] = field(default_factory=dict)  # what an adapter needs to find it
    introduced: bool = False  # it has been told who it is
    warned: bool = False  # it has been told that another session is the same agent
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

    def is_running(self, now: float) -> bool:
        """Whether it is at work as its agent, as far as can be told. A bound shell is not."""
        is_recent = abs(now - self.active_at) < _PRESUMED_RUNNING_S
        return self.is_live and self.kind != "shell" and (bool(self.own_process) or is_recent)

    def after_hook(self, moment: str, compacting: bool, subagents: int, now: float) -> Self:
        """What it becomes when one of its hooks runs. Compacting can happen in the middle of a turn."""
        return replace(
            self,
            activity=self.activity if compacting and self.is_live else _ACTIVITY[moment],
            hooked_at=now,
            asker="",
            introduced=self.introduced and moment != "start",
            warned=self.warned and moment != "start",
            announced=[] if moment == "start" else self.announced,
            unseen=self.unseen if moment in ("start", "end") else [],
            owed=[],
            continuations=self.continuations if moment in ("stop", "prompt") else 0,
            subagents=subagents,
        )


class HandoverChanges(TypedDict, total=False):
    """The fields of a binding that handing over mail may change."""

    activity: Activity
    introduced: bool
    warned: bool
    unseen: list[str]
    owed: list[str]
    continuations: int
    announced: list[str]


class Sessions:
    """`bindings` is replaced rather than changed, so it may be read freely. Hold `lock` to decide on what was read."""

    def __init__(self, home: Home, time: Clock | None = None) -> None:
        self.time = time or Clock(home.file("clock.json"))
        self.meter = Meter(home)
        self._path = home.file("sessions.json")
        self._waiters = home.file("waiters")
        self.lock = threading.RLock()
        self.bindings: Mapping[str, Binding] = {}
        self.on_bind: list[Callable[[str], None]] = []  # each hears of the agent that `bind` has given a session
        # These two are for the wake budget, and are kept here to share the file.
        self.wakes: dict[str, list[float]] = {}  # by agent, in the last hour
        self.told: dict[str, float] = {}  # when the humans last heard that an agent ran out of wakes
        try:
            stored = json.loads(Path(self._path).read_bytes())
            epoch = stored["epoch"] if stored.get("boot") == boot_id() else processes.epoch()
            found = [_shifted(Binding(**fields), -epoch) for fields in stored["bindings"]]
            self.bindings, self.wakes, self.told = {b.key: b for b in found}, stored["wakes"], stored["told"]
        except FileNotFoundError:
            pass
        except (OSError, ValueError, TypeError, KeyError) as error:
            logger.warning("forgetting the sessions in %s: %r", self._path, error)

    def of(self, agent: str) -> list[Binding]:
        """An agent's bindings, the most recently active first."""
        return sorted((b for b in self.bindings.values() if b.agent == agent), key=lambda b: -b.active_at)

    def live(self, agent: str) -> list[Binding]:
        return [binding for binding in self.of(agent) if binding.is_live] if self.bindings else []

    def running(self, agent: str) -> list[Binding]:
        """An agent's sessions and launched programs that have not ended. Call `end_dead` first."""
        return [binding for binding in self.of(agent) if binding.is_running(self.time.now())]

    def have_died(self, agent: str) -> bool:
        """Whether an agent's sessions have all lost their process. Unlike `end_dead`, this needs no lock."""
        live = [binding.own_process for binding in self.live(agent) if binding.kind != "shell"]
        return bool(live) and all(process and not processes.is_alive(process) for process in live)

    def rivals(self, binding: Binding) -> list[Binding]:
        """The other sessions that compete with this one for its agent's mail. Call `end_dead` first."""

        def competes(one: Binding) -> bool:
            # A shared process leaves old sessions behind, so only one that is shown in a terminal counts.
            is_shown = bool(one.terminal or not one.shared)
            return one.is_running(self.time.now()) and bool(one.session) and not one.for_task and is_shown

        others = filter(competes, self.of(binding.agent)) if binding.agent != NOBODY and competes(binding) else ()
        return [b for b in others if b.key != binding.key and not processes.same(b.own_process, binding.own_process)]

    def unseen_by(self, agent: str) -> list[str]:
        """The messages that were marked read at the start of a session that then ended without a turn."""
        return [id for binding in self.of(agent) if not binding.is_live for id in binding.unseen]

    def fifo_of(self, binding: Binding) -> str:
        """The FIFO on which a session's hook waits for a wake. Each process has one, so that it outlives /clear."""
        name = str(binding.process.pid) if binding.process and not binding.shared else binding.session.encode().hex()
        return os.path.join(self._waiters, name[:200])

    def observe(self, binding: Binding) -> None:
        """Record that a session has just been seen like this. Hold `lock` from the read that it was made from."""
        with self.lock:
            stored, seen = self.bindings.get(binding.key), replace(binding, active_at=self.time.now())
            if stored and replace(binding, active_at=stored.active_at, hooked_at=stored.hooked_at) == stored:
                self.bindings = {**self.bindings, seen.key: seen}  # only the times, which are not worth a write
            elif binding.session or binding.process:
                self._put(seen)

    def note_activity(self, binding: Binding, activity: Activity) -> None:
        with self.lock:
            self.observe(replace(self.bindings.get(binding.key, binding), activity=activity))

    def note_asking(self, session: str, asker: str, is_waiting: bool) -> None:
        """Record that a session, or its subagent `asker`, has put a question to its person, or has moved on."""
        with self.lock:
            if (known := self.bindings.get(session)) and known.is_live:
                if is_waiting:
                    self.observe(replace(known, activity="waiting", asker=asker, hooked_at=self.time.now()))
                elif known.activity == "waiting" and known.asker == asker:
                    self.observe(replace(known, activity="busy", asker=""))

    def note_handover(self, before: Binding, changes: HandoverChanges, inherited: list[str]) -> bool:
        """Record what a hook is about to print. False means that it must not: the session is now another agent.

        `inherited` is what `unseen_by` gave, if this session takes that over. Finding the mail may have
        taken long, so a field that has changed since `before` keeps its new value.
        """
        with self.lock:
            current = self.bindings.get(before.key, before)
            if current.agent != before.agent:
                return False
            applied: dict[str, Any] = {n: v for n, v in changes.items() if getattr(current, n) == getattr(before, n)}
            self.observe(replace(current, **applied))
            for ended in self.of(before.agent):
                if not ended.is_live and ended.unseen and set(ended.unseen) <= set(inherited):
                    self._put(replace(ended, unseen=[]))
            return True

    def note_wake(self, agent: str) -> None:
        """The agent has been woken, so its sessions are owed no wake."""
        with self.lock:
            for binding in self.live(agent):
                if binding.owed:
                    self._put(replace(binding, owed=[]))

    def set_wakes(self, agent: str, moments: list[float]) -> None:
        with self.lock:
            self.wakes[agent] = moments
            self.save()

    def set_told(self, agent: str, moment: float) -> None:
        with self.lock:
            self.told[agent] = moment
            self.save()

    def bind(self, target: Binding, agent: str, overrides: str | None) -> None:
        """Make a session or a process this agent, whatever it was."""
        with self.lock:
            # Whatever else stands for its process follows, such as a waiter that started before the session did.
            siblings = [
                b for b in self.bindings.values() if not b.session and processes.same(b.process, target.process)
            ]
            # As after /clear, it takes over the terminal of the agent's last session.
            last = next((binding for binding in self.live(agent) if binding.terminal), None)
            if last and target.shared and not target.terminal:
                self.end(last)
                target = replace(target, terminal=last.terminal)
            for binding in [*siblings, replace(target, active_at=self.time.now())]:
                self._put(replace(binding, agent=agent, overrides=overrides, introduced=False, refusal=[], worktree=""))
        for listener in self.on_bind:
            listener(agent)

    def end(self, binding: Binding) -> None:
        with self.lock:
            self._put(replace(self.bindings.get(binding.key, binding), activity="ended", ended_at=self.time.now()))

    def end_dead(self) -> None:
        """End the sessions whose process has gone. A runtime that is killed runs no hook to say so."""
        with self.lock:
            for binding in self.bindings.values():
                watched = filter(None, (binding.process, binding.terminal))
                if binding.is_live and not all(map(processes.is_alive, watched)):
                    self.end(binding)

    def save(self) -> None:
        with self.lock:
            # Start times are stored as dates, which no process of a later boot has.
            epoch = processes.epoch()
            bindings = [asdict(_shifted(binding, epoch)) for binding in self.bindings.values()]
            stored = {"bindings": bindings, "wakes": self.wakes, "told": self.told, "boot": boot_id(), "epoch": epoch}
            try:
                durable.save(self._path, json.dumps(stored).encode())
            except OSError as error:  # a full disk must not stop mail from being read
                logger.warning("could not save the sessions: %s", error)

    def _put(self, binding: Binding) -> None:
        self.bindings = {**self.bindings, binding.key: binding}
        stale = {b.key for b in sorted(self.of(binding.agent), key=lambda b: not b.is_live)[_MOST_PER_AGENT:]}
        self.bindings = {key: kept for key, kept in self.bindings.items() if key not in stale}
        self.save()


def _shifted(binding: Binding, seconds: float) -> Binding:
    """The binding with its processes' start times moved. Those just read from JSON are still lists."""
    process, terminal = (pair and Process(pair[0], pair[1] + seconds) for pair in (binding.process, binding.terminal))
    return replace(binding, process=process, terminal=terminal)
