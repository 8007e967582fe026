"""Puts a runtime's permission request to the humans, and waits for their answer."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gitbus.api.errors import Error
from gitbus.api.tasks import PermissionAsk, PermissionClose, PermissionWait
from gitbus.client.core import new_key
from gitbus.store.clock import uptime

from .job import Job, brief
from .link import Link, Stopped

_LOOK_S = 1.0  # how soon a cancelled turn is noticed


class Asker:
    def __init__(self, job: Job, link: Link, machine: str, timeout_s: float) -> None:
        self._job, self._link, self._machine, self._timeout_s = job, link, machine, timeout_s

    async def why_not(self, kind: str, title: str, details: Any, is_cancelled: Callable[[], bool]) -> str | None:
        """Return None if a human allows it in time, and otherwise why it is denied."""
        job, text = self._job, self._question(kind, title, details)
        try:
            request = PermissionAsk(id=job.task["id"], claim=job.claim, key=new_key(), body=text)
            question = (await asyncio.to_thread(self._link.call, request))["id"]
        except (Error, Stopped) as error:
            return f"nobody could be asked: {error}"
        job.news = f"Waiting for a human to answer {question[:12]}"
        job.emit("asking", f"{job.news}: {brief(title)}", question=question, kind=kind)
        outcome: str | None = "the task has ended"
        try:
            outcome = await self._ruling(question, is_cancelled)
        finally:  # even if the turn is cut off, or the question would stay on every human's list
            said = f"Denied: {outcome}." if outcome else "Allowed."
            with suppress(Error):
                self._link.client.request(PermissionClose(id=question, body=said))
        return outcome

    async def _ruling(self, question: str, is_cancelled: Callable[[], bool]) -> str | None:
        deadline = uptime() + self._timeout_s
        while not is_cancelled():
            if (left_s := deadline - uptime()) <= 0:
                return f"no human answered in {self._timeout_s:g} s"
            try:
                wait = PermissionWait(id=question, timeout=min(left_s, _LOOK_S))
                ruling = await asyncio.to_thread(self._link.call, wait)
            except (Error, Stopped) as error:
                return f"no answer could be read: {error}"
            if ruling["human"] and not ruling["allowed"]:
                return f"{ruling['human']} did not say yes"
            if ruling["human"]:
                self._job.news = f"{ruling['human']} allowed {question[:12]}"
                self._job.emit("allowed", self._job.news, question=question, human=ruling["human"])
                return None
        return "the task has ended"

    def _question(self, kind: str, title: str, details: Any) -> str:
        """Return the question's text. The runtime's words are quoted whole, in code blocks that they cannot close."""
        job = self._job
        exact = [title, *([json.dumps(details, indent=2, ensure_ascii=False)] if details else [])]
        fence = "`" * max([3, *(len(run) + 1 for text in exact for run in re.findall("`+", text))])
        return "\n".join(
            [
                f"Allow this ({kind}) for task {job.task['id'][:12]}, on {self._machine}?",
                *(f"{fence}\n{text}\n{fence}" for text in exact if text),
                f"It runs in `{job.directory}`. Reply yes or no. No answer in {self._timeout_s:g} s is a no.",
            ]
        )
