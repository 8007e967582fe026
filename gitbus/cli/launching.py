"""Tying processes to agents: start, stop, bind and run."""

import contextlib
import fcntl
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time

import click

from gitbus.api.errors import NeedsAttention, Refused
from gitbus.api.sessions import Bind, BindLaunch, LaunchOf, LaunchView

from . import output
from .options import Duration, command, session

# A command that is going to fail at once has done so by then.
_SETTLE_S = 1.5
_KILL_PATIENCE_S = 10.0
_LOG_TAIL_BYTES = 400


@command()
@click.argument("name")
def start(name: str) -> None:
    """Run an agent's launch command in the background.

    First set that command with `gitbus join`, on the agent's own machine.

    \b
    Examples:
      gitbus join bob --launch-command 'gitbus worker bob'
      gitbus start bob
    """
    home = session().home
    os.makedirs(home.file("launches"), 0o700, exist_ok=True)
    agent = _launch_of(name)["agent"]
    path = home.file(f"launches/{agent}.log")
    with open(path, "ab") as log, open(home.file(f"launches/{agent}.lock"), "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two starts at once launch one agent
        launch = session().call(LaunchOf(name=name))
        if launch["pids"]:
            pid = launch["pids"][0]
            return output.result({"agent": agent, "pid": pid, "started": False}, f"{agent} is running ({pid}).")
        words = _checked_command(launch)
        logged = log.tell()
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "gitbus", "run", agent, "--", *words],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=launch["dir"],
            env={**os.environ, "GITBUS_HOME": home.path},
            start_new_session=True,
        )
        while child.poll() is None and child.pid not in session().call(LaunchOf(name=name))["pids"]:
            time.sleep(0.05)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_SETTLE_S)
    if child.returncode:
        with open(path, "rb") as written:
            written.seek(max(logged, os.path.getsize(path) - _LOG_TAIL_BYTES))
            said = written.read().decode(errors="replace").strip()
        raise NeedsAttention("launch_failed", f"The launch command of {agent} exited with {child.returncode}: {said}")
    started = {"agent": agent, "pid": child.pid if child.returncode is None else None, "started": True, "log": path}
    output.result(started, f"Started {agent}. Its output is in {path}")


def _launch_of(name: str) -> LaunchView:
    """Refuses where the committer's process ids would name other processes, or none."""
    launch = session().call(LaunchOf(name=name))
    if not session().core.connection.shares_pids:
        cause = f"The committer is in another pid namespace, so the processes of {launch['agent']} are not known here."
        raise Refused("other_namespace", f"{cause} Run this command where the committer runs.")
    return launch


def _checked_command(launch: LaunchView) -> list[str]:
    agent, directory = launch["agent"], launch["dir"]
    if not launch["command"]:
        raise Refused("no_launch", f"Nothing launches {agent}. Run: gitbus join {agent} --launch-command CMD")
    if not os.path.isdir(directory):
        raise Refused("bad_directory", f"{directory} is gone. Run: gitbus join {agent} --dir D")
    program, *arguments = shlex.split(launch["command"])
    program = os.path.expanduser(program)
    if not shutil.which(os.path.join(directory, program) if os.sep in program else program):
        raise Refused("bad_command", f"Cannot run {program!r}, the launch command of {agent}: not found.")
    return [program, *arguments]


@command()
@click.argument("name")
@click.option("--timeout", type=Duration(), default=10, metavar="S", help="Kill what is left after this long (10).")
def stop(name: str, timeout: float) -> None:
    """End an agent's processes on this machine. Its mail waits.

    \b
    Examples:
      gitbus stop bob
    """
    import psutil

    launch = _launch_of(name)
    family = []
    for pid in launch["pids"]:
        with contextlib.suppress(psutil.Error):
            family.append(psutil.Process(pid))

    def is_running(process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    def remaining(patience_s: float) -> list[psutil.Process]:
        deadline = time.monotonic() + patience_s
        while (left := list(filter(is_running, family))) and time.monotonic() <= deadline:
            time.sleep(0.02)
        return left

    for process in family:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    for process in remaining(timeout):
        with contextlib.suppress(psutil.Error):
            process.kill()
    if left := remaining(_KILL_PATIENCE_S):
        raise NeedsAttention("not_stopped", f"Process {left[0].pid} of {launch['agent']} is still running.")
    stopped = {"agent": launch["agent"], "stopped": launch["pids"]}
    output.result(stopped, f"Stopped {launch['agent']}." if family else f"{launch['agent']} has no process here.")


@command()
@click.argument("name")
def bind(name: str) -> None:
    """Make this session act as an agent, without --as.

    Run it from inside an agent CLI's session. Anywhere else, it applies to the calling shell.

    \b
    Examples:
      gitbus bind alice
    """
    bound = session().call(Bind(name=name))
    what = f"This {bound['runtime']} session" if bound["runtime"] else f"This shell (process {bound['pid']})"
    output.result(bound, f"{what} is now {bound['agent']}. Next: gitbus inbox")


class _RunCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["starts_with_dashes"] = args[:1] == ["--"]  # click drops them
        return super().parse_args(ctx, args)


@click.command(cls=_RunCommand, context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("arguments", metavar="[NAME] -- COMMAND...", nargs=-1, required=True)
@click.pass_context
def run(ctx: click.Context, arguments: tuple[str, ...]) -> None:
    """Start an agent CLI, or any program, as an agent.

    With no NAME, it is an agent of this directory that is not running, or a new one named after the directory.

    \b
    Examples:
      gitbus run bob -- codex
      gitbus run -- claude
    """
    first, *rest = arguments
    # A script may guard its name with dashes too: run -- NAME COMMAND.
    is_guarded_name = rest and not shutil.which(first) and (rest[0] == "--" or shutil.which(rest[0]))
    name = first if is_guarded_name or not ctx.meta["starts_with_dashes"] else None
    if not (words := list(arguments) if name is None else rest[rest[:1] == ["--"] :]):
        raise click.UsageError("Give the command to run, after --.")
    if not shutil.which(words[0]):
        raise Refused("bad_command", f"Cannot run {words[0]!r}: it is not a program on PATH.")
    launch = session().call(BindLaunch(name=name, words=words, environment=dict(os.environ)))
    # The id of a session that launches it would outrank its own name.
    inherited = ("GITBUS_TASK", *launch["session_variables"])
    environment = {key: value for key, value in os.environ.items() if key not in inherited}
    environment |= {"GITBUS_AGENT": launch["agent"], "GITBUS_HOME": session().home.path}
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(words[0], launch["words"], environment)
    except OSError as error:
        raise Refused("bad_command", f"Cannot run {words[0]!r}: {error.strerror}.") from None
