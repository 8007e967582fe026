"""Where agents work: finding them by directory, and telling a removed directory from one that is only unmounted."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gitbus import projects
from gitbus.api.errors import Refused
from gitbus.log.bus import Bus
from gitbus.projects import Checkout
from gitbus_registry.entries import Agent

# In an agent's settings: the main checkout of the project in which it was named. It is retired with its directory.
AUTOMATIC = "automatic"


def is_automatic(bus: Bus, agent: Agent) -> bool:
    return AUTOMATIC in bus.config.agent(agent.name)


def forget_automatic(bus: Bus, retired: Iterable[str]) -> None:
    """Remove retired agents' settings, except those that a person gave."""
    for name in retired:
        if AUTOMATIC in bus.config.agent(name):
            bus.config.set_agent(name, {})


def agents_at(bus: Bus, directory: str | None, agents: Iterable[Agent]) -> list[Agent]:
    """Those of the agents whose directory is nearest above this one.

    The search stops at the top of a checkout, so a worktree inside a project is not taken for the project.
    """
    by_directory: dict[str | None, list[Agent]] = {}
    for agent in sorted(agents, key=lambda agent: agent.name):
        by_directory.setdefault(bus.config.agent(agent.name).get("dir"), []).append(agent)
    while directory and directory not in by_directory:
        parent = os.path.dirname(directory)
        at_top = parent == directory or os.path.lexists(os.path.join(directory, ".git"))
        directory = None if at_top else parent
    return by_directory[directory] if directory else []


def named_for(bus: Bus, directory: str | None, runtime: str | None) -> Agent | None:
    """The agent that a person has joined for sessions of this runtime here. With no runtime given, any agent fits."""
    agents = [agent for agent in bus.local_agents() if not is_automatic(bus, agent)]
    if runtime:
        # One that joined with no runtime fits any, unless a mailbox or a command shows that it is a script.
        agents, scripted = [agent for agent in agents if not agent.human], {"mailbox", "notify"}
        unspecified = [a for a in agents if not a.runtime and not scripted & bus.config.agent(a.name).keys()]
        agents = agents_at(bus, directory, (a for a in agents if a.runtime == runtime)) or unspecified
    if len(fitting := agents_at(bus, directory, agents)) > 1:
        raise Refused("ambiguous_sender", f"Several agents work here: {', '.join(a.name for a in fitting)}.")
    return next(iter(fitting), None)


def set_up_checkout(bus: Bus, directory: str | None) -> Checkout | None:
    """The checkout around a directory, if `setup` has tied its project to this bus."""
    found = projects.find(directory) if directory else None
    return found[0] if found and os.path.realpath(found[1]) == bus.home.path else None


def checkout_of(directory: str) -> Checkout | None:
    return next(iter(projects.checkouts_around(directory)), None)


def settings_for(directory: str) -> dict[str, str | None]:
    """An agent's settings for a directory. `mount` and `worktree` let `is_gone` judge it once it is missing."""
    path, checkout = Path(os.path.realpath(directory)), checkout_of(directory)
    mount = next(folder for folder in (path, *path.parents) if os.path.ismount(folder))
    return {
        "dir": str(path),
        "mount": str(mount) if mount.parent != mount else None,
        "worktree": checkout.git_directory if checkout and checkout.main != checkout.top else None,
    }


def moved_to(settings: Mapping[str, Any]) -> str | None:
    """Where an agent's worktree is now, if its directory has gone because of `git worktree move`."""
    if "worktree" not in settings or not _is_missing(settings["dir"]):
        return None
    try:
        pointer = os.fsdecode(Path(settings["worktree"], "gitdir").read_bytes()).rstrip("\n")
    except OSError:
        return None
    top = os.path.dirname(os.path.realpath(os.path.join(settings["worktree"], pointer)))
    return top if os.path.isdir(top) else None


def is_gone(settings: Mapping[str, Any]) -> bool:
    """Whether an agent's directory has been removed. One that is unmounted, locked or unreadable has not."""
    if "dir" not in settings or not _is_missing(settings["dir"]) or not os.path.ismount(settings.get("mount", "/")):
        return False
    above = list(Path(settings["dir"]).parents)
    try:
        if "worktree" in settings:
            record = Path(settings["worktree"])  # REPOSITORY/worktrees/NAME, which `git worktree remove` deletes
            if record.exists():
                return not (record / "locked").exists() and not moved_to(settings) and any(above[0].iterdir())
            if record.parents[1].exists():
                return True
        # An empty folder is what a file system leaves when it is unmounted.
        return any(next(folder for folder in above if folder.exists()).iterdir())
    except (OSError, IndexError):
        return False


def _is_missing(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
