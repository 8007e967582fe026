"""Wakes a Codex thread by queueing a line for it, which starts a turn and keeps the user's draft."""

from . import Wake, WakeError, process


class CodexAdapter:
    def wake(self, wake: Wake) -> None:
        if not wake.session:
            raise WakeError("no Codex session is bound to it. Install the hooks, and give Codex a first prompt")
        # This may start Codex's daemon, whose environment every later session would inherit.
        words = ["env", "-u", "GITBUS_AGENT", wake.program or "codex", "queue"]
        process.run_for(wake, [*words, "--thread", wake.session, "--message", wake.text], name="codex queue")
