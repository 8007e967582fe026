"""Syncs on demand, with none of the background loop's pacing."""

import random
import time
from collections.abc import Set

from gitbus.api.errors import NeedsAttention
from gitbus.format.branches import lane_owner
from gitbus.log.replica import HOW_TO_RETURN

from . import candidates
from .syncer import Syncer
from .transport import git
from .transport.failures import Unreachable

_RACE_LIMIT_S = 60.0
# Machines that lost the same race should not come back together.
_MOST_JITTER_S = 0.1
# Python's locks are not fair, so only a pause lets another thread have the remote.
_GIVE_WAY_S = 0.02


def sync_now(syncer: Syncer, fetch_first: bool = True, insist: bool = False, excused: Set[str] | None = None) -> None:
    """Fetch, then push until the remote's own branches hold all that we had. Raises NeedsAttention.

    To `insist` ends any pause that followed a denial.

    A command that only syncs in passing gives as `excused` the mail that was waiting on a refusal already. That is then
    no failure, and is offered again only when its turn comes.
    """
    while syncer.backlog.channels and syncer.bus.is_member:
        with syncer.access.exclusive():
            syncer.catch_up(whole=False)
        time.sleep(_GIVE_WAY_S)
    try:
        with syncer.access.exclusive():
            if insist:
                syncer.retry_now()
            if syncer.remote:
                if fetch_first:
                    syncer.fetch()
                if excused is None:
                    syncer.refusals.retry_now()
                _push_everything(syncer)
                syncer.health.succeeded()
                _raise_what_remains(syncer, excused or set())
    except Unreachable as error:
        message = f"{error.explained(syncer.shown_remote)} Any unsynced mail is safe here. {error.advice}"
        raise NeedsAttention(error.code, message) from None


def _push_everything(syncer: Syncer) -> None:
    """Push until nothing is left. Each branch goes once, so that a steady sender cannot keep this from ending."""
    finished: set[str] = set()
    deadline = float("inf")
    while True:
        syncer.catch_up()
        settling = bool(candidates.unsettled(syncer.bus))
        updates = {name: tip for name, tip in syncer.plan(at_once=True)[0].items() if name not in finished}
        if not updates:
            return
        if time.monotonic() > deadline:
            _raise_if_refused(syncer, set())
            raise NeedsAttention("sync_failed", "Other machines keep winning the race. Run it again: gitbus sync")
        steps = syncer.refusals.steps
        answers = syncer.push(updates)
        # The first push may carry a long history, so its time does not count.
        deadline = min(deadline, time.monotonic() + max(_RACE_LIMIT_S, git.network_silence_s()))
        for name, answer in answers.items():
            # A lane that was pushed comes up once more, to be deleted.
            lane_remains = lane_owner(name) and syncer.theirs.get(name) == updates[name]
            if not (settling or lane_remains or answer.result in ("raced", "unsent")):
                finished.add(name)
        if syncer.refusals.steps != steps:  # mail that was held back may go now, and so may a notice
            finished.clear()
        if syncer.must_fetch:
            time.sleep(random.uniform(0, _MOST_JITTER_S))
            syncer.fetch()


def _raise_if_refused(syncer: Syncer, excused: Set[str]) -> None:
    if refused := next((first for commit, first in syncer.refusals.waiting().items() if commit not in excused), None):
        branch, reason = syncer.refusals.listed()[refused]
        message = f"The remote refuses {refused[:12]} on {branch}: {reason} (see: gitbus status)"
        raise NeedsAttention("branch_rejected", message)


def _raise_what_remains(syncer: Syncer, excused: Set[str]) -> None:
    if not syncer.bus.is_member:
        raise NeedsAttention("revoked", f"This machine has been revoked, and no longer syncs. {HOW_TO_RETURN}")
    _raise_if_refused(syncer, excused)
    for name, reason in syncer.health.rejected.items():
        raise NeedsAttention("branch_rejected", f"The remote refuses {name}: {reason}. See: gitbus status")
    for name in syncer.forks:
        raise NeedsAttention("ledger_forked", f"Mail is synced, but {name} has forked. An admin runs: gitbus repair")
