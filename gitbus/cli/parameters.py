"""Commands and their parameters, declared without click, which takes several times as long to import as a send takes.

`options.to_click` makes a click command of such a declaration, and `quick` reads a plain command line by it.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


class Argument:
    def __init__(self, name: str, *, required: bool = True, many: bool = False, metavar: str | None = None) -> None:
        """One that is not required, or that takes `many` words, comes last."""
        self.name = name
        self.required = required
        self.many = many
        self.metavar = metavar


class Option:
    def __init__(
        self,
        flag: str,
        metavar: str | None = None,
        *,
        help: str,
        name: str | None = None,
        many: bool = False,
        duration: bool = False,
        most: int | None = None,
        choices: tuple[str, ...] = (),
        instead_of: str | None = None,
    ) -> None:
        """An option with no `metavar` and no `choices` is a switch.

        Its value is text, unless it is a `duration` or a whole number up to `most`. With `many` it may be repeated.
        `instead_of` names an argument that the command refuses to take with it.
        """
        self.flag = flag
        self.metavar = metavar
        self.help = help
        self.name = name or flag.removeprefix("--").replace("-", "_")
        self.is_switch = not (metavar or choices)
        self.many = many
        self.duration = duration
        self.most = most
        self.choices = choices
        self.instead_of = instead_of


JSON = Option("--json", help="Print JSON.")
AS = Option("--as", "NAME", name="agent", help="Act as this agent.")
LIMIT = Option("--limit", "N", most=10**12, help="At most this many.")
PRIVATE = Option("--private", help="Seal it for only its sender's and recipients' machines.")


class Command:
    """A function, and the parameters that it gets by name. The command also takes --as and --json."""

    def __init__(self, function: Callable[..., None], parameters: tuple[Argument | Option, ...]) -> None:
        self.function = function
        self.name = function.__name__
        self.parameters = parameters


def declare(*parameters: Argument | Option) -> Callable[[Callable[..., None]], Command]:
    """Make a command of a function, whose docstring is its help."""
    return lambda function: Command(function, parameters)


def seconds_in(duration: str) -> float | None:
    """The length of a duration such as 30, 1.5h or 7d, or None if it is not one."""
    number, unit_s = duration.strip().lower(), 1
    if number[-1:] in _UNIT_S:
        number, unit_s = number[:-1].removesuffix(" "), _UNIT_S[number[-1]]
    whole, point, fraction = number.partition(".")
    fits = len(whole) <= 5 and 1 <= len(fraction) <= 5 if point else len(whole) <= 10
    if not (fits and number.isascii() and (whole + fraction).isdecimal()):
        return None
    return seconds if (seconds := float(number) * unit_s) < 1e10 else None
