"""The CLI's commands as click sees them, for checking a command line without running it."""

import click

from gitbus.cli import commands


def every_command(group=commands, path=()):
    """Yield the words that name each command, with the command. Groups are included."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield (*path, name), command
        if isinstance(command, click.Group):
            yield from every_command(command, (*path, name))


COMMANDS = dict(every_command())


def named_by(words):
    """The first of these words, as far as they name a command."""
    return next((path for path in (tuple(words[:2]), tuple(words[:1])) if path in COMMANDS), ())


def problem_with(words):
    """What click would say against `gitbus WORDS`, or None."""
    if not (path := named_by(words)):
        return "No such command."
    command, rest = COMMANDS[path], list(words[len(path) :])
    if rest == ["--help"]:
        return None
    if isinstance(command, click.Group) and (not command.invoke_without_command or (rest and rest[0][0] != "-")):
        return "No such subcommand."
    try:
        command.make_context(path[-1], rest).close()
    except click.UsageError as error:
        return error.format_message()
    return None
