"""Waits for tasks, claims them, and gives each to a thread of its own."""

import logging
import os
import threading
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial

from gitbus.api.errors import Refused, UsageError
from gitbus.api.mail import Draft, Send
from gitbus.api.sessions import Agents, BindLaunch, NotePresence, WhoAmI
from gitbus.api.tasks import CHECKED_CLAIM, TaskClaim, TaskList, TaskView
from gitbus.client.core import new_key
from gitbus.client.library import Client
from gitbus.format.leases import LONGEST_TTL_MS
from gitbus.home import Home
from gitbus_registry import runtimes
from gitbus_registry.names import BY_INVITE, UNNAMED_INVITE

from . import project
from .executor import TaskExecutor
from .job import Emit, Options
from .link import Link, Stopped
from .settings import Program, Settings

# How soon an idle worker notices a signal, a changed configuration, or a task that it may not take.
_LOOK_S = 2.0


class Worker:
    def __init__(self, name: str, options: Options, stop: threading.Event, emit: Emit) -> None:
        if not 1 <= options.ttl_s <= LONGEST_TTL_MS / 1000:
            raise UsageError("bad_ttl", "A worker's --ttl is from 1s to 7d. It is renewed while the task runs.")
        self._options, self._stop, self._emit = options, stop, emit
        self._home = Home()
        self._link = Link(Client(name), stop, emit)
        me = self._link.client.request(WhoAmI())
        self._name, self._machine = me["name"], me["machine"]
        if me["human"]:
            raise Refused("not_allowed", f"{self._name} is a human, and only an agent can be a worker.")
        if not (runtime := options.runtime or me["runtime"]):
            remedy = f"Give --runtime, or run: gitbus join {self._name} --runtime RUNTIME"
            raise Refused("unknown_runtime", f"{self._name} has no runtime. {remedy}")
        self._usual = Program.find(runtime, options.headless)
        self._directory = me["dir"] or os.getcwd()
        if not os.path.isdir(self._directory):
            remedy = f"Run: gitbus join {self._name} --dir DIRECTORY"
            raise Refused("bad_directory", f"{self._directory} is not a directory. {remedy}")
        if options.worktree:
            project.open_project(self._directory)
        self._settings = self._read_settings()
        self._executor = TaskExecutor(
            self._name, self._machine, self._directory, self._home, self._usual, options, stop, emit
        )
        self._running: set[Future[str]] = set()
        self._is_paused = False
        self._is_busy: bool | None = None
        self._skipped: set[str] = set()

    def run(self) -> str | None:
        """Run tasks until told to stop. With `once`, run one and return how it ended."""
        # The SDK logs a traceback for each notification that it does not know.
        logging.getLogger("acp").addHandler(logging.NullHandler())
        with suppress(Refused):  # this only shows the worker in `gitbus agents`
            self._link.client.request(BindLaunch(name=self._name, words=[], environment={}))
        runtime, mode = self._usual.runtime, self._usual.mode
        doing = f"{self._name} runs tasks with {runtime} ({mode}) in {self._directory}"
        self._emit("ready", doing, agent=self._name, runtime=runtime, mode=mode)
        if self._options.jobs > 1 and not self._options.worktree:
            self._emit("warning", "Its tasks share one directory. To give each its own, add --worktree.")
        with suppress(Stopped), ThreadPoolExecutor(self._options.jobs) as threads:
            try:
                return self._serve(threads)
            finally:  # whatever ends the worker, its other tasks are given back
                self._stop.set()
        return None

    def _serve(self, threads: ThreadPoolExecutor) -> str:
        self._executor.results(self._link).report_leftovers()
        while True:
            task = self._next_task()
            self._running.add(running := threads.submit(self._executor.execute, task, self._settings))
            self._collect_finished()
            if self._options.once:
                return running.result()
            if len(self._running) == self._options.jobs:
                wait(self._running, return_when=FIRST_COMPLETED)

    def _collect_finished(self) -> None:
        """Forget the tasks that have ended, raising what any of them raised, and tell the roster if any is left."""
        for ended in [running for running in self._running if running.done()]:
            self._running.remove(ended)
            ended.result()
        if self._is_busy != bool(self._running):
            self._is_busy = bool(self._running)
            self._link.call(NotePresence(busy=self._is_busy))

    def _read_settings(self) -> Settings:
        return Settings.read(self._home.config, self._name, self._machine)

    def _next_task(self) -> TaskView:
        """Wait for a task that this worker may run, and claim it. Raises Stopped if it is told to stop first."""
        link, key, wait_s = self._link, new_key(), 0.0
        while not self._stop.is_set():
            self._collect_finished()
            able = [name for name in runtimes.names() if self._can_run(name)]
            free = link.retrying(partial(link.client.task_wait, wait_s, senders=self._settings.senders, runtimes=able))
            self._settings = link.retrying(self._read_settings)
            if self._is_over_budget():
                self._stop.wait(_LOOK_S)
                continue
            try:
                if free and not self._stop.is_set():
                    claim = TaskClaim(ttl=self._options.ttl_s, senders=self._settings.senders, runtimes=able)
                    return link.call(claim.replace(key=CHECKED_CLAIM + key))
                if unrunnable := self._report_skipped(able):
                    return link.call(TaskClaim(id=unrunnable, senders=self._settings.senders))
            except Refused as error:
                if error.code not in ("none_free", "taken", "finished", "blocked"):
                    raise
            wait_s = _LOOK_S
        raise Stopped

    def _is_over_budget(self) -> bool:
        was_over, self._is_paused = self._is_paused, self._link.call(WhoAmI())["over_budget"]
        if self._is_paused and not was_over:
            remedy = f"To raise it: gitbus join {self._name} --budget DOLLARS"
            self._emit(
                "paused", f"{self._name} has used up its budget, and takes no tasks until midnight UTC. {remedy}"
            )
        return self._is_paused

    def _can_run(self, runtime: str) -> bool:
        try:
            return bool(Program.find(runtime, self._options.headless))
        except Refused:
            return False

    def _report_skipped(self, able: list[str]) -> str | None:
        """Say, once for each, why ready tasks have been left.

        1. It is sealed, and this machine cannot open it.
        2. Its sender has been retired.
        3. Its sender is not accepted.
        4. It needs a runtime that is not installed. If it is for this agent alone, nobody else can take it, so its id
           is returned, for the caller to claim it and fail it.
        """
        waiting = [t for t in self._link.call(TaskList(ready=True, mine=True)) if t["id"] not in self._skipped]
        machines = {agent["name"]: agent["machine"] for agent in self._link.call(Agents())} if waiting else {}
        for task in waiting:
            sender, is_direct = task["from"], task["channel"] == f"inbox/{self._name}"
            is_vouched_for = self._settings.accepts_invite(task["invite"])
            if task["body"] is None:  # case 1
                self._skip(task, "It is sealed, and this machine cannot open it. Its sender can submit it anew.")
            elif not is_vouched_for and sender not in machines:  # case 2
                self._skip(task, f"Its sender, {sender}, has been retired. A human can cancel it.")
            elif not is_vouched_for and not self._settings.accepts(sender, machines[sender]):  # case 3
                address = f"{sender}@{machines[sender]}"
                pattern = address if task["invite"] in (None, UNNAMED_INVITE) else f"{BY_INVITE}{task['invite']}"
                remedy = f'To accept them, add "- {pattern}" under agents.{self._name}.worker.senders in'
                self._skip(task, f"{address} is not an accepted sender. {remedy} {self._home.config}")
                self._tell(task, is_direct, f"takes no tasks from {address}. {remedy} config.yaml there.")
            elif task["runtime"] and task["runtime"] not in able:  # case 4
                if is_direct:
                    return task["id"]
                if sender != self._name:  # the list also has the tasks that this agent gave to others
                    self._skip(task, f"It needs the runtime {task['runtime']}, which is not installed here.")
                    self._tell(task, is_direct, f"cannot run {task['runtime']}, which is not installed there.")
        return None

    def _skip(self, task: TaskView, why: str) -> None:
        self._skipped.add(task["id"])
        self._emit("skipped", why, task=task["id"])

    def _tell(self, task: TaskView, is_direct: bool, why: str) -> None:
        """Tell a task's sender why it is left: once for a direct task, or once for each group and runtime.

        This is a new message, since a reply would mark the task read and answered.
        """
        if is_direct:
            key, outlook = task["id"], f"Task {task['id'][:12]} stays open."
        else:
            key, outlook = f"{task['to']} {task['runtime']}", f"Another member of #{task['to']} may take it."
        body = f"The worker {self._name}@{self._machine} {why} {outlook}"
        draft = Draft(to=[task["from"]], key=f"skipped {key}", body=body, private=task["private"])
        with suppress(Refused):
            self._link.call(Send(messages=[draft]))
