"""Wakes a session by running the command that its runtime's manifest gives, which queues a line for it."""

from gitbus_registry import runtimes

from . import Wake, WakeError, process


class ProgramAdapter:
    runtime: str | None = None  # whose command it runs, if not that of the session's runtime

    def wake(self, wake: Wake) -> None:
        manifest = runtimes.load(name) if (name := self.runtime or wake.runtime) else None
        if not manifest or not manifest.wake.command:
            raise WakeError("the manifest of its runtime gives no wake.command")
        if not wake.session:
            title = manifest.title
            raise WakeError(f"no {title} session is bound to it. Install the hooks, and give {title} a first prompt")
        values = {"$program": wake.program or manifest.binaries[0], "$session": wake.session, "$text": wake.text}
        words = [values.get(word, word) for word in manifest.wake.command]
        # This may start the runtime's daemon, whose environment every later session would inherit.
        shown = " ".join([manifest.binaries[0], *manifest.wake.command[1:2]])
        process.run_for(wake, ["env", "-u", "GITBUS_AGENT", *words], name=shown)
