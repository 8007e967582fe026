"""`doctor`: everything that `status` knows, plus checks that do real work."""

import contextlib
import importlib.util
import os
import shlex
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from gitbus.api.health import Check, Doctor, Finding, finding
from gitbus.format import objects
from gitbus.format.objects import EMPTY_TREE
from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.roster import invites
from gitbus.sessions.bindings import Sessions
from gitbus.store.reftable import open_any
from gitbus.sync.syncer import Syncer
from gitbus.sync.transport import git, hub, urls
from gitbus.sync.transport.failures import DiskFull, OtherBus, Unreachable
from gitbus.usage.meter import Meter
from gitbus.volumes import listing
from gitbus.volumes.retention import Retention
from gitbus.waking.notifier import Notifier
from gitbus_registry.names import name_of

from . import terminals
from .status import StatusReporter, key_holders

_PROBE = "refs/gitbus/doctor"
_STATUS = "mail and quarantine"
_MAKE_ROOM = "Make room on the disk of {}."
_LOW_DISK_BYTES = 200 * 1024 * 1024
_MOST_GAPS = 10
_SKEW_S = 300
_RECENT_ROWS = 5000

Findings = Iterator[Finding]


@Doctor.handler
def doctor(
    request: Doctor,
    bus: Bus,
    syncer: Syncer,
    sessions: Sessions,
    reporter: StatusReporter,
    notifier: Notifier,
    retention: Retention,
) -> list[Check]:
    """Run every check. One that had nothing to look at is reported as not checked, never as passed."""
    checks = {
        "write": _write(bus),
        "disk": _disk(bus),
        "keys": _keys(bus),
        "remote": _remote(syncer),
        "hub hooks": _hub(syncer),
        "ring": _ring(syncer),
        "clocks": _clocks(bus),
        "admins": _admins(bus, syncer),
        "usage": _usage(bus, sessions.meter),
    }
    found = {name: list(findings) for name, findings in checks.items()}
    found[_STATUS] = [p for p in reporter.report()["findings"] if p not in found["keys"] + found["remote"]]
    if any(problem["code"] in ("remote_unreachable", "disk_full") for problem in found["remote"]):  # say it once
        found[_STATUS] = [problem for problem in found[_STATUS] if problem["code"] != "sync_failed"]
    results: list[Check] = [{"check": name, "findings": findings} for name, findings in found.items()]
    reasons = _inapplicable(bus, syncer)
    if not sessions.meter.today.contexts:
        reasons["usage"] = "no hook has named a transcript lately"
    for result in results:
        if reason := not result["findings"] and reasons.get(result["check"]):
            result["not_checked"] = reason
        if result["check"] == "admins" and not result["findings"] and not invites.recovery_keys(bus.state):
            how = invites.how_to_make_a_recovery_key(bus, syncer)
            result["suggestion"] = f"There is no recovery key. On an admin machine, make one to keep offline: {how}"
        if result["check"] == "disk" and (advice := _too_large(bus, syncer, retention)):
            result["suggestion"] = advice
    return [*results, *terminals.checks(bus, sessions, notifier)]


def _inapplicable(bus: Bus, syncer: Syncer) -> dict[str, str]:
    """The checks that have nothing to look at, and why."""
    reasons = {}
    if bus.keys.problem(bus.machine):
        reasons["write"] = "this machine's key cannot sign"
    if not syncer.remote:
        reasons["remote"] = "there is none"
    if not _hub_path(syncer):
        reasons["hub hooks"] = "no hub is reached by path"
    if not syncer.ring_url():
        reasons["ring"] = "no NATS server is set to announce new mail"
    elif not syncer.mode.is_daemon:
        reasons["ring"] = "only a running committer listens"
    if _leads(bus).keys() <= {bus.machine.name}:
        reasons["clocks"] = "no recent mail from another machine"
    return reasons


def _write(bus: Bus) -> Findings:
    """Sign, store and read back a commit, on a ref that is never synced."""
    if bus.keys.problem(bus.machine):
        return
    try:
        commit = objects.make_commit(bus.keys.signer(bus.machine), int(time.time()), EMPTY_TREE, [], b"Probe\n")
        with bus.batch():
            index.branches.save_probe(bus.index, commit.id)
            bus.repository.write([objects.make("tree", b""), commit])
            bus.repository.set_ref(_PROBE, commit.id)
            objects.verify_commit(bus.repository.read(commit.id, "commit") or b"")
            bus.repository.delete_ref(_PROBE)
    except Exception as error:
        yield finding("write_failed", f"A test write failed: {error}", f"Check space and rights in {bus.home.path}.")


def _usage(bus: Bus, meter: Meter) -> Findings:
    meter.update()
    for path, agent, problem in meter.gaps()[:_MOST_GAPS]:
        message = f"Today's usage of {name_of(agent)} is unknown. Its transcript is {path}, and {problem}."
        yield finding("usage_unknown", message, "Mail is not affected. A budget counts only what could be read.")
    if meter.fault:
        remedy = (
            f"If the disk has room, run gitbus daemon stop and delete {meter.path}*. That loses this machine's figures."
        )
        yield finding("usage_unknown", f"Usage cannot be recorded, so no budget holds: {meter.fault}.", remedy)
    unpriced = sorted(
        {
            key.model
            for key, tally in meter.totals(meter.today.day)
            if tally.input and tally.cost is None and bus.config.budget(name_of(key.agent))
        }
    )
    if unpriced:
        message = f"No price is known for {', '.join(unpriced)}, so a budget does not count it."
        yield finding("usage_unknown", message, "A newer genai-prices package may have it.")


def _disk(bus: Bus) -> Findings:
    free = shutil.disk_usage(bus.home.path).free
    if free < _LOW_DISK_BYTES:
        yield finding("low_disk", f"Only {free >> 20} MiB is free.", _MAKE_ROOM.format(bus.home.path))


def _too_large(bus: Bus, syncer: Syncer, retention: Retention) -> str | None:
    """Return advice on making the bus smaller, if there is any."""
    with contextlib.suppress(Unreachable):  # the check of the remote says so
        if left := not syncer.health.error and retention.on_remote():
            again = f"gitbus volume drop {bus.state.dropped} --no-archive"
            return f"The remote still has branches of dropped volumes ({len(left)}). On an admin machine, run: {again}"
    return listing.suggestion(bus, syncer)


def _keys(bus: Bus) -> Findings:
    modes = {Path(bus.home.path): 0o700}
    for holder in key_holders(bus):
        if problem := bus.keys.problem(holder):
            yield problem
        elif holder.key:
            modes[bus.keys.path(holder.key.public)] = 0o600
    for path, mode in modes.items():
        if stat.S_IMODE(path.stat().st_mode) & 0o077:
            remedy = f"Run: chmod {mode:o} {shlex.quote(str(path))}"
            yield finding("exposed_key", f"Other users have access to {path}.", remedy)


def _remote(syncer: Syncer) -> Findings:
    if (typed := os.environ.get(git.TIMEOUT_VARIABLE)) and not git.chosen_silence_s():
        message = f"{git.TIMEOUT_VARIABLE} is {typed[:40]!r}, so {git.DEFAULT_SILENCE_S:.0f} s applies."
        yield finding("bad_timeout", message, "Set it to a number of seconds, then: gitbus daemon stop")
    failure = syncer.try_fetch(git.network_silence_s(), insist=True)
    if isinstance(failure, DiskFull):
        yield finding("disk_full", f"Cannot fetch: {failure}.", _MAKE_ROOM.format(syncer.bus.home.path))
    elif isinstance(failure, OtherBus):
        yield finding(failure.code, failure.explained(syncer.shown_remote), failure.advice)
    elif failure:
        remedy = f"Make this work without a prompt: git ls-remote {shlex.quote(syncer.shown_remote)}"
        yield finding("remote_unreachable", f"Cannot fetch: {failure}.", remedy)


def _hub_path(syncer: Syncer) -> str | None:
    """Return the remote's directory, if the remote is a hub that this machine reaches by path."""
    path = syncer.remote.directory if syncer.remote else None
    return path if path and os.path.isdir(f"{path}/objects") and open_any(path).setting("gitbus.hub") else None


def _hub(syncer: Syncer) -> Findings:
    if path := _hub_path(syncer):
        outdated = hub.outdated_parts(path)
        if outdated:
            message = f"In the hub, missing, disabled or from another version: {', '.join(outdated)}."
            yield finding("stale_hooks", message, f"Run: gitbus hub create {shlex.quote(path)}")


def _ring(syncer: Syncer) -> Findings:
    url = syncer.ring_url()
    if url and not importlib.util.find_spec("nats"):
        yield finding("no_nats", "A NATS ring is set, but its client is missing.", "Install gitbus[nats].")
    elif url and syncer.mode.is_daemon and "nats" not in syncer.hearing:
        message = f"No connection to {urls.without_credentials(url)}, so this machine only polls."
        yield finding("ring_down", message, "Start that server, or: gitbus policy set ring none")


def _leads(bus: Bus) -> dict[str, float]:
    """How far ahead of this machine's clock each machine's last mail is dated."""
    dates = index.counts.last_send_dates(bus.index, _RECENT_ROWS)
    return {name_of(bus.state.agents[sender].machine): date - time.time() for sender, date in dates.items()}


def _clocks(bus: Bus) -> Findings:
    """Report machines whose mail is dated ahead. Mail from the past proves nothing: it may have waited offline."""
    for machine, lead_s in _leads(bus).items():
        if lead_s > _SKEW_S:
            message = f"The last mail from {machine} is dated {lead_s:.0f} s ahead of this machine's clock."
            yield finding("clock_skew", message, "Turn on time synchronisation on both.")


def _admins(bus: Bus, syncer: Syncer) -> Findings:
    """Report a bus of several machines that would have no admin if one machine were lost."""
    state = bus.state
    lasting = [machine for machine in state.machines_by_name.values() if not machine.expires]
    admins = [machine.name for machine in lasting if machine.admin]
    if len(admins) == 1 and len(lasting) > 1 and not invites.recovery_keys(state):
        message = (
            f"{admins[0]} is the only admin, and there is no recovery key. If it is lost, nobody can invite or revoke."
        )
        others = [machine.name for machine in lasting if not machine.admin and machine.id not in state.limited_machines]
        remedy = f"On {admins[0]}, make one to keep offline: {invites.how_to_make_a_recovery_key(bus, syncer)}"
        yield finding(
            "lone_admin", message, remedy + "".join(f". Or run: gitbus admin add {name}" for name in others[:1])
        )
