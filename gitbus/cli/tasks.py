"""task: delegated work."""

import os
import time
from typing import Any

import click

from gitbus import envelope, plain
from gitbus.api import tasks
from gitbus.api.errors import Refused
from gitbus.client.blocking import complete
from gitbus.client.core import key_or_new
from gitbus.client.plans import plan_request, wait_for_tasks

from . import output, task_text
from .options import (
    Duration,
    Moment,
    TakesText,
    command,
    limit_option,
    private_option,
    report_stored,
    session,
    together,
)
from .sending import read_body

STATES = ("open", "claimed", "done", "failed", "cancelled")
_BUNDLE_WAIT_S = 30
_RESULTS_CHARACTERS = 6000
_claim_option = click.option("--claim", metavar="ID", help="Refuse unless this is still the task's latest claim.")
_key_option = click.option("--key", metavar="KEY", help="Repeating the command with the same key does nothing new.")
_takes_text = together(
    click.argument("text", required=False),
    click.option("--file", metavar="FILE", help="Read the text from a file."),
    click.option("--allow-secret", is_flag=True, help="Send it even if it seems to hold a credential."),
)


@click.group()
def task() -> None:
    """Hand out work that is done once, by whoever claims it.

    \b
    Examples:
      gitbus task submit reviewers "Review the token refresh" --as alice
      gitbus task claim --as bob
      gitbus task done 5f0c1d2e "No problems found" --as bob
    """


@command(under=task, caller="used", cls=TakesText)
@click.argument("to")
@click.option("--runtime", metavar="R", help="Only for an agent or worker with this runtime.")
@click.option("--subject", metavar="TEXT", help="Default: the text's first line.")
@click.option("--after", metavar="ID", multiple=True, help="Start only once this task is done. May be repeated.")
@click.option("--priority", type=click.IntRange(0, 4), metavar="P", help="0 is taken first, and 4 last. Default: 2.")
@click.option("--not-before", type=Moment(ahead=True), help="Start no sooner: in 90m or 2d, or at a UTC date and time.")
@click.option("--attach", metavar="FILE", multiple=True, help="Attach a file. May be repeated.")
@private_option
@_key_option
@_takes_text
def submit(text: str | None, file: str | None, key: str | None, **options: Any) -> None:
    """Give a task to an agent, or put it in a channel's queue.

    With no TEXT, or with -, it is read from stdin. The result comes to your inbox.

    \b
    Examples:
      gitbus task submit bob "Fix the flaky login test"
      gitbus task submit builders "Announce it" --after 5f0c1d2e --priority 3
    """
    request = tasks.TaskSubmit(body=read_body(text, file), key=key_or_new(key), **options)
    request.after = [id for typed in request.after for id in typed.replace(",", " ").split() or [typed]]
    request.attach = [os.path.abspath(path) for path in request.attach]
    found = complete(session().core.call_with_key(request))
    if "warning" in found:
        output.warn(f"gitbus: warning: {found['warning']}")
    report_stored(found, f"{task_text.line(found)}. The result will come to: gitbus inbox --as {found['from']}")


@command("list", under=task, caller="used")
@click.option("--state", type=click.Choice(STATES), help="Only tasks in this state.")
@click.option("--to", metavar="NAME", help="Only those for this agent or channel.")
@click.option("--mine", is_flag=True, help="Only those that you submitted, hold or could claim.")
@click.option("--ready", is_flag=True, help="Only those that can be claimed now, in the order that claims take.")
@limit_option
def list_tasks(**options: Any) -> None:
    """List tasks, oldest first.

    \b
    Examples:
      gitbus task list --state open
      gitbus task list --mine --ready --as bob
    """
    found = session().call(tasks.TaskList(**options))
    output.result(found, task_text.table(found))


@command(under=task, caller="used")
@click.argument("file")
@private_option
@click.option("--allow-secret", is_flag=True, help="Send it even if it seems to hold a credential.")
def plan(file: str, **options: Any) -> None:
    """Submit a YAML list of tasks that depend on each other.

    Each task has the keys name, to and body, and may have after, priority, runtime and subject. If one is wrong, none
    is submitted. Running it again adds nothing. With - as FILE it is read from stdin.

    \b
    Examples:
      gitbus task plan plan.yaml
    """
    found = session().call(plan_request(file).replace(**options))
    for warning in filter(None, (one.get("warning") for one in found)):
        output.warn(f"gitbus: warning: {warning}")
    rows = [(plain.short(one), one["name"], plain.address(one), task_text.standing(one)) for one in found]
    earlier = {id for one in found for id in one["after"]}
    last = " ".join(plain.short(one) for one in found if one["id"] not in earlier)
    table = output.table([("ID", "NAME", "TO", "STATE"), *rows])
    report_stored(found, f"{table}\nTo wait for all of it: gitbus task wait {last}")


@command(under=task, caller="ignored")
@click.argument("id", required=False)
def graph(id: str | None) -> None:
    """Show which tasks wait for which.

    It shows those that are linked to ID, or with no ID all that are unfinished.

    \b
    Examples:
      gitbus task graph
    """
    found = session().call(tasks.TaskGraph(id=id))
    output.result(found, task_text.graph(found))


@command(under=task, caller="ignored")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--timeout", type=Duration(), metavar="S", help="Stop waiting after this long (exit 5).")
def wait(ids: tuple[str, ...], timeout: float | None) -> None:
    """Wait until these tasks are done, and print their results.

    Exits 6 as soon as one has failed, is cancelled, or waits for one that has.

    \b
    Examples:
      gitbus task wait 5f0c1d2e --timeout 30m
    """
    found = complete(wait_for_tasks(session().core, ids, timeout))
    output.result(
        found, "\n".join(f"{task_text.line(one)}\n{plain.quoted(one['result'] or plain.NOT_OPENED)}" for one in found)
    )


@command(under=task, caller="used")
@click.argument("id")
def retry(id: str) -> None:
    """Open a failed task again, under the same id.

    Only its submitter or a human can.

    \b
    Examples:
      gitbus task retry 5f0c1d2e
    """
    found = session().call(tasks.TaskRetry(id=id))
    report_stored(found, task_text.line(found))


@command(under=task, caller="ignored")
@click.argument("id")
def fetch(id: str) -> None:
    """Put a finished task's code on a new branch here.

    Run it in a clone of the project, for a task that a worker ran with --worktree. It moves no branch, changes no file
    and runs no hook.

    \b
    Examples:
      gitbus task fetch 5f0c1d2e
    """
    from gitbus.worker import project

    found, deadline = session().call(tasks.TaskShow(id=id)), time.monotonic() + _BUNDLE_WAIT_S
    if not found["commit"]:
        why = "was not run by a worker with --worktree" if found["state"] == "done" else f"is {found['state']}"
        raise Refused("no_code", f"{plain.short(found)} {why}, so it has no code to fetch.")
    git = project.open_project(os.getcwd())
    if project.is_of_another_project(git, found):
        raise Refused("other_project", f"{plain.short(found)} worked on another project. Run this in a clone of that.")
    project.obtain(git, session().call, found, lambda: time.monotonic() < deadline)
    branch, commit = project.make_branch(git, found), found["commit"]
    said = f"{branch} is at {commit[:12]}. To review it: git diff HEAD...{branch}"
    output.result({"id": found["id"], "branch": branch, "commit": commit}, said)


@command(under=task, caller="ignored")
@click.argument("id")
def show(id: str) -> None:
    """Show a task, with its claims, progress and result.

    \b
    Examples:
      gitbus task show 5f0c1d2e
    """
    found = session().call(tasks.TaskShow(id=id))
    blocks = [task_text.describe(found), *map(plain.render, found["history"])]
    if found["result"] and all(message["body"] != found["result"] for message in found["history"]):
        blocks.append(f"Result:\n{plain.quoted(found['result'])}")
    output.result(found, "\n".join(blocks))


@command(under=task, caller="used")
@click.argument("id", required=False)
@click.option("--ttl", type=Duration(zero_allowed=False), metavar="S", help="Hold it this long. Default: 15m.")
@_key_option
def claim(key: str | None, **options: Any) -> None:
    """Take a task, so that nobody else does it.

    With no ID, it takes the first that is ready for you: by priority, then the oldest. Exits 3 if the task is taken or
    blocked, or none is free. If you neither finish nor renew it in time, it returns to the queue.

    \b
    Examples:
      gitbus task claim --as bob
      gitbus task claim 5f0c1d2e --ttl 1h
    """
    found = complete(session().core.call_with_key(tasks.TaskClaim(key=key_or_new(key), **options)))
    short, identity = plain.short(found), f"--as {found['holder']}"
    next_steps = (
        f"End it: gitbus task done {short} TEXT {identity} (or task fail)\n"
        f"More time: gitbus task renew {short} {identity}"
    )
    results = envelope.prerequisites(found.get("prerequisites", []), _RESULTS_CHARACTERS)
    report_stored(found, "\n".join(filter(None, (task_text.describe(found), results, next_steps))))


@command(under=task, caller="used")
@click.argument("id")
@click.option("--ttl", type=Duration(zero_allowed=False), metavar="S", help="From now. Default: as last time.")
@_claim_option
def renew(**options: Any) -> None:
    """Keep a task that you have claimed for longer.

    \b
    Examples:
      gitbus task renew 5f0c1d2e --ttl 30m
    """
    found = session().call(tasks.TaskRenew(**options))
    report_stored(found, task_text.line(found))


@command(under=task, caller="used", cls=TakesText)
@click.argument("id")
@_claim_option
@_key_option
@_takes_text
def progress(text: str | None, file: str | None, key: str | None, **options: Any) -> None:
    """Add a note to the task's thread, without waking anyone.

    \b
    Examples:
      gitbus task progress 5f0c1d2e "Two of five files are done"
    """
    request = tasks.TaskProgress(body=read_body(text, file), key=key_or_new(key), **options)
    message = complete(session().core.call_with_key(request))
    report_stored(message, f"Noted on {message['thread'][:12]}.")


@command(under=task, caller="used", cls=TakesText)
@click.argument("id")
@_claim_option
@_takes_text
def done(**options: Any) -> None:
    """Finish a task that you have claimed.

    TEXT is its result, which goes to the submitter. With - it is read from stdin.

    \b
    Examples:
      gitbus task done 5f0c1d2e "Fixed: the test shared a port"
    """
    _end(tasks.TaskDone, **options)


@command(under=task, caller="used", cls=TakesText)
@click.argument("id")
@_claim_option
@_takes_text
def fail(**options: Any) -> None:
    """End a task that you have claimed as failed. TEXT says why.

    \b
    Examples:
      gitbus task fail 5f0c1d2e "The staging database is down"
    """
    _end(tasks.TaskFail, **options)


@command(under=task, caller="used", cls=TakesText)
@click.argument("id")
@_takes_text
def cancel(**options: Any) -> None:
    """Call off a task. Only its submitter or a human can.

    \b
    Examples:
      gitbus task cancel 5f0c1d2e "No longer needed"
    """
    _end(tasks.TaskCancel, **options)


def _end(kind: type[tasks.TaskEnding], text: str | None, file: str | None, **fields: Any) -> None:
    body = "" if text is None and file is None else read_body(text, file)
    found = session().call(kind(body=body, **fields))
    report_stored(found, task_text.line(found))
