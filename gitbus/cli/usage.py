"""usage: tokens and cost."""

from typing import Any

import click

from gitbus import plain
from gitbus.api.usage import GROUPINGS, Usage

from . import output
from .options import Moment, command, session

_NOTHING = "No usage is known. It is read from the transcripts that hooks name. See: gitbus doctor"


@command(caller="ignored")
@click.option(
    "--by",
    type=click.Choice(GROUPINGS, case_sensitive=False),
    default="agent",
    help="One row for each. Default: agent.",
)
@click.option("--since", type=Moment(), help="From that UTC day on: 2d, or a date. Default: all.")
def usage(**options: Any) -> None:
    """Sum the tokens that agents have used, and estimate their cost.

    \b
    Examples:
      gitbus usage --since 7d
      gitbus usage --by task
    """
    found, by = session().call(Usage(**options)), options["by"]
    rows = []
    for line in found:
        tokens = ("unknown" if n is None else f"{n:,}" for n in (line["input"], line["cached"], line["output"]))
        rows.append((line["name"][:12] if by == "task" else line["name"], *tokens, plain.dollars(line["cost_usd"])))
    output.table_result(found, (by.upper(), "INPUT", "CACHED", "OUTPUT", "COST"), rows, _NOTHING)
    if rows and not output.wants_json():
        output.say("Costs are estimates at list prices. Input includes cached tokens.")
