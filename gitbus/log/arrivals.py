"""Messages in the order in which they reached this machine, for watchers.

A cursor counts arrivals in one build of the index. After a rebuild, a watcher finds its place again by the
commits that it has seen, which git never renumbers.
"""

from collections.abc import Sequence

from gitbus.api.mail import WatchPage
from gitbus.format import branches

from . import index, views
from .bus import Bus
from .index.history import Filter

_PAGE = 200


def from_now(bus: Bus, channel: str | None) -> WatchPage:
    """An empty page with the cursor for this moment."""
    with bus.lock:
        cursor, heads = cursor_now(bus), _heads(bus, channel)
    return {"messages": [], "next": cursor, "reindexed": False, "heads": [c for some in heads.values() for c in some]}


def after(bus: Bus, cursor: str, channel: str | None, only: Filter) -> WatchPage | None:
    """The next page, or None if nothing has arrived. If the cursor is of an older index, the page only says so."""
    generation, _, number = cursor.partition(":")
    with bus.lock:
        rows = index.history.arrivals(bus.index, channel, int(number), _PAGE, only)
        if generation != bus.generation:
            return {"messages": [], "next": cursor_now(bus), "reindexed": True}
    messages = [views.present(bus, row) for _, row in rows]
    return {"messages": messages, "next": f"{generation}:{rows[-1][0]}", "reindexed": False} if rows else None


def missed(bus: Bus, seen: Sequence[str], channel: str | None, only: Filter) -> WatchPage:
    """The first messages that are not in the history of `seen`. Only the last such page has `heads`."""
    with bus.lock:
        page, heads = from_now(bus, channel), _heads(bus, channel)
    known = _by_branch(bus, seen)
    ids = [id for name, some in heads.items() for id in index.history.since(bus.index, name, some, known.get(name, ()))]
    rows = index.history.among(bus.index, ids, channel, only)
    if len(rows) > _PAGE:
        del page["heads"]
    return {**page, "messages": [views.present(bus, row) for row in rows[:_PAGE]]}


def cursor_now(bus: Bus) -> str:
    last = index.history.last_arrival(bus.index)
    return f"{bus.generation}:{last}"


def _heads(bus: Bus, channel: str | None) -> dict[str, tuple[str, ...]]:
    mail = ((name, found) for name, found in bus.branches.items() if branches.carries_mail(name))
    return {name: found.heads for name, found in mail if channel in (None, branches.split(name)[1])}


def _by_branch(bus: Bus, commits: Sequence[str]) -> dict[str, list[str]]:
    """Sort commits by their branch. One that has been withdrawn is replaced by its parents."""
    found: dict[str, list[str]] = {}
    while commits:
        indexed = index.history.branches_of(bus.index, commits)
        for branch, commit in indexed:
            found.setdefault(branch, []).append(commit)
        gone = (c for c in set(commits) - {commit for _, commit in indexed} if bus.repository.size(c, "commit"))
        commits = list({parent for commit in gone for parent in bus.repository.parents(commit)})
    return found
