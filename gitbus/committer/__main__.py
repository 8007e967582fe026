"""`python -m gitbus.committer HOME LOCK [REPORT]`: how a client starts the committer, handing it the lock."""

import os
import sys

from gitbus.home import Home

if __name__ == "__main__":
    path, lock, *report = sys.argv[1:]
    # Leave the client's process tree, so that it is never left with a zombie.
    if report and os.fork():
        os._exit(0)

    from .daemon import run

    run(Home(path), int(lock), int(report[0]) if report else None)
