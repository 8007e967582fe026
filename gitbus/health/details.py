"""A message as the web page shows it, and the human to whom it is shown."""

import base64
import hashlib
import time

from gitbus import plain
from gitbus.api import overview as api
from gitbus.api.errors import Refused
from gitbus.api.mail import UNDELIVERABLE, MessageView
from gitbus.format import Invalid, objects
from gitbus.format.message import EXPECTS_ANSWER, Message
from gitbus.format.text import title
from gitbus.log import contents, index, views
from gitbus.log.bus import Bus
from gitbus.log.index.messages import Row
from gitbus.mail.addressing import reply_channel
from gitbus.sessions.identity import Identity
from gitbus.tasks.views import is_for, state_of
from gitbus.trust.leases import CLAIMED
from gitbus.trust.registry import signer_of
from gitbus_registry.entries import Agent
from gitbus_registry.names import name_of

STUCK_AFTER_S = 15 * 60
# Items on a page. Each message has its signature checked again.
FRONT_PAGE = 8
PAGE = 25
# How much of a body is shown: characters, and lines.
IN_A_LIST = (1000, 16)
IN_A_THREAD = (8000, 200)
_WHILE_HELD = (20_000, 400)  # what is longer is released from its own page, which shows all of it


def viewer(identity: Identity, bus: Bus) -> tuple[Agent | None, str | None]:
    """Return the human that the page acts as and None, or None and why there is no such human."""
    if identity.caller.name is not None:
        if not (agent := identity.agent()).human:
            raise Refused("not_allowed", f"The page acts only as a human, and {agent.name} is not one.")
        return agent, None
    humans = sorted(agent.name for agent in bus.local_agents() if agent.human)
    if not humans:
        return None, "No human has joined on this machine. To reply and release, run: gitbus join NAME --human"
    if len(humans) > 1:
        return None, f"Several humans are on this machine: {', '.join(humans)}. Choose one: gitbus web --as NAME"
    try:
        return identity.acting_as(humans[0]), None
    except Refused as refusal:
        return None, refusal.message


def line(bus: Bus, row: Row) -> api.MessageLine:
    """Return a message as one line of a list: with a title, and without its body."""
    view = views.present(bus, row)
    return {
        **view,
        "subject": title(view["subject"], view["body"] or ""),
        "body": "",
        "standing": _standing(bus, row, view),
    }


def line_by_id(bus: Bus, message: str | None) -> api.MessageLine | None:
    row = index.messages.by_id(bus.index, message) if message else None
    return line(bus, row) if row else None


def detail(bus: Bus, human: Agent | None, row: Row, most: tuple[int, int] | None = IN_A_LIST) -> api.MessageDetail:
    """Return a message in full, with what `human` can do with it. `most` limits its characters and lines."""
    view, message = line(bus, row), contents.load(bus, row.id)
    characters, lines = (_WHILE_HELD if row.held else most) if most else (None, None)
    body = message.body if message.is_readable else plain.NOT_OPENED
    shown = "".join(body[:characters].splitlines(keepends=True)[:lines])
    lists = index.attention.lists_with(bus.index, human.id, row.id) if human else set()
    is_stuck = "open" in lists and row.date <= time.time() - STUCK_AFTER_S and view.get("task_state") != CLAIMED
    task = index.tasks.by_id(bus.index, row.id) if message.is_task and not row.held else None
    is_its_turn = view.get("task_ready") or (task and human and (task.recorded, task.holder) == (CLAIMED, human.id))
    is_gate = bool(task and human and is_its_turn and is_for(bus, task, human))
    try:
        replies_to = reply_channel(bus, human, row, message) if human else None
    except Refused:  # its author has been retired
        replies_to = None
    return {
        **view,
        "body": shown,
        "cause": line_by_id(bus, message.in_reply_to),
        "characters_left_out": len(body) - len(shown),
        "signature": _signature(bus, row.id, message.registry),
        "reply_channel": replies_to,
        "unread": bool(human and index.overview.is_unread(bus.index, human, row)),
        "kept": "held-kept" in lists,
        "can_dismiss": "asked" in lists or (is_stuck and "open-dismissed" not in lists),
        "can_decide": is_gate or ("asked" in lists and _is_live_question(bus, message)),
    }


def _is_live_question(bus: Bus, message: Message) -> bool:
    """Whether it is a permission request whose worker still holds the task."""
    task = index.tasks.by_id(bus.index, message.thread or "") if message.labels.get("Task") == "permission" else None
    return bool(
        task and task.claim == message.labels.get("Claim") and state_of(bus, task, bus.time.cutoff()) == CLAIMED
    )


def _standing(bus: Bus, row: Row, view: MessageView) -> api.Standing | None:
    """Return what has come of a request or task, such as answered or open. None for any other message."""
    if view["act"] not in EXPECTS_ANSWER or row.held:
        return None
    if task := index.tasks.by_id(bus.index, row.id):
        is_holders = task.holder and view["task_state"] not in ("open", "cancelled")
        state = "blocked" if plain.is_blocked_task(view) else view["task_state"]
        return {"state": state, "by": [name_of(task.holder or "")] if is_holders else []}
    replies = index.attention.settled_by(bus.index, row.id)
    answerers = [sender for sender, act in replies if sender != row.sender and act != "refuse"]
    if by := answerers or [sender for sender, _ in replies if sender != row.sender]:
        return {"state": "answered" if answerers else "refused", "by": [*dict.fromkeys(map(name_of, by))]}
    if replies:
        return {"state": "called off", "by": []}
    if view["state"] == UNDELIVERABLE or not view["recipients"]:
        return None
    has_left = all("retired" in progress for progress in view["recipients"].values())
    return {"state": "never answered" if has_left else "open", "by": []}


def _signature(bus: Bus, commit_id: str, cited: str) -> api.Signature:
    """Check a message's signature again from the commit's bytes, so that the verdict does not rest on the index."""
    try:
        commit = objects.verify_commit(bus.repository.read(commit_id, "commit") or b"")
        signer_of(commit, bus.registry.state_at(cited))
    except Invalid as invalid:
        return {"verified": False, "reason": str(invalid)}
    digest = hashlib.sha256(base64.b64decode(commit.public.split()[1])).digest()
    return {
        "verified": True,
        "owner": commit.email,
        "fingerprint": "SHA256:" + base64.b64encode(digest).decode().rstrip("="),
        "key_ended": bus.state.keys[commit.public][1].ended,
    }
