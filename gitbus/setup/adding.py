"""Setting a project up."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from gitbus.api.errors import Refused
from gitbus.api.health import Status
from gitbus.api.roster import Prune, RemoteSet
from gitbus.api.sessions import Agents, AgentView
from gitbus.client.blocking import Session
from gitbus.home import Home, path_of_bus
from gitbus.install import packages
from gitbus.install.launch import own_programs
from gitbus.roster.setup import init
from gitbus.sync.transport import urls

from . import person, settings
from .project import Project, locked
from .record import Record


class Setup:
    """What `gitbus setup` would do in the current project. Nothing is written before `carry_out`."""

    def __init__(self, bus: str | None, runtimes: Sequence[str], remote: str | None) -> None:
        self.project = Project.here()
        self.home = Home(None if bus is None else path_of_bus(bus))
        self.manifests = settings.chosen(runtimes)
        self._url = None if remote is None else urls.checked_url(remote, os.getcwd())
        self._is_named = bus is not None
        self._look()
        self.plan(allow=True)

    def plan(self, allow: bool) -> None:
        self.plans = [settings.installing(manifest, allow) for manifest in self.manifests]

    def steps(self) -> Iterator[str]:
        """What is to be done, apart from the runtimes' files."""
        if self.is_new_bus:
            yield f"create bus {self.home.name} in {self.home.path}"
        if self._new_remote:
            yield f"push the bus to {urls.without_credentials(self._new_remote)}"
        if not person.joined(self._agents):
            yield f"join you as {self.person}, a human"
        if self._left:
            yield f"retire the project's automatic agents on bus {self._left.name}"
        if self.list.action != "unchanged":
            yield f"tie {self.project.main} and its worktrees to bus {self.home.name}, in {self.list.path}"

    def advice(self) -> Iterator[str]:
        if not self._is_named and (others := self.project.others(on=self.home)):
            remedy = "For a bus of its own, run: gitbus setup --bus NAME"
            yield f"Bus {self.home.name} is also used by {', '.join(others)}, so their agents see each other. {remedy}"
        variable = next(filter(os.environ.get, ("GITBUS_HOME", "GITBUS_BUS")), None)
        if variable and Home().path != self.home.path:
            yield f"{variable} chooses another bus, and comes before the project's. Unset it."
        if not self.manifests:
            yield "No agent CLI is on PATH. Once one is, run this again, or name it: gitbus setup --runtime R"
        if not shutil.which("gitbus"):
            yield f"gitbus is not on PATH, where the agent's shell will look. Add {own_programs() or 'it'}."
        for plan in self.plans:
            yield from (*plan.ignored, *plan.warnings)
            yield from packages.advice(plan.manifest, Path.cwd())
            if not plan.manifest.program():
                yield f"{plan.manifest.binaries[0]} is not on PATH."

    def carry_out(self, allow: bool) -> None:
        with locked():
            self._look()
            if self.is_new_bus:
                init(self.home, None, self._new_remote, "")
            with closing(Session(home=self.home.path)) as session:
                if self._new_remote and not self.is_new_bus:
                    session.call(RemoteSet(url=self._new_remote))
                if not person.joined(self._agents):
                    human = person.join(session, self._agents)
                    self.person, self._record.people[self.home.path] = human["name"], human["id"]
                    self._record.save()
            self.plans = [settings.install(manifest, allow, self._record) for manifest in self.manifests]
            if self._left:
                with closing(Session(home=self._left.path)) as session:
                    for path in self.project.paths:
                        session.call(Prune(project=path))
            self._record.save(self.list)

    def _look(self) -> None:
        """Read the present state of the project, the list and the bus, from which the steps follow."""
        self.list, self._record = self.project.list_with(self.home), Record.load()
        former = self.project.home()
        self._left = former if former and former.path != self.home.path and former.exists() else None
        self.is_new_bus, self._new_remote = not self.home.exists(), self._url
        self._agents: list[AgentView] = []
        if not self.is_new_bus:
            with closing(Session(home=self.home.path)) as session:
                self._agents = session.call(Agents())
                if self._url and (remote := session.call(Status())["remote"]):
                    if remote != urls.without_credentials(self._url):
                        remedy = "For a new bus, add --bus NAME. To move this one, use gitbus remote set."
                        raise Refused("other_remote", f"Bus {self.home.name} syncs with {remote} already. {remedy}")
                    self._new_remote = None
        self.person = person.joined(self._agents) or next(person.free_names(self._agents))
