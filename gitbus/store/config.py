"""config.yaml: what this machine executes and where its agents work. It is never synced."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gitbus_registry import documents
from gitbus_registry.documents import Fields

from . import durable


class Config:
    def __init__(self, path: str) -> None:
        self._path = path
        self._stamp: tuple[int, int, int] | None = None
        self._lock = threading.RLock()
        self.document: dict[str, Any] = {}

    def refresh(self) -> None:
        """Pick up edits. A broken file raises RegistryError, and the last good one stays in force."""
        with self._lock:
            try:
                found = os.stat(self._path)
            except FileNotFoundError:
                self._stamp, self.document = None, {}
                return
            stamp = (found.st_ino, found.st_mtime_ns, found.st_size)
            if stamp != self._stamp:
                document = documents.load(self._path, Path(self._path).read_bytes())
                _check(Fields(self._path, document))
                self._stamp, self.document = stamp, document

    def agent(self, name: str) -> Mapping[str, Any]:
        settings: Mapping[str, Any] = self.document.get("agents", {}).get(name, {})
        return settings

    def set_agent(self, name: str, settings: Mapping[str, Any]) -> None:
        with self._lock:
            self.refresh()
            if settings != self.agent(name):
                agents = {**self.document.get("agents", {}), name: dict(settings)}
                durable.save(self._path, documents.dump({**self.document, "agents": agents}))
                self.refresh()


def _check(fields: Fields) -> None:
    fields.optional("ring")
    agents = fields.section("agents")
    for name in list(agents.rest):
        agent = agents.section(name)
        agent.optional("dir", os.path.isabs, "an absolute path")
        if "notify" in agent.rest:
            agent.section("notify").text("adapter")
