"""Puts gitbus in a runtime's settings, takes it out again, and checks that it works there.

- Changing settings: `plan` decides, `edits`, `hooks` and `permissions` change text, and `files` writes it.
- Checking them, for `doctor`: `checks` and `agents` start it. `locating` and `packages` find gitbus's entries,
  `switches` and `trust` find what turns them off, and `probe` runs a hook.
- Other files that gitbus installs: `skills`, `service` and `packaging`.
"""

from .plan import Plan, manifest_of

__all__ = ["Plan", "manifest_of"]
