"""worker, web and mcp: the commands that serve until they are stopped."""

import os
import signal
import time
from typing import Any

import click

from gitbus.api.errors import NeedsAttention

from . import output
from .options import Duration, command

_TERM = Duration(zero_allowed=False)


@command()
@click.argument("name")
@click.option("--runtime", metavar="RUNTIME", help="For tasks that name none. Default: the agent's own.")
@click.option("--headless", is_flag=True, help="Use the runtime's headless command, not ACP.")
@click.option("--timeout", type=_TERM, default="1h", show_default=True, help="Fail a task that runs for longer.")
@click.option("--ttl", type=_TERM, default="5m", show_default=True, help="How long a claim outlasts a dead worker.")
@click.option("--once", is_flag=True, help="Exit after one task, with 6 if it failed.")
@click.option("--jobs", type=click.IntRange(1, 64), default=1, metavar="N", help="Run up to this many tasks at once.")
@click.option("--worktree", is_flag=True, help="Run each task on a branch of its own, and send back its commits.")
@click.option("--ask-timeout", type=_TERM, default="15m", show_default=True, help="How long a human has to allow.")
def worker(name: str, timeout: float, ttl: float, ask_timeout: float, **options: Any) -> None:
    """Run an agent's tasks as they come, through its agent CLI.

    It takes only tasks that were submitted on this machine, and denies the CLI's requests for permission. To allow
    more, set agents.NAME.worker in the bus's config.yaml.

    \b
    Examples:
      gitbus join bob --runtime codex --dir ~/shop
      gitbus worker bob --worktree --jobs 2
    """
    import threading

    from gitbus.worker.job import Options
    from gitbus.worker.loop import Worker

    stop, as_json, writing = threading.Event(), output.wants_json(), threading.Lock()

    def on_signal(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            os._exit(128 + number)
        # Setting it here could deadlock with the wait that this signal interrupted.
        threading.Thread(target=stop.set).start()

    def emit(event: str, text: str, task: str | None = None, **fields: object) -> None:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        try:
            with writing:
                if as_json:
                    output.say_json({"event": event, "at": now, "task": task, "text": text, **fields})
                else:
                    output.say(" ".join([now[11:19], event, *(task or "")[:12].split(), *text.split()]))
        except NeedsAttention:  # nobody is reading any more
            stop.set()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, on_signal)
    state = Worker(name, Options(timeout_s=timeout, ttl_s=ttl, ask_timeout_s=ask_timeout, **options), stop, emit).run()
    output.exit_for_attention_if(state in ("failed", "lost"))


@command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Default: as last time, or a free one."
)
@click.option("--as", "human", metavar="HUMAN", help="Act as this human. Default: the one on this machine.")
@click.option("--sign-out", is_flag=True, help="Do not let the tabs of earlier runs carry on.")
def web(port: int, human: str | None, sign_out: bool) -> None:
    """Serve a live page of threads and of what needs you.

    It listens on loopback only, until Ctrl-C. Whoever has the URL that it prints can read the bus and act as the human.

    \b
    Examples:
      gitbus web
      gitbus web --port 8080 --as dana
    """
    from gitbus.web import server

    def announce(url: str, port: int, name: str | None, hint: str | None) -> None:
        output.result({"url": url, "port": port, "as": name}, url)
        output.warn(f"Acting as {name}. Ctrl-C stops it." if name else f"Read-only. {hint}")

    server.serve(port, human, announce, sign_out)


@click.command()
@click.option("--as", "agent", metavar="NAME", help="Act as this agent.")
def mcp(agent: str | None) -> None:
    """Serve an agent's mail and tasks as MCP tools.

    An MCP client starts this, and speaks to it on stdin and stdout. `gitbus setup` adds it to your agent CLIs.

    \b
    Examples:
      gitbus mcp --as alice
    """
    from gitbus.mcp import server

    server.serve(agent)
