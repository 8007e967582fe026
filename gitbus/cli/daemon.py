"""daemon start, stop, run, status, install and uninstall."""

import sys

import click

from gitbus.api.errors import Refused
from gitbus.api.protocol import Json
from gitbus.api.roster import PolicyShow
from gitbus.client import lifecycle
from gitbus.home import Home

from . import output
from .options import command, session


@click.group()
def daemon() -> None:
    """Control the background process that stores and syncs mail.

    That process is called the committer. Each machine has one for each bus, and any command starts it when it is
    needed.

    \b
    Examples:
      gitbus daemon status
    """


@command("start", under=daemon)
def daemon_start() -> None:
    """Start the committer in the background.

    Mail from other machines arrives, and wakes agents, only while it runs.

    \b
    Examples:
      gitbus daemon start
    """
    connection = session().core.connection
    connection.no_daemon = False
    session().call(PolicyShow())
    _report(connection.greeting if connection.shares_pids else {**connection.greeting, "pid": connection.pid})


@command("stop", under=daemon)
def daemon_stop() -> None:
    """Stop the committer, and wait until it has exited.

    The next command that needs it starts it again.

    \b
    Examples:
      gitbus daemon stop
    """
    pid = lifecycle.stop(Home())
    output.result({"running": False, "pid": None, "stopped": pid}, f"Stopped {pid}." if pid else "Not running.")


@daemon.command("run")
@click.option("--replace", is_flag=True, help="First stop one that is running.")
def daemon_run(replace: bool) -> None:
    """Run the committer in the foreground.

    This is for a service manager, or to see why it does not start.

    \b
    Examples:
      gitbus daemon run --replace
    """
    from gitbus.committer import daemon

    home = Home()
    home.bus_id()
    while (lock := home.try_lock()) is None:
        if not replace:
            raise Refused("already_running", "This bus has a committer already. First run: gitbus daemon stop")
        lifecycle.stop(home)
    daemon.run(home, lock)


@command("status", under=daemon)
def daemon_status() -> None:
    """Say whether the committer is running, without starting it.

    \b
    Examples:
      gitbus daemon status
    """
    _report(lifecycle.greeting(Home()))


_manager_option = click.option(
    "--manager",
    type=click.Choice(["systemd", "launchd"]),
    default="launchd" if sys.platform == "darwin" else "systemd",
    help="Default: this system's.",
)


@command("install", under=daemon)
@_manager_option
def daemon_install(manager: str) -> None:
    """Have the committer start at login.

    This writes a systemd user unit or a launchd agent, and prints the command that enables it.

    \b
    Examples:
      gitbus daemon install
    """
    from gitbus.install.service import service_for

    Home().bus_id()
    service = service_for(Home(), manager)
    try:
        service.path.parent.mkdir(parents=True, exist_ok=True)
        service.path.write_bytes(service.content)
    except OSError as error:
        raise Refused("not_saved", f"Cannot write {service.path}: {error.strerror}.") from None
    written = {"path": str(service.path), "next": service.enable}
    output.result(written, f"Wrote {service.path}. Start it: {service.enable}")


@command("uninstall", under=daemon)
@_manager_option
def daemon_uninstall(manager: str) -> None:
    """Remove the service file that `daemon install` wrote.

    \b
    Examples:
      gitbus daemon uninstall
    """
    from gitbus.install.service import service_for

    service = service_for(Home(), manager)
    try:
        service.path.unlink()
    except FileNotFoundError:
        return output.result({"path": None, "next": None}, "No service is installed for this bus.")
    except OSError as error:
        raise Refused("not_saved", f"Cannot remove {service.path}: {error.strerror}.") from None
    removed = {"path": str(service.path), "next": service.disable}
    output.result(removed, f"Removed {service.path}. If it is still running: {service.disable}")


def _report(greeting: Json) -> None:
    pid, version = greeting.get("pid"), greeting.get("version")
    where = f"as process {pid}" if pid else "in another pid namespace"
    text = f"Running {where}, version {version}." if greeting else "Not running. Start it: gitbus daemon start"
    output.result({"running": bool(greeting), "pid": pid, "version": version, "log": Home().log}, text)
