"""The committer inside a command, for places where no background process may run."""

import contextlib
import logging
import os
import time
from dataclasses import replace

from gitbus.api import protocol
from gitbus.api.errors import Error
from gitbus.api.protocol import Json
from gitbus.api.waking import RecordWakes, WakeView
from gitbus.format.records import WAKE_FAILED
from gitbus.home import Home
from gitbus.log import index
from gitbus.log.failures import as_error
from gitbus.mode import Mode
from gitbus.sync.exchange import sync_now
from gitbus.waking.delivery import Due, deliver_all

from .core import Committer

# The command that stored the mail is waiting to exit.
_WAKE_TIMEOUT_S = 2.0
# A notify command that runs gitbus itself must not set off further wakes.
_WAKING = "GITBUS_WAKING"
# A runtime waits for these, so they read no transcript.
_FROM_HOOKS = ("hook", "hook_wait", "ack")

logging.getLogger("gitbus").addHandler(logging.NullHandler())


def handle(home: Home, lock: int, request: Json) -> Json:
    """Serve one request, and release the lock."""
    try:
        committer = Committer(home, home.bus_id(), Mode(is_daemon=False))
    except Exception as error:
        os.close(lock)
        return protocol.failure(as_error(error))
    try:
        _serve_mailboxes(committer)
        committer.tend_roster()
        if request.get("op") not in _FROM_HOOKS:
            committer.meter.update()
        response = committer.dispatcher.handle(request, os.getpid())
        committer.meter.save_notes()
        _serve_mailboxes(committer)
        postponed = committer.notifier.postponed
        owed = postponed + (_untried(committer) if request["op"] != RecordWakes.operation.name else [])
        _tidy_up(committer)
    finally:
        committer.syncer.close()
        committer.close()
        os.close(lock)
    if owed:
        outcomes = _wake(home, owed)
        if postponed:
            response["result"] = outcomes[: len(postponed)]
    return response


def _serve_mailboxes(committer: Committer) -> None:
    """Serve the mailboxes: before a command, so that it sees what scripts left, and after, so they see its mail."""
    if committer.mailboxes.serve_once() and committer.syncer.remote:
        with contextlib.suppress(Error, OSError, index.DatabaseError):  # `status` shows it, and the next command pushes
            sync_now(committer.syncer, fetch_first=True)


def _untried(committer: Committer) -> list[Due]:
    """The wakes that are owed and have not been tried, whichever command brought the mail."""
    if _WAKING in os.environ:
        return []
    bus, covered = committer.bus, {due.agent.id for due in committer.notifier.postponed}
    try:
        dues = filter(None, (committer.notifier.owed(a) for a in bus.local_agents() if a.id not in covered))
        owed = [d for d in dues if not index.marks.has(bus.index, WAKE_FAILED, d.agent.id, d.messages[-1])]
        owed = [due for due in owed if committer.notifier.may_wake(due.agent)]
    except (OSError, index.DatabaseError):  # the command has reported it, and the wakes stay owed
        return []
    return [due._replace(wake=replace(due.wake, timeout_s=_WAKE_TIMEOUT_S)) for due in owed]


def _wake(home: Home, owed: list[Due]) -> list[WakeView]:
    """Wake the agents, and record how that went. The lock is free meanwhile, so a notify command can use gitbus."""
    # The id of the session that sent the mail would outrank GITBUS_AGENT.
    added = dict.fromkeys(protocol.session_variables(os.environ), "") | {_WAKING: "1"}
    owed = [due._replace(wake=replace(due.wake, environment={**due.wake.environment, **added})) for due in owed]
    outcomes = deliver_all(owed)
    records = [
        {"agent": due.agent.name, "messages": due.messages, "error": outcome["error"]}
        for due, outcome in zip(owed, outcomes, strict=True)
    ]
    if (lock := _lock_soon(home)) is not None:  # if not, the wake is only repeated
        handle(home, lock, {"op": RecordWakes.operation.name, "args": {"outcomes": records}, "exchange": True})
    return outcomes


def _tidy_up(committer: Committer) -> None:
    if committer.syncer.remote:
        committer.syncer.health.save()
    try:
        committer.tidy()
    except (Error, OSError, index.DatabaseError) as error:
        logging.getLogger(__name__).warning("could not repack: %s", error)


def _lock_soon(home: Home) -> int | None:
    deadline = time.monotonic() + _WAKE_TIMEOUT_S
    while (lock := home.try_lock()) is None and time.monotonic() < deadline:
        time.sleep(0.02)
    return lock
