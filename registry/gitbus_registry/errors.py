"""The one exception that this package raises."""


class RegistryError(Exception):
    """A name, an entry or a change that the registry's rules refuse."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
