"""Jinja, set up so that every value is escaped and shows its control characters."""

import json
import time
import zlib
from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from gitbus import plain

from . import characters, task_graph, text, triage

STATIC = Path(__file__).with_name("static")
_HUES = 12  # as many as the stylesheet has
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


def environment(token: str) -> jinja2.Environment:
    def url(path: str, **query: object) -> str:
        given = {name: v if isinstance(v, str) else json.dumps(v) for name, v in query.items() if v is not None}
        return f"{path}?{urlencode({**given, 'token': token})}"

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gitbus.web"),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(url=url, token=token, styles=_static_files("css"), scripts=_static_files("js"))
    templates.filters.update(address=plain.address, dollars=plain.dollars, ago=_ago, duration=_duration, hue=_hue)
    templates.filters.update(markdown=text.markdown, exact=text.exact, below_title=text.below_title)
    templates.filters.update(one_line=characters.one_line, direction=characters.direction, highlighted=text.highlighted)
    templates.tests.update(own_subject=plain.has_own_subject, formatted=text.is_formatted)
    templates.filters.update(why_nobody_gets=triage.why_nobody_gets, age=_age, lay_out=task_graph.lay_out)
    return templates


def _static_files(suffix: str) -> list[str]:
    """Return the scripts or stylesheets that every page loads. `page.*` comes first: the others build on it."""
    return sorted((path.name for path in STATIC.glob(f"*.{suffix}")), key=lambda name: (name != f"page.{suffix}", name))


def _visible(value: object) -> object:
    return plain.visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _hue(name: str) -> str:
    """Return the CSS class of an agent's colour. It depends only on the name, so it stays whoever joins or leaves."""
    return f"hue{zlib.crc32(name.encode()) % _HUES}"


def _duration(seconds: float) -> str:
    return next((f"{seconds // size:.0f} {unit}" for size, unit in _UNITS if seconds >= size), f"{seconds:.0f} s")


def _age(moment: str) -> float:
    """Return the seconds since a moment, or 0 if it is past the year 9999: a sender chooses its date."""
    try:
        return time.time() - datetime.fromisoformat(moment).timestamp()
    except ValueError:
        return 0


def _ago(moment: str) -> str:
    try:
        seconds = time.time() - datetime.fromisoformat(moment).timestamp()
    except ValueError:  # a sender chooses its date, and it may be past the year 9999
        return moment
    if abs(seconds) < 60:
        return "just now"
    return f"{_duration(seconds)} ago" if seconds > 0 else f"in {_duration(-seconds)}"
