"""Runs an installed hook as a session would. Hooks exit 0 whatever goes wrong, so only its answer tells."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import gitbus_process as process
from gitbus.api.errors import Error
from gitbus.api.health import Finding, finding
from gitbus.home import Home, buses_directory
from gitbus.version import __version__
from gitbus_registry import PROJECT_VARIABLE

from .launch import HOOK, Launch, own_programs
from .locating import InstalledPart, top_and_main

_LIMIT_S = 30


def fault(hooks: InstalledPart, command: str, directory: Path, again: str) -> Finding | None:
    """Return why a hook's command would not reach this bus from `directory`.

    `again` is the remedy: how to reinstall.
    """
    home, launch = Home(), Launch.of(command)
    if not launch.home and (wrong_bus := _wrong_bus(directory, home)):
        return wrong_bus
    found = _fault(hooks.scope, launch, command, directory, home)
    return found and finding(found[0], f"The hook in {hooks.path} {found[1]}.", again)


def _wrong_bus(directory: Path, home: Home) -> Finding | None:
    """Return a finding if `directory` leads to another bus. The hook is not run: it would start that committer."""
    try:
        reached = Home(directory=str(directory)).path
    except Error as error:
        return finding(error.code, f"No hook finds its bus in {directory}.", error.message)
    if reached == home.path:
        return None
    variable = f"GITBUS_HOME={shlex.quote(home.path)}"
    if os.path.dirname(home.path) == os.path.realpath(buses_directory()):
        setup = shlex.join(["gitbus", "setup", "--bus", os.path.basename(home.path)])
    else:
        setup = f"{variable} gitbus setup"
    remedy = f"Move the agent with gitbus join NAME --dir DIRECTORY, or start its runtime with {variable}."
    if (top_and_main(directory)[0] / ".git").exists():
        remedy += f" To give that whole project this bus, run there: {setup}"
    return finding("hook_wrong_bus", f"A session in {directory} uses the bus in {reached}, not {home.path}.", remedy)


def _fault(scope: str, launch: Launch, command: str, directory: Path, home: Home) -> tuple[str, str] | None:
    """Return the code and description of what is wrong with the hook. It is run only if it is this gitbus's."""
    if launch.home and os.path.realpath(launch.home) != home.path:
        return "hook_wrong_bus", f"was installed for the bus in {launch.home}, not {home.path}"
    search = os.pathsep.join(filter(None, [*([] if launch.python else os.get_exec_path()), launch.programs]))
    if not (program := shutil.which(HOOK, path=search)):
        if present := shutil.which(HOOK, os.F_OK, search):
            return "hook_not_executable", f"cannot run {present}: it is not executable"
        return "hook_not_found", f"cannot find {HOOK} on PATH{f' or in {launch.programs}' if launch.programs else ''}"
    if scope == "project" and program != shutil.which(HOOK) and launch.programs != own_programs():
        return "stale_install", f"would run {program}, which is not this gitbus"
    if scope == "project" and launch.python and not _is_our_python(launch.python):
        return "stale_install", f"would run {launch.python}, which is not the Python of this gitbus"
    return _run(launch, command, directory, program, home)


def _is_our_python(path: str) -> bool:
    """Whether a path is this interpreter, under any name in its directory, such as `python` or `python3`."""
    ours = Path(sys.executable)
    return Path(path).parent == ours.parent and os.path.realpath(path) == os.path.realpath(ours)


def _run(launch: Launch, command: str, directory: Path, program: str, home: Home) -> tuple[str, str] | None:
    event = json.dumps({"hook_event_name": "GitbusProbe", "session_id": "probe", "cwd": str(directory)})
    words = ["/bin/sh", "-c", 'printf %s "$1" | /bin/sh -c "$2"', "probe", event, command]
    environment = {name: value for name, value in os.environ.items() if not (launch.home and name == "GITBUS_HOME")}
    environment[PROJECT_VARIABLE] = str(directory)  # not that of a session which runs doctor
    outcome = process.run(words, env=environment, cwd=str(directory), limit_s=_LIMIT_S)
    if outcome.timed_out:
        return "hook_failed", f"did not finish in {_LIMIT_S} s"
    try:
        answer = json.loads(outcome.stdout)
        bus, version = answer["bus"], answer["gitbus"]
    except (ValueError, TypeError, KeyError):
        said = outcome.stderr.strip().rpartition("\n")[2] or outcome.stdout.strip() or f"{program} gave no answer"
        return "hook_failed", f"failed: {said[:300].rstrip('.')}"
    if bus != home.bus_id():
        return "hook_wrong_bus", f"reaches bus {str(bus)[:12]}, not {home.bus_id()[:12]}"
    if version != __version__:
        return "stale_install", f"runs gitbus {version}, and this is {__version__}"
    return None
