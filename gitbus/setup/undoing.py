"""Undoing setup. What other projects still need stays, and so does every bus."""

from collections.abc import Iterator
from contextlib import closing

from gitbus.api.roster import Prune, Pruned, Retire
from gitbus.api.sessions import Agents
from gitbus.client.blocking import Session
from gitbus.home import Home

from . import settings
from .project import Project, locked
from .record import Record


class Undo:
    """What `gitbus setup --undo` would do in the current project. Nothing is written before `carry_out`."""

    def __init__(self) -> None:
        self.project = Project.here()
        self._look()

    def steps(self) -> Iterator[str]:
        """What is to be done, apart from the runtimes' files."""
        for agent in self.retired:
            yield f"retire {agent['name']}" + (f", with {agent['unread']} unread" if agent["unread"] else "")
        if self.list.action != "unchanged":
            yield f"take {self.project.main} out of {self.list.path}"

    def advice(self) -> Iterator[str]:
        if others := self.project.others():
            yield f"The runtimes' settings stay, since {self.list.path} also lists {', '.join(others)}."
        if self.home.exists():
            yield f"The bus and its mail stay in {self.home.path}."

    def carry_out(self) -> None:
        with locked():
            self._look()
            if self.retired:
                with closing(Session(home=self.home.path)) as session:
                    self._prune(session, dry_run=False)
                    for human in self._people:
                        session.call(Retire(name=human["name"]))
            if not self.project.others(on=self.home):
                self._record.people.pop(self.home.path, None)
            for runtime in self._runtimes:
                settings.removing(runtime, self._record).carry_out()  # anew, since two may share a file
                self._record.parts.pop(runtime, None)
                self._record.homes.pop(runtime, None)
            self._record.save(self.list)

    def _look(self) -> None:
        """Read the present state of the project, the list and the bus, from which the steps follow."""
        self.home = self.project.home() or Home()
        self.list, self._record = self.project.list_with(None), Record.load()
        self._runtimes = [] if self.project.others() else sorted({*self._record.parts, *self._record.homes})
        self.plans = [settings.removing(runtime, self._record) for runtime in self._runtimes]
        self.retired: list[Pruned] = []
        self._people: list[Pruned] = []
        if self.home.exists():
            joined = None if self.project.others(on=self.home) else self._record.people.get(self.home.path)
            with closing(Session(home=self.home.path)) as session:
                self._people = [
                    {"name": agent["name"], "reason": "setup joined them", "unread": agent["unread"] or 0}
                    for agent in session.call(Agents())
                    if agent["id"] == joined and agent["local"]
                ]
                self.retired = [*self._prune(session, dry_run=True), *self._people]

    def _prune(self, session: Session, dry_run: bool) -> list[Pruned]:
        return [agent for path in self.project.paths for agent in session.call(Prune(project=path, dry_run=dry_run))]
