"""A committer whose indexing of one branch gets nowhere until the test lets it."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

from gitbus.committer import daemon
from gitbus.home import Home
from gitbus.log import behind, intake


@contextlib.contextmanager
def stalled(machine, branch):
    """Start a committer that indexes the first few commits of `branch`, and the rest only after the block."""
    hold, home = machine.home.with_name("hold"), Home(machine.home)
    hold.touch()
    lock, (report, report_to) = home.try_lock(), os.pipe()
    command = [sys.executable, "-P", __file__, home.path, str(lock), str(report_to), branch, hold]
    subprocess.run(command, pass_fds=(lock, report_to), start_new_session=True, check=True)
    os.close(lock)
    os.close(report_to)
    with open(report, "rb") as errors:
        assert not errors.read()
    try:
        yield
    finally:
        hold.unlink()


def _serve(path, lock, report_to, stalled_branch, hold):
    chunks = behind._chunks

    def stalling(bus, judge, branch):
        for chunk in chunks(bus, judge, branch):
            yield chunk
            while branch == stalled_branch and Path(hold).exists():
                time.sleep(0.01)
                yield []

    behind._chunks, intake._CHUNK_ROWS = stalling, 3
    daemon.run(Home(path), int(lock), int(report_to))


if __name__ == "__main__" and not os.fork():
    _serve(*sys.argv[1:])
