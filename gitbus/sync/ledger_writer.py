"""Changes a *ledger*: the registry or `leases`, whose commits all machines must see in one order.

The remote gives that order. A change counts once the remote has it, and after a lost race it is decided again.
"""

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gitbus.api.errors import NeedsAttention, NotStored, Refused
from gitbus.format import objects, records
from gitbus.format.branches import LEASES, REGISTRY, in_volume, is_receipts, split
from gitbus.format.leases import Change
from gitbus.format.objects import EMPTY_TREE, Object, Objects, Signer
from gitbus.log import index, leases, ledgers
from gitbus_registry import changes, rules
from gitbus_registry.entries import Accepted, Agent
from gitbus_registry.errors import RegistryError
from gitbus_registry.state import State

from . import candidates, signing
from .exchange import sync_now
from .forks import Forks
from .pace import Updates
from .syncer import Syncer
from .transport import git
from .transport.failures import Unreachable
from .turns import Turns, growing_pause, mostly_short_pause

_RACE_LIMIT_S = 90.0
# Machines that lost the same race should not come back together.
_MOST_JITTER_S = 0.03
# An idle machine fetches at least this often, so its registry is no older.
_FRESH_S = 25.0
_CARRY_EVERY_S = 0.5
_LONGEST_RESERVATION_S = 0.2


class Proposal(NamedTuple):
    subject: str
    files: Mapping[str, bytes | None]  # on the registry, only those that change, with None for one that goes
    signer: Signer | None = None  # this machine, unless given
    joins: str | None = None  # the other side of a fork
    trailers: Sequence[tuple[str, object]] = ()
    branch: str = REGISTRY


def build_commit(
    store: Objects, branch: str, proposal: Proposal, signer: Signer, parents: list[str], base: str = EMPTY_TREE
) -> list[Object]:
    """The new objects of a ledger commit, the commit last. Its tree is `base` with the proposal's changes."""
    blobs = {path: objects.make("blob", data) for path, data in proposal.files.items() if data is not None}
    changes = {path: blobs[path].id if path in blobs else None for path in proposal.files}
    trees = objects.edit_tree(lambda tree: store.read(tree, "tree") or b"", base, changes)
    text = records.ledger_text(branch, proposal.subject, proposal.trailers)
    return [*blobs.values(), *trees, objects.make_commit(signer, int(time.time()), trees[-1].id, parents, text)]


class LedgerWriter:
    def __init__(self, syncer: Syncer) -> None:
        self._syncer = syncer
        self._bus = syncer.bus
        self.forks = Forks(syncer)
        self._carried_at = float("-inf")
        # A pause must give a rival time to fetch and push. A change to `leases` is only a push, so it takes less time.
        self._turns = {
            REGISTRY: Turns(run=4, gap=1, length=growing_pause),
            LEASES: Turns(run=8, gap=2, length=mostly_short_pause),
        }

    def change_registry(self, subject: str, edit: Callable[[State], State], signer: Signer | None = None) -> None:
        """Commit the state that `edit` returns, if it differs. `edit` runs again after each lost race."""

        def decide() -> Proposal | None:
            before, after = self._bus.state, edit(self._bus.state)
            is_change = bool(rules.changed_paths(before, after))
            return Proposal(subject, after.files.changes_since(before.files), signer) if is_change else None

        self.change(REGISTRY, decide)

    def change_leases(self, decide: Callable[[], tuple[str, Change] | None]) -> None:
        """Commit to `leases` the subject and change that `decide` returns, if any."""
        self.change(LEASES, lambda: self.leases_proposal(*decided) if (decided := decide()) else None)

    def leases_proposal(self, subject: str, change: Change) -> Proposal:
        """Return the proposal for a change. One to a task goes on the ledger of that task's volume."""
        trailers = [("Registry", self._bus.registry_head), *change.trailers()]
        branch = in_volume(change.volume or self._bus.path_volume, LEASES)
        return Proposal(subject, change.note.files(), trailers=trailers, branch=branch)

    def change(self, branch: str, decide: Callable[[], Proposal | None], repairing: bool = False) -> None:
        """Commit what `decide` proposes, if anything. It runs against the latest state, perhaps several times.

        `branch` is REGISTRY, or LEASES for that ledger in whichever volume the proposal names.
        """
        if branch == LEASES:
            self._syncer.fetch_everything()
        try:
            self._syncer.backoff.check("push")
            with self._turn(branch):
                deadline = time.monotonic() + _RACE_LIMIT_S
                try:
                    if branch == LEASES and not repairing and self._won_without_fetching(decide):
                        return
                    while not self._attempt(branch, decide, repairing):
                        if time.monotonic() > deadline:
                            raise Refused("contended", f"Other machines keep changing {branch} first. Try again.")
                        time.sleep(random.uniform(0, _MOST_JITTER_S))
                finally:
                    candidates.guard_keys(self._bus)
        except Unreachable as error:
            url = self._syncer.shown_remote
            if error.in_doubt:
                advice = "The change may have been made: repeat the command. See: gitbus doctor"
                raise NotStored("outcome_unknown", f"{error.explained(url)} {advice}") from None
            raise error.as_error(url, "Nothing changed, and mail still works. See: gitbus doctor") from None

    def settle(self) -> None:
        """Finish a change whose outcome is unknown. Until then, the keys that it ends cannot sign."""
        for branch in candidates.unsettled(self._bus) if self._syncer.remote else ():
            self.change(split(branch)[1], lambda: None)

    def make_missing_keys(self) -> None:
        """Give a key to each agent that has been moved to this machine."""
        bus = self._bus

        def keyless(state: State) -> list[Agent]:
            return [agent for agent in state.agents_on(bus.machine_id) if agent.key is None]

        def give_keys(state: State) -> State:
            return state.put(*(changes.with_key(agent, bus.keys.create().public) for agent in keyless(state)))

        if arrived := keyless(bus.state):
            for agent in arrived:
                signing.return_unreadable(bus, agent)
            self.change_registry(f"Make keys for agents moved to {bus.machine.name}", give_keys)

    def last_commits(self, public: str) -> Accepted:
        """For use in `decide`, to end a key: stop it signing, get its mail to the remote, and list it."""
        bus, syncer = self._bus, self._syncer
        syncer.catch_up()  # what is left out of the list is disowned
        candidates.stop_signing(bus, public)
        # Provisional merges are signed by the machine, and are not in the index.
        signs_merges = any(key.public == public for key in bus.machine.keys)
        # Without the receipts, senders would be told that a retired agent had never read their mail.
        owes_receipts = any(map(is_receipts, index.commits.unsynced_branches(bus.index)))
        if syncer.remote and (signs_merges or owes_receipts or index.commits.has_unsynced_by(bus.index, public)):
            try:
                sync_now(syncer)
            except NeedsAttention as problem:
                if index.commits.has_unsynced_by(bus.index, public):
                    raise Refused("unsynced_mail", f"That key's mail must sync first. {problem.message}") from None
        return ledgers.last_commits(bus, public)

    @contextmanager
    def _turn(self, branch: str) -> Iterator[None]:
        """Hold the remote, after waiting out any pause, including one that began while this caller was queued."""
        while True:
            time.sleep(self._turns[branch].wait_s(time.monotonic()))
            with self._syncer.access.exclusive(3 * git.network_silence_s()):
                if not self._turns[branch].wait_s(time.monotonic()):
                    yield
                    return

    def _won_without_fetching(self, decide: Callable[[], Proposal | None]) -> bool:
        """Try the change on our copy of `leases`, to save a fetch. Returns whether the remote took it.

        If it did, our copy was the latest. A refusal by `decide` may rest on an old copy, so it is not reported.
        """
        syncer, started = self._syncer, time.monotonic()
        in_doubt = syncer.must_fetch or syncer.health.error or syncer.forks or candidates.unsettled(self._bus)
        if not syncer.remote or in_doubt or syncer.backlog.channels or started - syncer.fetched_at > _FRESH_S:
            return False
        try:
            proposal = decide()
        except (Refused, RegistryError):
            return False
        return proposal is not None and self._publish(proposal, started)

    def _attempt(self, branch: str, decide: Callable[[], Proposal | None], repairing: bool) -> bool:
        """Fetch, decide and push once. Returns False if that must be done again."""
        bus, syncer, started = self._bus, self._syncer, time.monotonic()
        if syncer.remote:
            syncer.fetch()
            if waiting := candidates.unsettled(bus):
                syncer.push(dict(waiting))
                return False
        for forked in (name for name in syncer.forks if split(name)[1] == branch and not repairing):
            raise Refused("ledger_forked", f"{forked} has forked on the remote. An admin must run: gitbus repair")
        if branch == LEASES or repairing:  # these are decided on the mail too
            syncer.catch_up()
        tips = bus.ledger_tips()
        proposal = decide()
        decided_on = proposal.branch if proposal else branch
        if bus.ledger_tips().get(decided_on) != tips.get(decided_on):  # ending a key synced again
            return False
        return proposal is None or self._publish(proposal, started)

    def _mail_to_carry(self, now: float) -> Updates:
        """Return mail to add to this push, since a run of claims keeps the sync loop from the remote.

        Each ref slows a push, so most pushes carry none.
        """
        if now - self._carried_at < _CARRY_EVERY_S:
            return {}
        self._carried_at = now
        return self._syncer.plan()[0]

    def _publish(self, proposal: Proposal, started: float) -> bool:
        """Sign a proposal, check it as a reader would, and push it. Returns whether it is now in the ledger."""
        bus, syncer, branch = self._bus, self._syncer, proposal.branch
        tip, kind = bus.ledger_tips()[branch], split(branch)[1]
        if proposal.signer is None:
            bus.require_member()
        signer = proposal.signer or bus.keys.signer(bus.machine)
        parents = [parent for parent in (tip, proposal.joins) if parent]
        base = objects.tree_and_text(bus.registry.raw(bus.registry_head))[0] if branch == REGISTRY else EMPTY_TREE
        new = build_commit(bus.repository, branch, proposal, signer, parents, base)
        bus.repository.write([item for item in new if item.id != EMPTY_TREE or not bus.has_empty_tree])
        bus.has_empty_tree |= new[-2].id == EMPTY_TREE
        commit = new[-1].id
        reason = (
            bus.registry.examine(commit)[commit].reason
            if branch == REGISTRY
            else leases.why_invalid(bus, branch, commit)
        )
        if reason:
            raise Refused(*reason.split(": ", 1))
        if not syncer.remote:
            return ledgers.follow(bus, branch, commit)
        mail = self._mail_to_carry(started) if kind == LEASES else {}
        candidates.propose(bus, branch, commit)
        try:
            result, reason, _ = syncer.push({**mail, branch: commit})[branch]
        except Unreachable as error:
            if not error.in_doubt:
                candidates.drop(bus, branch, commit)
            raise
        if result == "rejected":
            syncer.health.set_rejected(branch, None)  # nothing is left to retry
            raise Refused("remote_rejected", f"The remote refuses the change to {branch}: {reason}")
        now = time.monotonic()
        if result == "taken" and kind == LEASES:
            # Time for the caller to hear of this change and ask for the next, which is longer on a slow machine.
            syncer.access.reserve(min(now - started, _LONGEST_RESERVATION_S))
        if result == "taken" and len(bus.state.machines_by_name) > 1:
            self._turns[kind].won(tip, commit, started, now)
        return result == "taken"
