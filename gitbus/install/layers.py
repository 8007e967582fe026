"""Reading a runtime's own settings, which are spread over several files."""

import glob
import json
import os
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gitbus_registry.runtimes.install import Place
from gitbus_registry.runtimes.switches import ENVIRONMENT

from . import jsonc
from .files import File, blaming
from .locating import folders_down_to, top_and_main


@dataclass(frozen=True)
class Layer:
    """The settings in one file, or the environment's variables."""

    source: str  # as a finding names it
    is_projects: bool
    settings: Any

    def get(self, key: Sequence[str]) -> Any:
        found = self.settings
        for name in key:
            found = found.get(name) if isinstance(found, dict) else None
        return found


def read(files: Iterable[str], directory: Path, mentioning: str = "") -> list[Layer]:
    """Those of the files that exist, for a session in `directory`. One that cannot be parsed is `bad_config`."""
    layers = []
    for file in files:
        if file == ENVIRONMENT:
            layers.append(Layer("the environment", False, dict(os.environ)))
            continue
        is_projects = not file.startswith(("/", "~", "${"))
        for path in _paths(file, directory):
            if (text := File.read(path).text) is not None and mentioning in text:
                with blaming(path):
                    settings = tomllib.loads(text) if path.suffix == ".toml" else jsonc.loads(text)
                layers.append(Layer(str(path), is_projects, settings))
    return layers


def words(value: Any) -> str:
    """Flatten a setting to text, for a pattern to match. `{"serverCommand": ["gitbus", "mcp"]}` gives `gitbus mcp`."""
    if isinstance(value, list | dict):
        return " ".join(map(words, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else shown(value)


def shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)[:300]


def _paths(file: str, directory: Path) -> list[Path]:
    """Return the existing files that a manifest's path names.

    `$above/` stands for each folder from the checkout's top down to `directory`, and `$main/` for the main checkout.
    """
    start, _, rest = file.partition("/")
    if start == "$above":
        paths = [folder / rest for folder in folders_down_to(directory)]
    elif start == "$main":
        paths = [top_and_main(directory)[1] / rest]
    else:
        paths = [Place(file, ()).path(directory)]
    # Only the last part may be a pattern. A plain file, as a sandbox leaves, may stand where a folder would.
    return [path.parent / name for path in paths for name in sorted(glob.glob(path.name, root_dir=path.parent))]
