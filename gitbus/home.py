"""Where one bus lives on one machine. Every command imports this, so it stays light."""

import os
import sys

from gitbus import projects
from gitbus.projects import refusal

# The smallest sun_path among supported systems, with room to spare.
_MAX_SOCKET_PATH = 100
_LONGEST_NAME = 64
DEFAULT_BUS = "default"


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None, directory: str | None = None) -> None:
        """Without a path, it is the bus in use in `directory`, or in the working directory."""
        chosen = path or os.environ.get("GITBUS_HOME") or _chosen_path(directory)
        self.is_fallback = not chosen  # nothing chose a bus, so it is the default
        self.path = os.path.realpath(os.path.expanduser(chosen or path_of_bus(DEFAULT_BUS)))
        self.repository = self.file("bus.git")
        self.index = self.file("index.sqlite")
        self.search_index = self.file("search.sqlite")
        self.keys = self.file("keys")
        self.config = self.file("config.yaml")
        self.log = self.file("committer.log")
        self.lock = self.file("committer.lock")
        self.machine_file = self.file("machine-id")
        self.bus_file = self.file("bus-id")  # written last by init and connect: the bus exists once it does

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    @property
    def name(self) -> str:
        """What `--bus` calls it. A home that is kept elsewhere goes by its path."""
        directory, name = os.path.split(self.path)
        if directory == os.path.realpath(buses_directory()):  # also before it is created
            return name
        return next((name for name, path in _named_homes().items() if path == self.path), self.path)

    def label(self) -> str | None:
        """The name to show beside what is done on this bus, or None if the user has no other to mistake it for."""
        from gitbus.api.errors import Refused

        try:
            return self.name if set(homes()) - {self.path} else None
        except Refused:  # a variable chose this bus, and the list of projects is damaged
            return self.name

    def exists(self) -> bool:
        return os.path.exists(self.bus_file)

    def bus_id(self) -> str:
        try:
            with open(self.bus_file, encoding="utf-8") as file:
                return file.read().strip()
        except (FileNotFoundError, NotADirectoryError):
            remedy = "Run: gitbus setup (in a checkout), gitbus init, or gitbus connect TOKEN"
            raise refusal("no_bus", f"There is no bus in {self.path}. {remedy}") from None
        except (OSError, UnicodeDecodeError) as error:
            cause = getattr(error, "strerror", "it is damaged")
            raise refusal(
                "no_bus", f"Cannot read {self.bus_file}: {cause}. Restore it from a backup, or use another bus."
            ) from None

    def try_lock(self) -> int | None:
        """Become the committer: returns the descriptor that holds the lock, or None if it is taken."""
        import fcntl

        descriptor = os.open(self.lock, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor

    def socket_path(self, name: str = "committer", room: int = 0) -> str:
        """Where a socket goes: in the home, if its path is then short enough to leave `room`."""
        path = self.file(f"{name}.sock")
        if len(os.fsencode(path)) + room <= _MAX_SOCKET_PATH:
            return path
        # Not TMPDIR, which differs between the processes that must meet here.
        directory = f"/tmp/gitbus-{os.getuid()}"
        os.makedirs(directory, 0o700, exist_ok=True)
        found = os.lstat(directory)
        if found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise refusal("unsafe_directory", f"{directory} is not private to you. Use a shorter GITBUS_HOME.")
        lock = os.stat(self.lock)
        return f"{directory}/{lock.st_dev:x}-{lock.st_ino:x}{name.removeprefix('committer')}.sock"


def buses_directory() -> str:
    """Where the buses that have names are kept."""
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    return os.path.join(os.path.expanduser(os.environ.get("XDG_DATA_HOME") or usual), "gitbus")


def homes() -> list[str]:
    """The home of each bus that has a name or a project."""
    paths = {*_named_homes().values(), *map(os.path.realpath, projects.listed().values())}
    return sorted(path for path in paths if Home(path).exists())


def path_of_bus(typed: str) -> str:
    name = typed.strip().lower()
    is_plain = name.isascii() and name[:1].isalnum() and all(c.isalnum() or c in "._-" for c in name)
    if not is_plain or len(name) > _LONGEST_NAME:
        rule = f"Use up to {_LONGEST_NAME} letters, digits, '.', '_' and '-'. For a path, set GITBUS_HOME."
        raise refusal("bad_name", f"{typed[:80]!r} is not a name for a bus. {rule}")
    return os.path.join(buses_directory(), name)


def _named_homes() -> dict[str, str]:
    directory = buses_directory()
    try:
        return {name: os.path.realpath(os.path.join(directory, name)) for name in sorted(os.listdir(directory))}
    except OSError:
        return {}


def _chosen_path(directory: str | None) -> str | None:
    if name := os.environ.get("GITBUS_BUS"):
        return path_of_bus(name)
    try:
        project = projects.find(directory or ".")
    except FileNotFoundError:  # a guess could send one project's mail to another's bus
        raise refusal("no_directory", "This directory is gone, so its bus is unknown. Change to another.") from None
    return project[1] if project else None
