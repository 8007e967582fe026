"""JSON through `_json`, the C code that `json` itself uses. Importing `json` costs as much as starting Python."""

from __future__ import annotations

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class _Settings:
    """What the scanner reads from a `json.JSONDecoder`, as it is by default."""

    strict = True
    parse_int = int
    parse_float = parse_constant = float

    def __getattr__(self, hook: str) -> None:
        """No hook is set. They are not listed, since new versions of Python add more, such as `array_hook` in 3.15."""


_scan = _json.make_scanner(_Settings())  # type: ignore[arg-type]


def loads(data: bytes) -> Any:
    """As `json.loads`, for UTF-8."""
    text = data.decode().strip(" \t\r\n")
    try:
        document, end = _scan(text, 0)
        if end == len(text):
            return document
    except (StopIteration, ValueError, SystemError):  # the last is from Python 3.11, if `json` is not loaded
        pass
    import json

    return json.loads(data)  # which says what is wrong


def _refuse(value: object) -> object:
    raise TypeError(f"{type(value).__name__} is not JSON")


def dumps(document: object, separators: tuple[str, str] = (", ", ": "), default: Callable[[Any], Any] = _refuse) -> str:
    """As `json.dumps`."""
    comma, colon = separators
    sort_keys, skip_keys, allow_nan = False, False, True
    encode = _json.make_encoder(
        {}, default, _json.encode_basestring_ascii, None, colon, comma, sort_keys, skip_keys, allow_nan
    )
    return "".join(encode(document, 0))
