"""A project's lines in the user's list of projects. `gitbus.projects` reads that list; this changes it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gitbus import projects
from gitbus.api.errors import Refused
from gitbus.home import Home
from gitbus.install.files import File, blaming

_HEADING = "# Projects that `gitbus setup` has tied to a bus: a main checkout, a tab, and the bus's home.\n"


@dataclass(frozen=True)
class Project:
    """A git repository with all of its worktrees."""

    main: str
    # All that its working trees resolve to. That is more than `main` where the repository lies apart or is bare.
    paths: tuple[str, ...]

    @classmethod
    def here(cls) -> "Project":
        """Return the project around the working directory, or raise Refused."""
        try:
            around = projects.checkouts_around(".")
        except FileNotFoundError:
            raise Refused("no_directory", "The working directory no longer exists.") from None
        if not around:
            raise Refused("not_a_checkout", f"{os.getcwd()} is in no git checkout. Run this in one, or run: git init")
        checkout = around[0]
        checkout.require_owned()
        if not os.path.lexists(os.path.join(checkout.git_directory, "HEAD")):
            problem = f"{checkout.top}/.git leads to no repository. If one was moved, run there: git worktree repair"
            raise Refused("not_a_checkout", problem)
        repository = _repository_of(checkout.main)
        known = [*(outer.main for outer in around), *projects.listed(), repository]
        return cls(checkout.main, tuple(dict.fromkeys(path for path in known if _repository_of(path) == repository)))

    def home(self) -> Home | None:
        """The bus that it is tied to."""
        listed = projects.listed()
        return next((Home(listed[path]) for path in self.paths if path in listed), None)

    def others(self, on: Home | None = None) -> list[str]:
        """The other projects that are set up, or those of them that use one bus."""
        listed = {path: home for path, home in projects.listed().items() if path not in self.paths}
        return [path for path, home in listed.items() if not on or Home(home).path == on.path]

    def list_with(self, home: Home | None) -> File:
        """The list as it will be once this project is tied to a bus, or to none. Other lines stay as they are."""
        file, listed = File.read(Path(projects.list_path()), private=True), projects.listed()
        wanted = dict.fromkeys(self.paths, home.path) if home else {}
        if wanted == {path: Home(listed[path]).path for path in self.paths if path in listed}:
            return file
        lines = (file.text or _HEADING).removesuffix("\n").split("\n")
        lines = [line for line in lines if not ((entry := projects.entry(line)) and entry[0] in self.paths)]
        lines += [f"{_listable(path)}\t{_listable(its_home)}" for path, its_home in wanted.items()]
        text = "".join(f"{line}\n" for line in lines)
        file.text = None if text == _HEADING else text
        return file


@contextmanager
def locked() -> Iterator[None]:
    """Keep other runs of setup waiting. The lock is on the user's home directory, so that no file is left behind."""
    with blaming(Path.home()):
        descriptor = os.open(Path.home(), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _repository_of(main: str) -> str:
    """What `Checkout.main` is in the linked worktrees of a main checkout."""
    return os.path.realpath(projects.Checkout(main).git_directory).removesuffix("/.git")


def _listable(path: str) -> str:
    """Return the path, or raise Refused if a line of the list cannot hold it."""
    if any(c in "\t\r\n" or "\ud800" <= c <= "\udfff" for c in path) or path != path.strip():
        rule = "A listed path is UTF-8, holds no tab or line break, and does not end in a space. Rename it."
        raise Refused("bad_path", f"{path!r} cannot go in the list of projects. {rule}")
    return path
