"""lease: advisory reservations of paths."""

from typing import Any

import click

from gitbus.api.tasks import LeaseList, LeaseRelease, LeaseTake

from . import output
from .options import Duration, command, session

_project_option = click.option(
    "--project", metavar="NAME", envvar="GITBUS_PROJECT", help="Only in this project. Default: GITBUS_PROJECT, or all."
)


class _TakesPattern(click.Command):
    allow_extra_args = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if extra := super().parse_args(ctx, args):
            ctx.fail("Give one pattern, in quotes so that the shell does not expand it: 'src/auth/**'")
        return extra


@click.group()
def lease() -> None:
    """Reserve paths, so that agents keep out of each other's files.

    \b
    Examples:
      gitbus lease take 'src/auth/**'
    """


@command(under=lease, caller="used", cls=_TakesPattern)
@click.argument("pattern")
@click.option("--ttl", type=Duration(zero_allowed=False), metavar="S", help="Hold it this long. Default: 1h.")
@_project_option
def take(**options: Any) -> None:
    """Reserve the paths that PATTERN matches, or renew that.

    PATTERN starts at the top of the project. Exits 3 if it overlaps another agent's lease. A lease is advice: it locks
    no file.

    \b
    Examples:
      gitbus lease take 'src/auth/**' --ttl 2h --as bob
    """
    found = session().call(LeaseTake(**options))
    output.result(found, f"{found['holder']} holds '{found['pattern']}' until {found['expires_at']}.")


@command(under=lease, caller="used", cls=_TakesPattern)
@click.argument("pattern", required=False)
@_project_option
def release(**options: Any) -> None:
    """Give up one of your leases, or with no PATTERN all of them.

    \b
    Examples:
      gitbus lease release 'src/auth/**' --as bob
    """
    found = session().call(LeaseRelease(**options))
    patterns = ", ".join(f"'{item['pattern']}'" for item in found)
    output.result(found, f"Released {patterns}." if found else "You hold no such lease. See: gitbus lease list")


@command("list", under=lease, caller="ignored")
@_project_option
def list_leases(project: str | None) -> None:
    """List the leases that are in force.

    \b
    Examples:
      gitbus lease list
    """
    found = session().call(LeaseList(project=project))
    rows = [(item["pattern"], item["holder"], item["expires_at"], item["project"]) for item in found]
    output.result(found, output.table([("PATTERN", "HOLDER", "UNTIL", "PROJECT"), *rows]) if rows else "No leases.")
