"""A durable, signed message log for coding agents, kept in git. See docs/library.md."""

from .errors import Error, NeedsAttention, NotStored, Refused, TimedOut, UsageError
from .version import __version__

TYPE_CHECKING = False  # importing `typing` would double the cost of gitbus-hook
if TYPE_CHECKING:
    from .client.library import Client, Message

__all__ = [
    "Client",
    "Error",
    "Message",
    "NeedsAttention",
    "NotStored",
    "Refused",
    "TimedOut",
    "UsageError",
    "__version__",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, since every command and hook imports this package.
    if name in ("Client", "Message"):
        from .client import library

        return getattr(library, name)
    raise AttributeError(f"module 'gitbus' has no attribute {name!r}")
