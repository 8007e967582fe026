"""`status`: the figures and findings that say how the bus is doing on this machine."""

import os
import time
from collections.abc import Iterator

from gitbus.api.health import BusHealth, Finding, Status, StatusView, finding
from gitbus.format.branches import REGISTRY
from gitbus.log import contents, index, views
from gitbus.log.bus import Bus
from gitbus.log.replica import HOW_TO_RETURN
from gitbus.mail import refusals
from gitbus.mail.rates import SendRates
from gitbus.mail.returns import Returns
from gitbus.sessions.bindings import Sessions
from gitbus.sessions.mailboxes import Mailboxes
from gitbus.sessions.presence import of_everyone
from gitbus.sync.ledger_writer import LedgerWriter
from gitbus.sync.syncer import Syncer
from gitbus.sync.transport.failures import OtherBus, tells_of_no_room
from gitbus.volumes import unsent
from gitbus.waking.notifier import Notifier
from gitbus_registry.entries import KeyHolder

_OLD_BACKLOG_S = 120
_MOST_LISTED = 50


class StatusReporter:
    """Collects the problems that each part of the committer knows of into one report."""

    def __init__(
        self,
        syncer: Syncer,
        ledgers: LedgerWriter,
        rates: SendRates,
        returns: Returns,
        notifier: Notifier,
        mailboxes: Mailboxes,
    ) -> None:
        self._syncer = syncer
        self._ledgers = ledgers
        self._rates = rates
        self._returns = returns
        self._notifier = notifier
        self._mailboxes = mailboxes

    def report(self, clear: bool = False) -> BusHealth:
        """Return the bus's health. With `clear`, first acknowledge the findings that only report past events."""
        bus, syncer, health = self._syncer.bus, self._syncer, self._syncer.health
        backlog, oldest = index.counts.unsynced_messages(bus.index) if syncer.remote else (0, None)
        quarantined, pending = index.counts.quarantined_and_pending(bus.index)
        quarantined += sum(bool(record.reason) for record in list(bus.registry.records.values()))
        if clear:
            syncer.copies.clear()
            health.acknowledge(quarantined, pending)
            self._rates.clear()
            self._returns.clear()
        report: BusHealth = {
            "ok": True,
            "bus": bus.id,
            "machine": bus.machine.name,
            "remote": syncer.remote.shown if syncer.remote else None,
            "rings": syncer.hearing,
            "backlog": backlog,
            "backlog_age": oldest and max(0, round(time.time() - oldest)),
            "last_sync": views.iso_time(health.last_success) if health.last_success else None,
            "last_error": health.error,
            "rejected": dict(syncer.refusals.listed().values()) | health.rejected,
            "quarantined": quarantined,
            "pending": pending,
            "format": bus.state.format,
            "held": index.counts.held(bus.index),
            "findings": [],
        }
        findings = [*key_findings(bus), *self._findings(report), *self._unread_findings(), *self._mailboxes.findings()]
        return {**report, "ok": not findings, "findings": findings}

    def _findings(self, report: BusHealth) -> Iterator[Finding]:
        bus, syncer, health = self._syncer.bus, self._syncer, self._syncer.health
        if not bus.is_member:
            yield finding("revoked", "This machine has been revoked.", HOW_TO_RETURN)
        for key in bus.config.unknown_keys({agent.name for agent in bus.state.agents.values()}):
            yield finding("unknown_key", f"{bus.home.config} has an unknown key, {key.path}.", key.hint)
        if behind := syncer.backlog.channels:
            message = f"Mail on {len(behind)} branches is still being verified, and cannot be read yet."
            yield finding("indexing", message, "To wait for it: gitbus sync")
        if health.copy_running:
            message = f"Another copy of this home has been running as {bus.machine.name}. Both act as its agents."
            remedy = (
                "Keep one. On each other, run gitbus sync and gitbus daemon stop, delete its home, and connect it "
                "with a new invite. Then on the one that you keep: gitbus sync && gitbus status --clear"
            )
            yield finding("home_copied", message, remedy)
        if syncer.remote_is_other_bus:
            yield finding(OtherBus.code, OtherBus().explained(syncer.shown_remote), OtherBus.advice)
        elif health.error:
            message = f"Sync is failing: {health.error.rstrip('.')}."
            if next_try := syncer.backoff.next_try():
                message += f" {next_try}."
            yield finding("sync_failed", message, "Once that is put right: gitbus sync")
        is_old = (report["backlog_age"] or 0) > _OLD_BACKLOG_S + 2 * syncer.push_interval_s
        if is_old and not health.refused:  # a refused message is the oldest, and has a finding of its own
            waiting = f"{report['backlog']} unsynced, the oldest for {report['backlog_age']} s."
            yield finding("old_backlog", waiting, "Run: gitbus sync")
        yield from refusals.findings(bus, syncer.refusals)
        for branch, reason in health.rejected.items():
            cure = "Make room on the remote's disk" if tells_of_no_room(reason) else "Put that right on the host"
            yield finding("branch_rejected", f"The remote refuses {branch}: {reason}", f"{cure}, then: gitbus sync")
        for ledger in filter(self._ledgers.forks.other_side, bus.ledger_tips()):
            name = "The registry" if ledger == REGISTRY else "The ledger of claims and leases"
            yield finding("ledger_forked", f"{name} has forked.", "On an admin machine: gitbus repair")
        if health.incidents:
            lost = ", ".join(dict.fromkeys(incident["branch"] for incident in health.incidents))
            message = f"The remote lost or rewrote history on {lost}. This machine pushes back what it holds."
            yield finding("history_lost", message, "Find out why, then: gitbus status --clear")
        if report["quarantined"] > health.quarantine_seen:
            message = f"{report['quarantined']} invalid commits are quarantined, and will never be delivered."
            yield finding("quarantine", message, "See gitbus audit, then: gitbus status --clear")
        health.note_pending(report["pending"])
        if report["pending"] > health.pending_seen:
            message = f"{report['pending']} commits cannot be verified until others arrive."
            remedy = "Run gitbus sync on their machines, or see gitbus audit, then: gitbus status --clear"
            yield finding("pending", message, remedy)
        if report["held"] and not bus.state.members("human"):
            message = f"{report['held']} messages are held, and there is no human to release them."
            yield finding("held", message, "Run: gitbus join NAME --human")
        for agent in self._rates.stopped():
            message = f"{agent} was stopped by rate-per-minute, and may be in a loop."
            yield finding("rate_limited", message, f"See gitbus log --from {agent}, then: gitbus status --clear")
        for agent, problem in self._notifier.problems().items():
            message = f"{agent} has mail that is delivered, not yet surfaced: {problem}"
            yield finding("wake_failed", message, f"Fix that, then: gitbus renotify {agent}")

    def _unread_findings(self) -> Iterator[Finding]:
        """Report mail that nobody is going to read as things stand, and whose sender gets no notice."""
        bus = self._syncer.bus
        if orphans := self._returns.orphans():
            some = ", ".join(f"{lost.id[:12]} from {lost.sender.name}" for lost in orphans[:_MOST_LISTED])
            message = f"Undeliverable messages whose senders cannot be told: {len(orphans)}, such as {some}."
            ways = dict.fromkeys(contents.how_to_see("ID", lost.message) for lost in orphans)
            remedy = f"Read each with {' or '.join(ways)}, then: gitbus status --clear"
            yield finding("undeliverable", message, remedy)
        if saved := unsent.folders(bus):
            message = f"Messages that went with a dropped volume, and could not be sent again: {len(saved)}."
            yield finding("undeliverable", message, f"Read each in {saved[0].parent}, then delete it there.")
        if bus.has_channel("channel/human") and not bus.state.members("human"):
            remedy = "Run gitbus join --human, then: gitbus log human"
            yield finding("no_human", "#human has mail, and there is no human to read it.", remedy)
        for agent in bus.local_agents():
            directory = bus.config.agent(agent.name).get("dir")
            if directory and not os.path.isdir(directory) and (unread := index.unread.count(bus.index, agent)):
                message = f"{agent.name} has {unread} unread, and its directory {directory} is missing."
                remedy = f"Run gitbus join {agent.name} --dir D, or to tell the senders: gitbus retire {agent.name}"
                yield finding("no_directory", message, remedy)


def key_holders(bus: Bus) -> list[KeyHolder]:
    """Return this machine and those of its agents that have a key. An agent that has just moved here has none."""
    holders: list[KeyHolder] = [bus.machine, *bus.local_agents()]
    return [holder for holder in holders if holder.key]


def key_findings(bus: Bus) -> Iterator[Finding]:
    return filter(None, map(bus.keys.problem, key_holders(bus)))


def with_sessions(report: BusHealth, bus: Bus, sessions: Sessions) -> StatusView:
    """Add to a report the agents that are waiting for a person, and findings for sessions that share an agent."""
    sessions.end_dead()
    waiting = [name for name, seen in of_everyone(bus, sessions).items() if seen.state == "waiting"]
    findings = [*report["findings"], *rival_findings(bus, sessions)]
    return {**report, "ok": not findings, "findings": findings, "bus_name": bus.home.label(), "waiting": waiting}


def rival_findings(bus: Bus, sessions: Sessions) -> Iterator[Finding]:
    for agent in bus.local_agents():
        if rivals := [binding for binding in sessions.running(agent.id) if sessions.rivals(binding)]:
            where = ", ".join(sorted(f"{b.runtime} in {b.directory}" for b in rivals))
            message = f"{len(rivals)} sessions are running as {agent.name}, and only one gets each message: {where}."
            yield finding("shared_agent", message, "End all but one, or run in each other: gitbus bind NAME")


@Status.handler
def status(request: Status, bus: Bus, sessions: Sessions, reporter: StatusReporter) -> StatusView:
    return with_sessions(reporter.report(request.clear), bus, sessions)
