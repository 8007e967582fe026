"""A bus with a long history, written through the library like any other."""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gitbus

from .rig import GITBUS, Rig

AGENTS = 500
NAMES = [f"agent{number}" for number in range(AGENTS)]
HOARDER = NAMES[0]  # never reads its mail
_WRITERS = 8
_BATCH = 1000
_RECIPIENTS = 10
_WORDS = [f"word{number}" for number in range(5000)]


def grow(rig: Rig, messages: int) -> Path:
    """A machine and its hub. Mail flows while the agents join, so it cites every state of the registry."""
    home, early = rig.machine([]), min(messages // AGENTS, 20)
    with gitbus.Client(home=home) as admin:
        for number, name in enumerate(NAMES):
            admin.call("join", name=name)
            _write(home, NAMES[: number + 1], early, seed=number)
    fill(home, early * AGENTS, messages)
    rig.run(GITBUS, "hub", "create", rig.root / "hub.git")
    rig.run(GITBUS, "remote", "set", rig.root / "hub.git", home=home)
    return home


def fill(home: Path, start: int, end: int) -> None:
    """Several writers at once share their flushes."""
    with ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(lambda done: _write(home, NAMES, min(_BATCH, end - done), done), range(start, end, _BATCH)))


def _write(home: Path, names: list[str], count: int, seed: int) -> None:
    generator = random.Random(seed)
    recipients = generator.choices(names[1:] or names, k=_RECIPIENTS)
    drafts = [
        {
            "to": generator.choice(recipients) if number % 20 else HOARDER,
            "body": " ".join(generator.choices(_WORDS, k=12)),
        }
        for number in range(count)
    ]
    with gitbus.Client(generator.choice(names), home) as sender:
        sent = sender.send_many(drafts)
    for name in {message.to for message in sent} - {HOARDER}:
        with gitbus.Client(name, home) as reader:
            reader.ack(*(message.id for message in sent if message.to == name))
