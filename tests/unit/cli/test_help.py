"""Each command's help ends with examples, and click accepts them."""

import inspect
import re
import shlex

import click
import pytest

from support.commands import COMMANDS, problem_with


def examples_of(command):
    """Each example's words after `gitbus`, without its comment, pipes and redirections."""
    _, _, block = inspect.cleandoc(command.help).partition("\n\n\b\nExamples:\n")
    lines = [re.fullmatch(r"  (?:.* \| )?gitbus (.*?)(?: [<>|&].*)?", line) for line in block.splitlines()]
    assert all(lines), block
    return [shlex.split(line[1], comments=True) for line in lines]


def test_every_command_has_an_example_of_itself():
    lacking = [
        path
        for path, command in COMMANDS.items()
        if all(tuple(words[: len(path)]) != path for words in examples_of(command))
    ]
    assert not lacking


def test_every_example_parses():
    problems = {shlex.join(w): problem_with(w) for command in COMMANDS.values() for w in examples_of(command)}
    assert not {example: problem for example, problem in problems.items() if problem}


def test_help_fits_80_columns_and_cuts_no_summary():
    for path, command in COMMANDS.items():
        text = command.get_help(click.Context(command, info_name=f"gitbus {' '.join(path)}", terminal_width=78))
        assert max(map(len, text.splitlines())) <= 80, text
        assert not re.search(r"[a-z,]\.\.\.$", text, re.MULTILINE), text


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("sned bob hi", "No such command"),
        ("task finish 5f0c", "No such subcommand"),
        ("invite show", "No such subcommand"),
        ("log --last 3", "No such option"),
        ("remote set", "Missing argument"),
        ("log --since lately", "not a duration"),
        ("sync now", "unexpected extra argument"),
    ],
)
def test_a_wrong_command_line_is_noticed(line, problem):
    assert problem in problem_with(line.split())
