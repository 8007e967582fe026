"""Each view: what it asks the committer for, and the template of the same name that draws it."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from gitbus.api import overview
from gitbus.api.errors import Error, NotStored, Refused, UsageError
from gitbus.api.protocol import Json
from gitbus.api.sessions import Agents
from gitbus.api.usage import DailyCosts

from . import attachments, cost_chart, diagram
from .backend import Backend
from .templating import environment

_RECENT_THREADS = 8


def http_status(error: Error) -> int:
    if isinstance(error, NotStored) or error.code == "no_bus":
        return 503
    if error.code in ("read_only", "not_allowed"):
        return 403
    if isinstance(error, UsageError):
        return 400
    return 404 if error.code.startswith("unknown_") else 409


class Pages:
    """One method for each view. It returns the template's variables, and its name is the path and the template."""

    def __init__(self, backend: Backend, token: str) -> None:
        self._backend = backend
        self._call = backend.call
        self._templates = environment(token)

    def routes(self) -> list[Route]:
        lists = (self.queue, self.threads, self.search, self.tasks, self.agents, self.usage, self.health)
        views = (*lists, self.thread, self.message, self.attachment, self.new)
        paths = {"/": self.front, **{f"/{view.__name__}": view for view in views}}
        return [Route(path, partial(self._respond, view)) for path, view in paths.items()]

    def _respond(self, view: Callable[[QueryParams], Json], request: Request) -> Response:
        template, status = view.__name__, 200
        context: Json = {"view": view.__name__, "query": request.query_params, "bus": None}
        try:
            context["bus"] = self._call(overview.Overview(front=view == self.front))
            context.update(view(request.query_params))
        except Error as error:
            template, status, context["error"] = "error", http_status(error), error
        return HTMLResponse(self._templates.get_template(f"{template}.html").render(context), status)

    def front(self, query: QueryParams) -> Json:
        return {"page": self._call(overview.OverviewThreads(limit=_RECENT_THREADS))}

    def queue(self, query: QueryParams) -> Json:
        return {"page": self._call(overview.OverviewQueue(name=query.get("name", ""), before=_cursor(query, "before")))}

    def threads(self, query: QueryParams) -> Json:
        return {
            "page": self._call(
                overview.OverviewThreads(name=query.get("name") or None, before=_cursor(query, "before"))
            )
        }

    def thread(self, query: QueryParams) -> Json:
        wanted = overview.OverviewThread(
            id=query.get("id", ""), start=_cursor(query, "start"), follow="follow" in query
        )
        page = self._call(wanted)
        return {"page": page, "diagram": diagram.lay_out(page)}

    def new(self, query: QueryParams) -> Json:
        return {}

    def message(self, query: QueryParams) -> Json:
        return {"message": self._call(overview.OverviewMessage(id=query.get("id", "")))}

    def attachment(self, query: QueryParams) -> Json:
        message, name = self._call(overview.OverviewMessage(id=query.get("id", ""))), query.get("name", "")
        if message["redacted"]:  # its files may have been previewed before
            raise Refused("unknown_attachment", f"{message['redacted']} has redacted that message, with its files.")
        return {"message": message, "name": name, "preview": attachments.preview(self._backend, message["id"], name)}

    def search(self, query: QueryParams) -> Json:
        return {"page": self._call(overview.OverviewSearch(query=query.get("q", ""), before=query.get("before")))}

    def tasks(self, query: QueryParams) -> Json:
        return {"page": self._call(overview.OverviewTasks(state=query.get("state"), before=query.get("before")))}

    def agents(self, query: QueryParams) -> Json:
        return {"agents": self._call(Agents())}

    def usage(self, query: QueryParams) -> Json:
        days = self._call(DailyCosts())
        return {"days": days, "bars": cost_chart.lay_out(days), "height": cost_chart.HEIGHT}

    def health(self, query: QueryParams) -> Json:
        return {"page": self._call(overview.OverviewDoubted(before=_cursor(query, "before")))}


def _cursor(query: QueryParams, name: str) -> Any:
    """Return a page's cursor, which the query has as JSON. The committer checks its shape."""
    try:
        return json.loads(query.get(name, "null"))
    except (ValueError, RecursionError):
        raise UsageError("bad_request", f"{name!r} must come from a link on an earlier page.") from None
