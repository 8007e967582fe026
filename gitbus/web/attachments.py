"""A message's files: downloads that a browser never runs, and previews of those that are text.

The committer writes a checked copy to a temporary file, so neither process holds an attachment in memory.
"""

import codecs
import os
import tempfile
from functools import lru_cache, partial
from typing import BinaryIO, NamedTuple
from urllib.parse import quote

from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from gitbus import plain
from gitbus.api.mail import SaveAttachments

from . import text
from .backend import Backend

_PREVIEW_BYTES = 256 * 1024
_PREVIEW_LINES = 5000
_CHUNK_BYTES = 256 * 1024


class Preview(NamedTuple):
    html: Markup | None  # None if it is not text
    size: int
    bytes_left_out: int


# An attachment never changes, while its page is drawn again whenever the bus does.
@lru_cache(maxsize=8)
def preview(backend: Backend, message: str, name: str) -> Preview:
    with _open(backend, message, name) as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(_PREVIEW_BYTES)
    start = b"".join(start.splitlines(keepends=True)[:_PREVIEW_LINES])
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoder = codecs.getincrementaldecoder("utf-16" if is_utf16 else "utf-8")("backslashreplace")
    words = decoder.decode(start, final=len(start) == size)
    return Preview(None, size, size) if "\0" in words else Preview(text.exact(words), size, size - len(start))


class _Download(StreamingResponse):
    media_type = "application/octet-stream"

    def __init__(self, file: BinaryIO, name: str) -> None:
        headers = {
            # With its direction controls spelled out, so that a program cannot pose as a picture.
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(plain.visible(name), safe='')}",
            "Content-Length": str(os.fstat(file.fileno()).st_size),
        }
        super().__init__(iter(partial(file.read, _CHUNK_BYTES), b""), headers=headers)
        self._file = file

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:  # closed even if the browser gives up
            await super().__call__(scope, receive, send)


def download(backend: Backend, request: Request) -> Response:
    name = request.query_params.get("name", "")
    return _Download(_open(backend, request.query_params.get("id", ""), name), name)


def _open(backend: Backend, message: str, name: str) -> BinaryIO:
    """Open a temporary copy of an attachment. It is already unlinked, so closing it frees its space."""
    with tempfile.TemporaryDirectory(prefix="gitbus-web-") as directory:
        [path] = backend.call(SaveAttachments(id=message, directory=directory, name=name))
        return open(path, "rb")
