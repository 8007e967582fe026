"""The verdict on one commit of a channel. Validity is never inherited from parents."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from gitbus.format import Invalid, branches, message, objects, presence, records, redactions, sealed
from gitbus.format.message import Message
from gitbus.format.objects import EMPTY_TREE, Commit, Objects
from gitbus.format.presence import Presence
from gitbus.format.records import Mark
from gitbus.format.redactions import Redaction
from gitbus.format.trailers import COMMIT_ID, NUMBER, Trailers
from gitbus_registry.entries import Agent, KeyHolder, Machine
from gitbus_registry.state import State

from . import addressing
from .addressing import Routing
from .ledger import Ledger
from .registry import signer_of

# For `Verdict.awaits`, where one of several commits could settle it.
ANY_ARRIVAL = "*"


@dataclass(slots=True)
class Verdict:
    id: str
    parents: tuple[str, ...]
    reason: str | None = None  # set unless it is valid
    awaits: str | None = None  # set while pending: the commit that must arrive first
    public: str | None = None
    date: int = 0
    cited: str = ""  # the registry state that judged it
    message: Message | None = None
    sender: Agent | None = None
    routing: Routing | None = None
    marks: Sequence[Mark] = ()
    presence: Presence | None = None
    reporter: str = ""  # the id of the machine whose presence that is
    redaction: Redaction | None = None
    # These are no part of the verdict, which never depends on decrypting.
    unreadable_by: Sequence[str] = ()  # the local recipients who cannot open it
    real_key: str | None = None  # the idempotency key inside it, if the public one is a stand-in


class Pending(Invalid):
    def __init__(self, missing: str, what: str, awaits: str | None = None) -> None:
        super().__init__("pending", f"{what} {missing[:12]} has not arrived")
        self.awaits = awaits or missing


class Judge:
    """Judges by the registry as it stands. Make a new one for each piece of work, and when the registry changes."""

    def __init__(self, store: Objects, registry: Ledger) -> None:
        assert registry.head
        self._store = store
        self._registry = registry
        self._latest = registry.state_at(registry.head)
        self._ancestry: dict[tuple[str, ...], tuple[set[str], deque[str]]] = {}
        self._walking = threading.Lock()

    def judge(self, branch: str, commit_id: str) -> Verdict:
        raw = self._store.read(commit_id, "commit") or b""
        verdict = Verdict(commit_id, objects.parents_of(raw))
        try:
            self._judge(branch, objects.verify_commit(raw), verdict)
        except Invalid as invalid:
            awaits = invalid.awaits if isinstance(invalid, Pending) else None
            return Verdict(commit_id, verdict.parents, str(invalid), awaits)
        return verdict

    def authenticate(self, branch: str, commit_id: str, commit: Commit) -> tuple[Trailers, State, KeyHolder]:
        """A commit's trailers, the registry state that it cites, and who signed it."""
        found = Trailers(commit.text)
        if found.one("Channel") != branch:
            raise Invalid("wrong_branch", f"it was written for {found.one('Channel')[:80]}")
        state = self._cited_state(found.one("Registry", COMMIT_ID))
        signer = signer_of(commit, state)
        self.check_not_disowned(branch, commit_id, commit.public)
        return found, state, signer

    def check_not_disowned(self, branch: str, commit_id: str, public: str) -> None:
        """A key that has ended since is good only for the commits recorded then, and their ancestors."""
        key = self._latest.keys[public][1]
        if key.accepted is None:
            return
        last = key.accepted.get(branch, ())
        if commit_id in last:
            return
        present = tuple(accepted for accepted in last if self._store.size(accepted, "commit") is not None)
        if self._is_ancestor(commit_id, present):
            return
        for accepted in last:
            if accepted not in present:
                raise Pending(accepted, "its key's last commit", ANY_ARRIVAL)
        raise Invalid("key_ended", f"the key of {key.principal} has ended, and this is not among its last commits")

    def _is_ancestor(self, commit_id: str, tips: tuple[str, ...]) -> bool:
        """Nearest first, and only as far as needed: a short-lived key must not cost a walk of the whole branch."""
        with self._walking:
            seen, unwalked = self._ancestry.setdefault(tips, (set(tips), deque(tips)))
            while unwalked and commit_id not in seen:
                raw = self._store.read(unwalked[0], "commit") or b""
                parents = [parent for parent in objects.parents_of(raw) if parent not in seen]
                seen.update(parents)
                unwalked.popleft()
                unwalked.extend(parents)
            return commit_id in seen

    def _judge(self, branch: str, commit: Commit, verdict: Verdict) -> None:
        found, state, signer = self.authenticate(branch, verdict.id, commit)
        volume, channel = branches.split(branch)
        # A merge holds nothing, and may join an earlier volume's heads long after a roll.
        if volume != state.volume and not (len(commit.parents) > 1 and volume < state.volume):
            raise Invalid("wrong_volume", f"the state that it cites has volume {state.volume}")
        verdict.public, verdict.date, verdict.cited = commit.public, commit.date, found.one("Registry")
        if len(commit.parents) > 1:
            records.check_merge(found)
            if not isinstance(signer, Machine) or commit.tree != EMPTY_TREE:
                raise Invalid("bad_merge", "a merge is signed by a machine and has an empty tree")
        elif branches.is_receipts(branch):
            _judge_receipts(verdict, channel, commit, found, signer, state)
        elif branches.is_redactions(branch):
            verdict.redaction = redactions.decode(self._store, commit.tree, found, state.policy["max-body"])
            _check_redaction(verdict.redaction, signer, state)
        elif isinstance(signer, Agent):
            if state.format > 1 and sealed.is_sealed(found):
                verdict.message = sealed.decode(self._store, commit.tree, found, state.policy.sizes)
            else:
                verdict.message = message.decode(self._store, commit.tree, found, state.policy["max-body"])
            verdict.sender, verdict.routing = signer, addressing.route(verdict.message, signer, state)
            if verdict.message.replaces and verdict.message.replaces.volume > state.dropped:
                raise Invalid("not_allowed", "it replaces a message of a volume that has not been dropped")
            self._check_thread(verdict.message, signer)
        else:
            raise Invalid("not_allowed", "only an agent's key can sign a message")

    def _cited_state(self, cited: str) -> State:
        record = self._registry.records.get(cited)
        if record is None:
            raise Pending(cited, "its registry state")
        if record.reason:
            raise Invalid("bad_registry", "it cites a quarantined registry commit")
        return self._registry.state_at(cited)

    def _check_thread(self, reply: Message, sender: Agent) -> None:
        if not reply.in_reply_to or reply.cause_volume:  # or a newcomer could not tell dropped from pending
            return
        raw = self._store.read(reply.in_reply_to, "commit")
        if raw is None:
            raise Pending(reply.in_reply_to, "the message that it answers,")
        cause = Trailers(objects.tree_and_text(raw)[1])
        thread = cause.optional("Thread") or reply.in_reply_to
        hops = addressing.hops_after(int(cause.optional("Hops", NUMBER) or 0), sender)
        if not cause.all("Body") or (reply.thread, reply.hops) != (thread, hops):
            raise Invalid("bad_thread", "Thread and Hops do not follow from the message that it answers")
        if reply.volume > 1 and branches.split(next(iter(cause.all("Channel")), ""))[0] != reply.volume:
            raise Invalid("bad_thread", "it answers a message of another volume, and does not name that")


def _judge_receipts(
    verdict: Verdict, channel: str, commit: Commit, found: Trailers, signer: KeyHolder, state: State
) -> None:
    if not isinstance(signer, Machine) or channel != f"receipts/{signer.name}" or commit.tree != EMPTY_TREE:
        raise Invalid("not_allowed", "receipts are signed by the branch's machine and have an empty tree")
    report = presence.decode(found) if presence.is_presence(found) else None
    marks = [] if report else records.decode_receipts(found)
    for agent_id in report.agents if report else (mark.agent for mark in marks):
        if not (agent := state.agents.get(agent_id)) or agent.machine != signer.id:
            raise Invalid("not_allowed", f"{agent_id} is not an agent of {signer.name}")
    for agent in (state.agents[mark.agent] for mark in marks if mark.mark == records.RELEASED):
        if not agent.human:
            raise Invalid("not_allowed", f"{agent.name} is not a human, and cannot release mail")
    if report:  # another machine's agent is left out, since readers of format 1 accept any trailer
        own = (
            key for key in report.totals if key.agent in state.agents and state.agents[key.agent].machine == signer.id
        )
        report = report._replace(totals={key: report.totals[key] for key in own})
    verdict.marks, verdict.presence, verdict.reporter = marks, report, signer.id


def _check_redaction(redaction: Redaction, signer: KeyHolder, state: State) -> None:
    if state.format < 2:
        raise Invalid("old_format", "a redaction needs format 2")
    if not isinstance(signer, Machine) or redaction.channel != f"redactions/{signer.name}":
        raise Invalid("not_allowed", "a redaction is signed by the branch's machine")
    agent = state.agents.get(redaction.by)
    by_agent = agent and agent.machine == signer.id and (agent.human or agent.id == redaction.sender)
    if not (by_agent or (redaction.by == signer.id and signer.admin)):
        raise Invalid("not_allowed", "it is not in the name of the sender, a human or an admin machine")
