"""Finds and loads runtime manifests: what gitbus knows about each agent CLI, as data.

A manifest names programs and adapters, and holds no code. A user's file with the name of a built-in one changes only
the fields that it gives. `manifest.py` has the fields.
"""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from .. import documents
from ..documents import Fields
from ..errors import RegistryError
from ..names import is_name, suggestion
from .manifest import SESSION_SUFFIXES, Manifest, parse

__all__ = ["SESSION_SUFFIXES", "Manifest", "load", "names", "user_directory"]

_BUILT_IN = Path(__file__).parent


def user_directory() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "gitbus", "runtimes")


def names() -> list[str]:
    return sorted({path.stem for folder in (_BUILT_IN, user_directory()) for path in folder.glob("[!.]*.yaml")})


def load(name: str) -> Manifest:
    paths = [folder / f"{name}.yaml" for folder in (_BUILT_IN, user_directory())]
    if not is_name(name) and name in names():
        raise RegistryError("bad_manifest", f"{paths[-1]}: the file's name must be in lower case, such as my-cli.yaml")
    if not (found := [path for path in paths if is_name(name) and os.path.lexists(path)]):
        known = names()
        message = f"No runtime {name[:64]!r}.{suggestion(name, known)} Known: {', '.join(known)}."
        raise RegistryError("unknown_runtime", message)
    try:
        return _from_files(name, tuple((str(path), path.read_bytes()) for path in found))
    except OSError as error:
        raise RegistryError("bad_manifest", f"{error.filename}: {error.strerror}") from None
    except RegistryError as error:
        raise RegistryError("bad_manifest", error.message) from None


@lru_cache(maxsize=64)
def _from_files(name: str, files: tuple[tuple[str, bytes], ...]) -> Manifest:
    """Parse each file over those before it. The result is kept, since every hook needs its runtime's."""
    document: dict[str, Any] = {}
    for source, data in files:
        document = _overlay(document, documents.load(source, data))
    return parse(name, Fields(files[-1][0], document), document)


def _overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge, other values replace, and a key with nothing after it is removed."""
    merged = dict(base)
    for key, value in changes.items():
        if value == "":
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = _overlay(base[key] if isinstance(base.get(key), dict) else {}, value)
        else:
            merged[key] = value
    return merged
