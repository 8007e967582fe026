"""What the registry records of a dropped volume. The record is all that is left of it, and never changes.

`volumes/N.yaml` is small. The lists, which grow with the number of branches, are lines of text in `volumes/N.K.txt`.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from . import documents
from .state import State

FOLDER = "volumes/"
# Each line is under 2 KiB, and most are a tenth of that.
_MOST_BYTES = documents.MAX_BYTES // 2
_SHA256 = re.compile(r"[0-9a-f]{64}")


class Unfinished(NamedTuple):
    """One agent's messages that were still unread, open or in use when a drop was forced."""

    total: int
    some: tuple[str, ...]  # the first of their ids


@dataclass(frozen=True)
class Drop:
    volume: int
    date: int
    messages: int
    archive: str | None  # the SHA-256 of its bundle
    tips: Mapping[str, str] = field(default_factory=dict)  # by branch
    # By machine's name and branch, the fewest commits whose history holds all that the machine had written there.
    # From these a machine can tell what of its own the tips left out, even if it never fetched the tips.
    last: Mapping[tuple[str, str], tuple[str, ...]] = field(default_factory=dict)
    unfinished: Mapping[str, Unfinished] = field(default_factory=dict)  # by sender's id


def path_of(volume: int) -> str:
    return f"{FOLDER}{volume}.yaml"


def recorded(state: State, drop: Drop) -> State:
    """Return the state in which this volume has been dropped."""
    summary = {"volume": drop.volume, "date": drop.date, "messages": drop.messages, "archive": drop.archive}
    files = {path_of(drop.volume): documents.dump(summary)}
    parts = [bytearray()]
    for line in _lines(drop):
        if len(parts[-1]) > _MOST_BYTES:
            parts.append(bytearray())
        parts[-1] += f"{line}\n".encode()
    files |= {_part_path(drop.volume, number): bytes(part) for number, part in enumerate(parts, 1)}
    return State(state.given.changed(files), like=state).put(replace(state.policy, dropped=drop.volume))


def read(state: State, volume: int) -> Drop:
    """Return the record of a dropped volume. Unknown lines are ignored, and a bad summary raises RegistryError."""
    summary = documents.Fields(path := path_of(volume), documents.load(path, state.given.get(path, b"")))
    tips, unfinished = {}, {}
    last: dict[tuple[str, str], tuple[str, ...]] = {}
    paths = itertools.takewhile(state.given.__contains__, (_part_path(volume, k) for k in itertools.count(1)))
    for line in (line for path in paths for line in state.given[path].decode(errors="replace").splitlines()):
        match line.split():
            case ["tip", branch, commit]:
                tips[branch] = commit
            case ["last", machine, branch, commit]:
                last[machine, branch] = (*last.get((machine, branch), ()), commit)
            case ["unfinished", sender, total, *some] if re.fullmatch("[0-9]{1,15}", total):
                unfinished[sender] = Unfinished(int(total), tuple(some))
    archive = summary.optional("archive", _SHA256.fullmatch, "a SHA-256")
    return Drop(volume, summary.number("date"), summary.number("messages"), archive, tips, last, unfinished)


def volume_of(path: str) -> int | None:
    """Return the volume whose record a file is part of."""
    found = re.fullmatch(rf"{FOLDER}([1-9][0-9]{{0,14}})\.(yaml|[0-9]+\.txt)", path)
    return int(found[1]) if found else None


def _part_path(volume: int, number: int) -> str:
    return f"{FOLDER}{volume}.{number}.txt"


def _lines(drop: Drop) -> Iterator[str]:
    yield from (f"tip {branch} {commit}" for branch, commit in sorted(drop.tips.items()))
    for (machine, branch), commits in sorted(drop.last.items()):
        yield from (f"last {machine} {branch} {commit}" for commit in commits)
    yield from (f"unfinished {sender} {total} {' '.join(some)}" for sender, (total, some) in drop.unfinished.items())
