"""Finds an environment in which git can reach the remote, when the committer's own will not do.

A committer inherits the environment of whoever started it, and runtimes strip credentials from theirs. So while sync
fails, callers are asked for theirs, and git runs in the first that passes a trial. They are kept only in memory.
"""

import contextlib
import logging
import os
import re
import threading
import time
from collections.abc import Mapping
from typing import Any

from gitbus.api import protocol
from gitbus.api.errors import Error
from gitbus.api.health import Doctor, OfferEnvironment, Sync
from gitbus.api.operation import Request
from gitbus.api.protocol import Json
from gitbus.api.roster import RemoteSet
from gitbus.log.failures import STORAGE_ERRORS
from gitbus.sessions.identity import Identity
from gitbus.store import git_program
from gitbus.sync.exchange import sync_now
from gitbus.sync.syncer import Syncer
from gitbus.sync.transport import trial, urls
from gitbus.sync.transport.remote import NAME, Remote

logger = logging.getLogger(__name__)
# The variables that git, ssh or a credential helper is likely to read. Only they tell environments apart.
_TELLING = re.compile(
    r"^(HOME|PATH)$|^(GIT|SSH|GCM|GH|GLAB|XDG|DBUS|AWS|AZURE|CLOUDSDK|VSCODE_GIT)_|"
    r"PROXY|TOKEN|PASS|SECRET|CRED|AUTH|KEY|CERT|CA_BUNDLE|KRB5|GNUPG|NETRC",
    re.IGNORECASE,
)
_INCIDENTAL = re.compile(r"_|PWD|OLDPWD|SHLVL|TMUX.*|KITTY_.*|GITBUS_.*")
_HOUR_S = 3600.0
# Hosts ban an address for failed logins, and some callers have a new environment every time.
_MOST_FAILURES_AN_HOUR = 8

Variables = Mapping[str, str]


class Environments:
    def __init__(self, syncer: Syncer) -> None:
        self._syncer = syncer
        self.changes = 0  # how often the environment has been replaced
        self._earlier: list[Variables] = []  # the committer's own, and the last that was replaced
        self._tried_at: dict[int, float] = {}  # by fingerprint
        self._failed_at: list[float] = []
        self._choosing = threading.Lock()
        self._trying = threading.Lock()

    @property
    def wanted(self) -> bool:
        return bool(self._syncer.health.error and self._syncer.remote) and self._syncer.mode.is_daemon

    def appeal(self) -> Json:
        """What to add to the answer to an unconfined caller, so that it offers its environment if one is wanted."""
        return {protocol.WANTS_ENVIRONMENT: {}} if self.wanted else {}

    def appeal_after(self, request: Request[Any], error: Error | None, changes: int) -> Json:
        """As `appeal`, but a request that failed for want of the remote will be repeated if the offer helps.

        `changes` is as it was when the request began.
        """
        code = error.code if error else None
        failed = code == "remote_unreachable" or (code == "sync_failed" and request.operation.repeatable)
        if not (self._syncer.mode.is_daemon and (failed or (isinstance(request, Doctor) and self.wanted))):
            return self.appeal()
        terms = {
            "failed_with": changes,
            "insist": isinstance(request, Sync | Doctor | RemoteSet),
            "url": request.url if isinstance(request, RemoteSet) else None,
        }
        return {protocol.WANTS_ENVIRONMENT: terms}

    def offer(self, variables: Variables) -> None:
        """Try an environment in the background, if one is wanted and this one is new."""

        def try_and_sync() -> None:
            with self._trying, contextlib.suppress(Error, *STORAGE_ERRORS):  # `status` reports it
                if self.wanted and self._adopt_if_it_works(variables, NAME):
                    sync_now(self._syncer)  # so that the offers behind this one find that none is wanted

        if self.wanted and self._take_turn(variables):
            self._syncer.mode.spawn("environment", try_and_sync)

    def offer_earlier(self) -> None:
        """A borrowed environment may stop working, as when a forwarded SSH agent goes."""
        for variables in self._earlier:
            self.offer(variables)

    def try_now(self, variables: Variables, failed_with: int, insist: bool, url: str | None) -> bool:
        """Return whether git now runs in another environment than the one in which a request failed."""
        with self._trying:
            if self.changes != failed_with:
                return True
            is_due = self._take_turn(variables) or (insist and _differs_at_all(variables))
            return is_due and self._adopt_if_it_works(variables, url or NAME)

    def _take_turn(self, variables: Variables) -> bool:
        """Whether an environment is due a trial. While sync keeps failing, each is due one an hour."""
        fingerprint, now = _fingerprint(variables), time.time()
        with self._choosing:
            since = max(now - _HOUR_S, self._syncer.health.last_success or 0)
            self._tried_at = {tried: at for tried, at in self._tried_at.items() if at > since}
            self._failed_at = [at for at in self._failed_at if at > now - _HOUR_S]
            if max(len(self._tried_at), len(self._failed_at)) >= _MOST_FAILURES_AN_HOUR:
                return False
            if fingerprint in self._tried_at or fingerprint == _fingerprint(git_program.user_environment()):
                return False
            self._tried_at[fingerprint] = now
            return True

    def _adopt_if_it_works(self, variables: Variables, remote: str) -> bool:
        syncer = self._syncer
        if not trial.can_sync(syncer.bus.repository.path, remote, variables):
            with self._choosing:
                self._failed_at.append(time.time())
            return False
        with syncer.access.exclusive(), self._choosing:
            self._earlier = [os.environ, git_program.user_environment()]
            self._tried_at |= dict.fromkeys(map(_fingerprint, self._earlier), time.time())
            git_program.run_in(variables)
            syncer.use(Remote.configured(syncer.bus.repository))  # the URL and the connection depend on it
            self.changes += 1
        logger.warning("sync: git now runs in the environment of another caller")
        syncer.retry_now()
        return True


def _fingerprint(variables: Variables) -> int:
    return hash(frozenset(item for item in variables.items() if _TELLING.search(item[0])))


def _differs_at_all(variables: Variables) -> bool:
    """Whether git might fare otherwise than now. A credential helper may read any variable."""
    differing = set(variables.items()) ^ set(git_program.user_environment().items())
    return not all(_INCIDENTAL.fullmatch(name) for name, _ in differing)


@OfferEnvironment.handler
def offer_environment(request: OfferEnvironment, identity: Identity, environments: Environments) -> bool:
    if request.failed_with is None:
        environments.offer(request.environment)
        return False
    url = request.url and urls.checked_url(request.url, identity.caller.cwd or "/")
    return environments.try_now(request.environment, request.failed_with, request.insist, url)
