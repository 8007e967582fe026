"""Bad input for parsers: damaged copies of good input, and floods. Each parse has a budget of time and memory."""

import json
import time
import tracemalloc
from collections import Counter
from contextlib import suppress

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st

from faults.rounds import SEED, chance, rounds, tally

# Far above any honest parse of a megabyte, and far below a quadratic one. CPU time does not depend on load.
MOST_CPU_S = 5
MOST_BYTES = 128 * 1024 * 1024
_PIECES = [
    *(bytes([byte]) for byte in b"\n :-[{&*!%09\0\\\"'"),
    b"\n\n",
    b"\xff",
    b"%00",
    b"%ff",
    b"\\ud800",
    b"9" * 30,
]
_FLOODS = (b"[", b'{"a":', b"a: ", b"- ", b" ", b"\n", b"\n ", b"9", b"a", b"A: b\n", b"*", b"**/", b"%", b"busy a\n")

AWKWARD = ["", " ", "\0", "\ud800", "a\0b", "/\ud800", "-", "*", "%", "#", "@", ",", "\n", "é" * 300, "x" * 5000]
texts = st.sampled_from(AWKWARD) | st.text(max_size=8)
scalars = texts | st.sampled_from([None, True, False, 0, 1, -1, 2**61, 2**64, 0.5, 1e18, float("inf"), float("nan")])
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2))


def examples(short, long):
    chosen = settings(
        max_examples=rounds(short, long), database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    return lambda test: seed(SEED)(chosen(test))


def damaged(data, count):
    """`count` copies in the short form, with a few bytes changed, added, moved or removed."""
    random = chance(len(data))
    for _ in range(rounds(count, 20 * count)):
        changed = bytearray(data)
        for _ in range(random.choice((1, 1, 2, 5))):
            at, other = random.randrange(len(changed) + 1), random.randrange(len(data))
            new = random.choice([b"", random.randbytes(1), random.choice(_PIECES), data[other:][:40]])
            changed[at : at + random.choice((0, 1, 1, 30))] = new
        if changed != data:
            tally["parsers: damaged inputs"] += 1
            yield bytes(changed)


def flooded(data):
    """Copies with a long run of one thing inside: below the smallest limit on size, or near the largest."""
    random = chance(len(data))
    for piece in _FLOODS:
        for size in rounds([random.choice([6000, 6000, 60_000])], [6000, 6000, 6000, 60_000, 60_000, 1_000_000]):
            at = random.randrange(len(data) + 1)
            tally["parsers: floods"] += 1
            yield data[:at] + piece * (size // len(piece)) + data[at:]


def outcomes(parse, good, error, count):
    """How often each code refused a bad copy, with None for acceptance. Any other failure is the test's."""
    parse(good)
    found = Counter()

    def attempt(data):
        started = time.thread_time()
        try:
            parse(data)
            found[None] += 1
        except error as refusal:
            found[refusal.code] += 1
        except Exception as crash:
            crash.add_note(f"input: {data[:3000]!r}")
            raise
        assert time.thread_time() - started < MOST_CPU_S, data[:3000]

    for data in damaged(good, count):
        attempt(data)
    for data in flooded(good):
        attempt(data)
        assert peak_bytes(parse, data, error) < MOST_BYTES, data[:3000]
    return found


def peak_bytes(parse, data, error):
    """In a run of its own, since tracing makes a parse several times slower."""
    tracemalloc.start()
    try:
        with suppress(error):
            parse(data)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def encoded(document):
    return json.dumps(document).encode()
