"""`retire` and `move`: the two ways that an agent leaves a machine. Both end its key."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gitbus.api.errors import NeedsAttention, Refused
from gitbus.api.roster import Move, Moved, Retire, Retired, Waiting
from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.mail import sealing
from gitbus.sessions import places
from gitbus.sync.fresh import BRIEF_FETCH_S
from gitbus.sync.ledger_writer import LedgerWriter
from gitbus.sync.syncer import Syncer
from gitbus_registry import changes, names, rules
from gitbus_registry.entries import Agent, Machine
from gitbus_registry.state import State

from .chores import Chores


@Retire.handler
def retire(request: Retire, syncer: Syncer, ledgers: LedgerWriter, chores: Chores) -> Retired:
    addresses = {names.split_address(address)[0]: address for address in (request.name, *request.others)}
    leaving: list[Agent] = []

    def end(state: State) -> State:
        absent = addresses.keys() - state.agents_by_name.keys()
        earlier = [agent for agent in state.agents.values() if agent.name in absent] if absent else []
        ended = {agent.name for agent in earlier}
        agents = [state.agent(address) for name, address in addresses.items() if name not in ended]
        leaving[:] = [*agents, *earlier]
        return state.put(*(changes.retired(agent, ledgers.last_commits) for agent in agents))

    _end_keys(syncer, ledgers, list(addresses), retirement_subject(list(addresses)), end)
    places.forget_automatic(syncer.bus, addresses)
    waiting = waiting_for(syncer.bus, leaving)
    chores.run()
    return {"name": next(iter(addresses)), "names": list(addresses), "waiting": waiting}


def waiting_for(bus: Bus, agents: Iterable[Agent]) -> list[Waiting]:
    counts = {agent.name: index.stranded.unread_and_open(bus.index, agent.id) for agent in agents}
    return [{"name": name, "unread": n[0], "open_requests": n[1]} for name, n in sorted(counts.items()) if any(n)]


def retirement_subject(agents: Sequence[str]) -> str:
    return f"Retire {agents[0]}" + (f" and {len(agents) - 1} more" if agents[1:] else "")


@Move.handler
def move(request: Move, syncer: Syncer, ledgers: LedgerWriter) -> Moved:
    name, machine = names.split_address(request.name)[0], names.normalise(request.machine)

    def relocate(state: State) -> State:
        agent, target = state.agent(request.name), state.machine(machine)
        if agent.machine == target.id:
            return state
        syncer.catch_up()
        moved = state.put(replace(changes.without_key(agent, ledgers.last_commits), machine=target.id))
        rules.check_change(state, moved, state.machines[syncer.bus.machine_id])  # or the advice below might be in vain
        _refuse_to_strand(syncer.bus, agent, target)
        return moved

    _end_keys(syncer, ledgers, [name], f"Move {name} to {machine}", relocate)
    ledgers.make_missing_keys()
    return {"name": name, "machine": machine, "waiting": waiting_for(syncer.bus, [syncer.bus.state.agent(name)])}


def _refuse_to_strand(bus: Bus, agent: Agent, target: Machine) -> None:
    """Refuse to move an agent that has unread mail which was not sealed for the other machine."""
    rows = (index.messages.by_id(bus.index, id) for id in index.unread.sealed(bus.index, agent.id))
    if stranded := [row.id[:12] for row in rows if row and not sealing.is_reader(bus, row, target)]:
        raise Refused(
            "sealed",
            f"{target.name} cannot open {len(stranded)} of {agent.name}'s unread messages, such as {stranded[0]}. "
            f"If {names.name_of(agent.machine)} is lost, revoke it, and their senders are told. "
            f"Otherwise read them there first: gitbus inbox --as {agent.name}",
        )


def _end_keys(
    syncer: Syncer, ledgers: LedgerWriter, agents: list[str], subject: str, edit: Callable[[State], State]
) -> None:
    """Make a change that ends agents' keys, and report any mail that this disowns.

    An agent on another machine can push between our fetch and our change.
    """
    bus = syncer.bus
    elsewhere = [name for name in agents if name not in {agent.name for agent in bus.local_agents()}]

    def disowned() -> set[str]:
        reasons = (f"key_ended: the key of {name}@" for name in elsewhere)
        return {id[:12] for reason in reasons for id in index.commits.invalid_because(bus.index, reason)}

    before = disowned()
    ledgers.change_registry(subject, edit)
    if elsewhere:
        syncer.try_fetch(BRIEF_FETCH_S)
        if lost := ", ".join(sorted(disowned() - before)):
            sent = f"what {' or '.join(elsewhere)} sent meanwhile"
            advice = 'Resend it. To see it: git --git-dir "$(gitbus path)" show ID'
            raise NeedsAttention("mail_disowned", f"Done, but {sent} is quarantined: {lost}. {advice}")
