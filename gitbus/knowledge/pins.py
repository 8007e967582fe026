"""A channel's pinned messages. Pinning and unpinning are quiet replies, which earlier versions show as such."""

import hashlib
import logging
from functools import partial

from gitbus.api.errors import Error, Refused
from gitbus.api.knowledge import PinAdd, PinList, PinRemove, PinView
from gitbus.api.mail import MessageView
from gitbus.format.message import LEAVES_OPEN, PIN, PIN_COPY, PINNED, PRIVATE, UNPINNED, Message
from gitbus.log import contents, index, views
from gitbus.log.batch import Batch
from gitbus.log.bus import Bus
from gitbus.log.index.shares import Pin
from gitbus.log.writer import Writer
from gitbus.mail import addressing, sealing, storing
from gitbus.mail.posting import Post
from gitbus.sessions.identity import Identity
from gitbus.sync.fresh import with_fresh_names
from gitbus.sync.syncer import Syncer
from gitbus_registry import names
from gitbus_registry.entries import Agent
from gitbus_registry.names import name_of

logger = logging.getLogger(__name__)
MOST_IN_A_CHANNEL = 50


@PinAdd.handler
def add(request: PinAdd, identity: Identity, bus: Bus, syncer: Syncer, post: Post) -> PinView:
    agent, row = post.writer_for(identity), with_fresh_names(syncer, partial(views.find, bus, request.id))
    message, short = contents.load(bus, row.id), row.id[:12]
    if not message.channel.startswith("channel/") or PIN in message.labels:
        raise Refused("not_allowed", f"{short} is not a channel's own message. Send its text to one, and pin that.")
    if row.held or message.redacted_by or message.sealed == PRIVATE or not message.is_readable:
        raise Refused(
            "not_allowed", f"{short} is held, redacted, private or closed to this machine, so it cannot be pinned."
        )
    if not _pin_of(bus, row.id):
        if sum(pin.channel == message.channel for pin in index.shares.pins(bus.index)) >= MOST_IN_A_CHANNEL:
            raise Refused("too_large", f"A channel has up to {MOST_IN_A_CHANNEL} pins. See: gitbus pin list")
        post.send_addressed(agent, _reply(agent, row.id, message, PINNED, f"Pinned {short}."))
    if not (pin := _pin_of(bus, row.id)):
        raise Refused("not_allowed", f"{short} has just been unpinned or redacted.")
    return _view(bus, pin)


@PinRemove.handler
def remove(request: PinRemove, identity: Identity, bus: Bus, syncer: Syncer, post: Post) -> MessageView:
    agent, row = post.writer_for(identity), with_fresh_names(syncer, partial(views.find, bus, request.id))
    if _pin_of(bus, row.id):
        said = f"Unpinned {row.id[:12]}."
        post.send_addressed(agent, _reply(agent, row.id, contents.outline(bus, row.id), UNPINNED, said))
    return views.present(bus, row)


@PinList.handler
def list_pins(request: PinList, bus: Bus) -> list[PinView]:
    branch = None if request.channel is None else bus.state.branch_for(request.channel)
    return [_view(bus, pin) for pin in _shown(bus) if branch in (None, pin.channel)]


def for_member(bus: Bus, agent: Agent) -> list[PinView]:
    """Return the pins of an agent's channels that this machine can open, newest first."""
    pins = [pin for pin in _shown(bus) if agent in _members(bus, pin)]
    return [view for view in map(partial(_view, bus), reversed(pins)) if view["body"] is not None]


class PinCopier:
    """Seals a pinned message again when its channel gains a member whose machine cannot open it."""

    def __init__(self, bus: Bus, writer: Writer) -> None:
        self._bus, self._writer = bus, writer
        self._looked_under: tuple[object, ...] = ()  # the index, registry and pins as they were at the last run

    def run(self) -> None:
        bus = self._bus
        under = (bus.generation, bus.registry_head, index.shares.latest(bus.index))
        if under == self._looked_under or bus.state_before_intake or bus.machine_id in bus.state.limited_machines:
            return
        try:
            for pin in _shown(bus):
                if contents.privacy(bus.repository, pin.message) and (shut_out := self._shut_out(pin)):
                    self._copy(pin, shut_out)
            self._looked_under = under
        except Error as error:
            logger.warning("put off sealing a pin again: %s", error)

    def _shut_out(self, pin: Pin) -> list[str]:
        """Return the ids of the members' machines that can open neither the pinned message nor a copy."""
        bus, rows = self._bus, [views.find(self._bus, id) for id in (pin.message, *pin.copies)]
        machines = {agent.machine: bus.state.machines[agent.machine] for agent in _members(bus, pin)}
        return sorted(
            id for id, machine in machines.items() if not any(sealing.is_reader(bus, r, machine) for r in rows)
        )

    def _copy(self, pin: Pin, shut_out: list[str]) -> None:
        bus, view, members = self._bus, _view(self._bus, pin), _members(self._bus, pin)
        sender = next((a for a in bus.local_agents() if a.key and (a in members or a.human)), None)
        if not sender or view["body"] is None:
            return
        copy = _reply(sender, pin.message, contents.outline(bus, pin.message), PIN_COPY, view["body"])
        digest = hashlib.sha256(" ".join([pin.message, *shut_out]).encode()).hexdigest()
        copy.subject, copy.key = view["subject"], f"pin:{digest[:32]}"

        def store(batch: Batch) -> None:
            if not batch.indexer.with_key(copy, sender.id):
                storing.append(bus, batch, addressing.still_here(bus, sender), [copy])

        self._writer.submit(store)


def _shown(bus: Bus) -> list[Pin]:
    """Return the pins, less any on a private message. gitbus refuses to pin one, but another program might."""
    return [pin for pin in index.shares.pins(bus.index) if not contents.is_private(bus, pin.message)]


def _pin_of(bus: Bus, message: str) -> Pin | None:
    return next((pin for pin in index.shares.pins(bus.index) if pin.message == message), None)


def _members(bus: Bus, pin: Pin) -> list[Agent]:
    name = pin.channel.removeprefix("channel/")
    return bus.state.members(name) if bus.state.is_group(name) else []


def _reply(sender: Agent, id: str, pinned: Message, change: str, body: str) -> Message:
    labels = {PIN: change, "Quiet": "true"}
    reply = Message(
        channel=pinned.channel, subject=body, body=body, key=names.new_id("pin"), act=LEAVES_OPEN, labels=labels
    )
    addressing.put_after(reply, sender, id, pinned)
    return reply


def _view(bus: Bus, pin: Pin) -> PinView:
    view: PinView = {
        **views.present(bus, views.find(bus, pin.message)),
        "pinned_by": name_of(pin.by),
        "copied_by": None,
    }
    for id in pin.copies if view["body"] is None else ():
        copy = contents.load(bus, id)
        if copy.is_readable and not copy.redacted_by and copy.sealed != PRIVATE:
            return {
                **view,
                "subject": copy.subject,
                "body": copy.body,
                "copied_by": name_of(views.find(bus, id).sender),
            }
    return view
