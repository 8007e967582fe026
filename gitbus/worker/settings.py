"""What this machine lets a worker do, and with which program. None of it comes from the bus."""

import shutil
from dataclasses import dataclass

from gitbus.api.errors import Refused
from gitbus.store.config import Config
from gitbus.store.config_keys import WORKER_KEYS
from gitbus_registry import runtimes
from gitbus_registry.documents import Fields
from gitbus_registry.errors import RegistryError
from gitbus_registry.names import BY_INVITE, is_name, patterns_for, sender_pattern, suggestion

_ALL, _ASK = "all", "ask"
_USUAL_VERIFY_RETRIES = 2
_TOOL_KINDS = ("read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other")


@dataclass(frozen=True)
class Settings:
    """The `worker` section of an agent in config.yaml."""

    senders: list[str]
    permissions: list[str]
    verify: str | None  # a shell command that must pass before a task is done
    verify_retries: int  # how often its failure goes back to the model

    @classmethod
    def read(cls, path: str, agent: str, machine: str) -> "Settings":
        config = Config(path)
        try:
            config.refresh()
            fields = Fields(f"{path}: agents.{agent}.worker", config.agent(agent).get("worker", {}))
            verify = fields.optional("verify", lambda _: True, "a shell command, on one line or in a | block")
            retries = fields.number("verify_retries", _USUAL_VERIFY_RETRIES)
            fields.rest.update({name: [value] for name, value in fields.rest.items() if isinstance(value, str)})
            senders = fields.texts("senders", _is_sender, 'name, name@machine, "*@machine" or invite:name')
            kinds = (_ALL, _ASK, *_TOOL_KINDS)
            permissions = fields.texts("permissions", lambda kind: kind.lower() in kinds, ", ".join(kinds))
        except RegistryError as error:
            raise Refused(error.code, error.message) from None
        for unknown in fields.rest:
            hint = suggestion(unknown, WORKER_KEYS) or f" Fields: {', '.join(WORKER_KEYS)}."
            raise Refused("bad_document", f"{fields.source}: no field {unknown[:40]!r}.{hint}")
        accepted = [f"*@{machine}", *map(sender_pattern, senders)]
        return cls(accepted, [kind.lower() for kind in permissions], (verify or "").strip() or None, retries)

    def accepts(self, name: str, machine: str) -> bool:
        return not patterns_for(name, machine).isdisjoint(self.senders)

    def accepts_invite(self, name: str | None) -> bool:
        return name is not None and BY_INVITE + name in self.senders

    def permits(self, kind: str) -> bool:
        return kind in self.permissions or _ALL in self.permissions

    @property
    def asks(self) -> bool:
        """Whether a request that is not permitted goes to the humans."""
        return _ASK in self.permissions


def _is_sender(typed: str) -> bool:
    if sender_pattern(typed).startswith(BY_INVITE):
        return is_name(sender_pattern(typed).removeprefix(BY_INVITE))
    name, at, machine = sender_pattern(typed).partition("@")
    return (name == "*" or is_name(name)) and is_name(machine) if at else is_name(name)


@dataclass(frozen=True)
class Program:
    """The command that runs a runtime for a task."""

    runtime: str
    mode: str  # acp or headless
    words: tuple[str, ...]
    manifest: runtimes.Manifest

    @property
    def expands_paths(self) -> bool:
        """Whether it replaces @path in a prompt with that file, without asking."""
        return self.mode == "headless" or self.manifest.acp_expands_paths

    @classmethod
    def find(cls, runtime: str, headless: bool) -> "Program":
        """Return the runtime's ACP command if it is installed and `headless` is not set, or else its headless one."""
        try:
            manifest = runtimes.load(runtime.strip().lower())
        except RegistryError as error:
            raise Refused(error.code, error.message) from None
        ways = {"acp": () if headless else manifest.acp, "headless": manifest.headless}
        for mode, words in ways.items():
            if words and shutil.which(words[0]):
                return cls(manifest.name, mode, words, manifest)
        if missing := " or ".join(dict.fromkeys(words[0] for words in ways.values() if words)):
            raise Refused("not_installed", f"The runtime {manifest.name} is not installed: no {missing} on PATH.")
        wanted = "headless" if headless else "acp or headless"
        raise Refused("bad_manifest", f"The runtime {manifest.name} has no {wanted} command. See: {manifest.source}")
