"""Which terminal device a process runs on. psutil cannot say: it misses terminals opened since its first look."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from gitbus_process import run

_PS_LIMIT_S = 5
_LINUX_PTS_MAJOR = 136


class Tty(NamedTuple):
    device: str
    is_foreground: bool
    is_stopped: bool


def of(pid: int) -> Tty | None:
    """Return a process's terminal, or None if it has none or has ended."""
    return from_proc(pid) if sys.platform == "linux" else from_ps(pid)


def from_proc(pid: int) -> Tty | None:
    """Read it from /proc, since a Linux container may have no `ps`."""
    try:
        after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2]
    except OSError:
        return None
    state, _, group, _, number, foreground_group, *_ = after_name.decode().split()
    major, minor = os.major(int(number)), os.minor(int(number))
    device = f"/dev/pts/{minor}" if major == _LINUX_PTS_MAJOR else f"/dev/char/{major}:{minor}"
    return Tty(device, group == foreground_group, state == "T") if int(number) else None


def from_ps(pid: int) -> Tty | None:
    fields = run(["ps", "-o", "tty=", "-o", "stat=", "-p", str(pid)], env=os.environ, limit_s=_PS_LIMIT_S).stdout
    name, state = fields.split() or ("?", "")
    return None if name.startswith("?") else Tty(f"/dev/{name}", "+" in state, state.startswith("T"))
