"""A sender's text as HTML. A person decides on what they see here, so all of it is shown and none of it runs.

`exact` leaves out nothing. `markdown` leaves out only what cannot be code: a fence's backticks, a table's rules, a
link's brackets, and the `**` around a phrase.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby, takewhile

from markupsafe import Markup

from gitbus import diffs, markup

from .characters import around_left_to_right, direction, has_right_to_left, is_right_to_left, one_line, shown

_JOIN = Markup().join
_TAGS = {"bold": "strong", "italic": "em"}
_LINK = Markup('<a href="{}" rel="noopener noreferrer" target="_blank">{}</a>')
_MARK = Markup('<span class="mark">{}</span>')
_MATCH = Markup("<mark>{}</mark>")
_TABLE_RULE = re.compile(r"[-:| \t]+")
# A cell with more characters than this is prose, and may wrap.
_LONGEST_UNWRAPPED = 28


def exact(text: str) -> Markup:
    """Every character, in order. A diff is coloured, and what a screen would not draw is spelled out."""
    return _code(text.split("\n"), "exact")


@lru_cache(maxsize=256)
def markdown(body: str) -> Markup:
    return _JOIN(map(_block, markup.blocks(_source(body))))


def is_formatted(body: str) -> bool:
    """Whether `markdown` leaves out any sign."""
    return bool(re.search('<(table|strong|pre|bdi class="aside")', markdown(body)))


def below_title(body: str, title: str) -> str | None:
    """The rest of a body whose first line can serve as its title. None if that line is part of something more."""
    block = next(markup.blocks(source := _source(body)))
    first, _, rest = source.partition("\n")
    is_plain = first == title and title[0].isalnum() and not markup.split_lead(first)[0]
    goes_on = rest[:1] in (" ", "\t") or first.endswith("\\")
    return rest if block.kind == "text" and is_plain and not goes_on and len([*markup.spans(first)]) == 1 else None


def highlighted(pieces: Sequence[str]) -> Markup:
    """Every character of a text that is cut into pieces, of which every second one is a search's match."""
    lines: list[list[tuple[str, bool]]] = [[]]
    for number, piece in enumerate(pieces):
        first, *others = ((part, number % 2 == 1) for part in piece.split("\n"))
        lines[-1].append(first)
        lines += ([part] for part in others)
    return Markup("\n").join(map(_highlighted_line, lines))


def _highlighted_line(parts: Sequence[tuple[str, bool]]) -> Markup:
    """Mark a line's matches. One with right-to-left words is marked whole, since pieces would be reordered."""
    if has_right_to_left(line := "".join(part for part, _ in parts)):
        return _MATCH.format(one_line(line)) if any(is_match for _, is_match in parts) else one_line(line)
    return _JOIN(_MATCH.format(shown(part)) if is_match else shown(part) for part, is_match in parts)


def _source(body: str) -> str:
    return body.removeprefix("\ufeff").replace("\r\n", "\n").strip("\n")


def _block(block: markup.Block) -> Markup:
    if block.kind == "fence":
        return _fence(block)
    if block.kind in ("code", "diff"):
        return _code(block.lines)
    if block.kind == "table":
        return _table(block.lines)
    return _paragraphs(block.lines, block.kind)


def _code(lines: Sequence[str], name: str = "code", is_diff: bool = False) -> Markup:
    drawn = []
    for line, kind in zip(lines, diffs.kinds(lines, is_diff), strict=True):
        if kind and line:
            drawn.append(Markup('<span class="diff-{}">{}</span>').format(kind, shown(line)))
        elif name == "exact" and is_right_to_left(line):
            drawn.append(Markup('<span dir="rtl">{}</span>').format(shown(line, rtl=True)))
        else:
            drawn.append(shown(line))
    # Without `code`, a browser would drop a newline at the start.
    return Markup('<pre class="{}"><code>{}</code></pre>').format(name, Markup("\n".join(drawn)))


def _fence(block: markup.Block) -> Markup:
    opening, code, _ = markup.fenced(block.lines)
    label = re.sub("`+", "", opening, count=1).strip()
    caption = Markup('<div class="aside">{}</div>').format(shown(label)) if label else Markup()
    return caption + _code(code, is_diff=block.language in ("diff", "patch"))


def _table(lines: Sequence[str]) -> Markup:
    """Draw a table. It ends at the first row with another number of cells, whose `|` may be a shell's pipe."""
    head, *rows = map(markup.cells, [lines[0], *lines[2:]])
    if not _TABLE_RULE.fullmatch(lines[1]) or len(head) != len(rules := markup.cells(lines[1])):
        return _paragraphs(lines, "text")
    rows = list(takewhile(lambda row: len(row) == len(head), rows))
    table = Markup('<div class="scrolls" tabindex="0"><table dir="{}"><thead>{}</thead><tbody>{}</tbody></table></div>')
    drawn = table.format(direction(lines[0]), _row("th", head, rules), _JOIN(_row("td", row, rules) for row in rows))
    return drawn + _paragraphs(lines[2 + len(rows) :], "text")


def _row(tag: str, cells: Sequence[str], rules: Sequence[str]) -> Markup:
    drawn = []
    for cell, rule in zip(cells, rules, strict=True):
        side = "" if not rule.endswith(":") else "middle" if rule.startswith(":") else "far"
        classes, rtl = f"{side} {'prose' * (len(cell) > _LONGEST_UNWRAPPED)}".strip(), is_right_to_left(cell)
        element = Markup('<{0} class="{1}" dir="{2}">{3}</{0}>')
        drawn.append(element.format(tag, classes, "rtl" if rtl else "ltr", _inline(cell, rtl)))
    return Markup("<tr>{}</tr>").format(_JOIN(drawn))


def _paragraphs(lines: Sequence[str], kind: str) -> Markup:
    paragraphs = (found.strip("\n") for found in re.split(r"\n[ \t]*\n", "\n".join(lines)) if found.strip(" \t\n"))
    element = Markup('<div class="md-{}">{}</div>')
    return _JOIN(element.format(kind, _JOIN(map(_line, found.split("\n")))) for found in paragraphs)


def _line(line: str) -> Markup:
    """Draw a line of prose. Its bullet and indent get an element of their own, so that the rest wraps beside them."""
    (lead, rest), rtl = markup.split_lead(line), is_right_to_left(line)
    sign = Markup('<span class="lead">{}</span>').format(lead) if lead else ""
    return Markup('<p dir="{}">{}<span>{}</span></p>\n').format("rtl" if rtl else "ltr", sign, _inline(rest, rtl))


def _inline(text: str, rtl: bool = False) -> Markup:
    if not rtl:
        return _JOIN(_span(span, rtl) for span in markup.spans(text))
    # A command among right-to-left words must stay one run, even if part of it is styled.
    drawn = []
    for apart, spans in groupby(markup.spans(text), lambda span: span.kind != "text" and has_right_to_left(span.text)):
        if apart:
            drawn += [_span(span, rtl) for span in spans]
        else:
            drawn.append(around_left_to_right("".join(span.source for span in spans), _inline))
    return _JOIN(drawn)


def _span(span: markup.Span, rtl: bool) -> Markup:
    if span.kind == "text":
        return shown(span.text)
    if span.kind == "url":
        return Markup('<bdi dir="ltr">{}</bdi>').format(_LINK.format(span.text, shown(span.text)))
    if span.kind == "link":
        label, target, title = markup.link_parts(span.text)
        aside = shown(f"({target} {title})" if title else f"({target})")
        return _LINK.format(target, shown(label, rtl)) + Markup(' <bdi class="aside">{}</bdi>').format(aside)
    sign = "" if span.is_prose else _MARK.format(span.sign)
    if span.kind == "code":
        return Markup('<code dir="ltr">{0}{1}{0}</code>').format(sign, shown(span.text))
    return Markup("{0}<{1}>{2}</{1}>{0}").format(sign, _TAGS[span.kind], _inline(span.text, rtl))
