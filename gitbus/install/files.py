"""Reading and replacing the user's files, keeping their encoding marks, mode, owner and links."""

import difflib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from gitbus.api.errors import NotStored, Refused
from gitbus.store import durable

_BOM = "\ufeff"
_MOST_BYTES = 64 * 1024 * 1024


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn a failure to read or parse into a `bad_config` refusal that names this file."""
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else getattr(error, "strerror", None) or error
        raise Refused("bad_config", f"Cannot use {path}: {cause}. No file was changed.", path=str(path)) from None


@dataclass
class File:
    """One of the user's files, with a planned change.

    `stored` is what is on disk. `original` is the same without a BOM and with plain line ends, and `text` is what that
    is to become. Each is None where there is no file.
    """

    path: Path
    target: Path  # with links followed
    stored: str | None
    original: str | None
    text: str | None
    private: bool = False  # if it is new, only its owner may read it
    holds: list[str] = field(default_factory=list)  # the kinds of part that the plan adds or removes

    @classmethod
    def read(cls, path: Path, private: bool = False) -> "File":
        stored = text = None
        with blaming(path), suppress(FileNotFoundError):
            if not stat.S_ISREG((found := path.stat()).st_mode) or found.st_size > _MOST_BYTES:
                raise ValueError(f"it is not an ordinary file of at most {_MOST_BYTES >> 20} MiB")
            stored = path.read_bytes().decode()
            text = stored.removeprefix(_BOM).replace(_line_end(stored), "\n")
        return cls(path, Path(os.path.realpath(path)), stored, text, text, private)

    @property
    def action(self) -> str:
        if self.text == self.original:
            return "unchanged"
        return "remove" if self.text is None else "create" if self.original is None else "update"

    @property
    def has_bom(self) -> bool:
        return (self.stored or "").startswith(_BOM)

    def diff(self) -> str:
        old, new = ((text or "").splitlines() for text in (self.original, self.text))
        return "\n".join(difflib.unified_diff(old, new, str(self.path), str(self.path), n=2, lineterm=""))

    def encoded(self) -> bytes:
        stored, text = self.stored or "", self.text or ""
        return (_BOM * self.has_bom + text.replace("\n", _line_end(stored))).encode()


def _line_end(stored: str) -> str:
    return "\r\n" if 0 < stored.count("\n") == stored.count("\r\n") else "\n"


def nearest_directory(path: Path) -> Path:
    """Return the nearest directory above a path that exists."""
    return next(parent for parent in path.parents if parent.exists())


def write(files: Sequence[File], kept: Iterable[Path]) -> None:
    """Create, replace or remove the changed files, and remove the directories that this empties, except `kept`.

    All new contents are written to temporary files first, so that a full disk or a read-only file changes nothing.
    """
    changed = [file for file in files if file.action != "unchanged"]
    with ExitStack() as cleanup:
        stops = {*kept, *(nearest_directory(file.target) for file in changed if file.action == "create")}
        cleanup.callback(_prune, [file.target for file in changed], stops)
        staged = [(file, _stage(file, cleanup)) for file in changed]
        for file in changed:
            if File.read(file.path).stored != file.stored:
                raise Refused("config_changed", f"{file.path} changed meanwhile. No file was changed. Try again.")
        for file, temporary in staged:
            try:
                temporary.replace(file.target) if temporary else file.target.unlink()
                durable.flush_path(str(file.target.parent))
            except OSError as error:
                raise NotStored(
                    "write_failed", f"Cannot change {file.path}: {error.strerror}. Repeating is safe."
                ) from None


def _stage(file: File, cleanup: ExitStack) -> Path | None:
    """Write a file's new contents beside it, with its owner and mode. Returns that path, or None for a removal."""
    with blaming(file.path):
        found = None if file.original is None else file.target.stat()
        if found and not (found.st_mode & 0o222 and os.access(file.target.parent, os.W_OK)):
            raise ValueError("it is read-only")
        if file.text is None:
            return None
        file.target.parent.mkdir(parents=True, exist_ok=True)
        temporary = file.target.with_name(f".gitbus-{os.urandom(6).hex()}")
        durable.write_new(str(temporary), file.encoded(), 0o600 if found or file.private else 0o666)
        cleanup.callback(temporary.unlink, missing_ok=True)
        if found:
            with suppress(PermissionError):
                os.chown(temporary, found.st_uid, found.st_gid)
            temporary.chmod(stat.S_IMODE(found.st_mode))
        return temporary


def _prune(paths: list[Path], kept: set[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            for directory in path.parents:
                if directory in kept:
                    break
                directory.rmdir()
