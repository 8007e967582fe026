"""What can show who a caller is, in order of strength. Hooks, commands and MCP calls all decide by this one order."""

from collections.abc import Callable, Mapping
from enum import IntEnum, auto

from gitbus_registry.entries import Agent


class Evidence(IntEnum):
    NAME = auto()  # --as
    SESSION = auto()  # what this session was bound to
    PROCESS = auto()  # what its process was bound to: before /clear, or by `bind` in place of GITBUS_AGENT
    ENVIRONMENT = auto()  # GITBUS_AGENT
    ANCESTOR = auto()  # a bound process further up, as after `run`
    DIRECTORY = auto()  # the agent that works here, unless another session is running as it
    TERMINAL = auto()  # a person is typing, in a project that they have set up


def strongest(sources: Mapping[Evidence, Callable[[], Agent | None]]) -> Agent | None:
    """The agent that the strongest evidence names. A source that finds a conflict raises, and that ends the search."""
    for kind in sorted(sources):
        if agent := sources[kind]():
            return agent
    return None
