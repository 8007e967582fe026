"""What of a message may stand in a commit message, where git and terminals will interpret it.

The patterns work on bytes and name every character, so they do not change with Unicode's version.
"""

import re

MAX_INLINE_BYTES = 16 * 1024
MAX_SUBJECT_BYTES = 400
_DERIVED_SUBJECT_BYTES = 120
_EXCERPT_BYTES = 1024
_EXCERPT_NOTE = b"\n[the exact text is the file body in this commit]"

# C0 without tab and newline, and DEL.
_ASCII_CONTROLS = bytes([*range(0x09), *range(0x0B, 0x20), 0x7F])
_DEFUSE_ASCII = bytes.maketrans(_ASCII_CONTROLS, b"?" * len(_ASCII_CONTROLS))
# C1, and the line separators and direction overrides.
_OTHER_CONTROL = re.compile(rb"\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")


def clean(text: bytes) -> bytes:
    """Defuse control characters, `---` lines (they hide trailers) and scissors lines (they fake them)."""
    shown = text.replace(b"\r\n", b"\n").translate(_DEFUSE_ASCII)
    if not shown.isascii():
        shown = _OTHER_CONTROL.sub(b"?", shown)
    return (b"\n" + shown).replace(b"\n---", b"\n- --")[1:].replace(b"- >8", b"- > 8")


def excerpt(body: bytes) -> bytes:
    return clean(_cut(body, _EXCERPT_BYTES)) + _EXCERPT_NOTE


def is_subject(subject: bytes) -> bool:
    one_line = b"\n" not in subject and subject == subject.strip()
    return 0 < len(subject) <= MAX_SUBJECT_BYTES and one_line and clean(subject) == subject


def derive_subject(body: bytes) -> bytes:
    return clean(_first_line(body)) or b"?"


def title(subject: str, body: str) -> str:
    """The subject as its sender wrote it. One that was derived from the body is stored with `clean`'s changes."""
    start = body.encode()
    return _first_line(start).decode() or subject if subject.encode() == derive_subject(start) else subject


def _first_line(body: bytes) -> bytes:
    line = body.removeprefix("\ufeff".encode()).lstrip().partition(b"\n")[0].rstrip()
    if len(line) > _DERIVED_SUBJECT_BYTES:
        line = _cut(line, _DERIVED_SUBJECT_BYTES - 3) + b"..."
    return line


def _cut(text: bytes, most: int) -> bytes:
    return text[:most].decode(errors="ignore").encode()
