"""The interface through which `join`, hooks and `status` reach the mailboxes.

`gitbus.mailbox` implements it. That package is in a higher layer, so they cannot import it.
"""

from abc import ABC, abstractmethod

from gitbus.api.health import Finding


class Mailboxes(ABC):
    @abstractmethod
    def prepare(self, name: str, path: str) -> str:
        """Check a directory that `join` was given for this agent, and make it. Returns the path to remember."""

    @abstractmethod
    def reconsider(self) -> None:
        """Follow a change to an agent's settings or sessions. New mailboxes exist when this returns."""

    @abstractmethod
    def findings(self) -> list[Finding]:
        """One for each mailbox that is held up."""
