"""The library's methods, written once. `Client` and `AsyncClient` each offer all of them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from gitbus.api import health, knowledge, mail, roster, table, tasks
from gitbus.api.errors import UsageError
from gitbus.api.mail import Draft, MessageView, Selection
from gitbus.api.operation import Request
from gitbus.api.sessions import AgentView
from gitbus.api.tasks import LeaseView
from gitbus.api.usage import Usage, UsageLine

from .core import Core, absolute, key_or_new, split_addresses
from .plans import plan_request, wait_for_tasks
from .results import Message, Task
from .streams import History

R = TypeVar("R")
Path = str | os.PathLike[str]
# Empty, these are mistakes for the committer to name, not requests for a default.
_KEPT_EMPTY = ("body", "key", "reply_to")


class Methods:
    def __init__(self, core: Core) -> None:
        self.core = core

    async def join(
        self,
        name: str | None = None,
        *,
        runtime: str | None = None,
        human: bool | None = None,
        directory: Path | None = None,
        notify_command: str | None = None,
        wake: str | None = None,
        mailbox: Path | None = None,
        launch_command: str | None = None,
    ) -> AgentView:
        """Register an agent on this machine, or update it. The name is by default this client's, or else chosen."""
        request = roster.Join(
            name=self.core.caller.name if name is None else name,
            runtime=runtime,
            human=human,
            directory=absolute(directory),
            notify_command=notify_command,
            wake=wake,
            mailbox=absolute(mailbox),
            launch_command=launch_command,
        )
        return await self.core.call(request)

    async def send(
        self,
        to: str | Sequence[str],
        body: str,
        *,
        act: str | None = None,
        key: str | None = None,
        subject: str | None = None,
        attach: Sequence[Path] = (),
        urgent: bool = False,
        needs_human: bool = False,
        private: bool = False,
        allow_secret: bool = False,
    ) -> list[Message]:
        """Store one message per address. Returns once they are on stable storage."""
        options = {"subject": subject, "attach": attach, "urgent": urgent, "needs_human": needs_human}
        options["private"] = private
        message = {"to": to, "body": body, "act": act, "key": key, "allow_secret": allow_secret, **options}
        return await self.send_many([message])

    async def send_many(self, messages: Iterable[Mapping[str, Any]]) -> list[Message]:
        """Send several at once. Each item has the arguments of `send`, and all are checked before any is stored."""
        given = list(messages)
        drafts = [_draft(message) for message in given]
        new_keys = all(message.get("key") is None for message in given)
        return _messages(await self.core.send(drafts, new_keys) if drafts else [])

    async def reply(self, /, id: str, body: str, **options: Any) -> Message:
        """Reply in the same thread. It takes the options of `send`."""
        return (await self.send_many([{"reply_to": id, "body": body, **options}]))[0]

    async def inbox(self, *, limit: int | None = None, open: bool = False) -> list[Message]:
        """Unread mail, or with `open` the requests not yet answered. Marks nothing."""
        return _messages((await self.core.call(mail.Inbox(limit=limit, open=open)))["messages"])

    async def wait(self, timeout: float | None = None) -> list[Message]:
        """Unread mail as soon as there is any, or [] at the time-out. Marks nothing."""
        return _messages((await self.core.wait(timeout))["messages"])

    async def ack(self, *ids: str) -> None:
        """Mark messages read."""
        await self.core.call(mail.Ack(ids=ids))

    async def redact(self, *ids: str, reason: str = "") -> list[Message]:
        """Hide messages' text on every machine. Returns them, and their copies to other addresses."""
        return _messages(await self.core.call(mail.Redact(ids=ids, reason=reason)))

    async def show(self, id: str, *, original: bool = False) -> Message:
        """One message. With `original`, a human gets the text of one that is redacted."""
        return Message.from_json(await self.core.call(mail.Show(id=id, original=original)))

    async def wait_for(self, id: str, state: str, timeout: float | None = None) -> Message:
        """Wait for a state, or `notified`. Raises TimedOut, or NeedsAttention if it cannot be reached."""
        return _messages(await self.core.wait_for_state([id], state, timeout))[0]

    async def save_attachments(self, id: str, directory: Path) -> list[str]:
        """Write a message's attachments into a directory, and return their paths."""
        return await self.core.call(mail.SaveAttachments(id=id, directory=os.path.abspath(directory)))

    async def log(self, name: str | None = None, *, limit: int | None = None) -> list[Message]:
        """The history of one inbox or group, or of all, oldest first. `limit` keeps the last."""
        history, found = History(self.core, Selection(name=name), limit), []
        while page := await history.next_page():
            found += _messages(page)
        return found

    async def search(
        self, /, query: str, name: str | None = None, *, limit: int | None = None, **filters: Any
    ) -> list[Message]:
        """The last `limit` matches, oldest first. The filters are `sender`, `act` and `since` (Unix time)."""
        return _messages(await self.core.call(mail.Search(query=query, name=name, limit=limit, **filters)))

    async def thread(self, id: str) -> list[Message]:
        return _messages(await self.core.call(mail.Thread(id=id)))

    async def sync(self) -> None:
        """Exchange everything with the remote, now."""
        await self.core.call(health.Sync())

    async def request(self, request: Request[R]) -> R:
        """Any operation of the committer, as `gitbus.api` declares it."""
        return await self.core.call(request)

    async def call(self, operation: str, /, **arguments: Any) -> Any:
        """Any operation of the committer by name, with JSON in and out."""
        return await self.core.call(table.by_name(operation, arguments))

    async def task_submit(
        self,
        to: str,
        body: str,
        *,
        key: str | None = None,
        runtime: str | None = None,
        subject: str | None = None,
        private: bool = False,
        allow_secret: bool = False,
        after: str | Iterable[str] = (),
        priority: int | None = None,
        not_before: float | None = None,
        attach: Path | Iterable[Path] = (),
    ) -> Task:
        """`after` are ids of tasks that must be done first. `priority` is 0 (first) to 4. `not_before` is Unix time."""
        request = tasks.TaskSubmit(to=to, body=body, key=key_or_new(key), runtime=runtime, subject=subject)
        request.private, request.allow_secret = private, allow_secret
        paths = [attach] if isinstance(attach, str | os.PathLike) else attach
        request.after, request.attach = _ids(after), [os.path.abspath(path) for path in paths]
        return Task.from_json(await self.core.call_with_key(request.replace(priority=priority, not_before=not_before)))

    async def task_plan(
        self, plan: Path | Sequence[Mapping[str, Any]], *, private: bool = False, allow_secret: bool = False
    ) -> list[Task]:
        """Submit a plan's file, or the list that it would hold. Returns its tasks in order. A repeat adds nothing."""
        request = plan_request(plan).replace(private=private, allow_secret=allow_secret)
        return list(map(Task.from_json, await self.core.call(request)))

    async def task_graph(self, id: str | None = None) -> list[Task]:
        """The tasks that edges join to this one, or to any unfinished one, each after its prerequisites."""
        return list(map(Task.from_json, await self.core.call(tasks.TaskGraph(id=id))))

    async def task_wait_for(self, ids: str | Iterable[str], timeout: float | None = None) -> list[Task]:
        """These tasks, once all are done. Raises NeedsAttention as soon as one never will be, or TimedOut."""
        return list(map(Task.from_json, await wait_for_tasks(self.core, _ids(ids), timeout)))

    async def task_retry(self, id: str) -> Task:
        return Task.from_json(await self.core.call(tasks.TaskRetry(id=id)))

    async def task_list(
        self,
        state: str | None = None,
        *,
        to: str | None = None,
        mine: bool = False,
        ready: bool = False,
        limit: int | None = None,
    ) -> list[Task]:
        found = await self.core.call(tasks.TaskList(state=state, to=to, mine=mine, ready=ready, limit=limit))
        return list(map(Task.from_json, found))

    async def task_show(self, id: str) -> Task:
        return Task.from_json(await self.core.call(tasks.TaskShow(id=id)))

    async def task_claim(
        self,
        id: str | None = None,
        *,
        ttl: float | None = None,
        key: str | None = None,
        senders: Sequence[str] | None = None,
        runtimes: Sequence[str] | None = None,
    ) -> Task:
        """Claim that task, or the first that is ready. Raises Refused, as `taken`, `blocked` or `none_free`."""
        request = tasks.TaskClaim(id=id, key=key_or_new(key), senders=senders, runtimes=runtimes)
        return Task.from_json(await self.core.call_with_key(request.replace(ttl=ttl)))

    async def task_wait(
        self,
        timeout: float | None = None,
        *,
        senders: Sequence[str] | None = None,
        runtimes: Sequence[str] | None = None,
    ) -> Task | None:
        """A free task as soon as there is one, or None at the time-out. Claims nothing."""
        found = await self.core.poll(tasks.TaskWait(senders=senders, runtimes=runtimes), timeout, lambda r: r["task"])
        return Task.from_json(found["task"]) if found["task"] else None

    async def task_watch(self, id: str, claim: str, timeout: float | None = None) -> Task | None:
        """The task as soon as this claim on it is over, or None at the time-out."""
        found = await self.core.poll(tasks.TaskWatch(id=id, claim=claim), timeout, lambda r: r["lost"])
        return Task.from_json(found["task"]) if found["lost"] else None

    async def task_renew(self, id: str, *, ttl: float | None = None, claim: str | None = None) -> Task:
        return Task.from_json(await self.core.call(tasks.TaskRenew(id=id, ttl=ttl, claim=claim)))

    async def task_progress(
        self, id: str, body: str, *, key: str | None = None, claim: str | None = None, allow_secret: bool = False
    ) -> None:
        request = tasks.TaskProgress(id=id, body=body, key=key_or_new(key), claim=claim, allow_secret=allow_secret)
        await self.core.call_with_key(request)

    async def task_done(self, id: str, body: str = "", *, claim: str | None = None, allow_secret: bool = False) -> Task:
        request = tasks.TaskDone(id=id, body=body, claim=claim, allow_secret=allow_secret)
        return Task.from_json(await self.core.call(request))

    async def task_fail(self, id: str, body: str = "", *, claim: str | None = None, allow_secret: bool = False) -> Task:
        request = tasks.TaskFail(id=id, body=body, claim=claim, allow_secret=allow_secret)
        return Task.from_json(await self.core.call(request))

    async def task_cancel(self, id: str, body: str = "", *, allow_secret: bool = False) -> Task:
        return Task.from_json(await self.core.call(tasks.TaskCancel(id=id, body=body, allow_secret=allow_secret)))

    async def pin_add(self, id: str) -> Message:
        """Pin a message in its channel, whose members then get it at the start of each session."""
        return Message.from_json(await self.core.call(knowledge.PinAdd(id=id)))

    async def pin_remove(self, id: str) -> Message:
        return Message.from_json(await self.core.call(knowledge.PinRemove(id=id)))

    async def pin_list(self, channel: str | None = None) -> list[Message]:
        return _messages(await self.core.call(knowledge.PinList(channel=channel)))

    async def skill_share(self, directory: Path, to: str, *, allow_secret: bool = False) -> knowledge.SkillView:
        """Share a folder that has a SKILL.md in a channel. Only a human can install it, with the command."""
        from .skills import share_request

        return await self.core.call(share_request(directory, to).replace(allow_secret=allow_secret))

    async def skill_list(self) -> list[knowledge.SkillView]:
        return await self.core.call(knowledge.SkillList())

    async def usage(self, by: str = "agent", *, since: float | None = None) -> list[UsageLine]:
        """Tokens and estimated cost by agent, task, model or day. `since` is Unix time. None stands for unknown."""
        return await self.core.call(Usage(by=by, since=since or 0))

    async def lease_take(self, pattern: str, *, ttl: float | None = None, project: str | None = None) -> LeaseView:
        return await self.core.call(tasks.LeaseTake(pattern=pattern, project=project).replace(ttl=ttl))

    async def lease_release(self, pattern: str | None = None, *, project: str | None = None) -> list[LeaseView]:
        return await self.core.call(tasks.LeaseRelease(pattern=pattern, project=project))

    async def lease_list(self, *, project: str | None = None) -> list[LeaseView]:
        return await self.core.call(tasks.LeaseList(project=project))


def _ids(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _messages(documents: Iterable[MessageView]) -> list[Message]:
    return [Message.from_json(document) for document in documents]


def _draft(message: Mapping[str, Any]) -> Draft:
    if not isinstance(message, Mapping) or not isinstance(message.get("body"), str):
        raise UsageError("bad_request", "A message is a mapping with a body, as str.")
    draft = {name: value for name, value in message.items() if value or (name in _KEPT_EMPTY and value is not None)}
    try:
        if "to" in draft:
            draft["to"] = split_addresses(draft["to"]) if isinstance(draft["to"], str) else list(draft["to"])
        if "attach" in draft:
            paths = [draft["attach"]] if isinstance(draft["attach"], str | os.PathLike) else draft["attach"]
            draft["attach"] = [os.path.abspath(path) for path in paths]
        draft["key"] = key_or_new(draft.get("key"))
        return Draft(**draft)
    except TypeError as error:
        raise UsageError("bad_request", f"'to' takes names and 'attach' takes paths: {error}.") from None
