"""How an operation is declared. The modules beside this one hold the declarations, and `table` gathers them.

An operation is one class. Its fields are the request's arguments, its type parameter is the result, and its
keywords are the facts that dispatch, confinement and retry need:

    class Show(Request[MessageView], name="show", effect="read", confined=True):
        id: str

A client sends `Show(id=...)`, and the committer runs the function marked `@Show.handler`, so mypy checks both ends.
"""

from __future__ import annotations

# The kinds of field that name a path on the committer's machine. See `fields`.
INPUT_FILE, OUTPUT_DIRECTORY = "input file", "output directory"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, ClassVar, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar, dataclass_transform

    R = TypeVar("R", covariant=True)
    P = ParamSpec("P")
    # What to exchange with the remote when no background process will: a read fetches first, a mark pushes
    # afterwards, and a write does both. An operation with no effect sees to the remote itself, or does not need it.
    Effect = Literal["read", "mark", "write"] | None
else:  # Only mypy needs their meaning, and importing `typing` would double the cost of a send.
    R = Effect = object

    class Generic:
        def __class_getitem__(cls, result):
            return cls

    def dataclass_transform(**settings):
        return lambda kind: kind


@dataclass_transform(kw_only_default=True)
class Record:
    """A JSON object with typed fields. A field that is left out, or is None, has its default and is not sent.

    It is no dataclass, because making one takes half a millisecond and every command imports dozens of these.
    `validation.parse` checks the values when they arrive.
    """

    def __init__(self, /, **fields: Any) -> None:
        self.__dict__ = {name: value for name, value in fields.items() if value is not None}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**vars(self), **changes})


class Caller(Record):
    """What a client knows about who it is. The kernel adds its process id."""

    name: str | None = None  # from --as
    environment: str | None = None  # GITBUS_AGENT
    cwd: str | None = None
    terminal: bool = False  # it runs in one
    sessions: dict[str, str] = {}  # noqa: RUF012 (the runtimes' session variables: replaced, never changed)


class Operation:
    """What is known about one kind of request."""

    def __init__(
        self,
        name: str,
        effect: Effect = None,
        repeatable: bool = False,
        confined: bool | Literal["mailbox"] = False,
        slow: bool = False,
        wide: bool = False,
    ) -> None:
        self.name = name
        self.effect = effect
        # Whether a client may send it again when no answer came. Any read may be.
        self.repeatable = repeatable or effect == "read"
        # Whether a caller that is confined to one agent may use it: never, always, or only through a mailbox.
        self.confined = confined
        # Whether it can take as long as a transfer or a pass over the whole history.
        self.slow = slow
        # Whether it needs more than a machine's own mail. A limited machine fetches the rest only then.
        self.wide = wide
        # The committer's function for it. A client has none.
        self.handler: Callable[..., Any] | None = None


class Request(Record, Generic[R]):
    """The arguments of one call, whose result is an R."""

    operation: ClassVar[Operation]

    def __init_subclass__(cls, **facts: Any) -> None:
        super().__init_subclass__()
        if facts:  # without any, it only holds fields that several requests share
            cls.operation = Operation(**facts)

    @classmethod
    def handler(cls, function: Callable[Concatenate[Self, P], R]) -> Callable[Concatenate[Self, P], R]:
        """Mark the function that serves this request. Its other parameters name, by type, the parts that it uses."""
        cls.operation.handler = function
        return function
