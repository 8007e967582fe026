import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("faults", "support.harness", "support.released")

from support.harness import GITBUS, World  # noqa: E402

_FOREIGN = ("GIT", "XDG_", "SSH_", "CLAUDE", "CODEX_", "GEMINI_", "TMUX", "KITTY_", "DBUS_", "DISPLAY", "WAYLAND_")
# Checks that take long at best. As for the rest, the time-out only bounds a failure.
_SLOW = Path(__file__).with_name("integration")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(_SLOW):
            item.add_marker(pytest.mark.timeout(600))


@pytest.fixture(autouse=True)
def scratch(monkeypatch):
    """No test sees the real HOME, git configuration or bus."""
    root = Path(tempfile.mkdtemp(prefix="gitbus-test-")).resolve()
    for name in [name for name in os.environ if name.startswith(_FOREIGN) or name.endswith("_SESSION_ID")]:
        monkeypatch.delenv(name)
    (root / "home").mkdir()
    (root / "home/.gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
    monkeypatch.setenv("HOME", str(root / "home"))
    monkeypatch.setenv("GITBUS_HOME", str(root / "no-bus"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("PATH", f"{Path(GITBUS).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(root)
    yield root
    shutil.rmtree(root, ignore_errors=True)


@pytest.fixture
def world(scratch):
    world = World(scratch)
    yield world
    world.close()


@pytest.fixture
def solo(world):
    """One machine with no remote, and alice, bob and carol on it."""
    return world.first("laptop", "alice", "bob", "carol", remote=None)


@pytest.fixture
def pair(world):
    """alice on laptop, the admin, and bob on mini, with a hub between them."""
    return _two_machines(world)


@pytest.fixture
def encrypted_pair(world):
    """As `pair`, on a bus that seals its mail."""
    return _two_machines(world, "--encrypt")


def _two_machines(world, *options):
    laptop = world.first("laptop", "alice", options=options)
    mini = world.another("mini", "bob")
    laptop.client().sync()
    return laptop, mini
