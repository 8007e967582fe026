"""Wakes an agent by running the command given to `gitbus join --notify-command`."""

import os
import shlex

from . import Wake, WakeError, process


class CommandAdapter:
    def wake(self, wake: Wake) -> None:
        environment = {
            **os.environ,
            **wake.environment,
            "GITBUS_HOME": wake.home,
            "GITBUS_AGENT": wake.agent,
            "GITBUS_UNREAD": str(wake.unread),
            "GITBUS_MESSAGE_ID": wake.message_id,
        }
        words = shlex.split(wake.settings["command"])
        words[0] = os.path.expanduser(words[0])
        # Worktrees come and go, and most commands do not care where they run.
        directory = wake.settings.get("dir") or "/"
        cwd = directory if os.path.isdir(directory) else "/"
        outcome = process.run(words, env=environment, cwd=cwd, limit_s=wake.timeout_s)
        if outcome.timed_out:
            raise WakeError(f"{words[0]} did not finish in {wake.timeout_s:g} s")
        if outcome.status:
            raise WakeError(f"{words[0]} exited with {outcome.status}: {outcome.stderr.strip()[-300:]}")
