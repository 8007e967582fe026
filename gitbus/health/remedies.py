"""The handlers of `sync` and `reindex`, the two commands that put right what `status` reports."""

from gitbus.api.errors import NeedsAttention
from gitbus.api.health import IndexSize, Reindex, StatusView, Sync
from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.roster.chores import Chores
from gitbus.sessions.bindings import Sessions
from gitbus.sessions.reporting import PresencePublisher
from gitbus.sync.exchange import sync_now
from gitbus.sync.ledger_writer import LedgerWriter
from gitbus.sync.syncer import Syncer
from gitbus.volumes.retention import Retention

from .status import StatusReporter, with_sessions


@Sync.handler
def sync(
    request: Sync,
    syncer: Syncer,
    ledgers: LedgerWriter,
    presence: PresencePublisher,
    chores: Chores,
    retention: Retention,
    sessions: Sessions,
    reporter: StatusReporter,
) -> StatusView:
    if syncer.remote:
        presence.publish(now=True)
    try:
        sync_now(syncer, insist=True)
    except NeedsAttention as problem:
        if problem.code == "ledger_forked":
            ledgers.forks.share_our_side()
        raise
    retention.tend_remote(now=True)
    chores.run()
    retention.prune()
    return with_sessions(reporter.report(), syncer.bus, sessions)


@Reindex.handler
def reindex(request: Reindex, bus: Bus, syncer: Syncer) -> IndexSize:
    syncer.reindex()
    commits, messages = index.counts.commits_and_messages(bus.index)
    return {"commits": commits + len(bus.registry.records), "messages": messages}
