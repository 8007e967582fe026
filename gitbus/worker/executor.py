"""Runs one claimed task to its end: keeps the claim during the attempt, then reports the result or gives it back."""

import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from gitbus.api import protocol
from gitbus.api.errors import Error, Refused
from gitbus.api.mail import Show
from gitbus.api.tasks import TaskShow, TaskView
from gitbus.client.library import Client
from gitbus.home import Home
from gitbus_notify import terminal

from .attempt import Attempt
from .job import Emit, Ending, Job, Options, brief
from .keeper import ClaimKeeper
from .link import Link, Stopped
from .results import Result, Results
from .settings import Program, Settings

_GIVEN_BACK_IN_S = 1.0  # the ledger has no way to give up a claim but to let it run out
_LOST, _STOPPED = Ending("cancelled", "lost"), Ending("cancelled", "stopped")
# The runtime is not in the worker's pane, so a wake must not be typed there.
_NOT_INHERITED = terminal.VARIABLES


@dataclass(frozen=True)
class TaskExecutor:
    """Runs a worker's claimed tasks. Several threads may use it at once, each for one task."""

    name: str
    machine: str
    directory: str
    home: Home
    usual: Program
    options: Options
    stop: threading.Event
    emit: Emit

    def results(self, link: Link) -> Results:
        return Results(link, self.home.file(f"results/{self.name}"), self.machine, self.emit)

    def execute(self, task: TaskView, settings: Settings) -> str:
        """Run a task, and return how it ended. Raises Stopped if the worker is told to stop first."""
        with Client(self.name, self.home.path) as client:
            link, emit = Link(client, self.stop, self.emit), partial(self.emit, task=task["id"])
            try:
                program = Program.find(task["runtime"], self.options.headless) if task["runtime"] else self.usual
            except Refused as error:
                text = f"Failed on {self.machine}: {error.message}"
                return self.results(link).report(Result(task["id"], task["claim"] or "", False, "error", text))
            about = {"from": task["from"], "runtime": program.runtime, "mode": program.mode}
            emit("claimed", f"from {task['from']}, for {program.runtime}: {brief(task['subject'])}", **about)
            message, environment = link.call(Show(id=task["id"])), self._environment(task)
            return self._run_under_claim(
                Job(task, message, self.name, self.directory, environment, program, settings, emit), link
            )

    def _run_under_claim(self, job: Job, link: Link) -> str:
        """Make an attempt while renewing the claim.

        1. The attempt ends by itself: report its result.
        2. The worker is told to stop: give the task back.
        3. The claim is lost, as when the task is cancelled: report nothing, and say what became of the task.
        """

        def interruption() -> Ending | None:
            return _LOST if keeper.lost else _STOPPED if self.stop.is_set() else None

        with ClaimKeeper(job, self.home.path, self.options.ttl_s) as keeper:
            attempt, results = Attempt(job, link, self.options, self.machine, interruption), self.results(link)
            ending = attempt.run()
            keeper.stop_reporting()
            if ending not in (_LOST, _STOPPED):  # case 1
                return results.report(attempt.result(ending, results))
        attempt.tidy()
        if ending == _STOPPED:  # case 2
            keeper.wait_for_renewal()
            _give_back(job, link.client)
            raise Stopped
        now = link.call(TaskShow(id=job.task["id"]))  # case 3
        if now["state"] == "cancelled" or (now["state"], now["claim"]) == ("failed", job.claim):
            job.emit(now["state"], "The runtime was stopped.")
            return now["state"]
        job.emit("lost", f"The claim is over, and the task is {now['state']}. The runtime was stopped.")
        return "done" if now["state"] == "done" else "lost"

    def _environment(self, task: TaskView) -> dict[str, str]:
        # The id of a session that started the worker would outrank GITBUS_AGENT.
        dropped = {*protocol.session_variables(os.environ), *_NOT_INHERITED}
        inherited = {name: value for name, value in os.environ.items() if name not in dropped}
        ours = {"GITBUS_AGENT": self.name, "GITBUS_HOME": self.home.path, "GITBUS_TASK": task["id"]}
        return {**inherited, **ours, "PWD": self.directory}


def _give_back(job: Job, client: Client) -> None:
    """Say in the task's thread that the worker was stopped, and make its claim run out in a second."""
    id, said = job.task["id"], ["The worker was stopped. Some of the work may have been done.", *job.remarks]
    with suppress(Error):
        client.task_progress(id, " ".join(said), claim=job.claim)
    try:
        client.task_renew(id, ttl=_GIVEN_BACK_IN_S, claim=job.claim)
    except Error as error:
        job.emit("stopped", f"Its claim is left to run out: {error.message}")
    else:
        job.emit("stopped", "It goes back to its queue, or fails if this was its last attempt.")
