"""Path leases, with which an agent reserves files for a while. They are advisory: nothing stops others' edits."""

import time

from gitbus.api.errors import Refused, UsageError
from gitbus.api.tasks import LeaseList, LeaseRelease, LeaseTake, LeaseView
from gitbus.format import leases, patterns
from gitbus.format.leases import ANY_PROJECT, Change
from gitbus.log import index, views
from gitbus.log.bus import Bus
from gitbus.log.index.leases import PathLease
from gitbus.mail.posting import Post
from gitbus.sessions.identity import Identity
from gitbus.sync.ledger_writer import LedgerWriter
from gitbus_registry import names

# For one agent. Each new pattern is compared with every lease that others hold.
_MOST_LEASES = 100


class _Lease(PathLease):
    def shares_project(self, project: str) -> bool:
        return self.project == project or ANY_PROJECT in (self.project, project)

    def present(self, bus: Bus) -> LeaseView:
        return {
            "id": self.id,
            "pattern": self.pattern,
            "project": None if self.project == ANY_PROJECT else self.project,
            "holder": names.name_of(self.holder),
            "expires_at": views.iso_time(bus.time.wall(self.deadline)),
        }


@LeaseTake.handler
def take(request: LeaseTake, identity: Identity, bus: Bus, post: Post, ledgers: LedgerWriter) -> LeaseView:
    agent = post.writer_for(identity)
    pattern, project = patterns.normalise(request.pattern), _project(request.project)
    wanted, slot = Change(leases.TAKE, agent.id, pattern=pattern, project=project), (agent.id, project, pattern)
    check_ttl(request.ttl)

    def decide() -> tuple[str, Change]:
        live = _live(bus)
        for lease in live:
            is_rival = lease.holder != agent.id and lease.shares_project(wanted.project)
            if is_rival and patterns.overlap(lease.pattern, wanted.pattern):
                held = lease.present(bus)
                raise Refused(
                    "taken",
                    f"{held['holder']} holds '{lease.pattern}' until {held['expires_at']}, which overlaps "
                    f"'{wanted.pattern}'. Ask them, or take a narrower pattern.",
                    holder=held["holder"],
                    pattern=lease.pattern,
                    expires_at=held["expires_at"],
                )
        own = {(lease.holder, lease.project, lease.pattern) for lease in live if lease.holder == agent.id}
        if len(own | {slot}) > _MOST_LEASES:
            raise Refused("too_large", f"An agent holds up to {_MOST_LEASES} leases. Release some, or use wider ones.")
        return f"Lease {wanted.pattern} to {agent.name}", with_term(bus, wanted, request.ttl)

    ledgers.change_leases(decide)
    return _Lease(*index.leases.path(bus.index, *slot)).present(bus)


@LeaseRelease.handler
def release(request: LeaseRelease, identity: Identity, bus: Bus, post: Post, ledgers: LedgerWriter) -> list[LeaseView]:
    agent, scope = post.writer_for(identity), _project(request.project)
    wanted = None if request.pattern is None else patterns.normalise(request.pattern)
    released: dict[str, _Lease] = {}

    def matching() -> list[_Lease]:
        return [lease for lease in _live(bus) if wanted in (None, lease.pattern) and lease.shares_project(scope)]

    def own() -> _Lease | None:
        return next((lease for lease in matching() if lease.holder == agent.id), None)

    def decide() -> tuple[str, Change] | None:
        if lease := own():
            released[lease.id] = lease
            change = Change(leases.RELEASE, agent.id, pattern=lease.pattern, project=lease.project)
            return f"Release {lease.pattern} from {agent.name}", change
        if wanted and not released and (others := matching()):
            holder = names.name_of(others[0].holder)
            raise Refused("not_allowed", f"'{wanted}' is held by {holder}, and only they can release it.")
        return None

    ledgers.change_leases(decide)
    while own():
        ledgers.change_leases(decide)
    return [lease.present(bus) for lease in released.values()]


@LeaseList.handler
def list_leases(request: LeaseList, bus: Bus) -> list[LeaseView]:
    scope = _project(request.project)
    return [lease.present(bus) for lease in _live(bus) if lease.shares_project(scope)]


def check_ttl(ttl_s: float) -> None:
    if not 0 < round(ttl_s * 1000) <= leases.LONGEST_TTL_MS:
        raise UsageError("bad_ttl", "--ttl is more than 0 and at most 7d. For longer, renew it.")


def with_term(bus: Bus, change: Change, ttl_s: float) -> Change:
    """The change, with a term of this length that begins now.

    It is dated by the later of this machine's two clocks, since others may believe an early date, and end it too soon.
    """
    check_ttl(ttl_s)
    ttl_ms = round(ttl_s * 1000)
    return change._replace(ttl=ttl_ms, expires=int(max(time.time(), bus.time.now()) * 1000) + ttl_ms)


def _project(typed: str | None) -> str:
    return ANY_PROJECT if typed is None else names.normalise(typed)


def _live(bus: Bus) -> list[_Lease]:
    rows = map(_Lease._make, index.leases.live_paths(bus.index, bus.time.cutoff()))
    live = [lease for lease in rows if not bus.state.agents[lease.holder].retired]
    return sorted(live, key=lambda lease: (lease.pattern, lease))
