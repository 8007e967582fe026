"""Verifies a repository from its commits alone. It reads no index and no key, and writes nothing."""

import itertools
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from gitbus.errors import Refused
from gitbus.format import branches, order
from gitbus.format.branches import REGISTRY
from gitbus.protocol import Json
from gitbus.store.repository import Repository
from gitbus.trust.judge import Judge
from gitbus.trust.ledger import Ledger
from gitbus.trust.registry import registry_ledger
from gitbus_registry.state import State

_CHUNK = 500


def audit(path: str, bus_id: str | None) -> Json:
    """Without `bus_id`, the registry's first commit is taken on trust."""
    store = Repository(path)
    refs = {name: tip for name, tip in store.refs("refs/").items() if name.startswith(("heads/", "remotes/"))}
    registry, places = _find_registry(store, refs, bus_id)
    tips: dict[str, list[str]] = {}
    for place in places:
        for name, tip in refs.items():
            if name.startswith(place):
                branch = name.removeprefix(place)
                tips.setdefault(branches.channel_of(branch) or branch, []).append(tip)

    found = dict(registry.records)
    findings = []
    for tip in tips[REGISTRY]:
        examined = registry.examine(tip)
        found |= examined
        if registry.continues(tip, examined):
            registry.adopt(tip, examined)
        elif tip not in registry.records:
            findings.append(_finding(tip, REGISTRY, "ledger_forked: an admin must run gitbus repair"))
    findings += [_finding(commit, REGISTRY, record.reason) for commit, record in found.items() if record.reason]
    count = len(found)

    judge = Judge(store, registry)

    def judge_all(chunk: list[tuple[str, str]]) -> tuple[int, list[Json]]:
        verdicts = ((branch, judge.judge(branch, commit)) for branch, commit in chunk)
        return len(chunk), [_finding(v.id, branch, v.reason) for branch, v in verdicts if v.reason]

    # Checking a signature releases the interpreter's lock, so threads use every core.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for judged, invalid in pool.map(judge_all, _chunks(store, tips, findings)):
            count += judged
            findings += invalid
    first = next(commit for commit, record in registry.records.items() if not record.reason)
    return {"ok": not findings, "bus": first, "commits": count, "findings": findings}


def _finding(commit: str, branch: str, reason: str) -> Json:
    return {"commit": commit, "branch": branch, "reason": reason}


def _chunks(store: Repository, tips: Mapping[str, list[str]], findings: list[Json]) -> Iterator[list[tuple[str, str]]]:
    for branch in sorted(filter(branches.is_channel, tips)):
        commits = order.parents_first(tips[branch], store.parents, lambda _: False)
        try:
            while chunk := [(branch, commit) for commit in itertools.islice(commits, _CHUNK)]:
                yield chunk
        except OSError as error:
            findings.append(_finding(tips[branch][0], branch, f"damaged: {error}"))


def _find_registry(store: Repository, refs: Mapping[str, str], bus_id: str | None) -> tuple[Ledger[State], list[str]]:
    """The bus's registry, and each place under refs/ where its branches lie, prefix included."""
    by_bus: dict[str, tuple[Ledger[State], list[str]]] = {}
    for name, tip in sorted(refs.items()):
        place = name.removesuffix(REGISTRY)
        is_mail = place.count("/") > 1 and branches.is_channel("/".join(name.split("/")[-2:]))
        if not name.endswith(f"/{REGISTRY}") or is_mail:
            continue
        try:
            roots = [c for c in order.parents_first([tip], store.parents, lambda _: False) if not store.parents(c)]
        except OSError as error:
            raise Refused("incomplete", f"Cannot audit: {error}. Use a full clone, not a shallow one.") from None
        for root in (root for root in roots if root.startswith((bus_id or "").lower())):
            ledger = by_bus[root][0] if root in by_bus else registry_ledger(store, root)
            if ledger.tip or not (first := ledger.examine(root))[root].reason:
                if not ledger.tip:
                    ledger.adopt(root, first)
                by_bus.setdefault(root, (ledger, []))[1].append(place)
    if len(by_bus) > 1:
        raise Refused("several_buses", f"Choose one of its buses with --bus-id: {', '.join(by_bus)}")
    if not by_bus:
        raise Refused(
            "other_bus" if bus_id else "no_bus",
            f"{store.path} does not hold {f'the bus {bus_id}' if bus_id else 'a bus'}.",
        )
    return next(iter(by_bus.values()))
