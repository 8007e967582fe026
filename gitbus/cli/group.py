"""The click group that holds every command. Each command's module is imported only when it runs."""

import importlib
from functools import partial
from itertools import chain

import click

from gitbus.version import __version__

from . import invocation, parameters
from .options import to_click

# Section of `help --all`, then module, then the commands in it.
SECTIONS = {
    "Set-up": {
        "projects": ("setup", "bus"),
        "setup": ("init", "upgrade", "hub", "remote", "invite", "connect"),
        "roster": ("join", "channel", "policy", "key", "retire", "prune", "revoke", "move", "admin"),
        "launching": ("bind",),
        "runtimes": ("runtimes", "install", "uninstall"),
    },
    "Mail": {
        "sending": ("send", "reply", "ask"),
        "receiving": ("inbox", "wait", "ack"),
        "history": ("watch", "show", "log", "thread", "search"),
        "delivery": ("release", "renotify", "withdraw", "redact"),
    },
    "Work": {
        "tasks": ("task",),
        "leases": ("lease",),
        "serving": ("worker",),
        "usage": ("usage",),
        "pins": ("pin",),
        "skills": ("skill",),
        "launching": ("run", "start", "stop"),
    },
    "Looking after it": {
        "overview": ("whoami", "agents", "machines"),
        "health": ("sync", "status", "audit", "path", "reindex", "repair"),
        "doctor": ("doctor",),
        "daemon": ("daemon",),
        "volumes": ("volume",),
        "transcripts": ("export", "import"),
        "serving": ("web", "mcp"),
        "gateway": ("serve", "token"),
        "demo": ("demo",),
        "help": ("help",),
    },
}
# As many as fit on a screen of 24 lines.
_FIRST_DAY = ("setup", "agents", "send", "ask", "reply", "inbox", "log", "web", "task", "status", "doctor", "demo")
_WHICH_AND_WHO = (
    "The bus is the one in GITBUS_HOME, else the one named by GITBUS_BUS, else that of the project around this "
    "directory, else the default. The caller is --as NAME, else the agent bound to this runtime session, else "
    "GITBUS_AGENT, else the one bound to an ancestor process or to this directory."
)
_MODULES = {name: module for section in SECTIONS.values() for module, names in section.items() for name in names}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"{__package__}.{_MODULES[cmd_name]}")
        kinds = (click.Command, parameters.Command)
        found = next(c for c in vars(module).values() if isinstance(c, kinds) and c.name == cmd_name)
        command = to_click(found) if isinstance(found, parameters.Command) else found
        if ctx.resilient_parsing:
            from . import completion

            completion.attach(command, cmd_name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            ctx.fail(f"{error.format_message()} Options follow the command, as in: gitbus inbox --as NAME")

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not args[0].startswith("-") and not ctx.resilient_parsing:
            from gitbus_registry.names import suggestion

            ctx.fail(f"No command {args[0]!r}.{suggestion(args[0], _MODULES)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        everything = {title: [*chain(*section.values())] for title, section in SECTIONS.items()}
        for title, names in (everything if ctx.meta.get("all") else {"Commands": [*_FIRST_DAY]}).items():
            commands = [self.get_command(ctx, name) for name in names]
            with formatter.section(title):
                formatter.write_dl([(str(c.name), c.get_short_help_str(68)) for c in commands if c])
        formatter.write_paragraph()
        formatter.write_text(_WHICH_AND_WHO if ctx.meta.get("all") else "For the rest: gitbus help --all")

    def invoke(self, ctx: click.Context) -> None:
        invocation.run(partial(super().invoke, ctx))


@click.group("gitbus", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="gitbus %(version)s")
def commands() -> None:
    """A durable, signed message log for coding agents, kept in git."""
