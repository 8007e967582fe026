"""A task's own branch and worktree. They lie outside the user's checkout, which is never changed."""

import os
import re
import threading
from collections.abc import Sequence
from itertools import islice, pairwise
from pathlib import Path

from gitbus.api.errors import Refused
from gitbus.api.mail import SAVED_MAIL
from gitbus.api.tasks import TaskView
from gitbus.format import secrets

from .project import Git, root_of

_MOST_NAMED = 20
_LINES_AT_ONCE = 10_000
_DISPOSABLE = re.compile(rf"(^|/)({SAVED_MAIL}|__pycache__|node_modules|\.venv|\.\w+_cache|[^/]+\.egg-info)/|\.pyc$")
# Git reads every worktree's files as it adds or removes one, and may find another half made.
_changing = threading.Lock()


def _worktrees_directory() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "gitbus", "worktrees")


class Worktree:
    def __init__(self, project: Git, task: TaskView, author: str, start: str) -> None:
        """Make the branch and worktree at `start`. `author` is `name@machine`.

        A later attempt at the task gets a new name, and leaves the first attempt's work alone.
        """
        self._project, self._task = project, task
        name = task["id"][:12]
        if (_worktrees_directory() / name).exists() or project.succeeds(
            "show-ref", "--verify", f"refs/heads/gitbus/{name}"
        ):
            name += f"-{(task['claim'] or '')[:7]}"
        self.branch, self.path = f"gitbus/{name}", str(_worktrees_directory() / name)
        with _changing:
            project("worktree", "add", "--quiet", "--no-track", "-b", self.branch, self.path, start)
        # The model can rewrite the file .git there, so git is told where the real repository is.
        places = (f"--git-dir={Git(self.path)('rev-parse', '--absolute-git-dir')}", f"--work-tree={self.path}")
        roles, person = ("AUTHOR", "COMMITTER"), {"NAME": author.partition("@")[0], "EMAIL": author}
        self._git = Git(self.path, *places, **{f"GIT_{r}_{k}": value for r in roles for k, value in person.items()})
        self._start = self.commit
        self._ignored_when_saved, self._left_by_checks = set[str](), set[str]()

    @property
    def root(self) -> str | None:
        return root_of(self._git)

    @property
    def is_unchanged(self) -> bool:
        return self.commit == self._start

    @property
    def ignored(self) -> list[str]:
        """What the model has written that git ignores, apart from caches. It may be work, and no commit holds it."""
        return [path for path in self._ignored_now() if path not in self._left_by_checks]

    @property
    def commit(self) -> str:
        return self._git("rev-parse", "HEAD")

    @property
    def directory(self) -> str:
        """The place in it that matches the agent's directory, which may be below the top of its checkout."""
        directory = Path(self.path, self._project("rev-parse", "--show-prefix"))
        return str(directory) if directory.is_dir() else self.path

    def merge(self, prerequisites: Sequence[TaskView]) -> None:
        """Merge in the commits of these tasks. Raises Refused, naming the files, if they conflict."""
        for other in prerequisites:
            short = other["id"][:12]
            try:
                self._git("merge", "--ff", "--quiet", "-m", f"Merge task {short}", other["commit"] or "")
            except Refused:
                if not (files := self._git("diff", "--name-only", "--diff-filter=U", "-z").split("\0")[:-1]):
                    raise
                self._git("merge", "--abort")
                named = ", ".join(files[:_MOST_NAMED]) + " and more" * bool(files[_MOST_NAMED:])
                problem = f"The work of its prerequisite {short} conflicts with that of the others, in: {named}"
                raise Refused("conflict", problem) from None
        self._start = self.commit

    def save(self) -> None:
        """Commit all that has changed, on the task's branch. Raises Refused if the branch would not hold the work."""
        if not all(self._git.succeeds("merge-base", "--is-ancestor", c, "HEAD") for c in (self._start, self._tip())):
            raise Refused("left_branch", f"It left {self.branch}, or took earlier work off it.")
        self._git("checkout", "--quiet", "-B", self.branch)
        self._git("add", "--all")
        changes = self._git("diff", "--cached", "--raw", "--no-renames", self._start).split("\n")
        nested = [line.partition("\t")[2] for line in changes if line.startswith(":000000 160000")]
        if nested and not any(line.endswith("\t.gitmodules") for line in changes):
            raise Refused(
                "nested_repository", f"It made a repository of its own, which no commit can hold: {nested[0]}"
            )
        self._ignored_when_saved = set(self.ignored)
        if not self._git.succeeds("diff", "--cached", "--quiet"):
            subject = self._task["subject"]
            self._git("commit", "--quiet", "--cleanup=whitespace", "-m", subject, "-m", f"Task: {self._task['id']}")

    def discard_leftovers(self) -> None:
        """Undo what a check has written since `save`, so that it is not taken for the model's work."""
        self._git("reset", "--quiet", "--hard")
        self._git("clean", "--quiet", "--force", "-d")
        self._left_by_checks |= set(self._ignored_now()) - self._ignored_when_saved

    def write_bundle(self, path: Path, most_bytes: int) -> str | None:
        """Write the commits that the project's remotes lack, if any. Returns why they cannot be sent, if so."""
        obstacle = None
        # With no remote, the first is the project's whole history. The second needs a clone that has this checkout's.
        for known in (["--remotes"], ["--remotes", self._project("rev-parse", "HEAD")]):
            if not self._git("rev-list", "-1", *(commits := (self.branch, "--not", *known))):
                break
            self._git("bundle", "create", "--quiet", str(path), *commits)
            if path.stat().st_size > most_bytes:
                obstacle = "it is over the policy max-attachment"
            elif self._adds_a_secret(commits):
                obstacle = "a commit seems to add a secret"
            else:
                return None
            path.unlink()
        return obstacle

    def remove(self) -> bool:
        """Remove the worktree and keep its branch. Returns False, and leaves it, if it has uncommitted work."""
        with _changing:
            is_clean = self._git.succeeds("diff", "--quiet", self.branch) and self.commit == self._tip()
            # Otherwise a setting of the user's could hide new files from git's own check.
            words = ("-c", "status.showUntrackedFiles=normal", "worktree", "remove", self.path)
            return is_clean and not self.ignored and self._project.succeeds(*words)

    def _adds_a_secret(self, commits: Sequence[str]) -> bool:
        """Whether the commits seem to add a secret. The bus's own guard cannot see into a compressed bundle."""
        patches = self._git.lines("log", "--patch", "--no-color", "--no-ext-diff", "--no-textconv", *commits)
        added = (line[1:] for line in patches if line.startswith(b"+"))
        while some := b"".join(islice(added, _LINES_AT_ONCE)):
            try:
                secrets.refuse_secrets(some, "It")
            except Refused:
                return True
        return False

    def _ignored_now(self) -> list[str]:
        listed = self._git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory").split("\0")
        # A folder that holds only ignored files is listed before them.
        leaves = (path for path, after in pairwise(listed) if not (path.endswith("/") and after.startswith(path)))
        return [path for path in leaves if not _DISPOSABLE.search(path)]

    def _tip(self) -> str:
        return self._project("rev-parse", f"refs/heads/{self.branch}")
