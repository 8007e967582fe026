"""One state of the registry: the tree of one commit, parsed.

A state never changes. It may be inconsistent, which is for `rules` to say. Its tables of machines, agents,
invites and channels are sorted, and are the same whichever other state it was built from.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from . import documents, policy
from .entries import FOLDERS, Agent, Channel, Entry, Invite, Key, KeyHolder, Machine, parse_entry
from .errors import RegistryError
from .names import ALL, BUILT_IN_CHANNELS, HUMAN, name_of, normalise, split_address, suggestion
from .policy import Policy

ALLOWED_SIGNERS = "allowed_signers"


def principal(holder: KeyHolder) -> str:
    """The e-mail address on a holder's commits, and its name in allowed_signers."""
    if isinstance(holder, Agent):
        return f"{holder.name}@{name_of(holder.machine)}"
    return f"gitbus@{holder.name if isinstance(holder, Machine) else holder.id}"


def differing_paths(ours: Mapping[str, bytes], theirs: Mapping[str, bytes]) -> list[str]:
    return sorted({path for path, _ in ours.items() ^ theirs.items()} - {ALLOWED_SIGNERS})


class State:
    def __init__(self, files: Mapping[str, bytes], like: "State | None" = None) -> None:
        """Only the files that differ from those of `like` are parsed, and tables that they leave alone are shared."""
        self.given = files
        self.policy = policy.parse_policy(files.get(policy.PATH, b""))
        self._fill_tables(None if like and like.has_clash else like)
        if like and self.has_clash:  # which of two entries a table holds must not depend on `like`
            self._fill_tables(None)

    def _fill_tables(self, like: "State | None") -> None:
        paths = [path for path in differing_paths(self.given, like.given if like else {}) if path.startswith(FOLDERS)]
        gone = _rows(like.entries[path] for path in paths if like and path in like.entries)
        new = _rows(parse_entry(path, self.given[path]) for path in paths if path in self.given)
        self.has_clash: bool = False  # whether a key, or a current name, is held twice

        def table(name: str, in_order: bool = True) -> dict[str, Any]:
            rows: dict[str, Any] = getattr(like, name, {})
            if not gone[name] and not new[name]:
                return rows
            rows, expected = rows.copy(), len(rows) - len(gone[name]) + len(new[name])
            for key, _ in gone[name]:
                del rows[key]
            rows.update(new[name])
            self.has_clash |= len(rows) < expected
            return {key: rows[key] for key in sorted(rows)} if in_order else rows

        self.entries: dict[str, Entry] = table("entries", in_order=False)
        self.keys: dict[str, tuple[KeyHolder, Key]] = table("keys", in_order=False)
        self.machines: dict[str, Machine] = table("machines")
        self.machines_by_name: dict[str, Machine] = table("machines_by_name")
        self.agents: dict[str, Agent] = table("agents")
        self.agents_by_name: dict[str, Agent] = table("agents_by_name")
        self.invites: dict[str, Invite] = table("invites")
        self.channels: dict[str, Channel] = table("channels")

    @cached_property
    def files(self) -> Mapping[str, bytes]:
        """A reader may leave out allowed_signers, the largest file, once it is known to be right."""
        return self.given if ALLOWED_SIGNERS in self.given else {**self.given, ALLOWED_SIGNERS: self.allowed_signers()}

    def put(self, *changed: Entry | Policy) -> "State":
        """Return the state with these entries added or replaced."""
        files = dict(self.given)
        for entry in changed:
            path = policy.PATH if isinstance(entry, Policy) else entry.path
            if entry != self.entries.get(path):
                files[path] = documents.dump(entry.document())
        state = State(files, like=self)
        files[ALLOWED_SIGNERS] = state.allowed_signers()
        return state

    def holders(self) -> list[KeyHolder]:
        return [entry for _, entry in sorted(self.entries.items()) if isinstance(entry, KeyHolder)]

    def allowed_signers(self) -> bytes:
        return b"".join(sorted([key.allowed_signer for _, key in self.keys.values()]))

    def is_group(self, name: str) -> bool:
        return name in BUILT_IN_CHANNELS or name in self.channels

    def members(self, group: str) -> list[Agent]:
        if group == ALL:
            return list(self.agents_by_name.values())
        if group == HUMAN:
            return [agent for agent in self.agents_by_name.values() if agent.human]
        listed = (self.agents[member] for member in self.channels[group].members)
        return [agent for agent in listed if not agent.retired]

    def agents_on(self, machine_id: str) -> list[Agent]:
        return [agent for agent in self.agents_by_name.values() if agent.machine == machine_id]

    def uses_left(self, invite: Invite) -> int:
        return invite.uses - sum(machine.invite == invite.id for machine in self.machines.values())

    def agent(self, typed: str, code: str = "unknown_agent") -> Agent:
        """Find a current agent from `bob`, `@Bob` or `bob@mini`."""
        name, machine = split_address(typed)
        agent = self.agents_by_name.get(name)
        if agent is None:
            if any(other.name == name for other in self.agents.values()):
                raise RegistryError(code, f"{name} has been retired. See: gitbus agents")
            hint = suggestion(name, [*self.agents_by_name, *self.channels, *BUILT_IN_CHANNELS])
            kind = "agent or channel" if code == "unknown_recipient" else "agent"
            raise RegistryError(code, f"No {kind} named {name}.{hint} See: gitbus agents")
        if machine not in (None, name_of(agent.machine)):
            raise RegistryError(code, f"{name} is not on {machine}. Its address is {principal(agent)}.")
        return agent

    def machine(self, typed: str) -> Machine:
        name = normalise(typed)
        if name not in self.machines_by_name:
            hint = suggestion(name, self.machines_by_name)
            raise RegistryError("unknown_machine", f"No machine named {name}.{hint} See: gitbus machines")
        return self.machines_by_name[name]

    def channel(self, typed: str) -> Channel:
        name = normalise(typed)
        if name in BUILT_IN_CHANNELS:
            raise RegistryError("reserved_name", f"{name} is built in, and its members follow the roster.")
        if name not in self.channels:
            hint = suggestion(name, self.channels)
            raise RegistryError("unknown_channel", f"No channel named {name}.{hint} See: gitbus channel list")
        return self.channels[name]

    def branch_for(self, address: str) -> str:
        """The branch that carries mail to an agent or a group."""
        name, machine = split_address(address)
        if machine is None and self.is_group(name):
            return f"channel/{name}"
        return f"inbox/{self.agent(address, 'unknown_recipient').name}"


def _rows(entries: Iterable[Entry]) -> dict[str, list[tuple[str, object]]]:
    """What these entries put in each of a state's tables, which are named after their folders."""
    rows: dict[str, list[tuple[str, object]]] = defaultdict(list)
    for entry in entries:
        rows["entries"].append((entry.path, entry))
        if isinstance(entry, Channel):
            rows["channels"].append((entry.name, entry))
            continue
        rows[entry.folder].append((entry.id, entry))
        rows["keys"] += [(key.public, (entry, key)) for key in entry.keys]
        if not entry.retired and not isinstance(entry, Invite):
            rows[f"{entry.folder}_by_name"].append((entry.name, entry))
    return rows
