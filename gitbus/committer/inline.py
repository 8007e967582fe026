"""The committer inside a command, for places where no background process may run."""

import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from gitbus import protocol
from gitbus.home import Home
from gitbus.protocol import Json

from . import notifier, upkeep
from .core import Committer, as_error

# The command that stored the mail is waiting to exit.
_WAKE_TIMEOUT_S = 2.0
# A notify command that runs gitbus itself must not set off further wakes.
_WAKING = "GITBUS_WAKING"

logging.getLogger("gitbus").addHandler(logging.NullHandler())


def handle(home: Home, lock: int, request: Json) -> Json:
    """Serve one request, and release the lock."""
    try:
        committer = Committer(home, home.bus_id())
    except Exception as error:
        os.close(lock)
        return protocol.failure(as_error(error))
    owed = []
    try:
        changed: set[str] = set()
        committer.bus.events.listeners.append(changed.update)
        response = committer.handle(request)
        if changed and "result" in response and _WAKING not in os.environ:
            agents = [agent for agent in committer.bus.local_agents() if agent.id in changed or agent.human]
            owed = [(agent, wake) for agent in agents if (wake := committer.notifier.owed(agent))]
        _tidy_up(committer)
    finally:
        committer.close()
        os.close(lock)
    # With the lock released, a notify command can use gitbus.
    wakes = [replace(wake, timeout_s=_WAKE_TIMEOUT_S, environment={_WAKING: "1"}) for _, (wake, _) in owed]
    with ThreadPoolExecutor() as pool:
        errors = list(pool.map(notifier.deliver, wakes))
    outcomes = [
        {"agent": agent.id, "messages": messages, "error": error}
        for (agent, (_, messages)), error in zip(owed, errors, strict=True)
    ]
    if outcomes and (relocked := _lock_soon(home)) is not None:  # if not, the wake is only repeated
        handle(home, relocked, {"op": "record_wakes", "args": {"outcomes": outcomes}, "exchange": True})
    return response


def _tidy_up(committer: Committer) -> None:
    if committer.syncer.remote:
        committer.syncer.health.save()
    try:
        upkeep.tidy(committer.bus.repository)
    except OSError as error:
        logging.getLogger(__name__).warning("could not repack: %s", error)


def _lock_soon(home: Home) -> int | None:
    deadline = time.monotonic() + _WAKE_TIMEOUT_S
    while (lock := home.try_lock()) is None and time.monotonic() < deadline:
        time.sleep(0.02)
    return lock
