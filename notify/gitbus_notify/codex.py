"""`--wake codex`: the `program` adapter, under the name that stored settings and other packages use."""

from .program import ProgramAdapter


class CodexAdapter(ProgramAdapter):
    runtime = "codex"
