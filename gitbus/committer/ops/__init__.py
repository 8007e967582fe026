"""The operations. Importing a module registers its functions with `calls.OPERATIONS`."""

from . import checkup, membership, reading, remotes, roster, sending, status, withdrawal

__all__ = ["checkup", "membership", "reading", "remotes", "roster", "sending", "status", "withdrawal"]
