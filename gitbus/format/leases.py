"""A commit on `leases`: one change to one task or one path lease. Its tree holds at most its own note."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from . import Invalid, branches, notes, patterns
from .branches import LEASES
from .notes import NO_NOTE, Note
from .objects import Objects
from .sealed import Origin
from .trailers import COMMIT_ID, NUMBER, Trailers
from .usage import NANODOLLARS

CLAIM, RENEW, DONE, FAIL = "claim", "renew", "done", "fail"
EXPIRE, ABANDON, CANCEL, RETRY = "expire", "abandon", "cancel", "retry"
TAKE, RELEASE = "take", "release"
REPAIR, CLOSE = "repair", "close"
LONGEST_TTL_MS = 7 * 24 * 3600 * 1000

_ON_TASK = ("Agent", "Task", "Queue", "Submitter")
_TERM = ("Expires", "Ttl")
_REQUIRED = {
    CLAIM: (*_ON_TASK, *_TERM, "Key"),
    RENEW: (*_ON_TASK, *_TERM, "Claim"),
    **dict.fromkeys((DONE, FAIL, EXPIRE, ABANDON), (*_ON_TASK, "Claim")),
    CANCEL: _ON_TASK,
    RETRY: (*_ON_TASK, "Failure"),
    TAKE: ("Agent", "Pattern", "Project", *_TERM),
    RELEASE: ("Agent", "Pattern", "Project"),
    REPAIR: (),
    CLOSE: (),
}
_FORMS = {"Task": COMMIT_ID, "Claim": COMMIT_ID, "Failure": COMMIT_ID, "Expires": NUMBER, "Ttl": NUMBER}
_KINDS = re.compile("|".join(_REQUIRED))
ANY_PROJECT = "*"


# Optional on `done`. A value of any other form is ignored, as format 1 ignores trailers that it does not know.
CODE_FORMS = {
    "Branch": re.compile(r"gitbus/[0-9a-f]{12}(-[0-9a-f]{7})?"),
    "Commit": re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}"),
    "Root": re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}"),
    "Bundle": COMMIT_ID,
}


class Change(NamedTuple):
    """Each field but `kind`, `note` and `volume` is the trailer of that name."""

    kind: str
    agent: str = ""
    task: str = ""
    # The task's branch and sender. Stating them lets a reader judge the change before the task arrives.
    queue: str = ""
    submitter: str = ""
    claim: str = ""
    failure: str = ""  # the change that a retry undoes
    # The code that a task produced, in its project's repository, and the message that has it attached.
    branch: str = ""
    commit: str = ""
    root: str = ""  # that repository's first commit, which tells one project from another
    bundle: str = ""
    cost: str = ""  # what the task has cost on its holder's machine, in nanodollars
    key: str = ""
    pattern: str = ""
    project: str = ""
    expires: int = 0  # milliseconds, by the writer's clock
    ttl: int = 0
    note: Note = NO_NOTE
    volume: int = 0  # whose ledger it is on. A writer leaves it at 0 for a path lease.

    @property
    def about(self) -> tuple[str, str, str]:
        return self.task, self.queue, self.submitter

    @property
    def task_key(self) -> tuple[str, str, str]:
        """As `about`, with the task's branch in the ledger's own volume. So no other ledger has a say in it."""
        return self.task, branches.in_volume(self.volume, self.queue), self.submitter

    def trailers(self) -> list[tuple[str, object]]:
        code = [name for name in (*CODE_FORMS, "Cost") if getattr(self, name.lower())]
        values = ((name, getattr(self, name.lower())) for name in (*_REQUIRED[self.kind], *code))
        return [("Change", self.kind), *((name, quote(str(value), "/:@+=,*?[]!")) for name, value in values)]

    @property
    def cost_usd(self) -> float | None:
        return int(self.cost) / NANODOLLARS if self.cost else None

    @property
    def origin(self) -> Origin:
        """What its note names inside, if that is sealed."""
        return Origin(self.agent, LEASES, self.task)


def decode(
    store: Objects, tree: str, found: Trailers, max_note: int | None = None, may_be_sealed: bool = True
) -> Change:
    kind = found.one("Change", _KINDS)
    texts = {name.lower(): unquote(found.one(name, _FORMS.get(name))) for name in _REQUIRED[kind]}
    for name, form in CODE_FORMS.items() if kind == DONE else ():
        texts[name.lower()] = next(filter(form.fullmatch, found.all(name)), "")
    if kind in (DONE, FAIL):
        texts["cost"] = next(filter(NUMBER.fullmatch, found.all("Cost")), "")
    expires, ttl = int(texts.pop("expires", 0)), int(texts.pop("ttl", 0))
    if ttl > LONGEST_TTL_MS:
        raise Invalid("malformed", "Ttl is over seven days")
    if "pattern" in texts and patterns.normalise(texts["pattern"]) != texts["pattern"]:
        raise Invalid("bad_pattern", "the pattern is not in its normal form")
    note = notes.decode(store, tree, max_note, may_be_sealed)
    if note is not None and kind not in (DONE, FAIL, CANCEL):
        raise Invalid("bad_tree", "only a change that ends a task has a note")
    volume = branches.split(found.one("Channel"))[0]
    return Change(kind, **texts, expires=expires, ttl=ttl, note=note or NO_NOTE, volume=volume)
