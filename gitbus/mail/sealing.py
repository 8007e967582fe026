"""Decides whether text is sealed, and for which machines. Opening it is in `gitbus.log.unsealing`."""

from collections.abc import Iterable

from gitbus.api.errors import Refused
from gitbus.format import age, sealed
from gitbus.format.message import BUS, PRIVATE, Message
from gitbus.format.notes import Note
from gitbus.format.objects import Objects
from gitbus.format.sealed import Origin
from gitbus.log import contents, index, views
from gitbus.log.bus import Bus
from gitbus.log.index.messages import Row
from gitbus.trust.addressing import Routing
from gitbus_registry.entries import Agent, Machine
from gitbus_registry.names import HUMAN
from gitbus_registry.state import State

Readers = tuple[str, ...]  # machines' public keys. There are none for plain text.


def settle(state: State, store: Objects, message: Message, sender: Agent, routing: Routing) -> Readers:
    """Seal a message at least as closely as its cause and the policy ask, and return its readers."""
    if state.format == 1:
        return ()
    # Only mail that is written again after a drop comes with `cause_volume`. It is as closely sealed as it was.
    cause = contents.privacy(store, message.in_reply_to) if message.in_reply_to and not message.cause_volume else None
    message.sealed = _closest(state, message.sealed, cause)
    return _keys(state, _machines(state, message.sealed, _parties(state, sender, routing))) if message.sealed else ()


def is_reader(bus: Bus, row: Row, machine: Machine) -> bool:
    """Whether a stored message is plain, or was sealed for a machine."""
    message = contents.outline(bus, row.id)
    cited = bus.registry.state_at(message.registry)
    parties = _parties(cited, cited.agents[row.sender], views.routing(bus, row, message))
    return not message.sealed or machine.id in _machines(cited, message.sealed, parties)


def note(bus: Bus, text: str, origin: Origin, about: str, others: Iterable[str] = ()) -> Note:
    """Return a note, sealed as the message is that it is `about`. `others` are more agents who must read it, by id."""
    state, row = bus.state, index.messages.by_id(bus.index, about)
    if not (text and row and (scope := _closest(state, contents.privacy(bus.repository, about)))):
        return Note(text)
    audience = views.routing(bus, row, contents.outline(bus, about)).audience
    parties = (state.agents[id] for id in (row.sender, *(agent.id for agent in audience), *others))
    readers = _keys(state, {bus.machine_id, *_machines(state, scope, (a for a in parties if not a.retired))})
    return Note(sealed=age.encrypt(sealed.wrap(origin, text), readers))


def _closest(state: State, *asked: str | None) -> str | None:
    return PRIVATE if PRIVATE in asked else BUS if BUS in asked or state.policy.encrypts else None


def _parties(state: State, sender: Agent, routing: Routing) -> list[Agent]:
    return [sender, *routing.audience, *(state.members(HUMAN) if routing.held else ())]


def _machines(state: State, scope: str, parties: Iterable[Agent]) -> set[str]:
    full = {machine.id for machine in state.machines_by_name.values()} - state.limited_machines if scope == BUS else ()
    return {*full, *(agent.machine for agent in parties)}


def _keys(state: State, machines: set[str]) -> Readers:
    if len(machines) > age.MAX_READERS:
        raise Refused("too_large", f"Mail is sealed for up to {age.MAX_READERS} machines. See: gitbus machines")
    return tuple(key.public for id in sorted(machines) if (key := state.machines[id].key))
