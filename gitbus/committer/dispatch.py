"""The one way in for every request: check it against the table of operations, confine it, and run its handler.

The mailbox and MCP are confined: they act as one agent, administer nothing, and stay in that agent's workspace.
A request with a bearer token is confined too, and has no workspace.
"""

import contextlib
import importlib
import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any

from gitbus import health, knowledge, mail, roster, sessions, tasks, volumes, waking
from gitbus.api import protocol, validation
from gitbus.api.errors import Error, NeedsAttention, Refused, UsageError
from gitbus.api.mail import Send
from gitbus.api.operation import INPUT_FILE, Caller, Effect, Request
from gitbus.api.protocol import Json
from gitbus.api.table import OPERATIONS
from gitbus.api.waking import HookCall
from gitbus.log import views
from gitbus.log.bus import Bus
from gitbus.log.failures import STORAGE_ERRORS, guarded
from gitbus.mail import privacy
from gitbus.roster.chores import Chores
from gitbus.sessions.bindings import Sessions
from gitbus.sessions.identity import Confinement, Identity
from gitbus.sessions.reporting import PresencePublisher
from gitbus.sessions.tokens import Tokens
from gitbus.sessions.workspace import Workspace
from gitbus.sync.exchange import sync_now
from gitbus.sync.fresh import BRIEF_FETCH_S, is_too_soon_to_poll
from gitbus.sync.syncer import Syncer
from gitbus.sync.transport import git

from .environments import Environments
from .gate import IndexGate

# Importing a feature's modules attaches their handlers to the table.
for _feature in (sessions, mail, tasks, knowledge, volumes, waking, roster, health):
    for _module in pkgutil.iter_modules(_feature.__path__, f"{_feature.__name__}."):
        importlib.import_module(_module.name)


class Dispatcher:
    def __init__(
        self, bus: Bus, sessions: Sessions, syncer: Syncer, chores: Chores, presence: PresencePublisher, gate: IndexGate
    ) -> None:
        self._bus = bus
        self._sessions = sessions
        self._syncer = syncer
        self._chores = chores
        self._presence = presence
        self._gate = gate
        self.environments = Environments(syncer)
        self._tokens = Tokens(bus)
        self._parts: dict[type, object] = {Environments: self.environments, Tokens: self._tokens}

    def provide(self, *parts: object) -> None:
        """Offer these to handlers. A handler asks for one by annotating a parameter with its class, or a base."""
        self._parts |= {kind: part for part in parts for kind in type(part).__mro__}

    def handle(self, document: Json, pid: int | None = None, confined: Confinement | None = None) -> Json:
        """Answer one request. `pid` is the calling process, where that is known. No failure escapes."""
        try:
            request, identity = guarded(self._bus, lambda: self.parse(document, pid, confined))
        except Error as error:
            return protocol.failure(error)
        changes, failure = self.environments.changes, None
        try:
            response = guarded(self._bus, lambda: self._respond(document, request, identity))
        except Error as error:
            response, failure = protocol.failure(error), error
        if identity.confinement or not self._gate.is_open:  # an offer of an environment would wait at the gate
            return response
        if isinstance(request, HookCall):  # it has sent its environment already
            self.environments.offer(request.environment)
            return response
        return response | self.environments.appeal_after(request, failure, changes)

    def parse(self, document: Json, pid: int | None, confined: Confinement | None) -> tuple[Request[Any], Identity]:
        """The typed request, and who makes it."""
        caller = validation.parse(Caller, document.get("caller", {}))
        if not confined and "token" in document:  # the token alone says who is calling
            agent = self._tokens.agent_of(str(document["token"]))
            caller, pid = Caller(name=agent.name), None
            confined = Confinement(agent.id, is_remote=True, is_model=bool(document.get("model")))
        elif not confined and document.get("confined"):
            confined = Confinement(is_model=True)
        kind = OPERATIONS.get(name := str(document.get("op")))
        allowed = kind and kind.operation.confined
        if confined and (not allowed or (allowed == "mailbox" and (confined.is_remote or not confined.owner))):
            raise Refused(
                "not_allowed",
                f"{name[:40]!r} is not offered in a sandbox, through a mailbox or over MCP, which carry only one "
                "agent's mail, tasks and leases. Ask your user to run it in their own terminal.",
            )
        if kind is None:
            raise UsageError("unknown_request", f"This committer has no operation {name[:40]!r}.")
        request = validation.parse(kind, document.get("args", {}))
        return request, Identity(self._bus, self._sessions, caller, pid, confined)

    def arguments_for(self, kind: type[Request[Any]], identity: Identity) -> dict[str, object]:
        """The parts that an operation's handler names, by parameter."""
        wanted = dict(kind.operation.handler.__annotations__)
        del wanted["request"], wanted["return"]
        return {name: identity if part is Identity else self._parts[part] for name, part in wanted.items()}

    def _respond(self, document: Json, request: Request[Any], identity: Identity) -> Json:
        if identity.confinement and document.get("inherited"):
            identity.follow_process()
        self._bus.config.refresh()
        self._gate.wait(document, request, identity)
        effect = request.operation.effect
        if request.operation.wide:
            self._syncer.fetch_everything()
        # A client that may not rely on a background process asks for the exchange to happen now.
        exchange = document.get("exchange") and not is_too_soon_to_poll(self._syncer, document.get("waited_s"))
        if exchange and effect and self._syncer.remote:
            problem = self._fetch(effect)
            excused = set(self._syncer.refusals.waiting())
            result = self._run(request, identity)
            if isinstance(request, Send):  # it may repeat a send that was refused
                excused -= {message["id"] for message in result}
            if effect != "read" or not problem:
                problem = self._push(bool(problem), excused)
            if isinstance(request, Send) and not problem:  # the push has moved the messages on
                result = [views.present(self._bus, views.find(self._bus, message["id"])) for message in result]
        else:
            problem = None
            if effect == "read" and self._syncer.backlog.channels:
                message = "Some mail is still being verified, and is left out. To wait for it: gitbus sync"
                problem = NeedsAttention("indexing", message)
            result = self._run(request, identity)
        if identity.is_remote and effect == "read":  # the token may have ended during a wait
            self._tokens.agent_of(str(document["token"]))
        return {"result": result, "warning": protocol.failure(problem)} if problem else {"result": result}

    def _run(self, request: Request[Any], identity: Identity) -> Any:
        assert request.operation.handler
        serve = partial(request.operation.handler, request, **self.arguments_for(type(request), identity))
        return self._run_confined(request, identity, serve) if identity.confinement else serve()

    def _run_confined(self, request: Request[Any], identity: Identity, serve: Callable[[], Any]) -> Any:
        """Serve a request with its paths swapped for private ones, so that its handler never touches the caller's.

        Input files are copied out of the workspace first. An output directory's files, which are then the handler's
        result, are copied into it afterwards.
        """
        if identity.is_model:
            identity.agent()  # even history is only for agents
        workspace, output = partial(Workspace, self._bus, self._sessions, identity), None
        with contextlib.ExitStack() as cleanup:
            for record, name, kind in validation.paths_in(request):
                given = getattr(record, name)
                if kind != INPUT_FILE:
                    output = given
                    setattr(record, name, cleanup.enter_context(workspace().scratch()))
                elif given:
                    setattr(record, name, cleanup.enter_context(workspace().copies(given)))
            result = privacy.concealed(self._bus, identity, serve())
            return result if output is None else workspace().save(result, output)

    def _fetch(self, effect: Effect) -> Error | None:
        """Fetch before a read or a write. Returns the problem, if it failed."""
        if effect == "mark":
            return None
        if failure := self._syncer.try_fetch(git.network_silence_s() if effect == "read" else BRIEF_FETCH_S):
            return NeedsAttention(failure.code, f"Could not fetch, so newer mail may exist: {failure}")
        self._chores.run()
        self._presence.publish()
        return None

    def _push(self, fetch_first: bool, excused: set[str]) -> Error | None:
        """Push what the request has stored. Returns the problem, if it failed."""
        try:
            sync_now(self._syncer, fetch_first, excused=excused)
        except (Error, *STORAGE_ERRORS) as error:
            return NeedsAttention("other_bus" if self._syncer.remote_is_other_bus else "sync_failed", str(error))
        return None
