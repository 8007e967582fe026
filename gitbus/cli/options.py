"""Options and parameter types that several commands share."""

import time
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal, TypeVar

import click

from gitbus.api.errors import NeedsAttention

from . import invocation, output, parameters
from .invocation import session as session

F = TypeVar("F", bound=Callable[..., Any])


class Duration(click.ParamType):  # type: ignore[type-arg]
    name = "duration"

    def __init__(self, zero_allowed: bool = True, never_allowed: bool = False) -> None:
        """Where it is allowed, "never" gives 0."""
        self._never_allowed = never_allowed
        self._zero_allowed = zero_allowed

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if self._never_allowed and str(value).strip().lower() == "never":
            return 0
        seconds = parameters.seconds_in(str(value))
        if seconds is None or not (seconds or self._zero_allowed):
            self.fail(f"{value!r} is not a duration such as 30, 90s, 15m, 12h or 7d.", param, ctx)
        return seconds


class Moment(click.ParamType):  # type: ignore[type-arg]
    """A duration ago, or an ISO date, as seconds since 1970. Like every date in gitbus, it is UTC unless it says."""

    name = "when"

    def __init__(self, ahead: bool = False) -> None:
        """With `ahead`, a duration counts forwards from now."""
        self._direction = 1 if ahead else -1

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from datetime import UTC, datetime

        try:
            return max(0, int(time.time() + self._direction * Duration().convert(value, param, ctx)))
        except click.BadParameter:
            pass
        try:
            moment = datetime.fromisoformat(value.strip().upper().removesuffix("UTC").rstrip())
        except ValueError:
            self.fail(f"{value!r} is not a duration such as 2h or a date such as 2026-12-25T11:00.", param, ctx)
        return max(0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


class TakesText(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            advice = "Text that starts with - goes on stdin, or last, after --."
            raise click.UsageError(f"{error.format_message()} {advice}", ctx) from None


def _decorator(declared: parameters.Argument | parameters.Option, **extra: Any) -> Callable[[F], F]:
    """The click decorator for a parameter."""
    if isinstance(declared, parameters.Argument):
        count = -1 if declared.many else 1
        return click.argument(declared.name, required=declared.required, nargs=count, metavar=declared.metavar)
    if declared.is_switch:
        extra["is_flag"] = True
    elif declared.duration:
        extra["type"] = Duration()
    elif declared.most is not None:
        extra["type"] = click.IntRange(0, declared.most)
    elif declared.choices:
        extra["type"] = click.Choice(declared.choices)
    return click.option(
        declared.flag, declared.name, metavar=declared.metavar, multiple=declared.many, help=declared.help, **extra
    )


json_option = _decorator(parameters.JSON, expose_value=False, callback=lambda _, __, value: output.choose_json(value))
_as_option = _decorator(parameters.AS, expose_value=False, callback=lambda _, __, value: invocation.act_as(value))
# History and upkeep need no caller, but a script may well name one on every command.
ignored_as_option = click.option("--as", "agent", hidden=True, expose_value=False)
limit_option = _decorator(parameters.LIMIT)
private_option = _decorator(parameters.PRIVATE)


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for several parameters, which --help lists in this order."""
    return lambda function: reduce(lambda decorated, add: add(decorated), reversed(decorators), function)


# The command takes them as `**filters`, named as the operations name them.
filter_options = together(
    click.option("--from", "sender", metavar="NAME", help="Only what this agent signed."),
    click.option("--act", metavar="ACT", help="Only this act, such as request."),
    click.option("--since", type=Moment(), help="Only since then: 90m, 2d, or a UTC date and time."),
)


def command(
    name: str = "", *, under: click.Group | None = None, caller: Literal["used", "ignored", None] = None, **extra: Any
) -> Callable[[Callable[..., None]], click.Command]:
    """As `click.command`, for one that takes --json. With `caller` it takes --as too."""
    declare = (under.command if under else click.command)(name or None, **extra)
    as_option = {"used": [_as_option], "ignored": [ignored_as_option], None: []}[caller]
    # Options that are added to a finished command go last, innermost first.
    return lambda function: together(json_option, *as_option)(declare(function))


def to_click(declared: parameters.Command) -> click.Command:
    """The click command for one that is declared without click."""
    takes_text = any(parameter.name == "text" for parameter in declared.parameters)
    function = together(*map(_decorator, declared.parameters))(declared.function)
    return command(caller="used", cls=TakesText if takes_text else click.Command)(function)


def report_stored(found: object, text: str) -> None:
    """Print a result, and exit 6 if it is stored but could not be pushed, as may be without a background process."""
    output.result(found, text)
    if problem := session().core.warning:
        session().core.warning = None
        raise NeedsAttention(problem.code, f"Stored, so do not repeat it. {problem.message}", printed=True)
