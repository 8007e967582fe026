"""Creates and checks a hub: a bare repository with the scripts from hooks/, which need only git and a shell."""

import os
from pathlib import Path

from gitbus.api.errors import Refused
from gitbus.store import durable, repository
from gitbus.store.reftable import open_any

from . import git

RINGS = "rings"
SCRIPTS = ("pre-receive", "post-receive", "listen", "prune")
HOSTS_WITHOUT_HOOKS = ("github.com", "ssh.github.com", "gitlab.com", "bitbucket.org", "codeberg.org")

_SETTINGS = {
    "gitbus.hub": "true",
    # A global core.hooksPath would silently replace ours.
    "core.hooksPath": "hooks",
    "receive.fsckObjects": "true",
    # Git would otherwise start `git maintenance` after every push. post-receive does it now and then.
    "receive.autogc": "false",
    # While a push is checked, the hub is its own alternate, and git would list all of its refs a second time.
    "core.alternateRefsCommand": "true",
}


def script(name: str) -> bytes:
    root = Path(__file__).parents[3]
    in_checkout = (root / "pyproject.toml").exists() and (root / "hooks").is_dir()
    return (root / ("hooks" if in_checkout else "gitbus_hooks") / name).read_bytes()


def create(typed: str) -> str:
    """Make a hub, or renew the scripts and settings of one that exists. Returns its path."""
    path = Path(typed).expanduser().resolve()
    if not path.exists() or (path.is_dir() and not os.listdir(path)):
        repository.create_bare(str(path), _SETTINGS)
    elif not ((path / "objects").is_dir() and open_any(str(path)).setting("gitbus.hub")):
        raise Refused("exists", f"{path} exists and is not a gitbus hub. Choose a new or empty directory.")
    else:
        for name, value in _SETTINGS.items():
            if (outcome := git.run(str(path), "config", name, value)).status:
                raise OSError(outcome.stderr.strip())
    for directory in (RINGS, "hooks"):
        (path / directory).mkdir(exist_ok=True)
    (path / RINGS / "bell").touch()
    for name in SCRIPTS:
        (path / "hooks" / name).write_bytes(script(name))
        (path / "hooks" / name).chmod(0o755)
    durable.flush_paths([str(path / part) for part in (*(f"hooks/{name}" for name in SCRIPTS), "hooks", RINGS, ".")])
    return str(path)


def outdated_parts(path: str) -> list[str]:
    """Return the scripts and settings of a hub that `create` would renew."""
    installed = {name: Path(path, "hooks", name) for name in SCRIPTS}
    parts = [n for n, file in installed.items() if not os.access(file, os.X_OK) or file.read_bytes() != script(n)]
    if open_any(path).setting("core.hooksPath") != _SETTINGS["core.hooksPath"]:
        parts.append("core.hooksPath")
    return parts if Path(path, RINGS).is_dir() else [*parts, f"{RINGS}/"]
