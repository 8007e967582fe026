"""The rules of the `leases` ledger. None reads a clock: whoever replaces a claim vouches that it had expired.

A commit is first judged alone, by who signed it and for whom. It is then applied to what the commits
before it made of its task. So the ledger's state is never stored in git, and no commit grows with it.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gitbus.format import Invalid, leases, objects, order, records
from gitbus.format.leases import Change
from gitbus.format.objects import Objects
from gitbus_registry.entries import Agent, Machine
from gitbus_registry.names import name_of
from gitbus_registry.state import State

from .addressing import allowed_addresses
from .judge import Judge, Pending

OPEN, CLAIMED, DONE, FAILED, CANCELLED = STATES = ("open", "claimed", "done", "failed", "cancelled")
FINAL = (DONE, FAILED, CANCELLED)
_LEADS_TO = {leases.RENEW: CLAIMED, leases.EXPIRE: OPEN, leases.DONE: DONE, leases.FAIL: FAILED, leases.ABANDON: FAILED}


class Judged(NamedTuple):
    """The verdict on one commit, judged alone. An invalid one has a `reason`, and a valid one a `change`."""

    id: str
    reason: str | None = None
    awaits: str | None = None
    change: Change | None = None
    public: str | None = None
    machine: str | None = None
    most_attempts: int = 0


class Standing(NamedTuple):
    """What the ledger says of one task. A claim that has expired stays here until another replaces it."""

    state: str = OPEN
    holder: str | None = None
    claim: str | None = None
    attempts: int = 0
    last: str | None = None  # its latest change


def task_state(recorded: str, deadline: float | None, attempts: int, most_attempts: int, now: float) -> str:
    """Return the state in which a task is shown at `now`, given the state that the ledger has `recorded`.

    A claim that has run out opens the task again. After the last attempt, though, it stays claimed until a machine
    records the failure: nobody else may take it, and its holder may still finish it.
    """
    ran_out = recorded == CLAIMED and deadline is not None and deadline <= now
    return OPEN if ran_out and attempts < most_attempts else recorded


def in_order(tip: str, parents: Callable[[str], tuple[str, ...]], known: Callable[[str], bool]) -> Iterator[str]:
    """Yield the commits that are not yet known, oldest first. At a merge, the first parent's history comes first."""
    return order.parents_first([tip], lambda commit: parents(commit)[::-1], known)


def main_line(tip: str, parents: Callable[[str], tuple[str, ...]]) -> set[str]:
    """Return the commits that first parents lead to. Any other lost a fork, and may no longer apply."""
    return set(order.parents_first([tip], lambda commit: parents(commit)[:1], lambda _: False))


def judge_alone(store: Objects, judge: Judge, branch: str, commit_id: str) -> Judged:
    """Check a commit's signature, its form and its signer's rights, without regard to the commits before it."""
    try:
        commit = objects.verify_commit(store.read(commit_id, "commit") or b"")
        found, state, signer = judge.authenticate(branch, commit_id, commit)
        records.check_ledger_text(found)
        change = leases.decode(store, commit.tree, found, state.policy["max-body"], may_be_sealed=state.format > 1)
        if not isinstance(signer, Machine):
            raise Invalid("not_allowed", "only a machine's key can sign on leases")
        if (change.kind == leases.REPAIR) != (len(commit.parents) > 1):
            raise Invalid("bad_merge", "a repair, and nothing else on leases, has several parents")
        # A roll closes one ledger before it changes the registry. If it stops in between, path leases go on.
        if change.volume > state.volume + (not change.task and change.kind != leases.CLOSE):
            raise Invalid("wrong_volume", f"the state that it cites has volume {state.volume}")
        _check_right(change, signer, state)
    except Invalid as invalid:
        return Judged(commit_id, str(invalid), invalid.awaits if isinstance(invalid, Pending) else None)
    return Judged(commit_id, None, None, change, commit.public, signer.id, state.policy["max-attempts"])


def serves(agent: Agent, queue: str, state: State) -> bool:
    """Whether a queue is the agent's inbox, or a group that it belongs to."""
    kind, _, name = queue.partition("/")
    if kind == "inbox":
        return name == agent.name
    return kind == "channel" and state.is_group(name) and any(m.id == agent.id for m in state.members(name))


def may_report_to(agent: Agent, submitter: str, state: State) -> bool:
    """Whether an agent may work for a submitter, given by id. A result is a reply, so its invite's list applies."""
    allowed = allowed_addresses(agent, state)
    return not allowed or agent.id == submitter or name_of(submitter) in allowed


def check_not_closed(change: Change, is_closed: bool) -> None:
    """Refuse a path lease on a ledger that a roll has closed.

    Path leases then go on the next volume's ledger, so that only one ledger decides on them.
    """
    if is_closed and change.pattern:
        raise Invalid("closed", "this ledger was closed to path leases")


def apply(before: Standing, judged: Judged) -> Standing:
    """Return a task's standing after a valid commit. Raises Invalid if the change cannot follow `before`."""
    assert judged.change
    return _after(before, judged.change, judged)._replace(last=judged.id)


def _after(before: Standing, change: Change, judged: Judged) -> Standing:
    """Apply one change.

    1. A retry must cite the task's latest failure, and starts the task afresh.
    2. Nothing else can change a finished task.
    3. A cancel ends it, whoever holds it.
    4. A claim replaces any earlier one, if attempts are left.
    5. The rest must cite the latest claim. Only expire and abandon may come from another agent than its holder.
    """
    if change.kind == leases.RETRY:  # case 1
        if (before.state, before.last) != (FAILED, change.failure):
            raise Invalid("superseded", "it does not cite the failure that is the task's latest change")
        return Standing()
    if before.state in FINAL:  # case 2
        raise Invalid("finished", f"the task was already {before.state}")
    if change.kind == leases.CANCEL:  # case 3
        return before._replace(state=CANCELLED)
    if change.kind == leases.CLAIM:  # case 4
        if before.attempts >= judged.most_attempts:
            raise Invalid("no_attempts", "the task had used up max-attempts")
        return Standing(CLAIMED, change.agent, judged.id, before.attempts + 1)
    by_anyone = change.kind in (leases.EXPIRE, leases.ABANDON)  # case 5
    if change.claim != before.claim or not (by_anyone or change.agent == before.holder):
        raise Invalid("superseded", "it does not cite the task's latest claim, or is not by its holder")
    if change.kind == leases.ABANDON and before.attempts < judged.most_attempts:
        raise Invalid("not_allowed", "the task had attempts left")
    return before._replace(state=_LEADS_TO[change.kind])


def _check_right(change: Change, signer: Machine, state: State) -> None:
    """Raise Invalid unless this machine may make this change, for the agent that it names."""
    if change.kind in (leases.RETRY, leases.CLOSE) and state.format < 2:
        raise Invalid("old_format", f"a {change.kind} needs format 2")
    if change.kind in (leases.REPAIR, leases.CLOSE):
        if not signer.admin:
            what = "repair a fork" if change.kind == leases.REPAIR else "close a ledger"
            raise Invalid("not_allowed", f"{signer.name} is not an admin, and cannot {what}")
        return
    agent = state.agents.get(change.agent)
    if not agent or agent.retired or agent.machine != signer.id:
        raise Invalid("not_allowed", f"it is not for a current agent of {signer.name}")
    submitted = agent.id == change.submitter
    if change.kind in (leases.CANCEL, leases.EXPIRE, leases.RETRY) and not (submitted or agent.human):
        raise Invalid("not_allowed", f"{agent.name} did not submit the task, and is not a human")
    if change.task and not may_report_to(agent, change.submitter, state):
        raise Invalid("not_allowed", f"{agent.name} is on a limited machine, and may not send to the task's submitter")
    needs_queue = change.kind == leases.CLAIM or (change.kind == leases.ABANDON and not submitted)
    if needs_queue and not serves(agent, change.queue, state):
        raise Invalid("not_member", f"the task was not sent to {agent.name} or to a group of theirs")
