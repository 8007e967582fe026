"""The SQLite index over the bus, and all the SQL in gitbus. Everything in it comes from git, so it can be rebuilt.

Queries are functions that take an `Index`, in one module for each subject: `index.unread.count(bus.index, agent)`.
Those that write must run inside a transaction, which a batch provides.

In the SQL, a commit is a verified message if its `arrival` is not NULL. A `+` before a column stops SQLite from using
that column's index, where another is the better way in.
"""

# ruff: noqa: F401
from . import (
    attention,
    branches,
    commits,
    counts,
    graph,
    history,
    leases,
    lists,
    marks,
    messages,
    overview,
    presence,
    redactions,
    replaced,
    search,
    shares,
    stranded,
    tasks,
    threads,
    unread,
    volumes,
)
from .connection import Index
from .schema import DatabaseError, delete_index, is_bug, is_damage, is_disk_full

__all__ = ["DatabaseError", "Index", "delete_index", "is_bug", "is_damage", "is_disk_full"]
