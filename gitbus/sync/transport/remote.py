"""Fetching from and pushing to the remote. Fetch writes only tracking refs, and no push is ever forced.

Git reads every branch's tip several times in each call. Where the remote is a directory, and has many branches, git is
shown only those that matter. Over a network that would take a second connection, which costs more than it saves.
"""

import contextlib
import fnmatch
import re
import shlex
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, NamedTuple

from gitbus.format import branches
from gitbus.home import Home
from gitbus.store import refs
from gitbus.store.repository import HEADS, Repository
from gitbus_process import Outcome

from . import failures, git, guard, ssh, urls
from .failures import DiskFull, Unreachable

NAME = "bus"
TRACKING = f"refs/remotes/{NAME}/"

# Command lines have a limit.
_MOST_REFS_PER_PUSH = 400
# Up to this many branches add only a millisecond or two to a call.
_FEW_BRANCHES = 50
# Git has the last word on where the remote is and what it shows, and the user's configuration may change.
_LONGEST_WITHOUT_GIT_S = 60.0
_RACE = re.compile(
    r"fetch first|non-fast-forward|failed to update ref|cannot lock ref|failed to lock|incorrect old value|"
    r"reference already exists|reference does not exist"
)

Result = Literal["taken", "raced", "rejected", "unsent"]


class Answer(NamedTuple):
    """What became of one branch in a push: the remote took it, another push came first, or it was refused.

    It is `unsent` if the remote's registry was not as last fetched, so that the remote may hold another bus.
    """

    result: Result
    reason: str = ""
    previous: str | None = None  # what a branch that was taken pointed to before


class Remote:
    def __init__(self, repository: Repository, url: str, prefix: str) -> None:
        self.repository = repository
        self.url = url
        self.prefix = prefix
        self.shown = urls.without_credentials(url)
        self._fetched_all_at = float("-inf")
        self.home: Home | None = None  # given by an owner that will call `close`, so that connections may be kept
        self.volumes = range(1, 2)  # those that are fetched. Its owner keeps this up to date.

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
        if urls.is_ssh(self.resolved_url):
            return ssh.Client.for_url(self.repository.path, self.resolved_url).settings.get("hostname", host).lower()
        return host

    @cached_property
    def connection(self) -> ssh.Connection | None:
        if self.home and urls.is_ssh(self.resolved_url):
            return ssh.Connection(self.home, self.repository.path, self.resolved_url)
        return None

    def close(self) -> None:
        if connection := vars(self).get("connection"):  # without making one
            connection.close()

    @cached_property
    def directory(self) -> str | None:
        """The remote's path, if it is on a file system of this machine."""
        return urls.local_path(self.resolved_url)

    @cached_property
    def _push_urls(self) -> list[str]:
        """A `pushInsteadOf` rule may send pushes to another host, or to one that runs only plain git."""
        return git.run(self.repository.path, "remote", "get-url", "--push", "--all", NAME).stdout.splitlines()

    @property
    def _pushes_to_directory(self) -> bool:
        return bool(self._push_urls) and all(map(urls.local_path, self._push_urls))

    @cached_property
    def _hooks(self) -> str:
        return guard.install(self.repository.path)

    def list_branches(self) -> list[str]:
        """List the branches under the bus's prefix, without it."""
        outcome = git.run(self.repository.path, "ls-remote", "--heads", "--", self.url)
        if outcome.status or outcome.timed_out:
            raise Unreachable(failures.reason(outcome))
        names = (line.partition("\trefs/heads/")[2] for line in outcome.stdout.splitlines())
        return [name.removeprefix(self.prefix) for name in names if name.startswith(self.prefix)]

    def fetch_registry_to(self, ref: str) -> None:
        """Fetch the registry alone. It works before this remote is saved."""
        self._fetch(["--", self.url, f"+refs/heads/{self.prefix}{branches.REGISTRY}:{ref}"], None)

    def fetch(self, known: Mapping[str, str], silence_s: float | None = None) -> dict[str, str]:
        """Fetch every branch, and return their tips. `known` are the tips as last seen."""
        # A first fetch that was cut off may have left all the mail here, for git to walk in silence.
        unchecked = 0 if any(map(branches.channel_of, known)) else self.repository.packed_count()
        self._fetch(self._matching(branches.globs(self.volumes)), silence_s, unchecked)
        self._fetched_all_at = time.monotonic()
        return self.repository.refs(TRACKING)

    def fetch_only(self, globs: Iterable[str], silence_s: float | None) -> dict[str, str]:
        """Fetch the branches that match, and return the tips of all that have been seen."""
        self._fetch(self._matching(globs), silence_s)
        return self.repository.refs(TRACKING)

    def fetch_changes(self, known: Mapping[str, str]) -> dict[str, str]:
        """As `fetch`, but a remote that can be read directly is first compared with `known`, which often spares git."""
        tips = self._read_tips()
        if tips is None or time.monotonic() - self._fetched_all_at > _LONGEST_WITHOUT_GIT_S:
            return self.fetch(known)
        changed = {name for name, _ in tips.items() ^ known.items()}
        if not changed:
            return tips
        if not (len(changed) <= _FEW_BRANCHES < len(known) and all(map(branches.is_channel, changed))):
            return self.fetch(known)
        self._fetch(self._beginning_with(changed), None)
        fetched = {**known, **{name: self.repository.ref(TRACKING + name) for name in changed}}
        return {name: tip for name, tip in fetched.items() if tip}

    def push(self, updates: Mapping[str, str | None], known: Mapping[str, str]) -> dict[str, Answer]:
        """Set each branch to a commit, or delete it, provided that the remote's registry is as in `known`.

        A hook or one bad object fails a whole push, so it is halved until the culprit stands alone.
        """
        results: dict[str, Answer] = {}
        suspects = sorted(updates, key=lambda name: name != branches.REGISTRY)  # first, since it guards the rest
        if len(updates) <= _MOST_REFS_PER_PUSH:
            results = self._push_together(updates, known)
            suspects = [name for name, answer in results.items() if answer.result == "rejected"]
        if len(suspects) > 1:
            for half in (suspects[::2], suspects[1::2]):
                try:
                    results |= self.push({name: updates[name] for name in half}, known)
                except Unreachable as error:
                    raise Unreachable(str(error), in_doubt=True) from None
                if branches.REGISTRY in half and results[branches.REGISTRY].result == "taken":
                    known = {**known, branches.REGISTRY: updates[branches.REGISTRY] or ""}
        return results

    def _read_tips(self) -> dict[str, str] | None:
        """Read the remote's tips without git. Returns None unless it is a directory that libgit2 can read."""
        if not self.directory:
            return None
        try:
            with contextlib.closing(Repository(self.directory)) as hub:
                tips = hub.refs(HEADS + self.prefix)
        except Exception:  # git may manage, or will say what is wrong
            return None
        fetched = re.compile("|".join(map(fnmatch.translate, branches.globs(self.volumes))))
        return {name: tip for name, tip in tips.items() if fetched.match(name)}

    def _beginning_with(self, stems: Iterable[str]) -> list[str]:
        """Return fetch arguments for the branches whose names start with these stems.

        Whole names become globs too, because git refuses to fetch a named branch that is missing.
        """
        return self._matching(f"{stem}*" for stem in stems)

    def _matching(self, globs: Iterable[str]) -> list[str]:
        return ["--prune", NAME, *(f"+{HEADS}{self.prefix}{glob}:{TRACKING}{glob}" for glob in globs)]

    def _receiver_that_shows_only(self, pushed: Iterable[str]) -> str:
        """Return a `receive-pack` command that hides the branches that this push does not need.

        Ledgers, lanes and a lane's channel stay visible, or their history would be sent and checked again.
        """
        shown = {branches.REGISTRY, *(branches.channel_of(name) or name for name in pushed)}
        shown |= {branches.in_volume(v, name) for v in self.volumes for name in (branches.LEASES, branches.LANES)}
        rules = ["refs", *(f"!{HEADS}{self.prefix}{name}" for name in shown)]
        return shlex.join(["git", *(w for rule in rules for w in ("-c", f"receive.hideRefs={rule}")), "receive-pack"])

    def _push_together(self, updates: Mapping[str, str | None], known: Mapping[str, str]) -> dict[str, Answer]:
        narrowly = len(updates) <= _FEW_BRANCHES < len(known) and bool(self.directory) and self._pushes_to_directory
        receiver = [f"--receive-pack={self._receiver_that_shows_only(updates)}"] if narrowly else []
        heads = f"refs/heads/{self.prefix}"
        probe = {branches.REGISTRY: guard.PROBE} if branches.REGISTRY in known else {}
        push = partial(
            git.transfer,
            self.repository.path,
            # With a fetch refspec, git moves the tracking ref of each branch that the remote takes.
            *("-c", f"remote.{NAME}.fetch=+{heads}*:{TRACKING}*"),
            *("-c", "core.abbrev=40", "-c", f"core.hooksPath={self._hooks}"),
            *("push", "--porcelain", "--progress", "--recurse-submodules=no", *receiver, NAME),
            *(f"{commit or ''}:{heads}{branch}" for branch, commit in {**probe, **updates}.items()),
            variables=guard.expecting(heads + branches.REGISTRY, known.get(branches.REGISTRY)),
        )
        outcome = self._over_connection(push) if self.connection and self._push_urls == [self.resolved_url] else push()
        if guard.REFUSAL in outcome.stderr.splitlines():
            return dict.fromkeys(updates, Answer("unsent"))
        results = {}
        for flag, ref, summary in re.findall(r"^(.)\t[^:\n]*:(\S+)\t(.*)$", outcome.stdout, re.MULTILINE):
            branch = ref.removeprefix(heads)
            if branch not in updates:
                continue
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

    def _over_connection(self, call: Callable[..., Outcome], silence_s: float | None = None) -> Outcome:
        if not self.connection:
            return call()
        return self.connection.run(lambda route: call(route=route), silence_s or git.network_silence_s())

    def _fetch(self, arguments: list[str], silence_s: float | None, unchecked: int = 0) -> None:
        options = ["--progress", "--no-tags", "--no-write-fetch-head", "--no-show-forced-updates"]
        # The first protocol lists every branch unasked. That saves a round trip, where they are all the bus's.
        protocol = [] if self.prefix or self.directory else ["-c", "protocol.version=0"]
        words = [self.repository.path, *protocol, "fetch", *options, "--recurse-submodules=no", *arguments]
        fetch = partial(git.run, silence_s=silence_s) if silence_s else partial(git.transfer, unchecked=unchecked)
        outcome = self._over_connection(partial(fetch, *words), silence_s)
        if outcome.status:
            # A git that was killed may have left locks, which would fail every later fetch.
            refs.clear_old_locks(f"{self.repository.path}/{TRACKING}")
            if failures.ran_out_of_room(outcome):
                # Make room for sends. A repack that loses its file is run again.
                for unfinished in Path(self.repository.path, "objects/pack").glob("tmp_*"):
                    unfinished.unlink(missing_ok=True)
                raise DiskFull
        if outcome.status or outcome.timed_out:
            raise Unreachable(failures.reason(outcome))
        self.repository.flush_packs()
