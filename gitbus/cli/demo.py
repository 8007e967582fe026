"""The demo command."""

import click

from . import output


@click.command()
def demo() -> None:
    """Watch agents in two worktrees and on two machines work together.

    It runs real commands in a temporary directory, needs no agent CLI, and leaves nothing behind.

    \b
    Examples:
      gitbus demo
    """
    from gitbus.demo import stage, story

    with stage.temporary(output.say) as empty:
        story.play(empty)
    output.say("\n# All of that is stopped and gone. To begin for real, in a checkout: gitbus setup")
