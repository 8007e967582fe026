"""Fetching from and pushing to the remote. Fetch writes only tracking refs, and no push is ever forced."""

import contextlib
import re
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from gitbus.format import branches
from gitbus.store.repository import Repository
from gitbus_notify.process import Outcome

from . import failures, git, urls
from .failures import DiskFull, Unreachable

NAME = "bus"
TRACKING = f"refs/remotes/{NAME}/"

_STALE_LOCK_S = 2.0
# Command lines have a limit.
_MOST_REFS_PER_PUSH = 400
# A glob, even for the ledgers, because git refuses to fetch a named branch that is missing.
_PATTERNS = [*(f"{kind}/*" for kind in (*branches.CHANNEL_KINDS, branches.LANES)), *(f"{n}*" for n in branches.LEDGERS)]
_RACE = re.compile(
    r"fetch first|non-fast-forward|failed to update ref|cannot lock ref|failed to lock|incorrect old value|"
    r"reference already exists|reference does not exist"
)

Result = Literal["taken", "raced", "rejected"]


class Answer(NamedTuple):
    result: Result
    reason: str = ""
    previous: str | None = None  # what a branch that was taken pointed to before


class Remote:
    def __init__(self, repository: Repository, url: str, prefix: str) -> None:
        self.repository = repository
        self.url = url
        self.prefix = prefix
        self.shown = urls.without_credentials(url)

    @classmethod
    def configured(cls, repository: Repository) -> "Remote | None":
        url = repository.setting(f"remote.{NAME}.url")
        return cls(repository, url, repository.setting("gitbus.prefix") or "") if url else None

    def save(self) -> None:
        self.repository.configure({f"remote.{NAME}.url": self.url, "gitbus.prefix": self.prefix})

    @cached_property
    def resolved_url(self) -> str:
        """The URL after the user's `insteadOf` rules."""
        return git.run(self.repository.path, "ls-remote", "--get-url", "--", self.url).stdout.strip() or self.url

    @cached_property
    def host(self) -> str:
        """The host's real name, behind any SSH alias."""
        host = urls.host(self.resolved_url)
        return git.ssh_host_name(self.repository.path, host) if urls.is_ssh(self.resolved_url) else host

    def list_branches(self) -> list[str]:
        outcome = self._require(git.run(self.repository.path, "ls-remote", "--heads", "--", self.url))
        return [line.partition("\trefs/heads/")[2] for line in outcome.stdout.splitlines()]

    def fetch_registry_to(self, ref: str) -> None:
        """Fetch the registry alone. It works before this remote is saved."""
        self._fetch(["--", self.url, f"+refs/heads/{self.prefix}{branches.REGISTRY}:{ref}"], None)

    def fetch(self, silence_s: float | None = None, first: bool = False) -> None:
        """`first`: no mail has been fetched yet, though a fetch that was cut off may have left all of it here."""
        refspecs = [f"+refs/heads/{self.prefix}{pattern}:{TRACKING}{pattern}" for pattern in _PATTERNS]
        self._fetch(["--prune", NAME, *refspecs], silence_s, self.repository.packed_count() if first else 0)

    def push(self, updates: Mapping[str, str | None]) -> dict[str, Answer]:
        """Set each branch to a commit, or delete it.

        A hook or one bad object fails a whole push, so it is halved until the culprit stands alone.
        """
        results: dict[str, Answer] = {}
        suspects = list(updates)
        if len(updates) <= _MOST_REFS_PER_PUSH:
            results = self._push_together(updates)
            suspects = [name for name, answer in results.items() if answer.result == "rejected"]
        if len(suspects) > 1:
            for half in (suspects[::2], suspects[1::2]):
                try:
                    results |= self.push({name: updates[name] for name in half})
                except Unreachable as error:
                    raise Unreachable(str(error), in_doubt=True) from None
        return results

    def _push_together(self, updates: Mapping[str, str | None]) -> dict[str, Answer]:
        heads = f"refs/heads/{self.prefix}"
        outcome = git.transfer(
            self.repository.path,
            # With a fetch refspec, git moves the tracking ref of each branch that the remote takes.
            *("-c", f"remote.{NAME}.fetch=+{heads}*:{TRACKING}*"),
            *("-c", "core.abbrev=40"),
            *("push", "--porcelain", "--progress", "--no-verify", "--recurse-submodules=no", NAME),
            *(f"{commit or ''}:{heads}{branch}" for branch, commit in updates.items()),
        )
        results = {}
        for flag, ref, summary in re.findall(r"^(.)\t[^:\n]*:(\S+)\t(.*)$", outcome.stdout, re.MULTILINE):
            branch = ref.removeprefix(heads)
            if flag != "!":
                previous = {" ": summary.partition("..")[0], "=": updates.get(branch)}.get(flag)
                results[branch] = Answer("taken", previous=previous)
            elif not summary.startswith("[remote failure]"):
                reason = f"{summary}: {failures.reason(outcome)}"
                results[branch] = Answer("raced" if _RACE.search(summary) else "rejected", reason)
        if not results and "HTTP 413" in outcome.stderr:  # too large: a proxy refused it before git saw it
            return dict.fromkeys(updates, Answer("rejected", failures.reason(outcome)))
        if results.keys() != updates.keys():
            raise Unreachable(failures.reason(outcome), in_doubt=failures.began_to_send(outcome))
        return results

    def _fetch(self, arguments: list[str], silence_s: float | None, unchecked: int = 0) -> None:
        options = ["--progress", "--no-tags", "--no-write-fetch-head", "--no-show-forced-updates"]
        words = [self.repository.path, "fetch", *options, "--recurse-submodules=no", *arguments]
        outcome = git.run(*words, silence_s=silence_s) if silence_s else git.transfer(*words, unchecked=unchecked)
        if outcome.status:
            # A git that was killed may have left locks, which would fail every later fetch.
            self._clear_stale_locks()
            if failures.ran_out_of_room(outcome):
                self._clear_partial_packs()
                raise DiskFull
        self._require(outcome)
        self.repository.flush_packs()

    def _clear_stale_locks(self) -> None:
        for lock in Path(self.repository.path, TRACKING).rglob("*.lock"):
            with contextlib.suppress(FileNotFoundError):
                if abs(time.time() - lock.stat().st_mtime) > _STALE_LOCK_S:
                    lock.unlink()

    def _clear_partial_packs(self) -> None:
        """Git leaves them, and they would take the room that sends need. A repack that loses its own is run again."""
        for partial in Path(self.repository.path, "objects/pack").glob("tmp_*"):
            partial.unlink(missing_ok=True)

    @staticmethod
    def _require(outcome: Outcome) -> Outcome:
        if outcome.status or outcome.timed_out:
            raise Unreachable(failures.reason(outcome))
        return outcome
