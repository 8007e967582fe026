"""Attaching a remote, syncing with it now, and repairing a ledger that it has forked."""

from collections import ChainMap
from functools import partial
from typing import TYPE_CHECKING

from gitbus.errors import NeedsAttention, NotStored, Refused
from gitbus.format import objects
from gitbus.format.branches import LEASES, LEDGERS, REGISTRY
from gitbus.format.leases import REPAIR, Change
from gitbus.log.bus import Bus
from gitbus.protocol import Json
from gitbus.sync import urls
from gitbus.sync.failures import Unreachable
from gitbus.sync.ledger_writer import Proposal
from gitbus.sync.remote import Remote
from gitbus.trust.ledger import Record
from gitbus.trust.registry import registry_ledger
from gitbus_registry import repair as repair_rules
from gitbus_registry import rules
from gitbus_registry.entries import Accepted

from ..calls import Call, operation
from . import status

if TYPE_CHECKING:
    from ..core import Committer

_PROBE = "refs/gitbus/probe"


@operation()
def remote_set(call: Call, url: str, prefix: str = "") -> Json:
    remote = attach(call.committer, urls.checked_url(url, call.caller.cwd or "/"), prefix)
    return {"remote": remote.shown, "prefix": remote.prefix}


@operation()
def sync(call: Call) -> Json:
    if call.committer.syncer.remote:
        call.committer.presence.publish(now=True)
    try:
        call.committer.syncer.exchange()
    except NeedsAttention as problem:
        if problem.code == "ledger_forked":
            call.committer.ledgers.forks.share_our_side()
        raise
    call.committer.chores()
    return status.status(call)


@operation()
def repair(call: Call) -> Json:
    committer, forks, before = call.committer, call.committer.ledgers.forks, call.bus.state
    repaired = False

    def decide(ledger: str) -> Proposal | None:
        nonlocal repaired
        forks.share_our_side()
        theirs = forks.other_side(ledger)
        repaired = repaired or theirs is not None
        return (_join_fork if ledger == REGISTRY else _join_leases)(committer, theirs) if theirs else None

    for ledger in LEDGERS:
        committer.ledgers.change(ledger, partial(decide, ledger), repairing=True)
        while forks.other_side(ledger):  # several machines may each hold a side
            committer.ledgers.change(ledger, partial(decide, ledger), repairing=True)
    committer.syncer.exchange()
    was_retired = {holder.id for holder in before.holders() if holder.retired}
    retired = [holder.id for holder in call.bus.state.holders() if holder.retired and holder.id not in was_retired]
    return {"repaired": repaired, "retired": retired if repaired else []}


def attach(committer: "Committer", url: str, prefix: str, first_push: bool = False) -> Remote:
    bus, syncer = committer.bus, committer.syncer
    remote = Remote(bus.repository, url, urls.checked_prefix(prefix))
    try:
        _check_fits(bus, remote)
    except Unreachable as error:
        hint = f"To make it: gitbus hub create {url}" if urls.local_path(url) else "Check it with: git ls-remote URL"
        raise error.as_error(remote.shown, hint) from None
    with syncer.access.exclusive():
        if not syncer.remote or (syncer.remote.url, syncer.remote.prefix) != (url, remote.prefix):
            syncer.forget_remote()
            remote.save()
            syncer.remote = remote
        try:
            syncer.exchange()
        except NeedsAttention as problem:
            if not first_push:
                raise
            kind = NotStored if syncer.health.push_in_doubt else Refused
            raise kind("remote_rejected", f"The new bus could not be pushed. {problem.message}") from None
        finally:
            committer.nudge_sync()
    return remote


def _check_fits(bus: Bus, remote: Remote) -> None:
    found = [name.removeprefix(remote.prefix) for name in remote.list_branches() if name.startswith(remote.prefix)]
    if REGISTRY in found:
        remote.fetch_registry_to(_PROBE)
        tip = bus.repository.ref(_PROBE) or ""
        bus.repository.delete_ref(_PROBE)
        if tip not in bus.registry.records and not registry_ledger(bus.repository, bus.id).examine(tip)[tip].heads:
            raise Refused(
                "other_bus",
                f"{remote.shown} holds another bus. Join it with gitbus connect, or use another --prefix.",
            )
    elif foreign := [name for name in found if name not in bus.branches and not bus.ledger_tips().get(name)]:
        raise Refused(
            "remote_not_empty",
            f"{remote.shown} has other branches, such as {remote.prefix}{foreign[0]}. "
            "To share it, give the bus an unused prefix: --prefix gitbus",
        )


def _join_leases(committer: "Committer", their_tip: str) -> Proposal:
    if not committer.bus.machine.admin:
        admins = ", ".join(name for name, machine in committer.bus.state.machines_by_name.items() if machine.admin)
        raise Refused("not_allowed", f"A repair needs an admin machine. Run it on: {admins}.")
    if not committer.bus.leases_tip:
        raise Refused("ledger_forked", f"The remote has no {LEASES}. First run gitbus sync on the machine that has.")
    return committer.ledgers.leases_proposal("Repair a fork", Change(REPAIR))._replace(joins=their_tip)


def _join_fork(committer: "Committer", their_tip: str) -> Proposal:
    bus, registry = committer.bus, committer.bus.registry
    known = ChainMap(registry.examine(their_tip), registry.records)

    def side(head: str, shared: set[str]) -> repair_rules.Side:
        steps = [_step(bus, known, c) for c in registry.history(known, head) if c not in shared and not known[c].reason]
        return repair_rules.Side(registry.state_at(head), steps)

    def last_commits(public: str) -> Accepted:
        # Mail that cites the far side is still pending here, and has no signer in the index.
        accepted = {branch: list(last) for branch, last in committer.ledgers.last_commits(public).items()}
        for branch, commit in bus.query(
            "SELECT branch, id FROM judged WHERE reason IS NOT NULL AND awaits IS NOT NULL"
        ):
            if objects.verify_commit(registry.raw(commit)).public == public:
                accepted.setdefault(branch, []).append(commit)
        return {branch: tuple(last) for branch, last in accepted.items()}

    bus.require_member()
    sides = [bus.state, *map(registry.state_at, known[their_tip].heads)]
    able = [
        m.name
        for m in bus.state.machines.values()
        if m.key and all(rules.is_admin(s, m.id, m.key.public) for s in sides)
    ]
    if bus.machine.name not in able:
        remedy = f"Run it on: {', '.join(able)}."
        if not able:
            remedy = "None is. Move the machines that you trust to a new, empty remote: gitbus remote set URL"
        raise Refused("not_allowed", f"A repair needs a machine that is an admin on both sides of the fork. {remedy}")

    ours = bus.registry_head
    state = bus.state
    for theirs in known[their_tip].heads:
        shared = set(registry.history(known, ours)) & set(registry.history(known, theirs))
        if theirs not in shared:
            base = next(c for c in reversed(registry.history(known, ours)) if c in shared and not known[c].reason)
            our_side = side(ours, shared)._replace(state=state)
            state = repair_rules.join(
                registry.state_at(base), our_side, side(theirs, shared), bus.machine_id, last_commits
            )
    return Proposal("Repair a fork", state.files, joins=their_tip)


def _step(bus: Bus, known: ChainMap[str, Record], commit: str) -> repair_rules.Step:
    registry = bus.registry
    before, after = registry.state_at(known[known[commit].parents[0]].heads[0]), registry.state_at(commit)
    return repair_rules.Step(objects.verify_commit(registry.raw(commit)).public, before, after)
