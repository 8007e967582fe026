"""One attempt at a claimed task: prepare its directory, run the model, check its work, and gather the result."""

import os
import time
from contextlib import suppress
from dataclasses import replace

import gitbus_process
from gitbus.api.errors import Error, Refused
from gitbus.api.mail import SAVED_MAIL, SaveAttachments
from gitbus.api.roster import PolicyShow
from gitbus.api.tasks import TaskShow, TaskView
from gitbus.api.usage import NoteRun, RunUsage
from gitbus_registry.names import UNKNOWN_MODEL

from . import project, prompt, runner
from .asking import Asker
from .job import FINISHED, Ending, Interruption, Job, Options, brief, tail
from .link import Link
from .results import Result, Results
from .worktree import Worktree

_BUNDLE_WAIT_S = 300.0
_CHECK_OUTPUT_BYTES = 8000
_CHECK_SCANNED_BYTES = 64 * 1024


class Attempt:
    def __init__(self, job: Job, link: Link, options: Options, machine: str, interruption: Interruption) -> None:
        self._job, self._link, self._options, self._machine = job, link, options, machine
        self._interruption = interruption
        self._worktree: Worktree | None = None

    def run(self) -> Ending:
        """Prepare the directory and do the work. A refusal along the way becomes the ending."""
        try:
            self._prepare()
            return self._work()
        except Refused as error:
            return self._interruption() or Ending(error.code, f"could not do it on {self._machine}. {error.message}")

    def result(self, ending: Ending, results: Results) -> Result:
        """Return what to report, with the code if the task is done."""
        job, worktree = self._job, self._worktree
        if not (worktree and ending.stop_reason == FINISHED and job.answer.strip()):
            self.tidy()
            return Result.of(job, ending)
        path = results.path_for(job.task["id"], job.claim, "bundle")
        try:
            commit, root = worktree.commit, worktree.root
            path.parent.mkdir(parents=True, exist_ok=True)
            obstacle = worktree.write_bundle(path, self._link.call(PolicyShow())["max-attachment"])
        except (Refused, OSError) as error:
            self.tidy()
            return Result.of(job, Ending("git_failed", f"finished, but its work could not be bundled: {error}"))
        job.remarks.append(f"The work is on the branch {worktree.branch}, at {commit}.")
        if worktree.is_unchanged:
            job.remarks.append("The task changed no tracked file.")
        if obstacle:
            job.remarks.append(f"It stays on {self._machine}, with no bundle, since {obstacle}.")
        else:
            job.remarks.append(f"To get it, in a clone of the project: gitbus task fetch {job.task['id'][:12]}")
        self.tidy(mention_branch=False)
        return replace(
            Result.of(job, ending), branch=worktree.branch, commit=commit, root=root, has_bundle=path.exists()
        )

    def tidy(self, mention_branch: bool = True) -> None:
        """Remove the worktree, unless it has uncommitted work."""
        job, worktree, self._worktree = self._job, self._worktree, None
        if not worktree:
            return
        with suppress(Refused):
            if worktree.remove():
                if mention_branch:
                    job.remarks.append(f"What was done is on the branch {worktree.branch}, on {self._machine}.")
                return
        if ignored := worktree.ignored:
            job.remarks.append(f"Git ignores these, so no commit has them: {brief(', '.join(ignored))}")
        job.remarks.append(f"Its worktree has uncommitted work, and is kept on {self._machine}: {worktree.path}")
        job.emit("kept", job.remarks[-1], path=worktree.path)

    def _prepare(self) -> None:
        """Make the task's worktree from its prerequisites' commits, if it gets one, and save its attachments."""
        job = self._job
        if self._options.worktree:
            git, deadline = project.open_project(job.directory), time.monotonic() + _BUNDLE_WAIT_S
            sources = self._sources(git)
            for source in sources:
                project.obtain(
                    git, self._link.call, source, lambda: time.monotonic() < deadline and not self._interruption()
                )
            start = (sources[0]["commit"] if sources else None) or "HEAD"
            self._worktree = Worktree(git, job.task, f"{job.agent}@{self._machine}", start)
            self._worktree.merge(sources[1:])
            job.branch, job.directory = self._worktree.branch, self._worktree.directory
            job.environment["PWD"] = job.directory
        if job.message["attachments"]:
            directory = os.path.join(job.directory, SAVED_MAIL, job.task["id"][:12])
            job.files = self._link.call(SaveAttachments(id=job.task["id"], directory=directory))

    def _sources(self, git: project.Git) -> list[TaskView]:
        """Return the nearest prerequisites that have a commit of this project.

        For one that has none, such as a human's approval, its own prerequisites are searched instead.
        """
        sources, seen, earlier = [], set(), list(self._job.task.get("prerequisites", []))
        while earlier:
            if (task := earlier.pop(0))["id"] in seen:
                continue
            seen.add(task["id"])
            if task["commit"] and not project.is_of_another_project(git, task):
                sources.append(task)
            elif task["after"]:
                earlier += self._link.call(TaskShow(id=task["id"])).get("prerequisites", [])
        return sources

    def _work(self) -> Ending:
        """Run the model, and again while `verify` fails and retries are left. After each run:

        1. It stopped early, or gave no answer: the attempt ends.
        2. It says that it failed: `gave_up`.
        3. It was denied a permission, and no `verify` can show that it did the work anyway: `denied`.
        4. There is no `verify`: it is done.
        5. `verify` passes: it is done.
        6. `verify` fails: the next run is shown the output. After the last, `verify_failed`.
        """
        job, timeout_s, started = self._job, self._options.timeout_s, time.monotonic()
        asker = Asker(job, self._link, self._machine, self._options.ask_timeout_s)
        for number in range(1, job.settings.verify_retries + 2):
            spent_s = time.monotonic() - started if number > 1 else 0
            since, job.used = time.time(), []
            ending = runner.run(job, asker, timeout_s, spent_s, self._interruption)
            if job.prompted:
                self._report_usage(f"{job.claim} {number}", since)
            if ending.stop_reason != FINISHED or not job.answer.strip():  # case 1
                return ending
            if prompt.reports_failure(job.answer):  # case 2
                return Ending("gave_up", "said that it could not do the task.")
            if job.denials and not job.settings.verify:  # case 3
                return Ending("denied")
            if self._worktree:
                self._worktree.save()
            if not job.settings.verify:  # case 4
                return ending
            if interruption := self._verify(job.settings.verify, started + timeout_s - time.monotonic()):
                return interruption
            if job.is_verified:  # case 5
                return ending
            job.news = f"Check {number} failed"  # case 6
            job.emit("unverified", job.news, number=number)
        problem = f"did not pass verify in {number} run(s). The last check ended:\n{job.failed_check}"
        return Ending("verify_failed", problem)

    def _report_usage(self, run: str, since: float) -> None:
        """Tell the committer what a run has used. If the runtime has not said, it counts as unknown, not as free."""
        used = self._job.used or [RunUsage(model=UNKNOWN_MODEL)]
        with suppress(Error):  # the work matters more
            self._link.client.request(NoteRun(id=run, task=self._job.task["id"], since=since, used=used))

    def _verify(self, command: str, left_s: float) -> Ending | None:
        """Run the machine's check, and note how it went. Returns an ending if it was cut short."""
        job, words = self._job, ["/bin/sh", "-ec", f"exec 2>&1\n{command}"]
        job.news = "Running verify"
        try:
            outcome = gitbus_process.run(
                words,
                env=job.environment,
                limit_s=left_s,
                cwd=job.directory,
                cancelled=lambda: bool(self._interruption()),
            )
        except OSError as error:
            return Ending("error", f"finished, but verify could not be run: {error}")
        if self._worktree:
            self._worktree.discard_leftovers()
        if outcome.timed_out:
            late = f"finished, but verify was still running after {self._options.timeout_s:g} s in all."
            return self._interruption() or Ending("timeout", late)
        output = tail(
            (outcome.stdout + outcome.stderr).encode(errors="replace")[-_CHECK_SCANNED_BYTES:], _CHECK_OUTPUT_BYTES
        )
        job.is_verified, job.failed_check = not outcome.status, f"{output}\n(exit status {outcome.status})".lstrip()
        return None
