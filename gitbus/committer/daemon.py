"""The life of the committer's process."""

import contextlib
import ctypes
import gc
import logging
import os
import resource
import signal
import sys
from logging.handlers import RotatingFileHandler

from gitbus.api import protocol
from gitbus.home import Home
from gitbus.log.failures import as_error
from gitbus.mode import Mode
from gitbus_notify import terminal

from .core import Committer
from .server import Server

# A batch's objects all die with it, so searching them for cycles meanwhile is wasted.
_COLLECT_AFTER_OBJECTS = 20_000
_M_ARENA_MAX = -8  # from glibc's malloc.h


def run(home: Home, lock: int, report_to: int | None = None) -> None:
    """Serve the bus. `report_to` is a pipe that closes once it is listening, after any error in starting."""
    os.set_inheritable(lock, False)
    os.umask(0o077)
    os.chdir("/")
    # It serves every agent, so it must not pass for the one that happened to start it.
    for name in ("GITBUS_AGENT", "GITBUS_NO_DAEMON", *terminal.VARIABLES, *protocol.session_variables(os.environ)):
        os.environ.pop(name, None)
    _tune_for_many_threads()
    try:
        _log_to_file(home, also_stderr=report_to is None)
        server = Server(Committer(home, home.bus_id(), Mode(is_daemon=True), may_stay_behind=True), lock)
    except Exception as error:
        if report_to is None:
            raise as_error(error) from None
        os.write(report_to, protocol.to_line(protocol.failure(as_error(error))))
        return
    gc.freeze()
    gc.set_threshold(_COLLECT_AFTER_OBJECTS)
    for stop in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(stop, lambda *_: server.stop())
    if report_to is not None:
        os.close(report_to)
    if server.serve():
        os.set_inheritable(lock, True)
        os.execv(sys.executable, [sys.executable, "-P", "-m", "gitbus.committer", home.path, str(lock)])
    os._exit(0)  # other threads are blocked on the bus's lock, by design


def _tune_for_many_threads() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096 if most == resource.RLIM_INFINITY else min(most, 4096), most))
    # A thread that is verifying a large fetch must give way quickly to one that is sending.
    sys.setswitchinterval(0.001)
    # glibc gives threads heaps of their own, and each would keep the memory of the largest batch that it led.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def _log_to_file(home: Home, also_stderr: bool) -> None:
    handlers: list[logging.Handler] = [RotatingFileHandler(home.log, maxBytes=1 << 20, backupCount=1, delay=True)]
    if also_stderr:
        handlers.append(logging.StreamHandler())
    logging.raiseExceptions = False  # a full disk is reported to the caller instead
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s", handlers=handlers)
