"""The command that this process runs: who calls it, its one connection, and how it ends."""

from __future__ import annotations

import os
import sys

from gitbus.api.errors import Error
from gitbus.client.blocking import Session

from . import output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

INVITE_VARIABLE = "GITBUS_INVITE"
_agent: str | None = None
_has_caller = False
_session: Session | None = None


def act_as(agent: str | None) -> None:
    """Note that the command has a caller, and what --as calls it, if anything."""
    global _agent, _has_caller
    _agent, _has_caller = _agent if agent is None else agent, True


def session() -> Session:
    """The command's one connection."""
    global _session
    if _session is None:
        if token := os.environ.get(INVITE_VARIABLE):
            from .job import session_of_job

            _session = session_of_job(token, _agent, _has_caller)
        else:
            _session = Session(_agent)
    return _session


def run(command: Callable[[], object]) -> None:
    """Run a command and print its last call's warning. If it fails, say why and exit with the error's code."""
    global _agent, _has_caller, _session
    try:
        try:
            command()
        finally:
            if _session and _session.core.warning:
                output.warn(f"gitbus: warning: {_session.core.warning.message}")
    except Error as error:
        output.report(error)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        output.warn("\nAborted!")
        sys.exit(1)
    finally:  # a program may run several commands
        _agent, _has_caller, _session = None, False, None
        output.choose_json(False)
