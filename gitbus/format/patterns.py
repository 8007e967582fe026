"""The patterns of path leases, and whether some path matches two of them.

A pattern is a sequence of names, and a name a sequence of characters. At both levels there is one
kind of wildcard that matches any run, so one search decides both, in at most len(a) * len(b) steps.
"""

import re
import sys
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeVar

from . import Invalid

T = TypeVar("T")
MAX_CHARACTERS = 300
Ranges = tuple[tuple[int, int], ...]

_ANY_DEPTH = "**"
_TOKEN = re.compile(r"\[([!^]?+)(\]?+[^\]]*)\]|.")
_MEMBER = re.compile(r"(.)(?:-(.))?")
_WILDCARD = re.compile(r"[*?\[]")


def normalise(typed: str) -> str:
    """The one spelling of a pattern. Raises Invalid."""
    if len(typed) > MAX_CHARACTERS:
        raise _bad(f"a pattern has up to {MAX_CHARACTERS} characters")
    pattern = unicodedata.normalize("NFC", typed.strip())
    if not pattern or not pattern.isprintable():
        raise _bad("a pattern is one line of printable text, such as 'src/auth/**'")
    if pattern.startswith(("/", "~/")) or ".." in pattern.split("/"):
        raise _bad("a pattern starts at the top of the project, so it has no leading / or ~ and no '..'")
    if "\\" in pattern:
        raise _bad("separate directories with /, and write a literal wildcard as a class, such as [*]")
    if pattern.startswith("!") or re.search(r"\{.*,.*\}", pattern):
        raise _bad("a pattern has no {a,b} and no leading !; take one lease for each part")
    names = [name for name in pattern.split("/") if name not in ("", ".")]
    if not names or (pattern.endswith(("/", "/.")) and names[-1] != _ANY_DEPTH):
        names.append(_ANY_DEPTH)
    for name in names:
        if name != _ANY_DEPTH:
            _characters(name)
    normal = "/".join(names)
    return normal if normal == typed else normalise(normal)


def overlap(first: str, second: str) -> bool:
    """Both are in normal form."""
    a, b = first.split("/"), second.split("/")
    return _meet(_with_contents(a, b), _with_contents(b, a), _ANY_DEPTH, _names_meet)


def _with_contents(names: list[str], other: list[str]) -> list[str]:
    """A plain last name is taken for a directory, unless it has an extension and `other` does not enter it."""
    last = names[-1]
    is_directory = not _WILDCARD.search(last) and ("." not in last[1:] or last in other[:-1])
    return [*names, _ANY_DEPTH] if is_directory else names


def _meet(a: Sequence[T], b: Sequence[T], any_run: T, items_meet: Callable[[T, T], bool]) -> bool:
    seen, stack = set(), [(0, 0)]
    while stack:
        i, j = place = stack.pop()
        if place in seen or i > len(a) or j > len(b):
            continue
        seen.add(place)
        if place == (len(a), len(b)):
            return True
        if any_run in (*a[i : i + 1], *b[j : j + 1]):  # the run ends, or takes in the other's next item
            stack += [(i + 1, j), (i, j + 1)]
        elif i < len(a) and j < len(b) and items_meet(a[i], b[j]):
            stack.append((i + 1, j + 1))
    return False


def _names_meet(a: str, b: str) -> bool:
    return _meet(_characters(a), _characters(b), (), _ranges_meet)


def _ranges_meet(a: Ranges, b: Ranges) -> bool:
    return any(low <= other_high and other_low <= high for low, high in a for other_low, other_high in b)


@lru_cache(maxsize=1024)
def _characters(name: str) -> list[Ranges]:
    """What each place in a name may hold. An empty tuple stands for `*`."""
    places: list[Ranges] = []
    for token in _TOKEN.finditer(name):
        if token[0] == "[":
            raise _bad("a [ has no closing ]; write a literal one as [[]")
        if token[0] == "*":
            if places[-1:] == [()]:
                raise _bad("** stands alone between slashes, as in 'src/**/*.py'")
            places.append(())
        elif token[0] == "?":
            places.append(((0, sys.maxunicode),))
        else:
            places.append(_class(token[2], bool(token[1])) if token[2] else ((ord(token[0]),) * 2,))
    return places


def _class(members: str, negated: bool) -> Ranges:
    if members.startswith("[:"):
        raise _bad("named classes are not supported; list the characters, as in [a-z]")
    ranges = sorted((ord(low), ord(high or low)) for low, high in _MEMBER.findall(members))
    if any(low > high for low, high in ranges):
        raise _bad(f"a range in [{members}] runs backwards")
    if not negated:
        return tuple(ranges)
    gaps, start = [], 0
    for low, high in ranges:
        gaps += [(start, low - 1)] if start < low else []
        start = max(start, high + 1)
    return (*gaps, (start, sys.maxunicode))


def _bad(why: str) -> Invalid:
    return Invalid("bad_pattern", why)
