"""The stored format, as pure functions of bytes. docs/format.md is its specification."""


class Invalid(Exception):
    """A commit breaks a rule. `code` names the rule."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(f"{code}: {detail}")
        self.code = code
        self.detail = detail
