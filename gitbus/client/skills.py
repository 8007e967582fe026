"""Reading a skill's folder, to share it."""

import base64
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import yaml

from gitbus.api.errors import Refused
from gitbus.api.knowledge import SkillShare
from gitbus.format import Invalid, skill
from gitbus.format.skill import RECORD_FILE, File

LITTER = (".git", ".DS_Store", "__pycache__", "Thumbs.db", RECORD_FILE)
_MOST_FRONT_MATTER_CHARACTERS = 8000


def share_request(directory: str | os.PathLike[str], to: str) -> SkillShare:
    folder = path.parent if (path := Path(directory)).name == skill.MAIN_FILE else path
    name, description = _name_and_description(folder, files := read_folder(folder))
    return SkillShare(name=name, to=to, archive=base64.b64encode(skill.pack(files)).decode(), description=description)


def read_folder(folder: Path) -> dict[str, File]:
    """Return a skill's files by path. Raises Refused if it has a link or is too large."""
    try:
        files: dict[str, File] = {}
        room = skill.MOST_BYTES
        for path, status in _walk(folder):
            if len(files) == skill.MOST_FILES or (room := room - status.st_size) < 0:
                raise skill.too_large()
            files[path.relative_to(folder).as_posix()] = File(path.read_bytes(), bool(status.st_mode & stat.S_IXUSR))
        skill.check(files)
    except Invalid as invalid:
        raise Refused(invalid.code, f"{folder} is refused as a skill: {invalid.detail}.") from None
    except OSError as error:
        raise Refused("bad_skill", f"Cannot read {error.filename}: {error.strerror}. Name a skill's folder.") from None
    return files


def _name_and_description(folder: Path, files: Mapping[str, File]) -> tuple[str, str]:
    """Return what a skill's front matter says. Without a name there, it has its folder's."""
    parts = files[skill.MAIN_FILE].data.decode("utf-8-sig", "replace")[:_MOST_FRONT_MATTER_CHARACTERS].split("\n---")
    front = parts[0] if parts[0].startswith("---") and parts[1:] else ""
    said = _text_fields(front)
    name = said.get("name") or folder.resolve().name
    return "-".join(name.lower().replace("_", " ").split()), said.get("description", "")


def _text_fields(front_matter: str) -> dict[str, str]:
    """Return the fields of front matter that hold text.

    Front matter that is not a YAML mapping is read as `key: value` lines. Runtimes accept skills with a line such as
    `description: Use when: ...`, whose second colon is an error to a YAML parser.
    """
    with suppress(yaml.YAMLError, RecursionError):
        if isinstance(fields := yaml.load(front_matter, yaml.BaseLoader), dict):
            return {key: value for key, value in fields.items() if isinstance(value, str)}
    return {key: value.strip().strip("'\"") for key, value in re.findall(r"^(\w+):(.*)", front_matter, re.MULTILINE)}


def _walk(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for path in sorted(path for path in folder.iterdir() if path.name not in LITTER):
        if stat.S_ISDIR((status := path.lstat()).st_mode):
            yield from _walk(path)
        elif stat.S_ISREG(status.st_mode):
            yield path, status
        else:
            raise Invalid("bad_skill", f"{path} is a symbolic link, or is not a plain file")
