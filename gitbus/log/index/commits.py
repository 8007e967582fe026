"""Commits of any kind, mail or not: whether the remote has them, who signed them, and why some are not valid.

An invalid commit is *pending* if its verdict may change when another commit arrives, and *quarantined* otherwise.
"""

import base64
import hashlib
import json
from collections.abc import Collection
from functools import lru_cache

from .connection import Index

_PENDING = "reason IS NOT NULL AND awaits IS NOT NULL"
# It runs after each write, so it steps from branch to branch. DISTINCT would read every unsynced commit.
_UNSYNCED_BRANCHES = """
WITH RECURSIVE found (name) AS (
    SELECT '' UNION ALL
    SELECT (SELECT min(branch) FROM commits INDEXED BY unsynced WHERE synced = 0 AND branch > name)
    FROM found WHERE name IS NOT NULL
) SELECT name FROM found WHERE name > ''
"""


@lru_cache(maxsize=4096)
def short_key(public: str) -> str:
    """Return a digest of a public key, which is what the index stores as a commit's signer.

    A part of the key would not do: a member can register a made-up key that shares that part with another's.
    """
    return base64.b64encode(hashlib.sha256(public.encode()).digest()).decode()[:22]


def is_synced(index: Index, branch: str, commit: str) -> bool | None:
    """Whether the remote has a commit. Returns None if the index does not."""
    found = index.query("SELECT synced FROM commits WHERE id = ? AND branch = ?", (commit, branch))
    return bool(found[0][0]) if found else None


def unsynced(index: Index) -> list[tuple[str, str, str, str | None]]:
    """Return (id, branch, parents, the message that it answers) for each commit that the remote lacks, in order."""
    query = "SELECT id, branch, parents, cause FROM commits INDEXED BY unsynced WHERE synced = 0 ORDER BY seq"
    return index.query(query)


def parents(index: Index, branch: str, commit: str) -> list[str]:
    return str(index.query("SELECT parents FROM commits WHERE id = ? AND branch = ?", (commit, branch))[0][0]).split()


def has_child(index: Index, branch: str, commit: str, other_than: Collection[str]) -> bool:
    query = (
        "SELECT 1 FROM commits WHERE seq > (SELECT seq FROM commits WHERE id = ?1 AND branch = ?2) "
        "AND +branch = ?2 AND instr(parents, ?1) AND id NOT IN (SELECT value FROM json_each(?3)) LIMIT 1"
    )
    return bool(index.query(query, (commit, branch, json.dumps(list(other_than)))))


def unsynced_branches(index: Index) -> set[str]:
    return {branch for (branch,) in index.query(_UNSYNCED_BRANCHES)}


def has_unsynced_by(index: Index, public: str) -> bool:
    query = "SELECT 1 FROM commits INDEXED BY unsynced WHERE synced = 0 AND signer = ? LIMIT 1"
    return bool(index.query(query, (short_key(public),)))


def last_seq(index: Index) -> int:
    return int(index.query("SELECT coalesce(max(seq), 0) FROM commits")[0][0])


def fetched_after(index: Index, seq: int) -> list[tuple[str, str, str]]:
    """Return (branch, id, signer) for each valid commit after `seq` that the remote has, except merges."""
    wanted = "+synced = 1 AND +reason IS NULL AND instr(parents, ' ') = 0"
    return index.query(f"SELECT branch, id, signer FROM commits WHERE seq > ? AND {wanted} ORDER BY seq", (seq,))


def has_synced_reply(index: Index, message: str) -> bool:
    return bool(index.query("SELECT 1 FROM commits WHERE cause = ? AND +synced = 1", (message,)))


def mark_branch_synced(index: Index, branch: str) -> None:
    index.write("UPDATE commits INDEXED BY unsynced SET synced = 1 WHERE synced = 0 AND branch = ?", (branch,))


def mark_all_unsynced(index: Index) -> None:
    index.write("UPDATE commits SET synced = 0 WHERE synced = 1", ())


def signed_by(index: Index, public: str) -> list[tuple[str, str]]:
    """Return (branch, id) for each valid commit that a key signed, `leases` included, newest first."""
    return index.query("SELECT branch, id FROM judged WHERE signer = ? ORDER BY seq DESC", (short_key(public),))


def pending(index: Index) -> list[tuple[str, str]]:
    """Return (branch, id) for each pending commit, `leases` included."""
    return index.query(f"SELECT branch, id FROM judged WHERE {_PENDING}")


def awaited(index: Index) -> list[tuple[str, str]]:
    """Return each distinct (awaited commit, reason) among the channels' pending commits."""
    return index.query(f"SELECT DISTINCT awaits, reason FROM commits WHERE {_PENDING}")


def waiting_for(index: Index, commit: str, reason: str) -> list[tuple[int, str, str, bool]]:
    query = f"SELECT seq, branch, id, synced FROM commits WHERE {_PENDING} AND awaits = ? AND reason = ? ORDER BY seq"
    return index.query(query, (commit, reason))


def why_invalid(index: Index, id_prefix: str) -> str | None:
    query = "SELECT reason FROM commits WHERE id >= ?1 AND id < ?1 || 'g' AND +reason IS NOT NULL LIMIT 1"
    return next((reason for (reason,) in index.query(query, (id_prefix,))), None)


def invalid_because(index: Index, reason_prefix: str) -> set[str]:
    query = "SELECT id FROM commits WHERE reason IS NOT NULL AND instr(reason, ?) = 1"
    return {commit for (commit,) in index.query(query, (reason_prefix,))}
