import shlex
from pathlib import Path

import pytest

pytest.register_assert_rewrite("faults")

from faults.rounds import SEED, SOAK  # noqa: E402


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.timeout(3600 if SOAK else 600))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        command = f"GITBUS_SOAK={SOAK:d} GITBUS_SEED={SEED} .venv/bin/pytest {shlex.quote(item.nodeid)}"
        report.sections.append((f"seed {SEED}", f"To replay: {command}"))
    return report


@pytest.fixture
def no_daemon(monkeypatch):
    """The committer runs inside each call, so nothing happens between calls. Name it before the machines."""
    monkeypatch.setenv("GITBUS_NO_DAEMON", "1")
