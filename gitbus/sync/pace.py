"""What to push, and when. The caller supplies the time."""

import random
from collections.abc import Mapping, Set
from typing import NamedTuple

from gitbus.format import branches
from gitbus.log.batch import Branch
from gitbus_registry.state import State

# GitHub's "Repository limits" recommends at most 6 pushes a minute to one repository.
HOST_PUSHES_PER_MINUTE = {"github.com": 6, "ssh.github.com": 6}

# After a lost race, or a move of another machine's lane, a channel's mail goes by lane for this long.
_CONTENDED_S = 5.0
# Receipts wait, so that several share a push or ride with a reply.
_RECEIPTS_S = 0.25
_CROWDED_RECEIPTS_S = 3.0
_CROWD_LANES = 3
_OWN_LANE_MERGE_S = (1.0, 2.0)
# A lane's owner normally merges it. The others step in only if it has gone away.
_OTHERS_LANE_MERGE_S = (5.0, 10.0)
_LONGEST_RETRY_S = 300.0
# A rival holds a ref's lock for far less than this.
_STUCK_S = 3.0
_STUCK_LOSSES = 3

Updates = dict[str, str | None]


def push_interval_s(state: State, host: str) -> float:
    """The gap between one machine's pushes that keeps all of them within the host's budget."""
    budget = state.policy["pushes-per-minute"] or HOST_PUSHES_PER_MINUTE.get(host)
    return 60 * len(state.machines_by_name) / budget if budget else 0.0


def poll_interval_s(quiet_s: float, hears_rings: bool, someone_waits: bool) -> float:
    """A share of the time for which the bus has been quiet, within bounds."""
    fastest, slowest, share = (5.0, 20.0, 1 / 2) if hears_rings else (1.0, 15.0, 1 / 8)
    return fastest if someone_waits else min(max(quiet_s * share, fastest), slowest)


def _delay_s(channel: str, is_ours: bool, has_lanes: bool, crowded: bool, interval_s: float) -> float:
    """How long a push may wait when it is not the only way for new mail to leave."""
    if branches.is_receipts(channel):
        return (_CROWDED_RECEIPTS_S if crowded else _RECEIPTS_S) + 2 * interval_s
    if is_ours:
        return random.uniform(*_OWN_LANE_MERGE_S) + 2 * interval_s
    if has_lanes:
        return random.uniform(*_OTHERS_LANE_MERGE_S) + 4 * interval_s
    return 0  # the remote has lost it


class _Losses(NamedTuple):
    """Pushes of one branch that failed while the remote's tip stayed the same."""

    their_tip: str | None
    since: float
    times: int


class _Retry(NamedTuple):
    at: float
    pause_s: float


_NO_RETRY = _Retry(at=0, pause_s=1)


class Planner:
    def __init__(self, machine: str) -> None:
        self._machine = machine
        self._contended_until: dict[str, float] = {}
        self._due: dict[str, float] = {}
        self._retries: dict[str, _Retry] = {}
        self._tampered_lanes: set[str] = set()
        self._losses: dict[str, _Losses] = {}
        self._stuck: set[str] = set()

    def contended(self, channel: str, now: float) -> None:
        self._contended_until[channel] = now + _CONTENDED_S

    def taken(self, branch: str) -> None:
        self._due.pop(branch, None)
        self._retries.pop(branch, None)
        self._losses.pop(branch, None)
        self._stuck.discard(branch)
        self._tampered_lanes.discard(branch)

    def raced(self, branch: str, their_tip: str | None, now: float) -> bool:
        """Returns False once it is clear that nobody is winning: git words a stale lock like a lost race."""
        losses = self._losses.get(branch)
        if losses is None or losses.their_tip != their_tip:
            losses = _Losses(their_tip, now, 0)
            self._stuck.discard(branch)
        self._losses[branch] = losses = losses._replace(times=losses.times + 1)
        if losses.times >= _STUCK_LOSSES and now - losses.since >= _STUCK_S:
            self._stuck.add(branch)
            return False
        self._due.pop(branch, None)
        if branch.startswith(f"{branches.LANES}/"):
            self._tampered_lanes.add(branch)
        else:
            self.contended(branch, now)
        return True

    def rejected(self, branch: str, now: float) -> None:
        pause_s = min(2 * self._retries.get(branch, _NO_RETRY).pause_s, _LONGEST_RETRY_S)
        self._retries[branch] = _Retry(now + pause_s, pause_s)

    def plan(
        self,
        ours: Mapping[str, Branch],
        theirs: Mapping[str, str],
        unsynced: Set[str],
        retired: Set[str],
        now: float,
        interval_s: float,
        at_once: bool,
        behind: Set[str] = frozenset(),
    ) -> tuple[Updates, float]:
        """Return what to push now, and when to plan again. `at_once` sets all pacing aside.

        Channels that are `behind` lack some of what the remote holds, so their mail can only go by lane.
        """
        lanes: dict[str, list[str]] = {}
        for name in theirs:
            if name.startswith(f"{branches.LANES}/") and (channel := branches.channel_of(name)):
                lanes.setdefault(channel, []).append(name)
        wanted: list[tuple[float, str, str | None]] = []
        riding_along: Updates = {}
        # In a crowd, each ref that is pushed costs every machine time. Under a budget, only pushes count.
        crowded = not interval_s and sum(map(len, lanes.values())) >= _CROWD_LANES
        eventful = {*lanes, *behind, *self._due, *self._retries, *self._losses}
        for channel, (heads, ref) in ours.items():
            if ref == theirs.get(channel) and channel not in eventful:  # as nearly all are, on a large bus
                continue
            lane = branches.lane(self._machine, channel)
            contended_until = self._contended_until.get(channel, 0)
            if channel in behind:
                if channel in unsynced:
                    wanted.append((now, lane, self._for_lane(lane, heads, ref, theirs)))
                continue
            if ref is None or ref == theirs.get(channel):
                self.taken(channel)
                spent = (name for name in lanes.get(channel, ()) if name == lane or name.split("/")[1] in retired)
                wanted += [(contended_until, name, None) for name in spent]
                continue
            contended, receipts = now < contended_until or channel in self._stuck, branches.is_receipts(channel)
            if channel in unsynced and not contended and not receipts:
                self._due[channel] = now
            elif channel not in self._due:
                is_ours = lane in theirs or channel in unsynced
                self._due[channel] = now + _delay_s(channel, is_ours, channel in lanes, crowded, interval_s)
            wanted.append((self._due[channel], channel, ref))
            if receipts and not crowded and channel not in self._retries:
                riding_along[channel] = ref
            if channel in unsynced and contended:
                wanted.append((now, lane, self._for_lane(lane, heads, ref, theirs)))

        timed = [(max(due, self._retries.get(name, _NO_RETRY).at), name, commit) for due, name, commit in wanted]
        updates = {name: commit for due, name, commit in timed if at_once or due <= now}
        again = min((due for due, name, _ in timed if name not in updates), default=float("inf"))
        return ({**riding_along, **updates} if updates else {}), again

    def _for_lane(self, lane: str, heads: tuple[str, ...], ref: str | None, theirs: Mapping[str, str]) -> str | None:
        """The merge holds everything, so it will do where our own head would not."""
        return heads[0] if lane not in self._tampered_lanes and theirs.get(lane) != heads[0] else ref
