"""The commands of the README, the guides and the glossary work, and print what those pages show."""

from pathlib import Path

import pytest

from support.manual.pages import Command, steps
from support.manual.reader import Reader

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "docs/glossary.md", *sorted(f"docs/guides/{page.name}" for page in ROOT.glob("docs/guides/*.md"))]

# Commands that are not typed here, each with a file and the words in it that cover the command.
COVERED_ELSEWHERE = {
    "make demo": ("tests/integration/system/test_demo.py", '"demo"'),
    "make test": (".ci/run", "\nmake test\n"),
    "pipx install .": ("tests/integration/test_distribution.py", "def test_an_installed_copy_runs"),
}

# What a page says that its reader has done in earlier guides.
SET_UP = [("laptop", "gitbus setup --yes --runtime codex")]
WITH_A_REMOTE = [
    *SET_UP,
    ("server", "gitbus hub create /srv/bus.git"),
    ("laptop", "gitbus remote set server:/srv/bus.git"),
]
WITH_BOB = [
    *WITH_A_REMOTE,
    ("laptop", "gitbus invite >/srv/token"),
    ("mini", "gitbus connect - </srv/token && gitbus join bob"),
]
DONE_BEFORE = {
    "README.md": SET_UP,
    "docs/guides/team.md": SET_UP,
    "docs/guides/plans.md": SET_UP,
    "docs/guides/ci.md": WITH_A_REMOTE,
    "docs/guides/privacy.md": WITH_BOB,
}


def covered_elsewhere(step):
    return isinstance(step, Command) and step.typed in COVERED_ELSEWHERE


@pytest.mark.parametrize("page", PAGES)
def test_a_reader_sees_what_the_page_shows(page, scratch):
    to_follow = [step for step in steps(ROOT / page) if not covered_elsewhere(step)]
    assert to_follow
    with Reader(scratch) as reader:
        for machine, line in DONE_BEFORE.get(page, []):
            reader.prepare(machine, line)
        for step in to_follow:
            reader.follow(step)


def test_each_command_that_is_not_typed_is_covered_elsewhere():
    left_out = [step for page in PAGES for step in steps(ROOT / page) if covered_elsewhere(step)]
    assert sorted(step.typed for step in left_out) == sorted(COVERED_ELSEWHERE)
    assert not any(step.shown for step in left_out), "nothing would check this output"
    for command, (path, words) in COVERED_ELSEWHERE.items():
        assert words in (ROOT / path).read_text(), f"{path} no longer covers: {command}"
