"""The commands that a runtime is given to run. They name this machine's paths only where they must."""

import os
import re
import shlex
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from gitbus.home import Home

HOOK = "gitbus-hook"
_WORD = r"""((?:[\w@%+=:,./-]|'[^']*'|"'")+)"""
_SETUP = re.compile(
    rf'(?:export PATH="\$PATH":{_WORD}; )?(?:\[ -n "\$GITBUS_HOME" \] \|\| export GITBUS_HOME={_WORD}; )?'
)


@dataclass(frozen=True)
class Launch:
    """What to fall back on when the runtime's own environment lacks it."""

    programs: str | None = None  # the directory that holds gitbus and gitbus-hook
    home: str | None = None

    @classmethod
    def here(cls, scope: str) -> "Launch":
        found = shutil.which(HOOK)
        # A project's files are often shared. A virtual environment, though, may not be active when the runtime starts.
        lasting = found and not Path(found).parents[1].joinpath("pyvenv.cfg").exists()
        programs = None if lasting and scope == "project" else own_programs()
        return cls(programs, Home().path if os.environ.get("GITBUS_HOME") else None)

    @classmethod
    def of(cls, command: str) -> "Launch":
        found = _SETUP.match(command)
        assert found
        return cls(*(word and shlex.split(word)[0] for word in found.groups()))

    def hook(self, runtime: str) -> str:
        """Exits 0 whatever became of gitbus: runtimes take other codes as an order to drop the user's prompt."""
        return f"{self._setup()}command -v {HOOK} >/dev/null || exit 0; {HOOK} {runtime} || true"

    def waiter(self, runtime: str) -> str:
        return f"{self._setup()}command -v {HOOK} >/dev/null || exit 0; exec {HOOK} {runtime} --wait"

    def mcp(self) -> list[str]:
        words = ["gitbus", "mcp"]
        return ["sh", "-c", f'{self._setup()}exec "$@"', "sh", *words] if self._setup() else words

    def _setup(self) -> str:
        # No ${...}, which some runtimes expand by rules of their own.
        path = self.programs and f'export PATH="$PATH":{shlex.quote(self.programs)}; '
        home = self.home and f'[ -n "$GITBUS_HOME" ] || export GITBUS_HOME={shlex.quote(self.home)}; '
        return (path or "") + (home or "")


def own_programs() -> str | None:
    """The directory of this installation's hook, or else of the one on PATH."""
    found = shutil.which(HOOK, path=sysconfig.get_path("scripts")) or shutil.which(HOOK)
    return found and os.path.dirname(os.path.abspath(found))


def calls_hook(command: object, runtime: str) -> bool:
    return isinstance(command, str) and bool(re.search(rf"{HOOK}['\"]? {re.escape(runtime)}(?![\w.-])", command))
