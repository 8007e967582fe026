"""A sender's text as HTML. A person decides on what they see here, so all of it is shown and none of it runs."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from gitbus import plain

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
# Every row of a table is padded to its width, so a small body could make a huge page.
_MOST_COLUMNS = 40
_WORD_CHARACTER = re.compile(r"[^\W_]")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_SAFE_LINK.match(url))

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


# A reference's definition is never drawn, and an entity can spell a control character.
_PARSER = _Parser("js-default", {"html": False, "breaks": True, "maxNesting": 16})
_PARSER.disable(["image", "reference", "entity"])


@lru_cache(maxsize=256)
def markdown(body: str) -> Markup:
    source = plain.visible(body.removeprefix("\ufeff"))
    as_typed = Markup("<pre>{}</pre>").format(source)
    if any(line.count("|") > _MOST_COLUMNS for line in source.split("\n")):
        return as_typed
    tokens = list(_shown_in_full(_PARSER.parse(source)))
    # Markdown drops some text, such as a table's surplus cells and what is nested too deeply.
    drawn = iter("".join(_texts(tokens)))
    if not all(character in drawn for character in _WORD_CHARACTER.findall(source)):
        return as_typed
    return Markup(_PARSER.renderer.render(tokens, _PARSER.options, {}))


def _shown_in_full(tokens: Sequence[Token]) -> Iterator[Token]:
    target = ""
    for token in tokens:
        if token.children:
            token.children = list(_shown_in_full(token.children))
        if token.type == "link_open":
            target = " ".join(str(token.attrs[name]) for name in ("href", "title") if name in token.attrs)
            token.attrs = {"href": token.attrs["href"], "rel": "noopener noreferrer", "target": "_blank"}
        elif token.type in ("heading_open", "heading_close"):  # the page's outline is not the sender's
            token.tag, token.attrs = "p", {"class": "heading"} if token.nesting > 0 else {}
        elif token.type in ("th_open", "td_open"):
            token.attrs = {}
        elif token.type == "list_item_open" and token.info:
            token.attrs = {"value": token.info}
        elif token.type == "fence" and token.info.strip():
            yield from _aside("div", token.info)
            token.info = ""
        yield token
        if token.type == "link_close" and token.markup != "autolink":
            yield from _aside("span", f" ({target})")


def _aside(tag: str, text: str) -> list[Token]:
    opening = Token("aside_open", tag, 1, attrs={"class": "aside"})
    return [opening, Token("text", "", 0, content=text), Token("aside_close", tag, -1)]


def _texts(tokens: Sequence[Token]) -> Iterator[str]:
    for token in tokens:
        yield from _texts(token.children) if token.children else (str(token.attrs.get("value", "")), token.content)
