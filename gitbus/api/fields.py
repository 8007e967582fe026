"""Types for a request's fields that say more than `str`. `validation` reads them."""

from typing import Annotated

from .operation import INPUT_FILE, OUTPUT_DIRECTORY

# Fields that name a path on the committer's machine. For a confined caller they must lie in its workspace.
InputFile = Annotated[str, INPUT_FILE]
OutputDirectory = Annotated[str, OUTPUT_DIRECTORY]


class Matching(str):
    """In `Annotated[str, Matching(...)]`, a regular expression that the whole value must match."""
