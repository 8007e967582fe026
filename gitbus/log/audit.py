"""Verifies a repository from its commits alone. It reads no index and no key, and writes nothing."""

import itertools
import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gitbus.api.errors import Refused
from gitbus.api.protocol import Json
from gitbus.format import Invalid, branches, objects, order
from gitbus.format.branches import REGISTRY
from gitbus.format.leases import CLOSE
from gitbus.store.reftable import open_any
from gitbus.store.repository import Repository
from gitbus.trust import leases
from gitbus.trust.judge import Judge
from gitbus.trust.ledger import Ledger

T = TypeVar("T")
_CHUNK = 500  # commits that a thread judges at a time
_TRACKING = "remotes/bus/"
_MAIL_FOLDERS = tuple(f"{kind}/" for kind in (*branches.CHANNEL_KINDS, branches.LANES))


class _Store:
    """A repository in which a corrupt object is a verdict on the commit that needs it, not a crash."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository

    def read(self, object_id: str, kind: str) -> bytes | None:
        return _guarded(self._repository.read, object_id, kind)

    def size(self, object_id: str, kind: str) -> int | None:
        return _guarded(self._repository.size, object_id, kind)

    def require(self, object_id: str, kind: str) -> bytes:
        data = self.read(object_id, kind)
        if data is None:
            raise Invalid("damaged", f"the {kind} {object_id} is missing")
        return data

    def parents(self, commit: str) -> tuple[str, ...]:
        return objects.parents_of(self.require(commit, "commit"))

    def history(self, tips: Iterable[str], damaged: dict[str, str]) -> Iterator[str]:
        """The commits that can be read, oldest first. The others go in `damaged`, with the reason."""

        def parents(commit: str) -> tuple[str, ...]:
            try:
                return self.parents(commit)
            except Invalid as damage:
                damaged[commit] = str(damage)
                return ()

        return (commit for commit in order.parents_first(tips, parents, lambda _: False) if commit not in damaged)


def _guarded(read: Callable[[str, str], T], object_id: str, kind: str) -> T:
    try:
        return read(object_id, kind)
    except Exception as error:  # libgit2 reports corruption through several unrelated classes
        raise Invalid("damaged", f"the {kind} {object_id} cannot be read: {error}") from None


def audit(path: str, bus_id: str | None, advance: Callable[[int], None] = lambda count: None) -> Json:
    """Without `bus_id`, the registry's first commit is taken on trust."""
    repository = open_any(path)
    if os.path.exists(f"{repository.path}/shallow"):
        deepen = f"git --git-dir {shlex.quote(repository.path)} fetch --unshallow"
        raise Refused("incomplete", f"{path} is a shallow clone. First run: {deepen}")
    store = _Store(repository)
    refs = {name: tip for name, tip in repository.refs("refs/").items() if name.startswith(("heads/", "remotes/"))}
    damaged: dict[str, str] = {}
    buses = _find_buses(store, refs, bus_id, damaged)
    if damaged and not buses:  # without the registry, nothing else can be judged
        findings = [_finding(commit, REGISTRY, reason) for commit, reason in damaged.items()]
        return {"ok": False, "bus": bus_id or "unknown", "commits": 0, "findings": findings}
    if len(buses) > 1:
        raise Refused("several_buses", f"Choose one of its buses with --bus-id: {', '.join(buses)}")
    if not buses:
        wanted = f"the bus {bus_id}" if bus_id else "a bus"
        raise Refused("other_bus" if bus_id else "no_bus", f"{path} does not hold {wanted}.")
    [(first, places)] = buses.items()
    tips = _tips_by_branch(refs, places)
    findings = []
    for branch in sorted(tips):
        is_read = branches.is_channel(branch) or branches.forked_ledger(branch)
        if branches.split(branch)[1].startswith(_MAIL_FOLDERS) and not is_read:
            findings.append(_finding(tips[branch][0], branch, "stray_branch: it is named like mail, but is not read"))
    registry = Ledger(store, first)
    registry.adopt(first, registry.examine(first))
    count = _audit_registry(store, registry, tips[REGISTRY], findings)
    for branch in sorted(filter(branches.is_leases, tips), key=branches.split):
        count += _audit_leases(store, Judge(store, registry), branch, tips[branch], findings)
    count += _audit_channels(store, Judge(store, registry), tips, findings, advance)
    return {"ok": not findings, "bus": first, "commits": count, "findings": findings}


def _tips_by_branch(refs: Mapping[str, str], places: list[str]) -> dict[str, list[str]]:
    """A lane counts as one more tip of its channel."""
    tips: dict[str, list[str]] = {}
    for place, (name, tip) in itertools.product(places, refs.items()):
        if name.startswith(place):
            branch = name.removeprefix(place)
            tips.setdefault(branches.channel_of(branch) or branch, []).append(tip)
    return tips


def _finding(commit: str, branch: str, reason: str) -> Json:
    return {"commit": commit, "branch": branch, "reason": reason}


def _audit_registry(store: _Store, registry: Ledger, tips: list[str], findings: list[Json]) -> int:
    found = dict(registry.records)
    for tip in dict.fromkeys(tips):
        damaged: dict[str, str] = {}
        list(store.history([tip], damaged))
        findings += [_finding(commit, REGISTRY, reason) for commit, reason in damaged.items()]
        if damaged:
            continue
        examined = registry.examine(tip)
        found |= examined
        if registry.continues(tip, examined):
            registry.adopt(tip, examined)
        elif tip not in registry.records:
            findings.append(_finding(tip, REGISTRY, "ledger_forked: an admin must run gitbus repair"))
    findings += [_finding(commit, REGISTRY, record.reason) for commit, record in found.items() if record.reason]
    return len(found)


def _audit_leases(store: _Store, judge: Judge, branch: str, tips: list[str], findings: list[Json]) -> int:
    damaged: dict[str, str] = {}
    histories = {tip: set(store.history([tip], damaged)) for tip in tips}
    findings += [_finding(commit, branch, reason) for commit, reason in damaged.items()]
    latest = [tip for tip in histories if not any(tip in history for t, history in histories.items() if t != tip)]
    findings += [_finding(tip, branch, "ledger_forked: an admin must run gitbus repair") for tip in latest[1:]]
    reasons: dict[str, str | None] = {}
    for tip in latest if not damaged else ():
        main_line = leases.main_line(tip, store.parents)
        tasks: dict[tuple[str, str, str], leases.Standing] = {}
        is_closed = False
        for commit in leases.in_order(tip, store.parents, lambda _: False):
            judged = leases.judge_alone(store, judge, branch, commit)
            reasons[commit] = judged.reason
            try:
                if change := judged.change:
                    leases.check_not_closed(change, is_closed)
                    is_closed |= change.kind == CLOSE
                if change and change.task:
                    tasks[change.about] = leases.apply(tasks.get(change.about, leases.Standing()), judged)
            except Invalid as invalid:
                reasons[commit] = str(invalid) if commit in main_line else None
    findings += [_finding(commit, branch, reason) for commit, reason in reasons.items() if reason]
    return len(reasons)


def _audit_channels(
    store: _Store, judge: Judge, tips: Mapping[str, list[str]], findings: list[Json], advance: Callable[[int], None]
) -> int:
    def reason(branch: str, commit: str) -> str | None:
        verdict = judge.judge(branch, commit)
        try:
            # Judging needs only their sizes.
            mail = verdict.message
            for blob in (*mail.sealed_files, *(item.blob for item in mail.attachments)) if mail else ():
                store.require(blob, "blob")
        except Invalid as damage:
            return str(damage)
        return verdict.reason

    def judge_all(chunk: list[tuple[str, str]]) -> list[tuple[str, str, str | None]]:
        return [(commit, branch, reason(branch, commit)) for branch, commit in chunk]

    def chunks() -> Iterator[list[tuple[str, str]]]:
        for branch in sorted(filter(branches.is_channel, tips)):
            damaged: dict[str, str] = {}
            commits = store.history(tips[branch], damaged)
            while chunk := [(branch, commit) for commit in itertools.islice(commits, _CHUNK)]:
                yield chunk
            findings.extend(_finding(commit, branch, why) for commit, why in damaged.items())

    count = 0
    # Checking a signature releases the interpreter's lock, so threads use every core.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for judged in pool.map(judge_all, chunks()):
            count += len(judged)
            advance(len(judged))
            findings.extend(_finding(commit, branch, why) for commit, branch, why in judged if why)
    return count


def _find_buses(
    store: _Store, refs: Mapping[str, str], bus_id: str | None, damaged: dict[str, str]
) -> dict[str, list[str]]:
    """By bus id, each place under refs/ where its branches lie, prefix included."""
    buses: dict[str, list[str]] = {}
    for name, tip in sorted(refs.items(), key=lambda ref: (ref[0].count("/"), ref)):  # lanes last
        place = name.removesuffix(REGISTRY)
        is_mail = place.count("/") > 1 and branches.is_channel("/".join(name.split("/")[-2:]))
        if not name.endswith(f"/{REGISTRY}") or is_mail:
            continue
        for root in store.history([tip], damaged):
            if root.startswith((bus_id or "").lower()) and not store.parents(root):
                reason = Ledger(store, root).examine(root)[root].reason
                if reason is None:
                    buses.setdefault(root, []).append(place)
                elif reason.startswith(("damaged", "bad_tree")):
                    damaged[root] = reason
    for places in buses.values():
        # A machine's own view of its remote is part of the bus, even if the registry there was replaced.
        if "heads/" in places and _TRACKING not in places:
            places.append(_TRACKING)
    return buses
