"""For `doctor`: whether each of this machine's agents would get its mail, judged from its own directory."""

import itertools
import os
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from gitbus.api.health import Finding, finding
from gitbus.api.sessions import AgentView
from gitbus.home import Home
from gitbus.store.config import Config
from gitbus_registry import runtimes
from gitbus_registry.errors import RegistryError
from gitbus_registry.runtimes import Manifest

from . import checks
from .packages import installed_parts
from .plan import manifest_of
from .switches import noting_errors


@dataclass
class Verdict:
    """What `doctor` found for one agent."""

    agent: AgentView
    findings: list[Finding] = field(default_factory=list)
    manifest: Manifest | None = None  # of the runtime whose hooks were checked
    not_checked: str | None = None  # why they were not


def verdicts(roster: list[AgentView], home: Home) -> list[Verdict]:
    """Return a verdict for each local agent that has a runtime."""
    config = Config(home.config)
    with suppress(RegistryError):  # `status` reports it
        config.refresh()
    local = [agent for agent in roster if agent["local"] and agent["runtime"] and not agent["human"]]
    return [_verdict(agent, _other_way_in(agent, config, home)) for agent in local]


def _verdict(agent: AgentView, other_way_in: str | None) -> Verdict:
    verdict, runtime, directory = Verdict(agent), str(agent["runtime"]), agent["dir"]
    move = f"gitbus join {agent['name']} --dir DIRECTORY"
    if directory and not os.path.isdir(directory):
        remedy = f"If it has moved, use {move}. Otherwise run: gitbus prune"
        verdict.findings.append(finding("no_directory", f"Its directory, {directory}, is gone.", remedy))
    elif not directory:
        verdict.not_checked = f"it has no directory. Give it one with {move}"
    elif runtime not in runtimes.names():
        verdict.not_checked = f"no manifest describes {runtime}"
    else:
        with noting_errors(verdict.findings):
            manifest = manifest_of(runtime)
            if not checks.has_part(manifest, "hooks"):
                verdict.not_checked = f"gitbus installs no hooks for {manifest.title}"
            elif other_way_in and not installed_parts(manifest, "hooks", Path(directory)):
                verdict.not_checked = f"it has no hooks, and needs none as {other_way_in}"
            else:
                verdict.manifest = manifest
                verdict.findings += checks.of_session(manifest, Path(directory))
    return verdict


def _other_way_in(agent: AgentView, config: Config, home: Home) -> str | None:
    """Return how an agent gets its mail without hooks, as the end of a sentence, or None if it needs them."""
    settings = config.agent(agent["name"])
    words = shlex.split(settings.get("launch", {}).get("command", ""))
    with suppress(psutil.Error):
        words += psutil.Process(agent["pid"]).cmdline() if agent["pid"] else []
    runs_worker = ("gitbus", "worker") in itertools.pairwise(map(os.path.basename, words))
    if runs_worker or "worker" in settings or os.path.isdir(home.file(f"results/{agent['name']}")):
        return "it is a worker"
    if agent["mailbox"]:
        return "it has a mailbox"
    return "a command tells it of mail" if settings.get("notify", {}).get("adapter") == "command" else None
