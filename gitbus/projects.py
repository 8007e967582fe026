"""Which project a directory is in, and which bus that project uses.

The list of projects is in the user's configuration. Nothing in a checkout may choose a home: a sandboxed agent can
write there, and a home names commands that the committer runs. The hook imports this module after every tool call,
so it reads git's files itself and imports only `os`.
"""

import os

_LONGEST_LINE = 8192


class Checkout:
    """The top directory of a working tree. It is a linked worktree if `main` is another directory."""

    def __init__(self, top: str) -> None:
        self.top = top
        # The main checkout, or the repository itself where that is bare or lies apart from its checkout.
        self.main = top
        self.git_directory = os.path.join(top, ".git")
        # Whether it claims to be a worktree of `main`, whose repository knows it by another path.
        self.is_disowned = False
        if (pointer := _first_line(self.git_directory)).startswith("gitdir: "):
            self.git_directory = os.path.realpath(os.path.join(top, pointer.removeprefix("gitdir: ")))
            if common := self._path_in("commondir"):
                self.main = common.removesuffix("/.git")
                self.is_disowned = self._path_in("gitdir") != os.path.join(top, ".git")

    def require_owned(self) -> None:
        if self.is_disowned:
            problem = f"{self.top} claims to be a worktree of {self.main}, which knows it by another path."
            raise refusal("moved_worktree", f"{problem} If you moved it, run there: git worktree repair")

    def branch(self) -> str | None:
        """The branch that is checked out, if any. A repository that uses reftable does not say."""
        head = _first_line(os.path.join(self.git_directory, "HEAD"))
        name = head.removeprefix("ref: refs/heads/")
        return None if name in (head, ".invalid") else name

    def _path_in(self, name: str) -> str | None:
        line = _first_line(os.path.join(self.git_directory, name))
        return os.path.realpath(os.path.join(self.git_directory, line)) if line else None


def checkouts_around(directory: str, known: tuple[str, ...] = ()) -> list[Checkout]:
    """The working trees that hold a directory, innermost first. A `known` one, such as a bare one, needs no `.git`."""
    found, directory = [], os.path.realpath(directory)
    while True:
        if directory in known or _marks_a_checkout(os.path.join(directory, ".git")):
            found.append(Checkout(directory))
        if directory == (directory := os.path.dirname(directory)):
            return found


def _marks_a_checkout(dot_git: str) -> bool:
    """An empty directory does not. Codex's sandbox puts one in /tmp for as long as a command runs."""
    return os.path.lexists(os.path.join(dot_git, "HEAD") if os.path.isdir(dot_git) else dot_git)


def find(directory: str) -> tuple[Checkout, str] | None:
    """The checkout around a directory whose project has been set up, and that project's home.

    A submodule or a nested repository belongs to the project around it, unless it has been set up itself.
    """
    homes = listed()
    for checkout in checkouts_around(directory, tuple(homes)) if homes else ():
        if checkout.main in homes:
            checkout.require_owned()
            return checkout, homes[checkout.main]
    return None


def list_path() -> str:
    return os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "gitbus", "projects")


def listed() -> dict[str, str]:
    """Each project's home, by its main checkout. A line of the list is those two paths, with a tab between them."""
    try:
        with open(list_path(), encoding="utf-8", errors="surrogateescape") as file:
            lines = file.read().removeprefix("\ufeff").split("\n")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise refusal("bad_projects", f"Cannot read {list_path()}: {error.strerror}.") from None
    homes = {}
    for number, line in enumerate(lines, 1):
        try:
            if found := entry(line):
                homes[found[0]] = found[1]
        except ValueError:
            expected = "a checkout's path, a tab and a home's path. Correct or remove that line."
            raise refusal("bad_projects", f"{list_path()}, line {number}: expected {expected}") from None
    return homes


def entry(line: str) -> tuple[str, str] | None:
    """The main checkout and the home on a line of the list. None for a blank line or a comment."""
    if line.strip()[:1] in ("", "#"):
        return None
    main, home = (os.path.expanduser(path.strip()) for path in line.split("\t") if path.strip())
    if not (os.path.isabs(main) and os.path.isabs(home)) or "\0" in line:
        raise ValueError(line)
    return os.path.realpath(main), home


def refusal(code: str, message: str) -> Exception:
    from gitbus.api.errors import Refused  # a hook that has nothing to say does without it

    return Refused(code, message)


def _first_line(path: str) -> str:
    """The first line of a regular file, or "". Anything else, such as a FIFO, could block."""
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return os.fsdecode(file.readline(_LONGEST_LINE)).rstrip("\r\n").replace("\0", "")
    except OSError:
        pass
    return ""
