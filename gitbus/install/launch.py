"""The commands that a runtime is given to run. They name this machine's paths only where they must."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from gitbus.home import Home

HOOK = "gitbus-hook"
# What every kernel takes after a script's `#!`: one short word.
_FITS_A_FIRST_LINE = re.compile(rb"\S{1,125}")
_WORD = r"""(?:[\w@%+=:,./-]|'[^']*'|"'")+"""
_FALLBACKS = re.compile(
    rf'(?:export PATH="\$PATH":(?P<programs>{_WORD}); )?'
    rf'(?:\[ -n "\$GITBUS_HOME(?:\$GITBUS_BUS)?" \] \|\| export GITBUS_HOME=(?P<home>{_WORD}); )?'
    rf"(?:\[ -f {_WORD} \] \|\| exit 0; (?:exec )?(?P<python>{_WORD}) )?"
)


@dataclass(frozen=True)
class Launch:
    """Builds those commands. Its fields are what they fall back on if the runtime's environment lacks it."""

    programs: str | None = None  # the directory that holds gitbus and gitbus-hook
    home: str | None = None
    python: str | None = None  # runs the hook in `programs`, whose first line pip has written without quoting

    @classmethod
    def here(cls, scope: str, bake_home: bool = True) -> "Launch":
        """Return what runs this installation of gitbus, for settings in this scope.

        With `bake_home`, a GITBUS_HOME that is set now is written into the commands. Otherwise they name no bus, and
        use that of the project that they run in.
        """
        found = shutil.which(HOOK)
        # A project's files are often shared. A virtual environment, though, may not be active when the runtime starts.
        lasting = found and not Path(found).parents[1].joinpath("pyvenv.cfg").exists()
        python = None if _FITS_A_FIRST_LINE.fullmatch(os.fsencode(sys.executable)) else sys.executable
        programs = None if lasting and scope == "project" and not python else own_programs()
        return cls(programs, Home().path if bake_home and os.environ.get("GITBUS_HOME") else None, python)

    @classmethod
    def of(cls, command: str) -> "Launch":
        """Read the fields back from an installed command."""
        found = _FALLBACKS.match(command)
        assert found
        return cls(**{name: word and shlex.split(word)[0] for name, word in found.groupdict().items()})

    def hook(self, runtime: str) -> str:
        """Return the hook's shell command.

        It exits 0 even if gitbus is missing or fails, since runtimes take other codes as an order to drop the user's
        prompt.
        """
        is_there, program = self._hook_program()
        return f"{self._setup()}{is_there} || exit 0; {program} {runtime} || true"

    def waiter(self, runtime: str) -> str:
        """Return the shell command of the hook that waits in the background for mail."""
        is_there, program = self._hook_program()
        return f"{self._setup()}{is_there} || exit 0; exec {program} {runtime} --wait"

    def mcp(self) -> list[str]:
        words = ["gitbus", "mcp"]
        return ["sh", "-c", f'{self._setup()}exec "$@"', "sh", *words] if self._setup() else words

    def _hook_program(self) -> tuple[str, str]:
        """A test that the hook is there, and the words that run it."""
        if not (self.python and self.programs):
            return f"command -v {HOOK} >/dev/null", HOOK
        script = os.path.join(self.programs, HOOK)
        return f"[ -f {shlex.quote(script)} ]", shlex.join([self.python, script])

    def _setup(self) -> str:
        # No ${...}, which some runtimes expand by rules of their own.
        path = self.programs and f'export PATH="$PATH":{shlex.quote(self.programs)}; '
        home = self.home and f'[ -n "$GITBUS_HOME$GITBUS_BUS" ] || export GITBUS_HOME={shlex.quote(self.home)}; '
        return (path or "") + (home or "")


def own_programs() -> str | None:
    """The directory of this installation's hook, or else of the one on PATH."""
    found = shutil.which(HOOK, path=sysconfig.get_path("scripts")) or shutil.which(HOOK)
    return found and os.path.dirname(os.path.abspath(found))


def calls_hook(command: object, runtime: str) -> bool:
    return isinstance(command, str) and bool(re.search(rf"{HOOK}['\"]? {re.escape(runtime)}(?![\w.-])", command))
