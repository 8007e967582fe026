"""A line of a sender's text as HTML in which every character can be seen, in the order in which it is read.

A browser orders mixed scripts by guessing which one each digit and sign belongs to, and so turns `--force` in an
Arabic sentence into `force--`. Here each line gets a direction, and each run in the other direction is isolated.
"""

import re
from collections.abc import Callable

from markupsafe import Markup, escape

from gitbus import plain

_RIGHT_TO_LEFT = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
_RTL_LETTER = re.compile(rf"(?=[^\W\d_])[{_RIGHT_TO_LEFT}]")
_WORD = re.compile(r"[^\W\d_]\S*")
# Words of a right-to-left script, with the spaces and joiners between them.
_RTL_RUN = re.compile(f"[{_RIGHT_TO_LEFT}]+(?:,?[ \u200c\u200d]+[{_RIGHT_TO_LEFT}]+)*")
# All that lies between two such words, less the spaces at its ends.
_LTR_RUN = re.compile(rf"[^\s\u200c\u200d{_RIGHT_TO_LEFT}](?:[^{_RIGHT_TO_LEFT}]*[^\s\u200c\u200d{_RIGHT_TO_LEFT}])?")
_STOP = re.compile(r"(?<=[^\W_])[.,:!?]$")
_ODD_SPACE = "[\xa0\u1680\u2000-\u200a\u202f\u205f\u2800\u3000]"
_MARKED = re.compile(f"{plain.UNSEEN}|(?P<space>{_ODD_SPACE})")


def is_right_to_left(line: str) -> bool:
    """Whether its first word is, or at least three words and two thirds of them all."""
    if line.isascii():
        return False
    words = [bool(_RTL_LETTER.match(word)) for word in _WORD.findall(line)]
    return bool(words) and (words[0] or sum(words) >= max(3, len(words) * 2 / 3))


def direction(line: str) -> str:
    return "rtl" if is_right_to_left(line) else "ltr"


def one_line(text: str) -> Markup:
    """Return a title, a quote or a name as HTML, isolated so that it cannot reorder the words around it."""
    if text.isascii():
        return shown(text)
    return _isolated(direction(text), shown(text, is_right_to_left(text)))


def shown(text: str, rtl: bool = False) -> Markup:
    """Return part of a line as HTML. `rtl` says whether the whole line runs from right to left."""
    if rtl:
        return around_left_to_right(text, _marked)
    if text.isascii() and text.isprintable():
        return escape(text)
    return _replaced(text, _RTL_RUN, lambda run: _isolated("rtl", _marked(run[0])), _marked)


def around_left_to_right(text: str, draw: Callable[[str], Markup]) -> Markup:
    """Return part of a right-to-left line as HTML. `draw` renders each run of left-to-right words in it."""

    def isolate(run: re.Match[str]) -> Markup:
        words = _STOP.sub("", run[0])  # the stop after a word belongs to the sentence, as does punctuation alone
        if not any(character.isalnum() or character in "/*~$" for character in words):
            return _marked(run[0])
        return _isolated("ltr", draw(words)) + run[0][len(words) :]

    return _replaced(text, _LTR_RUN, isolate, _marked)


def has_right_to_left(text: str) -> bool:
    return bool(_RTL_RUN.search(text))


def _isolated(way: str, html: Markup) -> Markup:
    return Markup('<bdi dir="{}">{}</bdi>').format(way, html)


def _marked(text: str) -> Markup:
    return _replaced(text, _MARKED, _mark, escape)


def _mark(found: re.Match[str]) -> Markup:
    """Return HTML that shows an invisible character or an odd space.

    A box tells an escape from the same letters typed.
    """
    if found["space"]:
        return Markup('<span class="odd-space" title="U+{:04X}">{}</span>').format(ord(found[0]), found[0])
    if found["unseen"]:
        return Markup('<bdi class="escape">{}</bdi>').format(plain.spelled_out(found))
    return escape(found[0])


def _replaced(
    text: str, pattern: re.Pattern[str], match: Callable[[re.Match[str]], Markup], rest: Callable[[str], Markup]
) -> Markup:
    """Return the text with `match` applied to each match of the pattern, and `rest` to what lies between."""
    parts, done = [], 0
    for found in pattern.finditer(text):
        parts += [rest(text[done : found.start()]), match(found)]
        done = found.end()
    return Markup("".join([*parts, rest(text[done:])]))
