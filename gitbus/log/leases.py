"""Follows each volume's `leases` into the index. Only new commits are read, unless an old verdict may have changed."""

import logging
import time
from collections.abc import Mapping, Sequence

from gitbus.format import Invalid, leases
from gitbus.format.branches import split
from gitbus.format.leases import Change
from gitbus.store.repository import HEADS
from gitbus.trust import leases as rules
from gitbus.trust.leases import Judged

from . import index
from .events import LEASES_CHANGED
from .index.leases import PathLease
from .replica import Replica

logger = logging.getLogger(__name__)
# Clocks that seem to differ by less than this are taken to agree.
_SKEW_S = 5.0


def advance(bus: Replica, branch: str, tip: str, absent_at: float = 0) -> bool:
    """Move a ledger to `tip`, or return False if that is a fork of ours. The remote lacked it at `absent_at`."""
    start, generation, parents = bus.leases_tips.get(branch), bus.generation, bus.repository.parents
    new = list(rules.in_order(tip, parents, lambda commit: index.leases.has_commit(bus.index, commit, branch)))
    if start and new and not any(start in parents(commit) for commit in new):
        return False
    # Path leases apply in the order of their volumes, and a later ledger may have arrived first.
    is_overtaken = branch not in bus.closed_ledgers and any(split(name) > split(branch) for name in bus.leases_tips)
    if any(len(parents(commit)) > 1 for commit in new) or (new and is_overtaken) or _pending_has_settled(bus):
        _replay(bus, {**bus.leases_tips, branch: tip if new else start or tip})
    elif new:
        judge = bus.judge()
        judged = [rules.judge_alone(bus.repository, judge, branch, commit) for commit in new]
        with bus.lock:
            if (start, generation) != (bus.leases_tips.get(branch), bus.generation):
                return advance(bus, branch, tip, absent_at)
            _store(bus, {branch: judged}, absent_at)
    return True


def settle_pending(bus: Replica) -> None:
    """Read the ledgers again if a pending commit can now be judged, since it counts from its own place there."""
    if bus.leases_tips and _pending_has_settled(bus):
        _replay(bus, bus.leases_tips)


def why_invalid(bus: Replica, branch: str, commit: str) -> str | None:
    """Return why readers would not accept this as a ledger's next commit, or None if they would."""
    judged = rules.judge_alone(bus.repository, bus.judge(), branch, commit)
    try:
        if judged.change:
            rules.check_not_closed(judged.change, branch in bus.closed_ledgers)
        if judged.change and judged.change.task:
            rules.apply(index.leases.standing(bus.index, judged.change), judged)
    except Invalid as invalid:
        return str(invalid)
    return judged.reason


def local_deadline(change: Change, absent_at: float, now: float, lead: float = 0) -> float:
    """Return when a claim or lease ends by this machine's clock, which its wall clock is `lead` ahead of.

    It must have begun between `absent_at`, when the remote did not have it yet, and `now`. Its writer's time is read
    both with and without the steps that our wall clock has made, since either may be right, and the later reading that
    fits is taken. If neither fits, then the clocks differ, and it is counted from now.
    """
    said = (change.expires - change.ttl) / 1000
    if said > now + _SKEW_S:  # its writer's clock is ahead, and need not be so by as much as ours
        return now + change.ttl / 1000
    fitting = (began for began in (said, said - lead) if absent_at - _SKEW_S <= began <= now + _SKEW_S)
    return max(fitting, default=now) + change.ttl / 1000


def _deadline(bus: Replica, commit: str, change: Change, absent_at: float, now: float) -> float:
    """A start that the commit does not give is noted outside the index, so that a rebuild finds it again."""
    ttl_s = change.ttl / 1000
    if not ttl_s or ((holder := bus.state.agents.get(change.agent)) and holder.retired):
        return 0
    if (began := bus.time.noted(commit)) is not None:
        return began + ttl_s
    deadline = local_deadline(change, absent_at, now, bus.time.wall(0))
    if deadline > now and abs(deadline - change.expires / 1000) > _SKEW_S:
        bus.time.note(commit, deadline - ttl_s, keep_s=ttl_s)
    return deadline


def _pending_has_settled(bus: Replica) -> bool:
    pending, judge = index.leases.pending(bus.index), bus.judge()
    return any(rules.judge_alone(bus.repository, judge, branch, id).reason != reason for branch, id, reason in pending)


def _replay(bus: Replica, tips: Mapping[str, str]) -> None:
    judge, parents = bus.judge(), bus.repository.parents
    judged = {
        branch: [
            rules.judge_alone(bus.repository, judge, branch, c) for c in rules.in_order(tip, parents, lambda _: False)
        ]
        for branch, tip in sorted(tips.items(), key=lambda pair: split(pair[0]))
    }
    _store(bus, judged, 0, {commit for tip in tips.values() for commit in rules.main_line(tip, parents)})


def _store(
    bus: Replica, judged: Mapping[str, Sequence[Judged]], absent_at: float, main_line: set[str] | None = None
) -> None:
    """Index each ledger's commits and move its branch to the last. With `main_line`, they replace what was there."""
    tips, now = {branch: commits[-1].id for branch, commits in judged.items()}, bus.time.now()
    with bus.index.transaction():
        if main_line:
            index.leases.clear(bus.index)
        for branch, commits in judged.items():
            if bus.repository.ref(HEADS + branch) != tips[branch]:
                bus.repository.set_ref(HEADS + branch, tips[branch])
            for item in commits:
                _add(bus, branch, item, absent_at, now, lost_a_fork=bool(main_line and item.id not in main_line))
            index.branches.save_ledger_tip(bus.index, branch, tips[branch])
        woken, closed = index.graph.release(bus.index, time.time()), index.leases.closed(bus.index)
        bus.time.save_if_due()
        bus.index.commit()
        bus.leases_tips, bus.closed_ledgers = {**bus.leases_tips, **tips}, closed
        bus.events.publish([LEASES_CHANGED, *woken])


def _add(bus: Replica, branch: str, judged: Judged, absent_at: float, now: float, lost_a_fork: bool) -> None:
    reason, unannounced = judged.reason, False
    try:
        if change := judged.change:
            _apply(bus, branch, judged, change, _deadline(bus, judged.id, change, absent_at, now), now)
            unannounced = judged.machine == bus.machine_id and bool(change.task) and change.kind != leases.RENEW
    except Invalid as invalid:
        reason = None if lost_a_fork else str(invalid)
    if reason and not judged.awaits:
        logger.warning("quarantined %s on %s: %s", judged.id, branch, reason)
    index.leases.add_commit(bus.index, branch, judged, reason, unannounced)


def _apply(bus: Replica, branch: str, judged: Judged, change: Change, deadline: float, now: float) -> None:
    if change.pattern:
        rules.check_not_closed(change, branch in index.leases.closed(bus.index))
    if change.task:
        after = rules.apply(index.leases.standing(bus.index, change), judged)
        index.leases.save_standing(bus.index, change, after, deadline, now)
    elif change.kind == leases.TAKE:
        index.leases.save_path(bus.index, PathLease(change.agent, change.project, change.pattern, deadline, judged.id))
    elif change.kind == leases.RELEASE:
        index.leases.delete_path(bus.index, change.agent, change.project, change.pattern)
    elif change.kind == leases.CLOSE:
        index.leases.close(bus.index, branch)
