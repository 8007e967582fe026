"""Fetches from and pushes to the remote, and keeps track of what it holds. Callers hold `access`.

To *take in* a fetch is to verify its commits and merge them into the local branches.

Unless it is in the `backlog`, a local channel contains everything that was fetched for it. So whenever the remote's
tip differs from ours, an ordinary push is enough, whether the remote is behind or has lost history.
"""

import itertools
import time
from collections.abc import Callable, Mapping

from gitbus.api.errors import Refused
from gitbus.format import branches
from gitbus.log import index, intake, leases, ledgers
from gitbus.log.bus import Bus
from gitbus.log.index.branches import NO_BRANCH, Branch
from gitbus.log.intake import VerifyBacklog
from gitbus.mode import Mode
from gitbus_registry.names import name_of

from . import budget, candidates, other_bus, signing
from .access import Access
from .backoff import Backoff
from .copies import Copies
from .health import Health
from .pace import Planner, Snapshot, Updates
from .refusals import Refusals
from .scope import Scope
from .transport.failures import OtherBus, Unreachable
from .transport.remote import TRACKING, Answer, Remote
from .transport.rings import Rings

# A fetch of up to this many commits is taken in whole. A longer one goes on in short slices.
_FIRST_SLICE_COMMITS = 2000
_SLICE_COMMITS = 250
# If this many pushes in a row find another registry than fetches do, the two reach different repositories.
_MOST_UNSENT = 5


class Syncer:
    def __init__(self, bus: Bus, mode: Mode) -> None:
        self.bus = bus
        self.mode = mode
        self.access = Access()
        self.health = Health(bus.home.file("sync.json"))
        self.backoff = Backoff(self.health)
        self.pushes, self.fetches = budget.Bucket(), budget.Bucket()
        self.on_retry: Callable[[], None] = lambda: None  # the sync loop's, while it runs
        # Called with the remote's last known tips before mail is taken in or pushed. See `gitbus.volumes.retention`.
        self.remove_dropped: Callable[[dict[str, str]], None] = lambda _: None
        self.planner = Planner(name_of(bus.machine_id))
        self.scope = Scope(bus)
        self.refusals = Refusals(bus, self.health)
        self.remote: Remote | None = None
        self.use(Remote.configured(bus.repository))
        self.copies = Copies(bus, self.health)
        if other_bus.is_in(bus, bus.repository.refs(TRACKING)):  # the last committer did not get to undo its fetch
            other_bus.undo_fetch(bus, {})
            self.health.failed(OtherBus.REASON)
        self.theirs = self._kept(bus.repository.refs(TRACKING))  # the remote's tips, by branch
        self.forks: dict[str, str] = {}  # ledger to the remote's tip, where that does not follow from ours
        self.fetched_at = self.pushed_at = float("-inf")
        self.active_at = time.monotonic()
        self.must_fetch = self.remote_is_other_bus
        self._unsent_at: list[str | None] = []  # the registry's tip that each push expected, since one last went out
        self.rings: Rings | None = None  # while the sync loop listens
        self.backlog = VerifyBacklog(bus)
        self._followed_up = False  # whether all that follows from `theirs` is done, receipts included
        candidates.guard_keys(bus)

    @property
    def shown_remote(self) -> str:
        return self.remote.shown if self.remote else "the remote"

    @property
    def remote_is_other_bus(self) -> bool:
        """Whether the last try to sync found another bus on the remote."""
        return self.health.error == OtherBus.REASON

    @property
    def hearing(self) -> list[str]:
        """The names of the rings that work now."""
        return self.rings.hearing if self.rings else []

    def use(self, remote: Remote | None) -> None:
        """Sync with this remote from now on, and close the connection to the last."""
        self.close()
        if remote:
            remote.home, remote.volumes = self.bus.home, self.bus.volumes
        self.remote = remote

    def close(self) -> None:
        if self.remote:
            self.remote.close()

    def retry_now(self) -> None:
        """End any pause after a failure, because a user asks, or has brought other credentials. Any thread may call."""
        if self.health.error or self.health.denials:
            self.backoff.lift()
            self.on_retry()

    def try_fetch(self, timeout_s: float | None, insist: bool = False) -> Unreachable | None:
        """Fetch if the remote answers soon. Returns the failure if it did not. To `insist` ends a pause first."""
        try:
            with self.access.exclusive(timeout_s):
                if insist:
                    self.retry_now()
                if self.remote:
                    self.fetch(timeout_s)
        except Unreachable as error:
            return error
        return None

    def fetch_everything(self) -> None:
        """Make sure that this is more than a narrow copy, for a request that would otherwise be answered wrongly."""
        if self.bus.is_narrow:
            self.scope.wants_everything = True
            try:
                with self.access.exclusive():
                    self.fetch()
                    self.catch_up()
            except Unreachable as error:
                raise error.as_error(self.shown_remote, "So far this machine has only its own mail.") from None

    def fetch(self, silence_s: float | None = None, routine: bool = False) -> None:
        """Fetch and take in. A `routine` fetch is one of the loop's, and may skip branches that seem unchanged."""
        assert self.remote
        self.backoff.check("fetch")
        routine = routine and not (self.must_fetch or self.health.error)
        started, began, self.must_fetch = time.monotonic(), self.bus.time.now(), True
        self.health.fetch_tried = began
        self.fetches.spend(self.fetch_share, started)
        volumes = self.remote.volumes = self.bus.volumes
        try:
            if globs := self.scope.globs():
                theirs = self.remote.fetch_only(globs, silence_s)
            elif routine and not self.bus.is_narrow:
                theirs = self.remote.fetch_changes(self.theirs)
            else:
                theirs = self.remote.fetch(self.theirs, silence_s)
            if other_bus.is_in(self.bus, theirs):
                other_bus.undo_fetch(self.bus, self.theirs)
                raise OtherBus
        except Unreachable as error:
            self.health.failed(str(error))
            self.backoff.failed("fetch", error)
            raise
        self.backoff.worked("fetch")
        if not globs:
            self.scope.fetched_everything()
        self.take_in(theirs)
        if globs != self.scope.globs() or self.bus.volumes.stop > volumes.stop:  # what arrived calls for more branches
            return self.fetch(silence_s)
        self.fetched_at, self.health.fetch_began, self.must_fetch = started, began, False
        self.health.set_doubt(False)
        unsynced = index.commits.unsynced_branches(self.bus.index)
        # While there is mail that could be pushed, a fetch that works does not show that sync does.
        if unsynced <= self.health.rejected.keys() | self.refusals.waiting_branches():
            self.health.succeeded()
        elif self.remote_is_other_bus:
            self.health.failed(None)

    def take_in(self, theirs: dict[str, str], whole: bool = False) -> None:
        """Make the local branches hold what the tracking refs do."""
        bus = self.bus
        before = bus.state_before_intake = bus.settled_state
        known, self.theirs = self.theirs, theirs
        try:
            self._take_in_ledger(branches.REGISTRY)
        finally:  # only now is it known which branches are gone because their volume was dropped
            self.theirs = self._kept(theirs)
            self._note_changes(self._kept(known))
        self.remove_dropped(known or self.theirs)  # before any mail that replaces a dropped volume's
        # Closing one ledger opens the next.
        for volume in itertools.takewhile(lambda volume: volume in bus.volumes, itertools.count(bus.volumes.start)):
            self._take_in_ledger(branches.in_volume(volume, branches.LEASES))
        if bus.is_member:
            self._take_in_channels(whole)
            self.scope.reconsider(before)
        if not ((self.backlog.channels or self.scope.needs_more) and bus.is_member):
            bus.state_before_intake = None
            if before is not bus.state:
                bus.events.publish()

    def forget_dropped_branches(self) -> None:
        """Forget all that is known of the branches of dropped volumes, once those have been removed here."""
        self.theirs, self.forks = self._kept(self.theirs), self._kept(self.forks)
        self.backlog, self._followed_up = VerifyBacklog(self.bus), False
        self.health.forget_branches(lambda name: branches.is_dropped(name, self.bus.state.dropped))

    def _kept(self, by_branch: dict[str, str]) -> dict[str, str]:
        if not (dropped := self.bus.state.dropped):
            return by_branch
        return {name: value for name, value in by_branch.items() if not branches.is_dropped(name, dropped)}

    def _take_in_channels(self, whole: bool) -> None:
        """Verify fetched mail, all of it or one slice, and write the receipts that it calls for."""
        bus, theirs = self.bus, self.theirs
        if not (self._followed_up and self.backlog.is_settled(theirs)):
            self._followed_up = False
            # An agent that has moved here gets its key next, and a retry must then find what it sent before.
            whole = whole or not self.mode.is_daemon or any(agent.key is None for agent in bus.local_agents())
            most = _SLICE_COMMITS if self.backlog.channels else _FIRST_SLICE_COMMITS
            with self.copies.watching():
                self.backlog.take_in(theirs, None if whole else most)
            intake.settle_pending(bus)
            leases.settle_pending(bus)
            signing.acknowledge_delivery(bus)
            if not self.backlog.channels:
                self.copies.respond()
            self._followed_up = True
        for name in self.health.rejected:
            branch = branches.channel_of(name) or name
            ours = bus.ledger_tips().get(branch) or self.refusals.sendable()[0].get(branch, NO_BRANCH).ref
            if ours in (None, self.theirs.get(branch)):  # nothing is left to push
                self.health.set_rejected(name, None)

    def forget_remote(self) -> None:
        """Forget what the remote holds, before moving to another."""
        self.catch_up()
        for name in self.theirs:
            self.bus.repository.delete_ref(TRACKING + name)
        self.theirs, self.backlog, self.forks, self.health.rejected = {}, VerifyBacklog(self.bus), {}, {}
        self.planner = Planner(name_of(self.bus.machine_id))
        self.health.set_denials({})
        self.refusals.forget()
        with self.bus.batch():
            index.commits.mark_all_unsynced(self.bus.index)

    def catch_up(self, whole: bool = True) -> None:
        """Take in what the tracking refs already hold, as after a rebuild or a crash during a fetch."""
        if not (self._followed_up and self.backlog.is_settled(self.theirs)):
            self.take_in(self.theirs, whole)

    def reindex(self) -> None:
        """Rebuild the index. Local mail carries on meanwhile; sync, ledger changes and withdrawals wait."""
        with self.access.exclusive():
            self.bus.rebuild_aside(branches.channel_tips(self.theirs))
            self.catch_up()

    def plan(self, at_once: bool = False) -> tuple[Updates, float]:
        """Return what to push now, and when to plan again. An unsettled change to a ledger goes alone."""
        assert self.remote
        bus, state = self.bus, self.bus.state
        if not bus.is_member:
            return {}, float("inf")
        self.remove_dropped(self.theirs)
        # No merge may leave while the key that signed it might be ending.
        if waiting := candidates.unsettled(bus):
            return dict(waiting), float("inf")
        self.refusals.tend()
        with bus.lock:
            signing.sign_merges_again(bus)
            ours, unsynced = self.refusals.sendable()
        for name, tip in bus.ledger_tips().items():
            if tip and name not in self.forks:
                ours[name] = Branch((tip,), tip)
        limited = {name_of(machine) for machine in state.limited_machines}
        behind, unfetched = self.backlog.channels, self.scope.unfetched()
        snapshot = Snapshot(ours, self.theirs, unsynced, state.former_machines, behind, unfetched, limited)
        updates, again = self.planner.plan(snapshot, time.monotonic(), self.push_interval_s, at_once)
        return updates, min(again, time.monotonic() + self.refusals.retry_in_s())

    @property
    def push_share(self) -> budget.Share:
        return budget.push_share(self.bus.state, self.remote.host) if self.remote else budget.UNLIMITED

    @property
    def fetch_share(self) -> budget.Share:
        is_hub = bool(self.remote and self.remote.directory) or "ssh" in self.hearing
        return budget.fetch_share(self.bus.state, is_hub)

    @property
    def push_interval_s(self) -> float:
        """The gap between pushes once a burst is spent, or 0 without a budget."""
        return self.push_share.gap_s

    def push(self, updates: Updates) -> dict[str, Answer]:
        """Push, and return the remote's answer for each branch. Raises Unreachable."""
        assert self.remote
        self.backoff.check("push")
        was_in_doubt = self.health.push_in_doubt
        self.pushed_at = time.monotonic()
        if not any(map(branches.is_ledger, updates)):  # a ledger change is outside the budget
            self.pushes.spend(self.push_share, self.pushed_at)
        self.health.pushing()
        try:
            answers = self.remote.push(updates, self.theirs)
            was_sent = self._note_if_sent(answers)
        except Unreachable as error:
            self.health.failed(str(error))
            self.backoff.failed("push", error)
            self.must_fetch, self.health.push_in_doubt = True, was_in_doubt
            self.health.set_doubt(was_in_doubt or error.in_doubt)
            raise
        self.health.push_in_doubt = was_in_doubt
        self.backoff.worked("push")
        answers = {name: self._note_answer(name, updates[name], answer) for name, answer in answers.items()}
        taken = {name: updates[name] for name, answer in answers.items() if answer.result == "taken"}
        theirs = {name: tip for name, tip in {**self.theirs, **taken}.items() if tip}
        if theirs != self.theirs:
            self._announce()
        self.take_in(theirs)
        if was_sent:
            self.health.succeeded()
        return answers

    def ring_url(self) -> str | None:
        return self.bus.config.ring(self.bus.state.policy.ring)

    def _note_if_sent(self, answers: Mapping[str, Answer]) -> bool:
        """Return whether any of a push went out. Raises Unreachable if fetching does not explain why none does."""
        if any(answer.result != "unsent" for answer in answers.values()):
            self._unsent_at = []
            return True
        self._unsent_at = [*self._unsent_at, self.theirs.get(branches.REGISTRY)][-_MOST_UNSENT:]
        if self._unsent_at.count(self._unsent_at[-1]) == _MOST_UNSENT:
            raise Unreachable("pushes go to another repository than fetches come from; see git's pushInsteadOf")
        return False

    def _note_answer(self, branch: str, commit: str | None, answer: Answer) -> Answer:
        """Record the remote's answer for a branch, and return it. The cases are:

        1. Rejected, and a message may be to blame. `Refusals` looks for it, and the branch is not held up.
        2. Raced, but the remote's tip never moves, as with a stale lock. This counts as case 5.
        3. Taken.
        4. Raced, or unsent because the registry has moved. Fetch before the next try.
        5. Rejected. Try again after a pause.
        """
        now = time.monotonic()
        if answer.result == "taken" and commit:
            self.refusals.taken(branches.channel_of(branch) or branch, commit)
        elif answer.result == "rejected" and commit and self.refusals.rejected(branch, commit, answer.reason):  # 1
            self.planner.taken(branch)  # the next push is a different one, so it need not wait
            self.health.set_rejected(branch, None)
            return answer
        if answer.result == "raced" and not self.planner.raced(branch, self.theirs.get(branch), now):  # 2
            answer = answer._replace(result="rejected")
        if answer.result == "taken":  # 3
            self.planner.taken(branch)
            # If the remote had lost commits, this push has put them back, so no fetch will notice.
            self._report_if_lost(branch, self.theirs.get(branch), answer.previous)
        elif answer.result in ("raced", "unsent"):  # 4
            self.must_fetch = True
        else:  # 5
            self.planner.rejected(branch, now)
        if answer.result != "taken" and commit:
            candidates.drop(self.bus, branch, commit)
        # Some hosts allow no deletions. A spent lane there does no harm.
        self.health.set_rejected(branch, answer.reason if answer.result == "rejected" and commit else None)
        return answer

    def _note_changes(self, known: Mapping[str, str]) -> None:
        """Compare the remote's tips with those known before, for lost history and for other machines' races."""
        now, theirs = time.monotonic(), self.theirs
        for name in {name for name, _ in known.items() ^ theirs.items()}:
            self.active_at = now
            self._report_if_lost(name, known.get(name), theirs.get(name))
            others_lane = branches.lane_owner(name) not in (None, name_of(self.bus.machine_id))
            if others_lane and name in theirs and (channel := branches.channel_of(name)):
                self.planner.contended(channel, now)

    def _report_if_lost(self, branch: str, known: str | None, found: str | None) -> None:
        """Record an incident if the remote's branch, now at `found`, no longer holds the tip that it had."""
        if not known or known == found or not (branches.is_ledger(branch) or branches.is_channel(branch)):
            return
        if not (found and self.bus.repository.contains(found, known)):
            self.health.lost_history(branch, known)

    def _take_in_ledger(self, name: str) -> None:
        """Move a ledger to the remote's tip, or note a fork if that does not follow from ours."""
        tip = self.theirs.get(name)
        if tip is None or tip != self.forks.get(name):
            self.forks.pop(name, None)
            try:
                if tip and not ledgers.follow(self.bus, name, tip, self.health.fetch_began):
                    self.forks[name] = tip
            except Refused as newer_format:
                self.health.failed(newer_format.message)
                raise
        candidates.settle(self.bus, name)

    def _announce(self) -> None:
        """Ring the other machines, where the remote cannot."""
        if self.rings:
            self.rings.announce()
        elif url := self.ring_url():
            from .transport.nats import announce_once  # asyncio is slow to import

            announce_once(url, self.bus.id)
