"""daemon start, stop, run and status."""

import click

from gitbus.client import lifecycle
from gitbus.client.connection import Connection
from gitbus.errors import Refused
from gitbus.home import Home

from . import output
from .options import json_option, session


@click.group()
def daemon() -> None:
    """Control the committer. Commands start it when they need it."""


@daemon.command("start")
@json_option
def daemon_start() -> None:
    """Start it in the background, so that mail arrives and wakes agents."""
    session().connection.no_daemon = False
    session().call("policy_show")
    _report(session().connection)


@daemon.command("stop")
@json_option
def daemon_stop() -> None:
    """Stop it, and return once it has exited."""
    pid = lifecycle.stop(Home())
    output.result({"running": False, "pid": None, "stopped": pid}, f"Stopped {pid}." if pid else "Not running.")


@daemon.command("run")
def daemon_run() -> None:
    """Run it in the foreground, as under a service manager."""
    from gitbus.committer import daemon

    home = Home()
    home.bus_id()
    lock = home.try_lock()
    if lock is None:
        raise Refused("already_running", "This bus has a committer already. First run: gitbus daemon stop")
    daemon.run(home, lock)


@daemon.command("status")
@json_option
def daemon_status() -> None:
    """Say whether it is running, without starting it."""
    connection = Connection(Home())
    connection.attach()
    _report(connection)


def _report(connection: Connection) -> None:
    pid, version = connection.greeting.get("pid"), connection.greeting.get("version")
    text = f"Running as process {pid}, version {version}." if pid else "Not running. Start it: gitbus daemon start"
    output.result({"running": bool(pid), "pid": pid, "version": version, "log": connection.home.log}, text)
