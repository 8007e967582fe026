"""Prints docs/cli.md from the commands' own help. Run it with `make docs`."""

import inspect
import textwrap
from collections.abc import Iterator
from itertools import chain

import click

from gitbus.cli.group import SECTIONS, commands

WIDTH = 110
OPENING = """\
# Commands

```sh
gitbus send bob "Review the token refresh" --act request --as alice
gitbus inbox --as bob --json
gitbus send --help
```

This page is generated from `--help` by `make docs`.

- **The bus** is the one in `GITBUS_HOME`, else the one named by `GITBUS_BUS`, else that of the project around this
  directory, else the default.
- **The caller** is the agent named by `--as NAME`, else the one bound to this session of an agent CLI, else
  `GITBUS_AGENT`, else the one bound to an ancestor process or to this directory.
- **The id** of a message or a task may be shortened to its first few characters.
- **A duration** is written as `30`, `90s`, `15m`, `12h` or `7d`.
- **`--json`** prints JSON. Every command takes it, except {without_json}."""


def walk(parent: click.Context, name: str) -> Iterator[click.Context]:
    """Yield the context of a command, and then of each command under it."""
    assert isinstance(parent.command, click.Group)
    command = parent.command.get_command(parent, name)
    assert command
    context = click.Context(command, parent, name)
    yield context
    for inner in getattr(command, "commands", ()):
        yield from walk(context, inner)


def is_runnable(command: click.Command) -> bool:
    return not isinstance(command, click.Group) or command.invoke_without_command


def entry(context: click.Context) -> str:
    """Return a command's heading and description, and if it can be run, its usage, options and examples."""
    command = context.command
    description, _, examples = inspect.cleandoc(command.help or "").partition("\b\n")
    parts = [
        f"### {context.command_path}",
        textwrap.fill(description.replace("\n\n", " "), WIDTH, break_on_hyphens=False),
    ]
    if is_runnable(command):
        formatter = click.HelpFormatter(width=WIDTH)
        usage = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
        formatter.write(" ".join([context.command_path, *usage]) + "\n")
        options = [
            p.get_help_record(context) for p in command.params if isinstance(p, click.Option) and p.name != "json"
        ]
        if any(options):
            with formatter.indentation():
                formatter.write_dl([*filter(None, options)])
        syntax = formatter.getvalue()
        is_its_own_example = syntax.split() == examples.split()[1:]
        parts += [] if is_its_own_example else [f"```\n{syntax}{examples}\n```"]
    return "\n\n".join(parts)


def page() -> Iterator[str]:
    root = click.Context(commands, info_name="gitbus")
    sections = {
        title: [context for name in chain(*modules.values()) for context in walk(root, name)]
        for title, modules in SECTIONS.items()
    }
    without_json = [
        f"`{context.command_path.removeprefix('gitbus ')}`"
        for context in chain(*sections.values())
        if is_runnable(context.command) and all(p.name != "json" for p in context.command.params)
    ]
    yield OPENING.format(without_json=f"{', '.join(without_json[:-1])} and {without_json[-1]}")
    rows = ["| For | Commands |", "|---|---|"]
    for title, contexts in sections.items():
        links = (f"[{c.info_name}](#gitbus-{c.info_name})" for c in contexts if c.parent is root)
        rows.append(f"| {title} | {', '.join(links)} |")
    yield "\n".join(rows)
    for title, contexts in sections.items():
        yield f"## {title}"
        yield from map(entry, contexts)


if __name__ == "__main__":
    print(*page(), sep="\n\n")
