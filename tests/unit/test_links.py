"""Every relative link in the manual leads to a file, and to a heading in it if it names one."""

import re
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGES.md", *sorted(ROOT.glob("docs/**/*.md"))]


@cache
def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    parts = [part for block in blocks(page) for part in block.children or []]
    return [part.attrs.get("href") or part.attrs["src"] for part in parts if part.type in ("link_open", "image")]


def anchors(page):
    """As GitHub makes them from headings."""
    titles = [text.content for opening, text in pairwise(blocks(page)) if opening.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def resolves(page, link):
    target = (page.parent / unquote(link.path)).resolve() if link.path else page
    return target.exists() and (not link.fragment or link.fragment in anchors(target))


def test_every_relative_link_resolves():
    relative = [(page, link) for page in PAGES for link in map(urlsplit, links(page)) if not link.scheme]
    assert relative
    assert [f"{page.relative_to(ROOT)}: {link.geturl()}" for page, link in relative if not resolves(page, link)] == []
