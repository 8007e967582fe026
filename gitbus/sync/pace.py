"""Decides what to push and when, and how often to poll. It reads no clock: the caller supplies the time."""

import random
from collections.abc import Mapping, Set
from typing import NamedTuple

from gitbus.format import branches
from gitbus.log.index.branches import Branch

# An answer is likely for this long after any change on the remote.
_LIVELY_S = 10.0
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
# A branch is stuck once this many pushes have lost over this long while its tip never moved. No race lasts so long.
_STUCK_S = 3.0
_STUCK_LOSSES = 3

Updates = dict[str, str | None]


def poll_interval_s(quiet_s: float, hears_rings: bool, someone_waits: bool) -> float:
    """Return the time between polls, which grows while the bus is quiet.

    It grows more slowly while someone waits for mail, but it does grow, since an idle agent waits all day.
    """
    if hears_rings:
        shortest, longest, growth = (5.0, 20.0, 1 / 30 if someone_waits else 1 / 2)
    elif quiet_s < _LIVELY_S:
        return 1.0
    else:
        shortest, longest, growth = (3.0, 10.0, 1 / 30) if someone_waits else (3.0, 20.0, 1 / 8)
    return min(max(quiet_s * growth, shortest), longest)


def _delay_s(channel: str, is_ours: bool, has_lanes: bool, crowded: bool, interval_s: float) -> float:
    """Return how long to put off pushing a channel in cases 5 and 6 of `Planner.plan`, where no mail waits for it."""
    if branches.is_receipts(channel):
        return (_CROWDED_RECEIPTS_S if crowded else _RECEIPTS_S) + 2 * interval_s
    if is_ours:
        return random.uniform(*_OWN_LANE_MERGE_S) + 2 * interval_s
    if has_lanes:
        return random.uniform(*_OTHERS_LANE_MERGE_S) + 4 * interval_s
    return 0  # the remote has lost it


class Snapshot(NamedTuple):
    """The branches here and on the remote, at the moment of planning."""

    ours: Mapping[str, Branch]
    theirs: Mapping[str, str]  # the remote's tips, lanes included
    unsynced: Set[str] = frozenset()  # channels with commits that are on no branch of the remote
    retired: Set[str] = frozenset()  # machines that will never delete their own lanes
    behind: Set[str] = frozenset()  # channels whose fetched commits are still being verified
    unfetched: Set[str] = frozenset()  # channels that this machine does not fetch
    limited: Set[str] = frozenset()  # machines whose lanes stay until they are retired


class _Losses(NamedTuple):
    """Pushes of one branch that failed while the remote's tip stayed the same."""

    their_tip: str | None
    since: float
    times: int


class Planner:
    def __init__(self, machine: str) -> None:
        self._machine = machine
        self._contended_until: dict[str, float] = {}
        self._due: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}
        self._pause_s: dict[str, float] = {}  # before that retry
        self._tampered_lanes: set[str] = set()
        self._losses: dict[str, _Losses] = {}
        self._stuck: set[str] = set()

    def contended(self, channel: str, now: float) -> None:
        self._contended_until[channel] = now + _CONTENDED_S

    def taken(self, branch: str) -> None:
        for by_branch in (self._due, self._retry_at, self._pause_s, self._losses):
            by_branch.pop(branch, None)
        self._stuck.discard(branch)
        self._tampered_lanes.discard(branch)

    def raced(self, branch: str, their_tip: str | None, now: float) -> bool:
        """Record a lost race. Returns False if the branch seems stuck instead.

        Git reports a stale lock on the remote in the same words as a race, but then the remote's tip never moves.
        """
        losses = self._losses.get(branch)
        if losses is None or losses.their_tip != their_tip:
            losses = _Losses(their_tip, now, 0)
            self._stuck.discard(branch)
        self._losses[branch] = losses = losses._replace(times=losses.times + 1)
        if losses.times >= _STUCK_LOSSES and now - losses.since >= _STUCK_S:
            self._stuck.add(branch)
            return False
        self._due.pop(branch, None)
        if branches.lane_owner(branch):
            self._tampered_lanes.add(branch)
        else:
            self.contended(branch, now)
        return True

    def rejected(self, branch: str, now: float) -> None:
        self._pause_s[branch] = min(2 * self._pause_s.get(branch, 1), _LONGEST_RETRY_S)
        self._retry_at[branch] = now + self._pause_s[branch]

    def plan(self, snapshot: Snapshot, now: float, interval_s: float, at_once: bool = False) -> tuple[Updates, float]:
        """Return what to push now, and when to plan again. `at_once` sets all pacing aside.

        A lane is a machine's own copy of a channel on the remote, where no other machine races it.
        Each channel is in one of these cases:

        1. Idle: the remote has our tip and nothing is left over. Push nothing.
        2. Behind: our branch lacks commits that the remote has, or may have. Push new mail to our lane only.
        3. Level: the remote has our tip. Delete our lane, and those of retired machines.
        4. New mail, and no recent race. Push the channel now.
        5. New mail, after a recent race. Push our lane now, and the channel after a delay.
        6. Nothing urgent: receipts, a merge of lanes, or history that the remote lost. Push after a delay.
           Receipts also go early with any other push, and by lane as in case 5.
        """
        ours, theirs, unsynced, retired, behind, unfetched, limited = snapshot
        lanes: dict[str, list[str]] = {}
        for name in theirs:
            if branches.lane_owner(name) and (channel := branches.channel_of(name)):
                lanes.setdefault(channel, []).append(name)
        wanted: list[tuple[float, str, str | None]] = []
        riding_along: Updates = {}
        # In a crowd, each ref that is pushed costs every machine time. Under a budget, only pushes count.
        racing = sum(branches.lane_owner(name) not in limited for names in lanes.values() for name in names)
        crowded = not interval_s and racing >= _CROWD_LANES
        unsettled = {*lanes, *behind, *self._due, *self._retry_at, *self._losses}
        for channel, (heads, ref) in ours.items():
            if ref == theirs.get(channel) and channel not in unsettled:  # 1. Idle, as nearly all are
                continue
            lane = branches.lane(self._machine, channel)
            contended_until = self._contended_until.get(channel, 0)
            if channel in behind or channel in unfetched:  # 2. Behind
                if channel in unsynced or (ref and channel in unfetched and lane not in theirs):
                    wanted.append((now, lane, self._for_lane(lane, heads, ref, theirs)))
                continue
            if ref is None or ref == theirs.get(channel):  # 3. Level
                self.taken(channel)
                spent = (
                    name for name in lanes.get(channel, ()) if name == lane or branches.lane_owner(name) in retired
                )
                wanted += [(contended_until, name, None) for name in spent]
                continue
            contended, receipts = now < contended_until or channel in self._stuck, branches.is_receipts(channel)
            if channel in unsynced and not contended and not receipts:  # 4. New mail, no race
                self._due[channel] = now
            elif channel not in self._due:  # 5 and 6: the channel itself waits
                is_ours = lane in theirs or channel in unsynced
                self._due[channel] = now + _delay_s(channel, is_ours, channel in lanes, crowded, interval_s)
            wanted.append((self._due[channel], channel, ref))
            if receipts and not crowded and channel not in self._retry_at:
                riding_along[channel] = ref
            if channel in unsynced and contended:  # 5. New mail, after a race
                wanted.append((now, lane, self._for_lane(lane, heads, ref, theirs)))

        timed = [(max(due, self._retry_at.get(name, 0)), name, commit) for due, name, commit in wanted]
        updates = {name: commit for due, name, commit in timed if at_once or due <= now}
        again = min((due for due, name, _ in timed if name not in updates), default=float("inf"))
        return ({**riding_along, **updates} if updates else {}), again

    def _for_lane(self, lane: str, heads: tuple[str, ...], ref: str | None, theirs: Mapping[str, str]) -> str | None:
        """Return the commit to push to our lane: our own head, or the merge of all heads.

        The merge is needed if the lane has our head already, or if someone else has moved the lane.
        """
        return heads[0] if lane not in self._tampered_lanes and theirs.get(lane) != heads[0] else ref
