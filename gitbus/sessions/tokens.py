"""This machine's bearer tokens, each of which lets a caller over HTTP act as one agent."""

import json
import threading
import time
from pathlib import Path
from typing import Literal

from gitbus.api import tokens as api
from gitbus.api import validation
from gitbus.api.errors import Refused, UsageError
from gitbus.api.operation import Record
from gitbus.format import bearer
from gitbus.log import views
from gitbus.log.bus import Bus
from gitbus.store import durable
from gitbus_registry.entries import Agent
from gitbus_registry.names import name_of

from .identity import Identity


class Token(Record):
    """One entry of the file."""

    agent: str  # its id, so that a later agent of the same name does not inherit the token
    created: float  # on the wall clock
    deadline: float | None = None  # on the home's clock


class Tokens:
    """The file of tokens, by digest. It is read again whenever it has changed, so deleting it revokes them all."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._path = bus.home.file(api.TOKENS_FILE)
        self._lock = threading.RLock()
        self._stamp: tuple[int, int] | None = None
        self._tokens: dict[str, Token] = {}

    def all(self) -> dict[str, Token]:
        with self._lock:
            if (stamp := durable.stamp(self._path)) != self._stamp:
                self._tokens, self._stamp = self._read() if stamp else {}, stamp
            return self._tokens

    def add(self, digest: str, token: Token) -> Token:
        """Store a token, unless a first try of the same request has."""
        with self._lock:
            self._save({**self.all(), digest: self.all().get(digest, token)})
            return self._tokens[digest]

    def remove(self, id: str) -> tuple[str, Token]:
        with self._lock:
            kept = dict(self.all())
            if not (digest := next((digest for digest in kept if bearer.id_of(digest) == id), None)):
                # What was typed is not repeated, since it may be most of a token.
                raise Refused("unknown_token", "This machine has no token with that id. See: gitbus token list")
            removed = kept.pop(digest)
            self._save(kept)
            return digest, removed

    def agent_of(self, digest: str) -> Agent:
        """The agent that a token acts as, provided that it works now."""
        token = self.all().get(digest)
        if not token or self.state(token) != "active":
            raise Refused(api.BAD_TOKEN, "This token has been revoked or has expired, or its agent has left.")
        return self._bus.state.agents[token.agent]

    def state(self, token: Token) -> Literal["active", "expired", "agent_gone"]:
        agent = self._bus.state.agents.get(token.agent)
        if not agent or agent.retired or agent.human or agent.machine != self._bus.machine_id:
            return "agent_gone"
        return "active" if token.deadline is None or self._bus.time.now() < token.deadline else "expired"

    def present(self, digest: str, token: Token) -> api.TokenView:
        return {
            "id": bearer.id_of(digest),
            "agent": name_of(token.agent),
            "created_at": views.iso_time(token.created),
            "expires_at": None if token.deadline is None else views.iso_time(self._bus.time.wall(token.deadline)),
            "state": self.state(token),
        }

    def _read(self) -> dict[str, Token]:
        try:
            entries = json.loads(Path(self._path).read_bytes())["tokens"]
            return {digest: validation.parse(Token, entry) for digest, entry in entries.items()}
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, UsageError) as error:
            cause = getattr(error, "strerror", "it is damaged")
            remedy = "No token works until you restore it, or delete it and create them anew."
            raise Refused("bad_token_file", f"Cannot read {self._path}: {cause}. {remedy}") from None

    def _save(self, tokens: dict[str, Token]) -> None:
        durable.save(self._path, json.dumps({"tokens": tokens}, default=vars, indent=2).encode() + b"\n")
        self._tokens, self._stamp = tokens, durable.stamp(self._path)


@api.TokenCreate.handler
def create(request: api.TokenCreate, identity: Identity, bus: Bus, tokens: Tokens) -> api.TokenView:
    bus.require_member()
    if identity.is_in_a_runtime() or identity.session_agent():
        why = "A token lets whoever has it onto the bus, so an agent's session cannot create one."
        raise Refused("not_allowed", f"{why} Ask your user to run this in their own terminal.")
    if (agent := identity.named(request.agent)).human:
        remedy = "Add an agent for it: gitbus join NAME"
        raise Refused("not_allowed", f"{agent.name} is a human, and a token cannot act as one. {remedy}")
    deadline = bus.time.now() + request.lifetime_s if request.lifetime_s else None
    token = tokens.add(request.digest, Token(agent=agent.id, created=time.time(), deadline=deadline))
    return tokens.present(request.digest, token)


@api.TokenList.handler
def list_tokens(request: api.TokenList, tokens: Tokens) -> list[api.TokenView]:
    return [tokens.present(digest, token) for digest, token in tokens.all().items()]


@api.TokenRevoke.handler
def revoke(request: api.TokenRevoke, tokens: Tokens) -> api.TokenView:
    return tokens.present(*tokens.remove(request.id))


@api.ActiveTokens.handler
def active(request: api.ActiveTokens, bus: Bus, tokens: Tokens) -> dict[str, api.ActiveToken]:
    now = bus.time.now()
    return {
        digest: {"agent": name_of(token.agent), "left_s": None if token.deadline is None else token.deadline - now}
        for digest, token in tokens.all().items()
        if tokens.state(token) == "active"
    }
