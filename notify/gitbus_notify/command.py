"""Wakes an agent by running the command given to `gitbus join --notify-command`."""

import os
import shlex

from . import Wake, process


class CommandAdapter:
    def wake(self, wake: Wake) -> None:
        program, *arguments = shlex.split(wake.settings["command"])
        process.run_for(wake, [os.path.expanduser(program), *arguments])
