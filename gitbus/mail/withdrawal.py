"""Taking back mail that never left this machine: the one exception to append-only."""

from collections.abc import Container, Iterable, Mapping, Sequence

from gitbus.api.errors import Refused
from gitbus.api.mail import Withdraw
from gitbus.format.message import Message
from gitbus.log import contents, index, views, waiting
from gitbus.log.batch import Batch
from gitbus.log.bus import Bus
from gitbus.log.index.messages import Row
from gitbus.log.replica import KeyChanging
from gitbus.sessions.identity import Identity
from gitbus.sync.fresh import BRIEF_FETCH_S
from gitbus.sync.syncer import Syncer
from gitbus.sync.transport import git
from gitbus.sync.transport.failures import Unreachable
from gitbus_registry.entries import Agent

from . import storing

_NOTICE = "withdrawn"


@Withdraw.handler
def withdraw(request: Withdraw, identity: Identity, bus: Bus, syncer: Syncer) -> list[str]:
    agent = identity.agent()
    try:
        # No push may be under way, or start.
        with syncer.access.exclusive(2 * git.network_silence_s()):
            syncer.catch_up()
            if syncer.try_fetch(BRIEF_FETCH_S) and syncer.health.push_in_doubt:
                raise Unreachable("a push was cut off")
            syncer.catch_up()  # a long fetch is taken in by slices, and the last may show that it has left
            with bus.lock:
                gone = {typed: id for typed in request.ids if (id := _taken_along_before(bus, agent, typed))}
                rows = [views.find(bus, typed) for typed in request.ids if typed not in gone]
                going = _check(bus, agent, rows, syncer.refusals.waiting())
                wanted = dict.fromkeys(row.id for row in rows)
                along = [row for id in going if id not in wanted and (row := index.messages.by_id(bus.index, id))]
                with bus.batch() as batch:
                    _remove(batch, going)
                    for row in along:
                        _tell(bus, batch, row, agent)
                # An index that a power cut took back would restore the mail.
                bus.index.flush()
            for branch in set(going.values()):
                syncer.planner.taken(branch)
                syncer.health.set_rejected(branch, None)
    except Unreachable as error:
        raise Refused("maybe_synced", f"It may have reached the remote: {error}. Try again once sync works.") from None
    return [*wanted, *(row.id for row in along), *gone.values()]


def obstacle(bus: Bus, ids: Iterable[str]) -> str | None:
    """Say why these unsynced messages cannot be withdrawn together with all that builds on them, if that is so."""
    try:
        _check_all_may_go(bus, _with_followers(bus, ids))
    except Refused as refusal:
        return refusal.message
    return None


def able_to_send(bus: Bus, id: str) -> Agent | None:
    """Return an agent, if this machine can sign for it."""
    agent = bus.state.agents[id]
    return agent if agent.machine == bus.machine_id and agent.key and not agent.retired else None


def _taken_along_before(bus: Bus, agent: Agent, typed: str) -> str | None:
    """Return the id of a message of this agent's that went with another. It may have been advised to withdraw it."""
    prefix = f"{_NOTICE}:{typed.strip().lower()}"
    notice = index.messages.first_with_key_prefix(bus.index, prefix, f"inbox/{agent.name}") if typed[11:] else None
    return contents.outline(bus, notice).key.removeprefix(f"{_NOTICE}:") if notice else None


def _check(bus: Bus, agent: Agent, rows: Sequence[Row], refused: Container[str]) -> dict[str, str]:
    """Return the branch of each commit that must go, or refuse. What builds on a message cannot stay without it.

    Mail that waits on a refusal takes that along unasked. Otherwise two senders could each stand in the other's way.
    """
    for row in rows:
        short = row.id[:12]
        if row.sender != agent.id and not (agent.human and bus.state.agents[row.sender].machine == bus.machine_id):
            raise Refused("not_allowed", f"{short} was not sent by {agent.name}.")
        if row.synced:
            advice = f"If it held a secret, change that. To hide its text: gitbus redact {short} --as {agent.name}"
            raise Refused("already_synced", f"{short} is on the remote already. {advice}")
    wanted = dict.fromkeys(row.id for row in rows)
    going = _with_followers(bus, wanted)
    _check_all_may_go(bus, going)
    unasked = [commit for commit in going if commit not in wanted and len(bus.repository.parents(commit)) < 2]
    along = waiting.behind(bus.index, (commit for commit in wanted if commit in refused))
    if any(commit not in along for commit in unasked):
        ids = " ".join(commit[:12] for commit in (*wanted, *unasked))
        senders = {later.sender for commit in unasked if (later := index.messages.by_id(bus.index, commit))}
        if agent.human or senders <= {agent.id}:
            advice = f"Withdraw that too, then send it again: gitbus withdraw {ids} --as {agent.name}"
        else:
            advice = (
                "Some is from others, so only a human on this machine can withdraw it all: "
                f"gitbus withdraw {ids} --as HUMAN"
            )
        raise Refused("not_last", f"Later mail builds on it. {advice}")
    return going


def _with_followers(bus: Bus, ids: Iterable[str]) -> dict[str, str]:
    """Return the branch of each of these unsynced messages, and of each commit that builds on one."""
    going = waiting.behind(bus.index, ids)
    return {commit: branch for commit, branch, *_ in index.commits.unsynced(bus.index) if commit in going}


def _check_all_may_go(bus: Bus, going: Mapping[str, str]) -> None:
    for commit, branch in going.items():
        short, key = commit[:12], index.messages.key_of(bus.index, commit)
        if key and index.leases.has_commit(bus.index, key):
            raise Refused("not_allowed", f"{short} repeats what the leases ledger holds about its task.")
        if index.commits.has_synced_reply(bus.index, commit):
            raise Refused("not_last", f"A reply to {short} is on the remote, and cannot be verified without it.")
        if any(commit in (ended.accepted or {}).get(branch, ()) for _, ended in bus.state.keys.values()):
            raise Refused("not_last", f"The key that signed {short} has ended, and the registry names it for good.")


def _remove(batch: Batch, going: Mapping[str, str]) -> None:
    """Move each branch back to before these commits."""
    for branch in set(going.values()):
        batch.heads[branch] = tuple(waiting.heads_without(batch.index, branch, batch.heads_of(branch), going))
    for commit, branch in going.items():
        batch.indexer.forget(branch, commit)


def _tell(bus: Bus, batch: Batch, row: Row, by: Agent) -> None:
    """Tell a sender that its message went with another."""
    message, sender = contents.outline(bus, row.id), able_to_send(bus, row.sender)
    if not sender or "Notice" in message.labels:
        return
    subject = f"gitbus: your message {row.id[:12]} to {message.to} was withdrawn"
    body = (
        f"{subject}. The remote would not take it, because it built on a message that {by.name} has now withdrawn.\n"
        f"Send it again if it still applies. To see it: {contents.how_to_see(row.id, message)}"
    )
    notice = Message(
        channel=f"inbox/{sender.name}",
        subject=subject,
        body=body,
        key=f"{_NOTICE}:{row.id}",
        labels={"Notice": _NOTICE},
        sealed=message.sealed,
    )
    try:
        storing.append(bus, batch, sender, [notice])
    except KeyChanging:
        raise Refused("key_changing", f"A change to the key of {sender.name} is waiting. Run: gitbus sync") from None
