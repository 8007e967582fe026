"""`repair`: joining the sides of a ledger that the remote has forked."""

from collections import ChainMap
from functools import partial

from gitbus.api.errors import Refused
from gitbus.api.roster import Repair, Repaired
from gitbus.format import objects
from gitbus.format.branches import REGISTRY, split
from gitbus.format.leases import REPAIR, Change
from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.sync.exchange import sync_now
from gitbus.sync.ledger_writer import LedgerWriter, Proposal
from gitbus.sync.syncer import Syncer
from gitbus_registry import repair as repair_rules
from gitbus_registry import rules
from gitbus_registry.entries import Accepted
from gitbus_registry.state import State


@Repair.handler
def repair(request: Repair, bus: Bus, syncer: Syncer, ledgers: LedgerWriter) -> Repaired:
    forks, before = ledgers.forks, bus.state
    repaired = False

    def decide(ledger: str) -> Proposal | None:
        nonlocal repaired
        forks.share_our_side()
        theirs = forks.other_side(ledger)
        repaired = repaired or theirs is not None
        if not theirs:
            return None
        return (
            _join_registry(bus, ledgers, theirs) if ledger == REGISTRY else _join_leases(bus, ledgers, ledger, theirs)
        )

    def mend(ledger: str) -> None:
        ledgers.change(split(ledger)[1], partial(decide, ledger), repairing=True)
        if forks.other_side(ledger):  # several machines may each hold a side
            mend(ledger)

    mend(REGISTRY)  # first, since it says which volumes there are
    for ledger in [*bus.ledger_tips()][1:]:
        mend(ledger)
    sync_now(syncer)
    was_retired = {holder.id for holder in before.holders() if holder.retired}
    retired = [holder.id for holder in bus.state.holders() if holder.retired and holder.id not in was_retired]
    return {"repaired": repaired, "retired": retired if repaired else []}


def _join_leases(bus: Bus, ledgers: LedgerWriter, ledger: str, their_tip: str) -> Proposal:
    if not bus.machine.admin:
        admins = ", ".join(name for name, machine in bus.state.machines_by_name.items() if machine.admin)
        raise Refused("not_allowed", f"A repair needs an admin machine. Run it on: {admins}.")
    if ledger not in bus.leases_tips:
        raise Refused("ledger_forked", f"The remote has no {ledger}. First run gitbus sync on the machine that has.")
    return ledgers.leases_proposal("Repair a fork", Change(REPAIR, volume=split(ledger)[0]))._replace(joins=their_tip)


def _join_registry(bus: Bus, ledgers: LedgerWriter, their_tip: str) -> Proposal:
    registry = bus.registry
    known = ChainMap(registry.examine(their_tip), registry.records)

    def step(commit: str) -> repair_rules.Step:
        before, after = registry.state_at(known[known[commit].parents[0]].heads[0]), registry.state_at(commit)
        return repair_rules.Step(objects.verify_commit(registry.raw(commit)).public, before, after)

    def side(head: str, shared: set[str]) -> repair_rules.Side:
        steps = [step(c) for c in registry.history(known, head) if c not in shared and not known[c].reason]
        return repair_rules.Side(registry.state_at(head), steps)

    _require_admin_on(bus, [bus.state, *map(registry.state_at, known[their_tip].heads)])
    ours, state, last_commits = bus.registry_head, bus.state, partial(_last_commits, bus, ledgers)
    for theirs in known[their_tip].heads:
        shared = set(registry.history(known, ours)) & set(registry.history(known, theirs))
        if theirs not in shared:
            base = next(c for c in reversed(registry.history(known, ours)) if c in shared and not known[c].reason)
            sides = side(ours, shared)._replace(state=state), side(theirs, shared)
            state = repair_rules.join(registry.state_at(base), *sides, bus.machine_id, last_commits)
    return Proposal("Repair a fork", state.files.changes_since(bus.state.files), joins=their_tip)


def _require_admin_on(bus: Bus, sides: list[State]) -> None:
    bus.require_member()
    able = [
        machine.name
        for machine in bus.state.machines_by_name.values()
        if machine.key and all(rules.is_admin(side, machine.id, machine.key.public) for side in sides)
    ]
    if bus.machine.name not in able:
        remedy = f"Run it on: {', '.join(able)}."
        if not able:
            remedy = "None is. Move the machines that you trust to a new, empty remote: gitbus remote set URL"
        raise Refused("not_allowed", f"A repair needs a machine that is an admin on both sides of the fork. {remedy}")


def _last_commits(bus: Bus, ledgers: LedgerWriter, public: str) -> Accepted:
    """The last commits that a key signed, including mail that is pending here because it cites the fork's far side."""
    accepted = {branch: list(last) for branch, last in ledgers.last_commits(public).items()}
    for branch, commit in index.commits.pending(bus.index):
        if objects.verify_commit(bus.registry.raw(commit)).public == public:
            accepted.setdefault(branch, []).append(commit)
    return {branch: tuple(last) for branch, last in accepted.items()}
