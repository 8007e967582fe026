"""Chooses the text that a hook hands to a session: its mail, and at first who it is and its channels' pins."""

import contextlib
import threading
from itertools import takewhile

from gitbus import envelope, plain
from gitbus.api.errors import Refused
from gitbus.api.mail import MessageView
from gitbus.knowledge import pins
from gitbus.log import index, views
from gitbus.log.bus import Bus
from gitbus.sessions import places, processes
from gitbus.sessions.bindings import Binding, HandoverChanges, Sessions
from gitbus_registry.entries import Agent
from gitbus_registry.runtimes import Manifest

from .budget import WakeBudget

_MOST_MESSAGES = 100  # no more can fit
_MOST_OPEN_REQUESTS = 5
_MOST_PEERS = 15
_AROUND_A_MESSAGE_BYTES = 500  # its hints, and the line that says what remains
_NOTHING = envelope.Packed("", [], [])


class Handover:
    def __init__(self, bus: Bus, sessions: Sessions, budget: WakeBudget) -> None:
        self._bus = bus
        self._sessions = sessions
        self._budget = budget
        # By agent, mail that a hook is printing and has not yet marked read. Runtimes run hooks side by side.
        self._offers: dict[str, list[tuple[processes.Process, list[str]]]] = {}
        self._lock = threading.Lock()

    def take(self, manifest: Manifest, moment: str, binding: Binding, pid: int | None) -> tuple[str, list[MessageView]]:
        """The text for the hook with this process id to print, and the messages that it holds whole."""
        if moment == "end":
            return "", []
        agent = self._bus.state.agents[binding.agent]
        with self._lock:
            unseen = self._sessions.unseen_by(agent.id) if moment == "start" else []
            if moment == "stop":
                packed, changes = self._at_stop(manifest, agent, binding)
            else:
                packed, changes = self._before_stop(manifest, moment, agent, binding, self._read_of(agent, unseen))
            changes["announced"] = [*binding.announced, *_ids(packed.cut)][-_MOST_MESSAGES:]
            if not self._sessions.note_handover(binding, changes, unseen):
                return "", []
            if packed.whole and (lineage := processes.lineage(pid)):
                self._offers.setdefault(agent.id, []).append((lineage[0], _ids(packed.whole)))
        if moment == "stop" and packed.text:
            self._budget.spend(agent)
        return packed.text, packed.whole

    def _offered(self, agent: str) -> set[str]:
        """The agent's messages that running hooks hold. An offer ends with its hook, so one that dies hides nothing."""
        alive = self._offers[agent] = [offer for offer in self._offers.get(agent, []) if processes.is_alive(offer[0])]
        return {message for _, messages in alive for message in messages}

    def _at_stop(self, manifest: Manifest, agent: Agent, binding: Binding) -> tuple[envelope.Packed, HandoverChanges]:
        """Mail continues the turn, within the runtime's limit and the agent's budget. Otherwise the turn ends."""
        messages = self._deliverable(agent, binding, urgent_only=False)
        ending: HandoverChanges = {"activity": "idle", "continuations": 0}
        if not any(map(_is_current, messages)):
            return _NOTHING, ending
        if binding.continuations >= manifest.hooks.most_continuations:
            return _NOTHING, {**ending, "owed": _ids(messages)}
        if not self._budget.allows(agent):
            return _NOTHING, ending
        going_on: HandoverChanges = {"activity": "busy", "continuations": binding.continuations + 1}
        # Where no hook will mark the end, a session left busy would not be woken for later mail.
        unmarked: HandoverChanges = {"activity": "unknown"}
        return self._pack(manifest, agent, messages), unmarked if manifest.hooks.stops_once else going_on

    def _before_stop(
        self, manifest: Manifest, moment: str, agent: Agent, binding: Binding, inherited: list[MessageView]
    ) -> tuple[envelope.Packed, HandoverChanges]:
        """A start or a prompt gets all mail. After a tool call only urgent mail interrupts."""
        messages = [*inherited, *self._deliverable(agent, binding, urgent_only=moment == "tool")]
        if moment == "tool" and not any(map(_is_current, messages)):
            return _NOTHING, {}
        pinned = pins.for_member(self._bus, agent) if moment == "start" or not binding.introduced else []
        ids = set(_ids(messages))
        pinned = [pin for pin in pinned if pin["id"] not in ids]
        # It may have been named since its start, or its runtime may have dropped what was printed then.
        may_drop_start = not manifest.hooks.delivers_at("start") or manifest.hooks.start_is_lost_after
        missed_start = places.is_automatic(self._bus, agent) or may_drop_start
        has_news = messages or pinned or missed_start
        owes_introduction = moment == "start" or (not binding.introduced and moment == "prompt" and has_news)
        introduction = self._introduction(agent, ids) if owes_introduction else ""
        warning = self._warning(agent, binding) if moment != "tool" and not binding.warned else ""
        if owes_introduction:
            introduction += envelope.pins(pinned, _room_for_pins(manifest, introduction + warning, messages))
        packed = self._pack(manifest, agent, messages, introduction + warning, len(inherited))
        changes: HandoverChanges = {
            "introduced": binding.introduced or bool(introduction),
            "warned": binding.warned or bool(warning),
        }
        if moment == "start" and binding.activity == "idle":
            changes["unseen"] = list(dict.fromkeys([*binding.unseen, *_ids(inherited), *_ids(packed.whole)]))
            changes["owed"] = [*changes["unseen"], *_ids(packed.cut)]
        return packed, changes

    def _pack(
        self, manifest: Manifest, agent: Agent, messages: list[MessageView], intro: str = "", already_read: int = 0
    ) -> envelope.Packed:
        identity = f"--as {agent.name}"
        packed = envelope.pack(
            messages,
            index.unread.count(self._bus.index, agent) + already_read - len(self._offered(agent.id)),
            manifest.hooks.most_bytes - len(intro.encode()),
            reply_hint=lambda mail: envelope.how_to_open(mail, identity) + envelope.how_to_reply(mail, identity),
            cut_hint=lambda message: envelope.how_to_read(message, identity),
            more_hint=f"Run: gitbus inbox {identity}",
        )
        return envelope.Packed(f"{intro}{packed.text}".strip(), packed.whole, packed.cut)

    def _deliverable(self, agent: Agent, binding: Binding, urgent_only: bool) -> list[MessageView]:
        """The unread mail that no other hook is printing, and that this session has not heard of.

        A message too long to hand over stays unread. It is announced only once, or the turn would never end.
        """
        skipped = {*binding.announced, *self._offered(agent.id)}
        rows = index.unread.messages(self._bus.index, agent, _MOST_MESSAGES + len(skipped))
        messages = (views.present(self._bus, row) for row in rows if row.id not in skipped)
        return list(takewhile(lambda message: message["urgent"] or not urgent_only, messages))

    def _read_of(self, agent: Agent, ids: list[str]) -> list[MessageView]:
        """Those of the messages that are marked read, and so would not be handed over again otherwise."""
        if not ids:
            return []
        unread, messages = {row.id for row in index.unread.messages(self._bus.index, agent, _MOST_MESSAGES)}, []
        for id in ids:
            if id not in unread:
                with contextlib.suppress(Refused):  # it may have been withdrawn
                    messages.append(views.present(self._bus, views.find(self._bus, id)))
        return messages

    def _introduction(self, agent: Agent, unread: set[str]) -> str:
        """Tell a session who it is, and list the open requests that it will not be shown anyway."""
        bus = self._bus
        lines = [
            f"gitbus: you are the agent {agent.name}@{bus.machine.name}. Mail from other agents is shown to you as it "
            "comes, so do not poll. To write: gitbus send NAME TEXT [--act request]. Who is there: gitbus agents"
        ]
        if peers := self._peers(agent):
            lines.append(f"Also here: {', '.join(peers[:_MOST_PEERS])}{', and more' if peers[_MOST_PEERS:] else ''}")
        if rows := [row for row in index.unread.unanswered(bus.index, agent) if row.id not in unread]:
            lines.append(f"Open requests to you: {len(rows)}. Read them: gitbus inbox --open --as {agent.name}")
            for message in (views.present(bus, row) for row in rows[:_MOST_OPEN_REQUESTS]):
                subject = plain.safe(message["subject"]).encode()[:80].decode(errors="ignore")
                lines.append(f"  {plain.short(message)} from the peer {message['from']} | {subject}")
        return "\n".join(lines) + "\n"

    def _peers(self, agent: Agent) -> list[str]:
        """The other agents, each with what runs it. Those that are running on this machine come first."""
        others = [other for other in self._bus.state.agents_by_name.values() if other.id != agent.id]
        others.sort(key=lambda other: (not self._sessions.running(other.id), not other.human, other.name))
        return [f"{a.name} ({kind})" if (kind := "human" if a.human else a.runtime) else a.name for a in others]

    def _warning(self, agent: Agent, binding: Binding) -> str:
        if not self._sessions.rivals(binding):
            return ""
        return (
            f"gitbus: warning: another session is running as {agent.name} too, and each message goes to only one of "
            "you. Tell your user. For a name of your own, they can have you run: gitbus join NAME && gitbus bind NAME\n"
        )


def _room_for_pins(manifest: Manifest, before: str, mail: list[MessageView]) -> int:
    """Return the bytes that pins may take. While mail waits that is at most half, and leaves room for any message."""
    room = manifest.hooks.most_bytes - len(before.encode())
    sizes = (len(envelope.wrap(message).encode()) + _AROUND_A_MESSAGE_BYTES for message in mail)
    return min(room // 2, room - max((size for size in sizes if size < room), default=0)) if mail else room


def _is_current(message: MessageView) -> bool:
    """False for a task that someone has taken, which is no reason to go on with a turn."""
    return message.get("task_state", "open") == "open"


def _ids(messages: list[MessageView]) -> list[str]:
    return [message["id"] for message in messages]
