"""How long `gitbus demo` keeps a newcomer waiting."""

from collections.abc import Iterator

from .rig import GITBUS, Rig, Row, median_s


def measure(rig: Rig) -> Iterator[Row]:
    seconds = median_s(lambda: rig.run(GITBUS, "demo"), 3)
    yield Row("`gitbus demo`", f"{seconds:.1f} s", "", "", "at most 15 s")
