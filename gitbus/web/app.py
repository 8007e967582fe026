"""The routes. Pages are in `pages`; here are the live updates and what a human can do."""

import time
from collections.abc import Callable
from functools import partial

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from gitbus.api.errors import Error, NeedsAttention, NotStored, UsageError
from gitbus.api.overview import OverviewChanges
from gitbus.api.waking import Renotify

from . import attachments, deciding, triage, writing
from .backend import Backend
from .pages import Pages, http_status
from .tabs import Tabs
from .templating import STATIC

# Short, since a browser gives all tabs six connections between them and shutting down waits for each.
_WAIT_S = 2.0


def make_app(backend: Backend, token: str, tabs: Tabs) -> Starlette:
    def changes(request: Request) -> Response:
        """Answer a tab's long poll with the bus's revision, as soon as that changes or after _WAIT_S."""
        tabs.remember(request.query_params.get("tab", ""))
        if backend.no_daemon:  # no committer can report a change, so have the tab reload, which fetches
            time.sleep(_WAIT_S)
            return JSONResponse({"revision": str(time.time())})
        try:
            revision = backend.call(OverviewChanges(after=request.query_params.get("after", ""), timeout=_WAIT_S))
        except Error as error:  # whatever the cause, there is no working committer
            raise NotStored(error.code, error.message) from None
        return JSONResponse({"revision": revision})

    async def act(run: Callable[[Backend, dict[str, str]], str], request: Request) -> Response:
        return JSONResponse({"done": await run_in_threadpool(run, backend, await _fields(request))})

    async def send(request: Request) -> Response:
        sent = await run_in_threadpool(writing.send, backend, await _fields(request))
        place = {"Location": f"/thread?id={sent.id}#m-{sent.id}"} if sent.id else {}
        return JSONResponse({"done": sent.outcome}, headers=place)

    actions = (wake, *deciding.ACTIONS, *triage.ACTIONS)
    routes = [
        *Pages(backend, token).routes(),
        Route("/changes", changes),
        Route("/download", partial(attachments.download, backend)),
        Route("/send", send, methods=["POST"]),
        *(Route(f"/{run.__name__}", partial(act, run), methods=["POST"]) for run in actions),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    return Starlette(routes=routes, exception_handlers={Error: _failure})


def wake(backend: Backend, fields: dict[str, str]) -> str:
    """Try again to wake an agent whose wake failed."""
    for outcome in backend.act(Renotify(name=fields.get("name") or "?")):
        if outcome["error"]:
            raise NeedsAttention("wake_failed", f"The wake failed again: {outcome['error']}")
        return f"Woke {outcome['agent']}."
    return "There was no unread mail to wake for."


async def _fields(request: Request) -> dict[str, str]:
    try:
        fields = await request.json()
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or not all(isinstance(value, str) for value in fields.values()):
        raise UsageError("bad_request", "The body must be a JSON object of strings.")
    return fields


def _failure(request: Request, error: Exception) -> Response:
    assert isinstance(error, Error)
    return JSONResponse({"error": {"code": error.code, "message": writing.in_page_terms(error)}}, http_status(error))
