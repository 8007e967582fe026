"""Maps old ids to new, for messages that were written again because their volume was dropped without them.

Anyone can claim to replace any id, and nobody can check that once the volume is gone. So such a claim never affects a
message that is still here. For another sender's message, it only decides which one a reply answers.
"""

from gitbus.format.message import Replaced

from .connection import Index

_IS_GONE = "NOT EXISTS (SELECT 1 FROM commits WHERE id = old)"


def add(index: Index, replaced: Replaced, commit: str, sender: str) -> list[int]:
    """Record a replacement, and point to it the replies that came first. Returns their seqs."""
    is_first = not successor(index, replaced)
    index.write("INSERT OR IGNORE INTO replaced VALUES (?, ?, ?, ?)", (*replaced, commit, sender))
    replies = index.query("SELECT seq FROM far_replies WHERE cause = ? AND volume = ?", replaced) if is_first else []
    index.write("UPDATE commits SET cause = ? WHERE seq = ?", *((commit, seq) for (seq,) in replies))
    return [seq for (seq,) in replies]


def cause_of(index: Index, seq: int, cause: Replaced) -> str:
    """Record that a reply names a cause in an earlier volume, and return the id that this has now."""
    index.write("INSERT OR REPLACE INTO far_replies VALUES (?, ?, ?)", (seq, *cause))
    return successor(index, cause) or cause.id


def successor(index: Index, old: Replaced) -> str | None:
    return next((new for (new,) in index.query("SELECT new FROM replaced WHERE (old, old_volume) = (?, ?)", old)), None)


def successors(index: Index, old: str, sender: str | None = None) -> list[str]:
    query = "SELECT new FROM replaced WHERE old = ?1 AND (?2 IS NULL OR new_sender = ?2)"
    return [new for (new,) in index.query(query, (old, sender))]


def with_prefix(index: Index, prefix: str) -> list[str]:
    """Return the replacements of a few messages that are gone, and whose ids began with these hex digits."""
    query = f"SELECT new FROM replaced WHERE old >= ?1 AND old < ?1 || 'g' AND {_IS_GONE} LIMIT 4"
    return [new for (new,) in index.query(query, (prefix,))]


def ids_of(index: Index, message: str) -> list[str]:
    """Return the ids that a message has had, given one of them."""
    query = f"SELECT old, new FROM replaced WHERE (old = ?1 OR new = ?1) AND {_IS_GONE}"
    return list({message, *(id for pair in index.query(query, (message,)) for id in pair)})
