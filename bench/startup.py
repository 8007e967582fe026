"""The commands that agents call most, each as a whole process, against starting Python."""

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator

from .rig import GITBUS, Rig, Row, ms, timed
from .writes import BODY

_ROUNDS = 60


def measure(rig: Rig) -> Iterator[Row]:
    """A round is one exchange, so `inbox` and `wait` each print a message and mark it read."""
    home = rig.machine(["alice", "bob"])
    times: dict[str, list[float]] = defaultdict(list)

    def run(name: str, *words: object) -> str:
        printed: list[str] = []
        times[name].append(timed(lambda: printed.append(rig.run(*words, home=home))))
        return printed[0]

    def gitbus(command: str, *words: str, agent: str, expected: str) -> str:
        """Returns the first word that it printed, which for a send is the message's id."""
        if expected not in (printed := run(command, GITBUS, command, *words, "--as", agent)):
            raise RuntimeError(f"{command} printed: {printed}")
        return printed.split()[0]

    for _ in range(_ROUNDS):
        run("bare", sys.executable, "-c", "pass")
        question = gitbus("send", "bob", BODY, "--act", "query", agent="alice", expected="to bob")
        gitbus("inbox", agent="bob", expected=question)
        answer = gitbus("reply", question, BODY, agent="bob", expected="to alice")
        gitbus("wait", agent="alice", expected=answer)
        unread = gitbus("send", "bob", BODY, agent="alice", expected="to bob")
        gitbus("ack", unread, agent="bob", expected="Marked 1 read")
    bare_s = statistics.median(times["bare"])
    for name in ("send", "reply", "inbox", "ack", "wait"):
        taken_s = statistics.median(times[name])
        ratio = f"{taken_s / bare_s:.2f}x the time"
        yield Row(f"CLI `{name}`", ms(taken_s), f"`python -c pass`: {ms(bare_s)}", ratio, "at most 1.7x")
