"""The quick way to run the commands that agents call most: without click, `typing`, `re` or `json`.

It only replaces click's reading of the command line. Whatever is not plainly valid, such as --help or a mistake, is
left to click before anything has been read or done. Every module that it imports must stay as light, and so imports
what only annotations need under `TYPE_CHECKING = False`.
"""

from __future__ import annotations

from . import invocation, output
from .parameters import AS, JSON, Argument, Command, Option, seconds_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Unsure(Exception):
    """The command line is for click to judge."""


def run(words: list[str]) -> bool:
    """Run the command. Returns False, having done nothing, if it is for click."""
    try:
        command = _find(words[0] if words else "")
        values = parse(command, words[1:])
    except Unsure:
        return False
    output.choose_json(values.pop(JSON.name))
    invocation.act_as(values.pop(AS.name))
    invocation.run(lambda: command.function(**values))
    return True


def _find(name: str) -> Command:
    if name in ("send", "reply"):
        from . import sending

        return sending.send if name == "send" else sending.reply
    if name in ("inbox", "wait", "ack"):
        from . import receiving

        return {"inbox": receiving.inbox, "wait": receiving.wait, "ack": receiving.ack}[name]
    raise Unsure


def parse(command: Command, words: list[str]) -> dict[str, Any]:
    """Each parameter's value by its name, as click would give it."""
    options = {option.flag: option for option in (*command.parameters, AS, JSON) if isinstance(option, Option)}
    given, positional = _split(words, options)
    values = _arguments([one for one in command.parameters if isinstance(one, Argument)], positional)
    for flag, option in options.items():
        found = given.get(flag, [])
        if found and option.instead_of and values[option.instead_of] is not None:
            raise Unsure
        if option.is_switch:
            values[option.name] = bool(found)
        elif option.many:
            values[option.name] = tuple(_convert(option, text) for text in found)
        else:
            values[option.name] = _convert(option, found[-1]) if found else None
    return values


def _split(words: list[str], options: dict[str, Option]) -> tuple[dict[str, list[str]], list[str]]:
    """What was given for each flag, and the other words."""
    given: dict[str, list[str]] = {}
    positional: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            positional += rest
        elif word == "-" or not word.startswith("-"):
            positional.append(word)
        else:
            flag, equals, text = word.partition("=")
            if flag not in options or (equals and options[flag].is_switch):
                raise Unsure
            value = text if equals or options[flag].is_switch else next(rest, None)
            if value is None:
                raise Unsure
            given.setdefault(flag, []).append(value)
    return given, positional


def _arguments(arguments: list[Argument], words: list[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for argument in arguments:
        if argument.required and not words:
            raise Unsure
        if argument.many:
            values[argument.name], words = tuple(words), []
        else:
            values[argument.name], words = words[0] if words else None, words[1:]
    if words:
        raise Unsure
    return values


def _convert(option: Option, text: str) -> str | float:
    value: str | float | None = text
    if option.duration:
        value = seconds_in(text)
    elif option.most is not None:
        is_number = text.isascii() and text.isdecimal() and len(text) <= len(str(option.most))
        value = int(text) if is_number and int(text) <= option.most else None
    if value is None or (option.choices and text not in option.choices):
        raise Unsure
    return value
