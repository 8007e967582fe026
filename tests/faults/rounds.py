"""How long the checks run, where their chance comes from, and what they have done."""

import os
import random
from collections import Counter

SOAK = os.environ.get("GITBUS_SOAK") == "1"
# Set in the environment, so that pytest's workers agree on it.
SEED = int(os.environ.setdefault("GITBUS_SEED", str(random.randrange(10**6) if SOAK else 0)))
# What the running test has done. The long form prints the sums.
tally = Counter()


def rounds(short, long):
    return long if SOAK else short


def chance(*purpose):
    return random.Random(repr((SEED, *purpose)))


def some(items, short, *purpose):
    """All of them in the long form. In the short form, a seeded choice, in their order."""
    items = list(items)
    chosen = chance(*purpose).sample(range(len(items)), min(len(items), rounds(short, len(items))))
    return [items[at] for at in sorted(chosen)]
