"""Changes a ledger. The remote decides: a change counts once it is there, and a lost race is decided again."""

import random
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gitbus.errors import NeedsAttention, NotStored, Refused
from gitbus.format import objects, records
from gitbus.format.branches import REGISTRY
from gitbus.format.objects import Object, Signer
from gitbus.log import ledgers
from gitbus.log.indexer import short_key
from gitbus_registry.entries import Accepted
from gitbus_registry.state import State

from . import candidates, git
from .forks import Forks
from .remote import Unreachable
from .syncer import Syncer

_RACE_LIMIT_S = 90.0
_WINS_BEFORE_PAUSE = 4
_LONGEST_PAUSE_S = 3.0


class Proposal(NamedTuple):
    subject: str
    files: Mapping[str, bytes]
    signer: Signer | None = None  # this machine, unless given
    joins: str | None = None  # the other side of a fork


def build_commit(
    branch: str, proposal: Proposal, signer: Signer, parents: list[str], known: Mapping[str, bytes]
) -> list[Object]:
    """The new objects of a ledger commit, the commit last. `known` are the files of its parent."""
    blobs = {path: objects.make("blob", data) for path, data in proposal.files.items()}
    trees = objects.make_trees({path: blob.id for path, blob in blobs.items()})
    text = records.ledger_text(branch, proposal.subject)
    commit = objects.make_commit(signer, int(time.time()), trees[-1].id, parents, text)
    return [*(blob for path, blob in blobs.items() if known.get(path) != blob.data), *trees, commit]


class LedgerWriter:
    def __init__(self, syncer: Syncer) -> None:
        self._syncer = syncer
        self._bus = syncer.bus
        self.forks = Forks(syncer)
        self._last_win = ""
        self._wins = 0
        self._paused_until = self._won_at = 0.0

    def change_registry(self, subject: str, edit: Callable[[State], State], signer: Signer | None = None) -> None:
        def decide() -> Proposal | None:
            after = edit(self._bus.state)
            return None if after.files == self._bus.state.files else Proposal(subject, after.files, signer)

        self.change(REGISTRY, decide)

    def change(self, branch: str, decide: Callable[[], Proposal | None], repairing: bool = False) -> None:
        """`decide` runs against the latest state, perhaps several times. None means nothing to change."""
        time.sleep(max(0, self._paused_until - time.monotonic()))
        deadline = time.monotonic() + _RACE_LIMIT_S
        try:
            with self._syncer.exclusive(3 * git.network_silence_s()):
                try:
                    while not self._attempt(branch, decide, repairing):
                        if time.monotonic() > deadline:
                            raise Refused("contended", f"Other machines keep changing {branch} first. Try again.")
                        time.sleep(random.uniform(0, 0.03))
                finally:
                    candidates.guard_keys(self._bus)
        except Unreachable as error:
            if error.in_doubt:
                message = self._syncer.unreachable(error, "The change may have been made: repeat the command.")
                raise NotStored("outcome_unknown", message) from None
            message = self._syncer.unreachable(error, "Nothing changed, and mail still works.")
            raise Refused("remote_unreachable", message) from None

    def settle(self) -> None:
        """Finish a change whose outcome is unknown. Until then, the keys that it ends cannot sign."""
        for branch in candidates.unsettled(self._bus) if self._syncer.remote else ():
            self.change(branch, lambda: None)

    def last_commits(self, public: str) -> Accepted:
        """For use in `decide`, to end a key: stop it signing, get its mail to the remote, and list it."""
        bus, syncer = self._bus, self._syncer
        with bus.lock:
            bus.ending_keys = {*bus.ending_keys, public}
        unsynced = "SELECT branch FROM commits INDEXED BY unsynced WHERE synced = 0 AND signer = ? LIMIT 1"
        # Provisional merges are signed by the machine, and are not in the index.
        signs_merges = any(key.public == public for key in bus.machine.keys)
        if syncer.remote and (signs_merges or bus.query(unsynced, (short_key(public),))):
            try:
                syncer.exchange()
            except NeedsAttention as problem:
                if bus.query(unsynced, (short_key(public),)):
                    raise Refused("unsynced_mail", f"That key's mail must sync first. {problem.message}") from None
        return ledgers.last_commits(bus, public)

    def _attempt(self, branch: str, decide: Callable[[], Proposal | None], repairing: bool) -> bool:
        bus, syncer, started = self._bus, self._syncer, time.monotonic()
        if syncer.remote:
            syncer.fetch()
            if waiting := candidates.unsettled(bus):
                syncer.push(dict(waiting))
                return False
        if branch in syncer.forks and not repairing:
            raise Refused("ledger_forked", f"{branch} has forked on the remote. An admin must run: gitbus repair")
        tip = bus.ledgers[branch].tip
        proposal = decide()
        ledger = bus.ledgers[branch]
        if ledger.tip != tip:  # ending a key synced again
            return False
        if proposal is None:
            return True
        if proposal.signer is None:
            bus.require_member()
        signer = proposal.signer or bus.keys.signer(bus.machine)
        parents = [parent for parent in (tip, proposal.joins) if parent]
        known = ledger.state_at(ledger.head).files if ledger.head else {}
        new = build_commit(branch, proposal, signer, parents, known)
        bus.repository.write(new)
        commit = new[-1].id
        found = ledger.examine(commit)
        if reason := found[commit].reason:
            raise Refused(*reason.split(": ", 1))
        if not syncer.remote:
            ledgers.adopt(bus, ledger, commit, found)
            return True
        candidates.propose(bus, branch, commit)
        try:
            result, reason = syncer.push({branch: commit})[branch]
        except Unreachable as error:
            if not error.in_doubt:
                candidates.drop(bus, branch, commit)
            raise
        if result == "rejected":
            syncer.health.set_rejected(branch, None)  # nothing is left to retry
            raise Refused("remote_rejected", f"The remote refuses the change to {branch}: {reason}")
        if result == "taken":
            self._note_win(tip, commit, started)
        return result == "taken"

    def _note_win(self, parent: str | None, commit: str, started: float) -> None:
        """A machine near the remote would win every race, and never know. So a run of wins earns a pause."""
        now = time.monotonic()
        in_a_run = parent == self._last_win and started - max(self._won_at, self._paused_until) < now - started
        self._wins = self._wins + 1 if in_a_run else 1
        self._last_win, self._won_at = commit, now
        if self._wins % _WINS_BEFORE_PAUSE == 0:
            self._paused_until = now + min(self._wins * (now - started), _LONGEST_PAUSE_S)
