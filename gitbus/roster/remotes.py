"""Attaching a remote, or moving to another."""

import shlex

from gitbus.api.errors import Error, NeedsAttention, NotStored, Refused
from gitbus.api.roster import RemoteSet, RemoteView
from gitbus.format.branches import REGISTRY
from gitbus.log.bus import Bus
from gitbus.sessions.identity import Identity
from gitbus.sync.exchange import sync_now
from gitbus.sync.syncer import Syncer
from gitbus.sync.transport import failures, trial, urls
from gitbus.sync.transport.failures import Unreachable
from gitbus.sync.transport.remote import Remote
from gitbus.trust.ledger import Ledger

_PROBE = "refs/gitbus/probe"


@RemoteSet.handler
def remote_set(request: RemoteSet, identity: Identity, syncer: Syncer) -> RemoteView:
    remote = attach(syncer, urls.checked_url(request.url, identity.caller.cwd or "/"), request.prefix)
    return {"remote": remote.shown, "prefix": remote.prefix}


def attach(syncer: Syncer, url: str, prefix: str, first_push: bool = False) -> Remote:
    """Make this the bus's remote, and sync with it. With `first_push`, a failed push is a failure to attach."""
    bus = syncer.bus
    remote = Remote(bus.repository, url, urls.checked_prefix(prefix))
    try:
        _check_fits(bus, remote)
        # Keep a bus from moving to a SHA-256 remote, which can never work. An empty one shows its hash only in a push.
        if not first_push and failures.tells_of_other_hash(trial.dry_push(bus.repository.path, url).stderr):
            raise _other_hash(remote)
    except Unreachable as error:
        if failures.tells_of_other_hash(str(error)):
            raise _other_hash(remote) from None
        path = urls.local_path(url)
        hint = f"To make it: gitbus hub create {shlex.quote(path)}" if path else "Check it with: git ls-remote URL"
        raise error.as_error(remote.shown, hint) from None
    with syncer.access.exclusive():
        if not syncer.remote or (syncer.remote.url, syncer.remote.prefix) != (url, remote.prefix):
            syncer.forget_remote()
            remote.save()
            syncer.use(Remote.configured(bus.repository))
        try:
            sync_now(syncer, insist=True)
        except NeedsAttention as problem:
            if not first_push:
                raise
            raise _first_push_failure(syncer, remote, problem) from None
        finally:
            bus.events.publish()  # so that the sync loop starts to listen
    return remote


def _first_push_failure(syncer: Syncer, remote: Remote, problem: NeedsAttention) -> Error:
    """Explain why `init` could not push. Unless the push is in doubt no bus is left, so no advice may need one."""
    health = syncer.health
    reason = next(iter(health.rejected.values()), health.error or problem.message.rstrip("."))
    again = "Then run: gitbus sync" if health.push_in_doubt else "Then run this command again."
    if failures.tells_of_other_hash(reason):
        return _other_hash(remote)
    if failures.tells_of_no_room(reason):
        cause, remedy = f"The disk of {remote.shown} is full", "Make room there."
    elif health.rejected:
        cause = f"{remote.shown} refuses the branch {remote.prefix}{next(iter(health.rejected))}"
        remedy = "Change the host's rule, or pick a --prefix that it allows."
    else:
        cause, remedy = f"The push to {remote.shown} failed", "Check that git can push there without a prompt."
    kind = NotStored if health.push_in_doubt else Refused
    return kind("remote_rejected", f"The new bus could not be pushed. {cause}: {reason}. {remedy} {again}")


def _other_hash(remote: Remote) -> Error:
    remedy = "Give it a SHA-1 repository: choose that format on the host, or run: gitbus hub create PATH"
    return Refused("remote_rejected", f"{remote.shown} uses SHA-256, and a bus uses SHA-1. {remedy}")


def _check_fits(bus: Bus, remote: Remote) -> None:
    """Refuse a remote that holds another bus, or branches that are not this one's."""
    found = remote.list_branches()
    if REGISTRY in found:
        remote.fetch_registry_to(_PROBE)
        tip = bus.repository.ref(_PROBE) or ""
        bus.repository.delete_ref(_PROBE)
        if tip not in bus.registry.records and not Ledger(bus.repository, bus.id).examine(tip)[tip].heads:
            remedy = "Join it with gitbus connect, or give init or remote set another --prefix."
            raise Refused("other_bus", f"{remote.shown} holds another bus. {remedy}")
    elif foreign := [name for name in found if name not in bus.branches and not bus.ledger_tips().get(name)]:
        raise Refused(
            "remote_not_empty",
            f"{remote.shown} has other branches, such as {remote.prefix}{foreign[0]}. "
            "To share it, give the bus an unused prefix: --prefix gitbus",
        )
