"""An uncontended claim through a hub, against one push with git alone."""

import statistics
import time
from collections.abc import Iterator

import gitbus

from .rig import Rig, Row, ms, timed

_ROUNDS = 5
_EACH = 8
# Long enough for the mail about the last claim to have been pushed.
_SETTLE_S = 0.6


def measure(rig: Rig) -> Iterator[Row]:
    """The rounds alternate, so that a change in the machine's load falls on both sides."""
    hub = rig.root / "claims-hub.git"
    submitter, claimer = rig.machine(["alice"], hub), rig.machine(["bob"])
    remote, writer = rig.root / "claims-plain.git", rig.root / "claims-writer"
    rig.run("git", "init", "-q", "--bare", remote)
    rig.run("git", "clone", "-q", remote, writer)

    def push() -> float:
        rig.git(writer, "commit", "-q", "--allow-empty", "-m", "claim")
        return timed(lambda: rig.git(writer, "push", "-q", "origin", "HEAD"))

    baseline, spaced, in_a_row = [], [], []
    with gitbus.Client("alice", submitter) as alice, gitbus.Client("bob", claimer) as bob:
        for number in range(2 * _ROUNDS * _EACH):
            alice.task_submit("bob", f"Task {number}")
        alice.sync()
        bob.sync()
        for _ in range(_ROUNDS):
            for _ in range(_EACH):
                time.sleep(_SETTLE_S)
                baseline.append(push())
                spaced.append(timed(bob.task_claim))
            in_a_row += [timed(bob.task_claim) for _ in range(_EACH)]
    git_s = statistics.median(baseline)
    for work, times, target in [("One claim", spaced, "2x at most"), ("Claims back to back", in_a_row, "")]:
        claim_s = statistics.median(times)
        yield Row(work, ms(claim_s), f"one `git push`: {ms(git_s)}", f"{claim_s / git_s:.1f}x the time", target)
