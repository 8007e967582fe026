"""Which terminal a session is in, and whether that is the way to wake it."""

import contextlib
import os
import time
from collections.abc import Mapping
from typing import NamedTuple

import psutil

from gitbus_notify import terminal, ttys
from gitbus_registry.runtimes import Manifest

from . import processes
from .processes import Process

# Linux keeps a terminal's time of last input only to 8 seconds.
_JUST_TYPED_S = 20


class Terminal(NamedTuple):
    process: Process
    agent: str | None  # its GITBUS_AGENT
    typed_at: float


def prompted_in(directory: str | None, manifest: Manifest) -> list[Terminal]:
    """The terminals that a new session may be in: those just typed in, since a session starts at its first prompt.

    This is for a daemon, which runs a session's hooks with the environment of some other terminal.
    """
    by_device: dict[str, Terminal] = {}
    for found, process in processes.running([manifest]):
        with contextlib.suppress(psutil.Error, OSError):
            is_client = not found.is_shared and not found.is_private
            if is_client and process.cwd() == directory and (tty := ttys.of(process.pid)):
                shown = Terminal(found.process, process.environ().get("GITBUS_AGENT"), os.stat(tty.device).st_atime)
                by_device.setdefault(tty.device, shown)  # a launcher and its child are one terminal
    terminals = list(by_device.values())
    return [shown for shown in terminals if time.time() - shown.typed_at < _JUST_TYPED_S] or terminals


def adapter_for(manifest: Manifest, environment: Mapping[str, str], process: Process | None) -> str | None:
    """How a runtime's process is woken: in its own way, or else by typing, if it is in a terminal that allows that."""
    wake = manifest.wake
    if (adapter := wake.adapter_for(environment) or (terminal.NAME if wake.empty_prompt else None)) != terminal.NAME:
        return adapter
    return adapter if process and terminal.TerminalAdapter.kinds_in(environment) and ttys.of(process.pid) else None
