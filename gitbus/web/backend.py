"""The page's calls to the committer."""

from contextlib import closing
from typing import TypeVar

from gitbus.api.errors import Refused
from gitbus.api.mail import Draft, MessageView
from gitbus.api.operation import Request
from gitbus.api.overview import OverviewViewer
from gitbus.client.blocking import Session, complete

R = TypeVar("R")


class Backend:
    """Calls the committer, on a new connection each time, so that a call that waits holds up no other."""

    def __init__(self, human: str | None) -> None:
        self._human = human
        connection = Session().core.connection
        self.home, self.no_daemon = connection.home, connection.no_daemon

    def call(self, request: Request[R]) -> R:
        """Read something. It needs no human."""
        with closing(Session(self._human)) as session:
            return session.call(request)

    def act(self, request: Request[R]) -> R:
        """Change something, as the human."""
        with closing(self._as_human()) as session:
            return session.call(request)

    def send(self, draft: Draft) -> MessageView:
        with closing(self._as_human()) as session:
            return complete(session.core.send([draft]))[0]

    def _as_human(self) -> Session:
        """A session as the page's human, who is looked up each time since the roster can change."""
        viewer = self.call(OverviewViewer())
        if not viewer["name"]:
            raise Refused("read_only", f"This page is read-only. {viewer['hint']}")
        return Session(viewer["name"])
