"""A process that reads a runtime's pid, and ends that runtime once its own stdin closes.

The worker holds the other end, so this happens however the worker dies.
"""

import os
import signal
import sys
import time
from contextlib import suppress

import psutil

_GRACE_S = 2.0  # to exit after each signal


def main() -> None:
    if not (line := sys.stdin.readline()):
        return
    group, family = int(line), []
    with suppress(psutil.Error):
        family.append(psutil.Process(group))
    sys.stdin.read()
    # Runtimes give their shell commands process groups of their own.
    with suppress(psutil.Error):
        family += family[0].children(recursive=True) if family else []
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with suppress(OSError):
            os.killpg(group, ending)
        for process in family:
            with suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) != group:
                    process.send_signal(ending)
        deadline = time.monotonic() + _GRACE_S
        while any(map(_is_running, family)) and time.monotonic() < deadline:
            time.sleep(0.02)


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


if __name__ == "__main__":
    main()
