"""whoami, agents and machines."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import cast

import click

from gitbus import plain
from gitbus.api.roster import InviteView, Machines, MachineView, ProgramView
from gitbus.api.sessions import Agents, AgentView, Unjoined, UnjoinedView, WhoAmI

from . import output
from .options import command, session

_HEADING = (
    *("AGENT", "MACHINE", "RUNTIME", "BRANCH", "PRESENCE", "UNREAD", "LAST READ", "PROCESS", "DIRECTORY"),
    *("TASK", "TOOL", "CONTEXT", "TODAY"),
)
_LEAST_NEEDED_FIRST = ("LAST READ", "PROCESS", "DIRECTORY", "RUNTIME", "MACHINE", "TOOL")
_NOBODY = "No agents yet. Run: gitbus join NAME"
_WATCH_EVERY_S = 1.0
_LONGEST_BRANCH = 28

Roster = list[AgentView | UnjoinedView]


@command(caller="used")
def whoami() -> None:
    """Print the agent that commands here act as.

    \b
    Examples:
      gitbus whoami
    """
    me = session().call(WhoAmI())
    bus = f"{me['bus_name']} ({me['bus'][:12]})" if me["bus_name"] else me["bus"][:12]
    output.result(me, f"{me['name']}@{me['machine']}, {me['unread']} unread, on bus {bus} in {me['home']}")


@command(caller="ignored")
@click.option("--all", "everything", is_flag=True, help="Add runtimes that are running here and have not joined.")
@click.option("--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")
def agents(everything: bool, watch: bool) -> None:
    """List the agents on every machine, and what they are doing.

    TODAY is the agent's estimated cost in this UTC day, at list prices. A dash means unknown.

    \b
    Examples:
      gitbus agents
      gitbus agents --watch
    """

    def look() -> Roster:
        return [*session().call(Agents()), *(session().call(Unjoined()) if everything else [])]

    if watch:
        with suppress(KeyboardInterrupt):
            _watch(look)
    elif (roster := look()) and output.is_for_a_person():
        output.write(_drawn(roster).encode())
    else:
        output.table_result(roster, _HEADING, list(map(_agent_row, roster)), _NOBODY)


def _watch(look: Callable[[], Roster]) -> None:
    """Redraw one table on a terminal. Elsewhere, print it again each time that it changes."""
    if output.is_for_a_person():
        from . import terminal

        with terminal.live() as redraw:
            while True:
                redraw(_drawn(roster) if (roster := look()) else _NOBODY)
                time.sleep(_WATCH_EVERY_S)
    last = None
    while True:
        roster = look()
        if (steady := [{**agent, "cpu_percent": None} for agent in roster]) != last:
            output.table_result(roster, _HEADING, list(map(_agent_row, roster)), _NOBODY)
        last = steady
        time.sleep(_WATCH_EVERY_S)


def _drawn(roster: Roster) -> str:
    """Return the roster for a terminal, without the columns that are empty or that would make its rows fold."""
    from . import terminal

    home = os.path.expanduser("~/")
    for agent in roster:
        if agent["dir"] and agent["dir"].startswith(home):
            agent["dir"] = f"~/{agent['dir'].removeprefix(home)}"
    columns = {
        title: ["-" if cell is None else str(cell) for cell in cells]
        for title, *cells in zip(_HEADING, *map(_agent_row, roster), strict=True)
        if any(cell is not None for cell in cells)
    }
    left_out = []
    for title in _LEAST_NEEDED_FIRST:
        if title in columns and not terminal.fits([list(columns), *zip(*columns.values(), strict=True)]):
            del columns[title]
            left_out.append(title.lower())
    table = terminal.table(list(columns), zip(*columns.values(), strict=True))
    return table + f"No room for: {', '.join(left_out)}. See: gitbus agents | cat\n" * bool(left_out)


def _agent_row(agent: AgentView | UnjoinedView) -> tuple[object, ...]:
    return (
        agent["name"] or "(not joined)",
        agent["machine"],
        "human" if agent["human"] else agent["runtime"],
        agent["branch"] and _shortened(agent["branch"]),
        agent["presence"] + (f" (reported {_ago(agent['presence_at'])})" if agent["presence_at"] else ""),
        agent["unread"],
        agent["last_read"] and _ago(agent["last_read"]),
        agent["pid"] and f"{agent['pid']}, {agent['cpu_percent']}% CPU",
        agent["dir"] and agent["dir"].replace("\n", "\\n"),
        agent["task"] and agent["task"][:12],
        agent["tool"],
        None if agent["context"] is None else f"{agent['context']:.0%}",
        _spending(agent),
    )


def _spending(agent: AgentView | UnjoinedView) -> str | None:
    budget = cast(float | None, agent.get("budget_usd"))
    if budget is None:
        return None if agent["cost_usd"] is None else plain.dollars(agent["cost_usd"])
    return f"{plain.dollars(agent['cost_usd'])} of {plain.dollars(budget)}" + ", used up" * bool(
        agent.get("over_budget")
    )


def _shortened(branch: str) -> str:
    """One line that keeps both ends of a long name, since branches often differ only at the end."""
    shown, half = " ".join(plain.visible(branch).split()), (_LONGEST_BRANCH - 2) // 2
    return shown if len(shown) <= _LONGEST_BRANCH else f"{shown[:half]}..{shown[-half:]}"


def _ago(iso_time: str) -> str:
    seconds = max(0, time.time() - datetime.fromisoformat(iso_time).timestamp())
    unit, size = next((pair for pair in (("d", 86400), ("h", 3600), ("m", 60)) if seconds >= pair[1]), ("s", 1))
    return f"{int(seconds // size)}{unit} ago"


@command(caller="ignored")
def machines() -> None:
    """List the machines, with their rights, agent CLIs and agents.

    \b
    Examples:
      gitbus machines
    """
    found = session().call(Machines())
    rows = []
    for machine in found:
        lists = [", ".join(names) or None for names in (list(map(_program, machine["programs"])), machine["agents"])]
        rows.append((machine["name"], rights(machine), machine["expires"], *lists))
    output.table_result(found, ("MACHINE", "RIGHTS", "EXPIRES", "RUNTIMES", "AGENTS"), rows)


def _program(program: ProgramView) -> str:
    tasks = {True: " (runs tasks)", False: " (no tasks)", None: ""}[program["runs_tasks"]]
    return " ".join(filter(None, (program["name"], program["version"]))) + tasks


def rights(holder: MachineView | InviteView) -> str:
    return "admin" if holder["admin"] else "limited" if holder["limited"] else "member"
