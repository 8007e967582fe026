"""help."""

import click

from . import output


@click.command("help")
@click.argument("words", metavar="[COMMAND]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="List every command.")
def show_help(words: tuple[str, ...], everything: bool) -> None:
    """Describe a command, or list them.

    \b
    Examples:
      gitbus help task submit
      gitbus help --all
    """
    ctx = click.get_current_context().find_root()
    ctx.meta["all"] = everything
    for word in words:
        if not isinstance(ctx.command, click.Group):
            ctx.fail(f"{ctx.command_path} has no command {word!r}.")
        _, command, _ = ctx.command.resolve_command(ctx, [word])
        assert command
        ctx = click.Context(command, info_name=word, parent=ctx)
    output.say(ctx.get_help())
