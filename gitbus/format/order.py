"""Clocks, and the order that every machine gives the same commits."""

from collections.abc import Callable, Iterable, Iterator

MAX_LEAD_MS = 7 * 24 * 3600 * 1000


def next_clock(last: int, wall_ms: int) -> int:
    return max(wall_ms, last + 1)


def clock_after_receiving(last: int, received: int, wall_ms: int) -> int:
    """One machine with a wild clock must not drag the others along."""
    return last if received > max(last, wall_ms) + MAX_LEAD_MS else max(last, received)


def position(clock: int | None, earlier: Iterable[int]) -> int:
    """Transcripts sort by (position, clock, id).

    `earlier` holds the positions of the commit's parents and of its cause. `clock` is None for
    anything but a valid message, so merges and quarantined commits move nothing.
    """
    latest = max(earlier, default=0)
    return latest if clock is None else max(clock, latest + 1)


def parents_first(
    tips: Iterable[str], parents: Callable[[str], Iterable[str]], known: Callable[[str], bool]
) -> Iterator[str]:
    """Every commit reachable from `tips` that is not known, each after its parents.

    Git's own walks prune by date, and dates here mean nothing.
    """
    visited: set[str] = set()
    stack = list(tips)
    while stack:
        commit = stack.pop()
        if commit[0] == "!":  # its parents are done
            yield commit[1:]
        elif commit not in visited:
            visited.add(commit)
            if not known(commit):
                stack.append("!" + commit)
                stack.extend(parents(commit))
