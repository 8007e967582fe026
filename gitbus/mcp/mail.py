"""The tools for mail. Their definitions are in every request that a model is sent, so they are terse."""

import os
import time
from collections.abc import Callable
from typing import Annotated, Any, Literal

from mcp_types import CallToolResult
from pydantic import Field

from gitbus import envelope, plain
from gitbus.api.knowledge import PinAdd, PinList, PinRemove
from gitbus.api.mail import Draft, Inbox, InboxPage, MessageView, SaveAttachments, Search, Show, Thread
from gitbus.api.protocol import Json
from gitbus.api.roster import ChannelList
from gitbus.api.sessions import Agents, AgentView, WhoAmI
from gitbus.client.core import new_key, split_addresses
from gitbus.format.message import EXPECTS_ANSWER

from .calls import MOST_BYTES, Ctx, ToolCalls
from .fitting import FOOTER_BYTES, excerpt, how_to_read, page

Act = Literal["request", "query", "propose", "agree", "refuse", "inform", "done"]
Count = Annotated[int, Field(ge=0)]
# Runtimes give up on a tool after a minute.
LONGEST_WAIT_S = 50.0
# No more can fit in a result.
_MOST_MESSAGES = 50


class Mail:
    def __init__(self, calls: ToolCalls) -> None:
        self._calls = calls

    async def whoami(self, ctx: Ctx) -> CallToolResult:
        """Your name and unread count."""
        me = await self._calls.call(ctx, WhoAmI())
        return self._calls.result(ctx, f"You are {me['name']}@{me['machine']}, with {me['unread']} unread.", me)

    async def list_agents(self, ctx: Ctx, skip: Count = 0) -> CallToolResult:
        """Agents and channels."""
        agents, channels = await self._calls.call(ctx, Agents()), await self._calls.call(ctx, ChannelList())
        lines = [*map(_agent_line, agents), *(f"#{c['name']}: {', '.join(c['members'])[:400]}" for c in channels)]
        text, count = page(lines, skip)
        shown = [*agents, *channels][skip : skip + count]
        listed = {"agents": [a for a in shown if "machine" in a], "channels": [c for c in shown if "members" in c]}
        return self._calls.result(ctx, text, {**listed, "remaining": max(0, len(lines) - skip - count)})

    async def publish(
        self,
        ctx: Ctx,
        to: str | list[str],
        body: str,
        act: Act = "inform",
        subject: str = "",
        urgent: bool = False,
        needs_human: bool = False,
        attach: list[str] | None = None,
        key: str = "",
        private: bool = False,
    ) -> CallToolResult:
        """Send mail to agents or channels ("all", "human"). request, query and propose expect an answer; inform and
        done end an exchange. needs_human holds it for a person. attach: workspace files. A repeated key
        adds nothing."""
        draft = Draft(body=body, act=act, subject=subject or None, urgent=urgent, needs_human=needs_human, key=key)
        draft.private = private
        draft.to = split_addresses(to) if isinstance(to, str) else to
        return await self._send(ctx, draft, attach)

    async def reply(
        self,
        ctx: Ctx,
        id: str,
        body: str,
        act: Act = "inform",
        urgent: bool = False,
        needs_human: bool = False,
        attach: list[str] | None = None,
        key: str = "",
    ) -> CallToolResult:
        """Answer a message. agree leaves a request open."""
        draft = Draft(reply_to=id, body=body, act=act, urgent=urgent, needs_human=needs_human, key=key)
        return await self._send(ctx, draft, attach)

    async def read_inbox(
        self, ctx: Ctx, limit: Count = _MOST_MESSAGES, peek: bool = False, open: bool = False
    ) -> CallToolResult:
        """Unread mail. Marks it read unless peek. open: unanswered requests."""
        found = await self._calls.inbox(ctx, lambda core: core.call(Inbox(limit=min(limit, _MOST_MESSAGES), open=open)))
        nothing = f"No {'open requests' if open else 'unread mail'} for {found['agent']}."
        return self._hand_over(ctx, found, nothing, mark=not (peek or open))

    async def wait(self, ctx: Ctx, timeout: Annotated[float, Field(ge=0)] = 30) -> CallToolResult:
        """Wait for mail, 50 s at most, and read it."""
        timeout = min(timeout, LONGEST_WAIT_S)
        deadline = time.monotonic() + timeout
        found = await self._calls.inbox(ctx, lambda core: core.wait(deadline - time.monotonic(), _MOST_MESSAGES))
        return self._hand_over(ctx, found, f"No mail for {found['agent']} in {timeout:g} s.", mark=True)

    async def read_message(self, ctx: Ctx, id: str, offset: Count = 0, save_to: str = "") -> CallToolResult:
        """One message. save_to: a workspace folder for its files."""
        me, message = await self._calls.call(ctx, WhoAmI()), await self._calls.call(ctx, Show(id=id))
        lines = []
        if save_to:
            saved = await self._calls.call(ctx, SaveAttachments(id=id, directory=os.path.abspath(save_to)))
            lines.append(f"Saved {len(saved)} attachments in {save_to[:200]}")
        body, length = plain.body(message), MOST_BYTES
        while True:
            end = offset + length
            part: MessageView = {**message, "body": message["body"] and body[offset:end]}
            more = f"Cut. Next: read_message id={plain.short(message)} offset={end}" if end < len(body) else None
            text = "\n".join([envelope.wrap(part, more or _how_to_reply(part)), f"State: {plain.state(part)}", *lines])
            if len(text.encode()) <= MOST_BYTES or length < FOOTER_BYTES:
                break
            length = length * 9 // 10
        if not more and offset < len(body) and me["name"] in message["recipients"] and not message["held"]:
            text += self._calls.hand_over(ctx, me["name"], [message])
        return self._calls.result(ctx, text, {"message": part, "next_offset": end if more else None})

    async def pin(self, ctx: Ctx, id: str = "", remove: bool = False) -> CallToolResult:
        """Pin a channel message for new sessions. No id: list pins."""
        if id:
            found = await self._calls.call(ctx, PinRemove(id=id) if remove else PinAdd(id=id))
            return self._calls.result(ctx, f"{plain.short(found)} is {'not ' * remove}pinned.", found)
        pins = await self._calls.call(ctx, PinList())
        listed = [{"id": pin["id"], "channel": pin["channel"], "subject": pin["subject"]} for pin in pins]
        return self._calls.result(ctx, envelope.pins(pins[::-1], MOST_BYTES) or "No pins.", {"pins": listed})

    async def read_thread(self, ctx: Ctx, id: str, skip: Count = 0) -> CallToolResult:
        """A message's thread. Marks nothing."""
        messages = (await self._calls.call(ctx, Thread(id=id)))[skip:]
        return self._history(ctx, messages, lambda shown: f"Call again with skip={skip + shown}")

    async def search(self, ctx: Ctx, query: str, skip: Count = 0) -> CallToolResult:
        """Find mail with every word, "phrase" or prefix*."""
        found = await self._calls.call(ctx, Search(query=query, limit=skip + _MOST_MESSAGES))
        more = "There may be older ones too. " * (len(found) == skip + _MOST_MESSAGES)
        return self._history(ctx, found[::-1][skip:], lambda shown: f"{more}Call again with skip={skip + shown}")

    async def _send(self, ctx: Ctx, draft: Draft, attach: list[str] | None) -> CallToolResult:
        is_key_new = not draft.key
        draft = draft.replace(key=draft.key or new_key(), attach=[os.path.abspath(path) for path in attach or ()])
        stored = await self._calls.run(ctx, lambda core: core.send([draft], is_key_new))
        where = f" (bus {bus})" if (bus := self._calls.bus_label()) else ""
        lines = [", but ".join(filter(None, (plain.outcome(m) + where, plain.warning(m)))) for m in stored]
        return self._calls.result(ctx, "\n".join(lines), {"messages": stored})

    def _hand_over(self, ctx: Ctx, found: InboxPage, nothing: str, mark: bool) -> CallToolResult:
        """Return a page of the inbox as a result. With `mark`, the messages that fit whole get marked read."""
        packed = envelope.pack(
            found["messages"],
            found["total"],
            MOST_BYTES,
            reply_hint=_how_to_reply,
            cut_hint=lambda message: f"cut, and left unread. {how_to_read(message)}",
            more_hint="Call read_inbox again." if mark else "Deal with these first.",
        )
        footer = self._calls.hand_over(ctx, found["agent"], packed.whole) if mark else ""
        shown = [*packed.whole, *map(excerpt, packed.cut)]
        return self._calls.result(ctx, (packed.text or nothing) + footer, _listing(shown, found["total"]))

    def _history(self, ctx: Ctx, messages: list[MessageView], how_to_go_on: Callable[[int], str]) -> CallToolResult:
        """Return as many of these messages as fit, strictly in order, so that `skip` can continue the list."""
        blocks, shown, room = [], [], MOST_BYTES - FOOTER_BYTES
        for message in messages:
            block = envelope.wrap(message, plain.state(message))
            if len(block.encode()) > MOST_BYTES // 2:
                message = excerpt(message)
                block = envelope.wrap(message, f"Cut. {how_to_read(message)}")
            if (room := room - len(block.encode()) - 1) < 0:
                break
            blocks.append(block)
            shown.append(message)
        if len(shown) < len(messages):
            blocks.append(f"gitbus: {len(messages) - len(shown)} more. {how_to_go_on(len(shown))}")
        return self._calls.result(ctx, "\n".join(blocks) or "No messages.", _listing(shown, len(messages)))


def _agent_line(agent: AgentView) -> str:
    notes: list[Any] = ["human" if agent["human"] else agent["runtime"], agent.get("presence")]
    return f"{agent['name']}@{agent['machine']}: {', '.join([*filter(None, notes), str(agent['unread'])])} unread"


def _listing(shown: list[MessageView], total: int) -> Json:
    return {"messages": shown, "remaining": total - len(shown)}


def _how_to_reply(message: MessageView) -> str:
    if message.get("task_state", "open") != "open":
        return envelope.how_to_reply(message)
    if message.get("task") == "new":
        return f"A task. Take it first with claim_task, id={plain.short(message)}"
    if message["act"] in EXPECTS_ANSWER:
        return f"Answer with the reply tool, id={plain.short(message)}"
    return "No reply is needed."
