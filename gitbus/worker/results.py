"""Ends a task. A result is on disk before it is reported, and stays there unless the thread has all of it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from gitbus.api.errors import Refused
from gitbus.api.mail import Draft, Send
from gitbus.api.protocol import Json
from gitbus.api.roster import PolicyShow
from gitbus.api.tasks import TaskDone, TaskFail, TaskProgress, TaskView
from gitbus.store import durable

from .job import FINISHED, Emit, Ending, Job, brief
from .link import Link, Stopped

_MOST_DENIALS = 10
_EXCERPT_BYTES = 8000
_UNSAVED = "The result is lost, since it could not be saved."
_BODY_REFUSALS = ("too_large", "secret")  # refusals that a shorter body may escape


@dataclass(frozen=True)
class Result:
    """How a task ended, in the form that is saved on disk and then reported."""

    task: str
    claim: str
    done: bool
    stop_reason: str
    text: str
    # The code that it produced. Its bundle lies beside the result on disk.
    branch: str | None = None
    commit: str | None = None
    root: str | None = None
    has_bundle: bool = False

    @classmethod
    def of(cls, job: Job, ending: Ending) -> "Result":
        """Build the result's text from the answer, any failure, the denied permissions and the worker's remarks."""
        answer = job.answer.strip("\n") if job.answer.strip() else ""
        parts, done = [answer], ending.stop_reason == FINISHED and bool(answer)
        remarks = list(dict.fromkeys(job.denials))[:_MOST_DENIALS]
        if remarks:
            ours = f"agents.{job.agent}.worker.permissions in config.yaml"
            setting = ours if job.program.mode == "acp" else "the runtime's own settings"
            remarks.append(f"The worker's machine decides that, with {setting}.")
        if ending.stop_reason == "denied":
            remarks.append("So the task has failed: nothing shows that it was done without that.")
        elif not done:
            stopped = "gave no answer." if ending.stop_reason == FINISHED else "stopped before it had finished."
            parts = [f"Failed ({ending.stop_reason}): {job.program.runtime} {ending.problem or stopped}"]
            if job.stderr and ending.stop_reason not in ("gave_up", "verify_failed"):
                parts.append(f"The end of its stderr:\n{job.stderr}")
            if answer:
                parts.append(f"Its answer so far:\n{answer}")
        if remarks := [*remarks, *["The machine's verify command passed."] * job.is_verified, *job.remarks]:
            parts.append("\n".join(f"gitbus: {line}" for line in remarks))
        text = "\n\n".join(parts).encode(errors="replace").decode()
        return cls(job.task["id"], job.claim, done, ending.stop_reason, text)


class Results:
    """Saves and reports one agent's results."""

    def __init__(self, link: Link, directory: str, machine: str, emit: Emit) -> None:
        self._link = link
        self._directory = Path(directory)
        self._machine = machine
        self._emit = emit

    def report_leftovers(self) -> None:
        """Report the results that an earlier worker saved and did not get to report."""
        for path in sorted(self._directory.glob("*.json")):
            try:
                result = Result(**json.loads(path.read_bytes()))
            except FileNotFoundError:  # another worker of this agent has seen to it
                continue
            except (OSError, ValueError, TypeError) as error:
                self._emit("warning", f"Cannot read the unreported result {path}: {error}")
                continue
            self.report(result)

    def report(self, result: Result) -> str:
        """Save a result, and end its task. Returns the task's state, or `lost` if it is no longer ours to end."""
        pending = self._save(result, "json", json.dumps(asdict(result)))
        about: Json = {"task": result.task, "stop_reason": result.stop_reason}
        try:
            state = self._end(result)["state"]
            self._emit(state, brief(result.text) if state == "failed" else f"({result.stop_reason})", **about)
        except Stopped:
            outlook = f"The next worker will report the result, from {pending}" if pending else _UNSAVED
            self._emit("unreported", outlook, **about)
            raise
        except Refused as error:
            state, kept = "lost", self._save(result, "txt", result.text)
            where = f"The result is in {kept}" if kept else _UNSAVED
            self._emit(state, f"{error.message} {where}", **about)
        self.path_for(result.task, result.claim, "bundle").unlink(missing_ok=True)  # its branch is kept
        if pending:
            pending.unlink(missing_ok=True)
        return str(state)

    def path_for(self, task: str, claim: str, suffix: str) -> Path:
        return self._directory / f"{task[:12]}-{claim[:12]}.{suffix}"

    def _send_bundle(self, result: Result) -> str:
        """Put the code in the task's thread, and return that message's id."""
        said = f"The code of {result.branch}, as a git bundle."
        path = self.path_for(result.task, result.claim, "bundle")
        note = TaskProgress(
            id=result.task, claim=result.claim, key=f"code {result.claim}", body=said, attach=[str(path)]
        )
        return self._link.call(note.replace(allow_secret=True))["id"]  # its patches have been scanned

    def _end(self, result: Result) -> TaskView:
        bundle = None
        try:
            bundle = self._send_bundle(result) if result.has_bundle else None
        except Refused as error:
            result = replace(result, text=f"{result.text}\ngitbus: But its bundle could not be sent: {error.message}")
        with suppress(Refused):  # if it matters, the ending is refused too
            said = f"Stop reason: {result.stop_reason}"
            self._link.call(TaskProgress(body=said, key=f"stop {result.claim}", id=result.task, claim=result.claim))
        ending = (TaskDone if result.done else TaskFail)(id=result.task, claim=result.claim)
        if result.done:
            ending = ending.replace(
                branch=result.branch, commit=result.commit, root=result.root, bundle=bundle, by_worker=True
            )
        for body in self._bodies_to_try(result):
            try:
                return self._link.call(ending.replace(body=body))
            except Refused as error:
                if error.code not in _BODY_REFUSALS:
                    raise
        return self._link.call(ending)

    def _bodies_to_try(self, result: Result) -> Iterator[str]:
        """Yield the result's text, and then shorter stand-ins, for as long as the bus refuses them."""
        yield result.text
        data, most = result.text.encode(), self._link.call(PolicyShow())["max-body"]
        if path := self._save(result, "txt", result.text):
            self._emit("kept", f"The result cannot be sent as it is. It is in {path}", task=result.task, path=str(path))
        where = f"on {self._machine}, in {path}" if path else f"lost, since it could not be saved on {self._machine}."
        if len(data) > most:
            if path and self._attach(result, path):
                where = f"attached in this thread, and {where}"
            notice = f"gitbus: the result has {len(data)} bytes, which is over max-body. All of it is {where}"
            opening = f"{notice}\n\nIt begins:\n"
            room = max(0, min(_EXCERPT_BYTES, most - len(opening.encode())))
            yield opening + data[:room].decode(errors="ignore").rpartition(" ")[0]
            yield notice
        else:
            yield f"gitbus: the result ({result.stop_reason}) seems to hold a secret, so it was not sent. It is {where}"

    def _attach(self, result: Result, path: Path) -> bool:
        """Send the whole result to the task's thread as a file. Returns False if that is refused."""
        said = f"The whole result of task {result.task[:12]} is attached."
        draft = Draft(reply_to=result.task, act="agree", body=said, key=f"whole {result.claim}", attach=[str(path)])
        try:
            self._link.call(Send(messages=[draft]))
        except Refused:
            return False
        return True

    def _save(self, result: Result, suffix: str, text: str) -> Path | None:
        path = self.path_for(result.task, result.claim, suffix)
        try:
            durable.make_directory(str(self._directory))
            durable.save(str(path), text.encode())
        except OSError as error:  # it is still in memory, and may yet be reported
            self._emit("warning", f"Cannot save {path}: {error.strerror}.", task=result.task)
            return None
        return path
