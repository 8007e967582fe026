"""Asking the humans whether a task's runtime may do something. The question and its answer are ordinary signed mail."""

import re

from gitbus.api.errors import Refused
from gitbus.api.mail import Draft, MessageView
from gitbus.api.tasks import PermissionAsk, PermissionClose, PermissionWait, Ruling
from gitbus.format import records
from gitbus.format.message import LEAVES_OPEN, Message
from gitbus.format.records import Mark
from gitbus.log import contents, index
from gitbus.log import views as messages
from gitbus.log.bus import Bus
from gitbus.log.events import ANYTHING
from gitbus.log.index.messages import Row
from gitbus.log.writer import Writer
from gitbus.mail import addressing, drafts
from gitbus.mail.posting import Post
from gitbus.sessions.identity import Identity
from gitbus_registry.names import HUMAN, name_of

from . import views
from .announcing import reply
from .claims import held

_LABELS = {"Task": "permission"}
_YES = ("yes", "y", "ok", "allow", "allowed", "approve", "approved", "go ahead", "yes please")
_NO = ("no", "n", "deny", "denied")
_ASKS_BACK = ("request", "query", "propose")


@PermissionAsk.handler
def ask(request: PermissionAsk, identity: Identity, bus: Bus, post: Post) -> MessageView:
    agent = post.writer_for(identity)
    drafts.check(bus, Draft(reply_to=request.id, body=request.body, key=request.key))
    task = held(bus, views.find(bus, request.id), agent, request.claim)
    if not bus.state.members(HUMAN):
        raise Refused("no_human", "No human is on the bus. To join as one: gitbus join NAME --human")
    question = reply(
        task, agent, f"channel/{HUMAN}", "request", request.body, request.key, **_LABELS, Claim=task.claim or ""
    )
    if addressing.route(question, agent, bus.state).held:  # a human would have to release it to themselves
        raise Refused("held", "The policy max-hops is too low for a question in a task's thread.")
    return post.send_addressed(agent, question)


@PermissionWait.handler
def wait(request: PermissionWait, bus: Bus) -> Ruling:
    question = messages.find(bus, request.id)

    def first_ruling() -> Ruling | None:
        rulings = (_ruling(bus, row) for row in index.messages.replies(bus.index, question.id))
        return next(filter(None, rulings), None)

    return bus.events.wait_for(ANYTHING, request.timeout, first_ruling) or {"human": None, "allowed": False}


@PermissionClose.handler
def close(request: PermissionClose, identity: Identity, bus: Bus, post: Post, writer: Writer) -> MessageView:
    agent, question = post.writer_for(identity), messages.find(bus, request.id)
    if question.sender != agent.id:
        raise Refused("not_allowed", f"{question.id[:12]} was asked by {name_of(question.sender)}.")
    drafts.check(bus, draft := Draft(reply_to=question.id, body=request.body, key=f"closed:{question.id}"))
    labels = {**_LABELS, "Quiet": "true"}
    closing = Message(
        channel=f"channel/{HUMAN}",
        subject=draft.subject or "",
        body=draft.body,
        key=draft.key,
        act="done",
        labels=labels,
    )
    addressing.put_after(closing, agent, question.id, contents.outline(bus, question.id))
    answers = (row.id for row in index.messages.replies(bus.index, question.id))
    read = [Mark(records.READ, agent.id, id) for id in answers if index.unread.includes(bus.index, agent.id, id)]
    writer.submit(lambda batch: batch.append_marks(read))
    return post.send_addressed(agent, closing)


def _ruling(bus: Bus, row: Row) -> Ruling | None:
    """Return what a reply decides, if a human signed it. Only a plain yes allows, and a question decides nothing."""
    answer = contents.load(bus, row.id)
    then, now = bus.registry.state_at(answer.registry).agents[row.sender], bus.state.agents[row.sender]
    if not (then.human and now.human) or now.retired or answer.imported or answer.act in _ASKS_BACK:
        return None
    words = re.findall(r"[^\s.,!]+", answer.body.lower())
    is_yes = " ".join(words) in _YES and answer.act != "refuse"
    if answer.act == LEAVES_OPEN and not is_yes and set(words[:1]).isdisjoint(_NO):  # such as "let me look"
        return None
    return {"human": now.name, "allowed": is_yes and answer.is_readable and not answer.redacted_by}
