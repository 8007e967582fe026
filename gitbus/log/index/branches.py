"""How far the index has followed git: each branch's tip, the registry's verdicts, and this machine's clock."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gitbus.format.branches import REGISTRY
from gitbus.trust.ledger import Record

from .connection import Index


class Branch(NamedTuple):
    heads: tuple[str, ...]  # the first descends from whatever this machine last wrote
    ref: str | None


NO_BRANCH = Branch((), None)


def load(index: Index) -> dict[str, Branch]:
    rows = index.query("SELECT branch, heads, ref FROM branches")
    return {branch: Branch(tuple(heads.split()), ref) for branch, heads, ref in rows}


def save(index: Index, changed: Mapping[str, Branch]) -> None:
    rows = [(branch, " ".join(heads), ref) for branch, (heads, ref) in changed.items()]
    index.write("INSERT OR REPLACE INTO branches VALUES (?, ?, ?)", *rows)


def save_ledger_tip(index: Index, ledger: str, tip: str) -> None:
    save(index, {ledger: Branch((tip,), tip)})


def registry_records(index: Index) -> dict[str, Record]:
    rows = index.query("SELECT id, parents, heads, reason FROM ledger WHERE branch = ?", (REGISTRY,))
    return {id: Record(tuple(parents.split()), tuple(heads.split()), reason) for id, parents, heads, reason in rows}


def save_registry_records(index: Index, records: Mapping[str, Record]) -> None:
    rows = [(REGISTRY, id, " ".join(r.parents), " ".join(r.heads), r.reason) for id, r in records.items()]
    index.write("INSERT OR REPLACE INTO ledger VALUES (?, ?, ?, ?, ?)", *rows)


def catching_up(index: Index) -> set[str]:
    """Return the branches whose indexing began and did not finish."""
    return {name for (name,) in index.query("SELECT name FROM meta WHERE value = 'catching up'")}


def begin_catching_up(index: Index, branches: Iterable[str]) -> None:
    index.write("INSERT OR REPLACE INTO meta VALUES (?, 'catching up')", *((branch,) for branch in branches))


def finish_catching_up(index: Index, branch: str) -> None:
    index.write("DELETE FROM meta WHERE name = ? AND value = 'catching up'", (branch,))


def clock(index: Index) -> int:
    return int(index.query("SELECT value FROM meta WHERE name = 'clock'")[0][0])


def save_clock(index: Index, value: int) -> None:
    index.write("UPDATE meta SET value = ? WHERE name = 'clock'", (value,))


def save_probe(index: Index, commit: str) -> None:
    """Write a row that nothing reads, so that `doctor` learns whether the index can be written."""
    index.write("INSERT OR REPLACE INTO meta VALUES ('probe', ?)", (commit,))
