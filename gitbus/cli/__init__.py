"""The `gitbus` command. `quick` runs the plain forms of the commands that agents call most, and `group` all else."""

import os
import sys

from . import quick


def main() -> None:
    # A closed standard stream must stay unwritable, not become the next socket or lock that is opened.
    while (spare := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(spare)
    try:
        if "_GITBUS_COMPLETE" not in os.environ and quick.run(sys.argv[1:]):
            sys.exit(0)
        from .group import commands

        commands.main(prog_name="gitbus")
    except SystemExit as exit:
        # Output is never buffered, and tearing down the interpreter costs a tenth of a `send`.
        if "gitbus.log.bus" not in sys.modules and isinstance(exit.code, int):
            os._exit(exit.code)
        raise


def __getattr__(name: str) -> object:
    """Load `commands`, the click group, on first use."""
    if name != "commands":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .group import commands

    return commands
