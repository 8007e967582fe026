"""The tools for tasks. A task's text is a peer's, so it is shown only in an envelope."""

import os
import time
from itertools import accumulate
from typing import Annotated, Literal

from mcp_types import CallToolResult
from pydantic import Field

from gitbus import envelope, plain
from gitbus.api import tasks as api
from gitbus.api.mail import MessageView, Show
from gitbus.client.core import new_key

from .calls import MOST_BYTES, Ctx, ToolCalls
from .fitting import excerpt, how_to_read, page
from .mail import LONGEST_WAIT_S, Count

State = Literal["open", "claimed", "done", "failed", "cancelled"]
_ENDINGS: dict[str, type[api.TaskEnding]] = {"done": api.TaskDone, "failed": api.TaskFail, "cancelled": api.TaskCancel}
_MOST_LISTED = 50
_RESULTS_CHARACTERS = 2400


class Tasks:
    def __init__(self, calls: ToolCalls) -> None:
        self._calls = calls

    async def submit_task(
        self,
        ctx: Ctx,
        to: str,
        body: str,
        runtime: str = "",
        key: str = "",
        after: list[str] | None = None,
        priority: int = 2,
        delay: float = 0,
        attach: list[str] | None = None,
    ) -> CallToolResult:
        """Give work to an agent, or to one member of a channel. The result is mail.
        after: task ids. priority: 0 (first) to 4. delay: seconds."""
        request = api.TaskSubmit(to=to, body=body, runtime=runtime or None, key=key or new_key(), after=after or ())
        request.priority, request.not_before = priority, time.time() + delay if delay > 0 else 0
        request.attach = [os.path.abspath(path) for path in attach or ()]
        task = await self._calls.run(ctx, lambda core: core.call_with_key(request))
        return self._calls.result(ctx, "\n".join(filter(None, (_line(task), task.get("warning")))), task)

    async def plan_tasks(self, ctx: Ctx, plan: str) -> CallToolResult:
        """Submit a YAML list of tasks: name, to, body, optional after (names) and priority."""
        tasks = await self._calls.call(ctx, api.TaskPlan(text=plan))
        lines = [f"{task['name'][:40]}: {_line(task)} {task.get('warning', '')}".strip() for task in tasks]
        ends = accumulate(len(line.encode()) + 1 for line in lines)
        shown = [line for line, end in zip(lines, ends, strict=True) if end < MOST_BYTES - 200]
        rest = [f"gitbus: all {len(tasks)} are submitted. For the rest, call list_tasks."] * (shown != lines)
        return self._calls.result(ctx, "\n".join(shown + rest), {"tasks": list(map(_in_brief, tasks))})

    async def list_tasks(
        self,
        ctx: Ctx,
        state: State | None = None,
        mine: bool = False,
        ready: bool = False,
        graph: str = "",
        skip: Count = 0,
    ) -> CallToolResult:
        """Tasks, newest first. mine: you submitted, hold or could claim. graph: linked to this id."""
        if graph:
            tasks = await self._calls.call(ctx, api.TaskGraph(id=graph))
        else:
            request = api.TaskList(state=state, mine=mine, ready=ready, limit=skip + 2 * _MOST_LISTED)
            tasks = (await self._calls.call(ctx, request))[:: 1 if ready else -1]
        text, count = page([f"{_line(task)}\n  | {task['subject'][:100]}" for task in tasks], skip, _MOST_LISTED)
        shown = list(map(_in_brief, tasks[skip : skip + count]))
        return self._calls.result(ctx, text or "No tasks.", {"tasks": shown, "more": skip + count < len(tasks)})

    async def wait_tasks(self, ctx: Ctx, ids: list[str], timeout: float = 30) -> CallToolResult:
        """Wait, 50 s at most, until all are done or one fails."""
        wait, most_s = api.TaskOutcome(ids=ids), min(max(timeout, 0), LONGEST_WAIT_S)
        found = await self._calls.run(ctx, lambda core: core.poll(wait, most_s, lambda o: o["outcome"] != "waiting"))
        said = {"done": "All are done. Read each with task_status.", "waiting": "Not all are done yet."}
        heading, tasks = said.get(found["outcome"], f"Task {found['reason']}."), found["tasks"][:_MOST_LISTED]
        text = "\n".join([heading, *map(_line, tasks)])[:MOST_BYTES]
        return self._calls.result(ctx, text, {**found, "tasks": list(map(_in_brief, tasks))})

    async def retry_task(self, ctx: Ctx, id: str) -> CallToolResult:
        """Reopen your failed task."""
        task = await self._calls.call(ctx, api.TaskRetry(id=id))
        return self._calls.result(ctx, _line(task), task)

    async def task_status(self, ctx: Ctx, id: str) -> CallToolResult:
        """A task, with its result or latest news."""
        task, message = await self._calls.call(ctx, api.TaskShow(id=id)), await self._calls.call(ctx, Show(id=id))
        history = task.pop("history")
        blocks = [_line(task), *(_wrap(item, plain.state(item), 2) for item in [message, *history[-1:]])]
        earlier = [f"gitbus: {len(history) - 1} more in between. Call read_thread."] * (len(history) > 1)
        return self._calls.result(ctx, "\n".join([*blocks, *earlier]), task)

    async def claim_task(
        self, ctx: Ctx, id: str = "", ttl: Annotated[float, Field(gt=0)] = 900, key: str = ""
    ) -> CallToolResult:
        """Take a task, or the next ready one, for ttl seconds. Claim it again for more time."""
        known = await self._calls.call(ctx, api.TaskShow(id=id)) if id else None
        if known and known["state"] == "claimed" and self._calls.is_own_claim(known):
            task = await self._calls.call(ctx, api.TaskRenew(id=id, ttl=ttl))
        else:
            request = api.TaskClaim(id=id or None, ttl=ttl, key=key or new_key())
            task = await self._calls.run(ctx, lambda core: core.call_with_key(request))
        self._calls.note_claim(task)
        message = await self._calls.call(ctx, Show(id=task["id"]))
        results = envelope.prerequisites(task.get("prerequisites", []), _RESULTS_CHARACTERS)
        if len(results.encode()) > MOST_BYTES // 2 - 300:
            results = "gitbus: for the results of its prerequisites, call list_tasks with graph, then task_status."
        work = _wrap(message, f"End it with finish_task, id={plain.short(task)}", 2 if results else 1)
        return self._calls.result(ctx, "\n".join(filter(None, (_line(task), work, results))), task)

    async def finish_task(
        self, ctx: Ctx, id: str, body: str = "", state: Literal["done", "failed", "cancelled"] = "done"
    ) -> CallToolResult:
        """End a task you hold, with its result as body, or cancel your own."""
        task = await self._calls.call(ctx, _ENDINGS[state](id=id, body=body))
        return self._calls.result(ctx, _line(task), task)


def _line(task: api.TaskView) -> str:
    holder = f", holder {task['holder']}" if task["holder"] else ""
    until = f" until {task['expires_at']}" if task["expires_at"] else ""
    unmet = " ".join(id[:12] for id in task["waiting_for"][:5]) + " and more" * bool(task["waiting_for"][5:])
    waits = f", waiting for {unmet or task['not_before']}" if task["state"] == "open" and not task["ready"] else ""
    return (
        f"Task {plain.short(task)} from {task['from']} to {plain.address(task)}: {task['state']}{holder}{until}{waits}"
    )


def _in_brief(task: api.TaskView) -> api.TaskView:
    return {**task, "body": task["body"] and task["body"][:300], "result": None}


def _wrap(message: MessageView, hint: str, among: int) -> str:
    """Return a message in its envelope, cut short unless `among` messages of its size would fit in a result."""
    whole = envelope.wrap(message, hint)
    fits = len(whole.encode()) < (MOST_BYTES - 600) // among
    return whole if fits else envelope.wrap(excerpt(message), f"Cut. {how_to_read(message)}. {hint}")
