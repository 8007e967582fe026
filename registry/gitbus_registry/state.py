"""One state of the registry: the tree of one commit, parsed. Immutable."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from . import documents, policy
from .entries import FOLDERS, Agent, Channel, Entry, Invite, Key, KeyHolder, Machine, parse_entry
from .errors import RegistryError
from .names import ALL, BUILT_IN_CHANNELS, HUMAN, name_of, normalise, suggestion
from .policy import Policy

ALLOWED_SIGNERS = "allowed_signers"


def principal(holder: KeyHolder) -> str:
    """The e-mail address on a holder's commits, and its name in allowed_signers."""
    if isinstance(holder, Agent):
        return f"{holder.name}@{name_of(holder.machine)}"
    return f"gitbus@{holder.name if isinstance(holder, Machine) else holder.id}"


class State:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = files
        self.policy = policy.parse_policy(files.get(policy.PATH, b""))
        self.entries = {path: parse_entry(path, data) for path, data in files.items() if path.startswith(FOLDERS)}
        entries = self.entries.values()
        self.machines = {e.id: e for e in entries if isinstance(e, Machine)}
        self.agents = {e.id: e for e in entries if isinstance(e, Agent)}
        self.invites = {e.id: e for e in entries if isinstance(e, Invite)}
        self.channels = {e.name: e for e in entries if isinstance(e, Channel)}

    def put(self, *changed: Entry | Policy) -> "State":
        """Return the state with these entries added or replaced."""
        files = dict(self.files)
        for entry in changed:
            path = policy.PATH if isinstance(entry, Policy) else entry.path
            if entry != self.entries.get(path):
                files[path] = documents.dump(entry.document())
        state = State(files)
        files[ALLOWED_SIGNERS] = state.allowed_signers()
        return state

    def holders(self) -> Iterator[KeyHolder]:
        return iter(self._holders)

    @cached_property
    def _holders(self) -> list[KeyHolder]:
        return [entry for entry in self.entries.values() if isinstance(entry, KeyHolder)]

    @cached_property
    def keys(self) -> dict[str, tuple[KeyHolder, Key]]:
        return {key.public: (holder, key) for holder in self.holders() for key in holder.keys}

    @cached_property
    def agents_by_name(self) -> dict[str, Agent]:
        return {agent.name: agent for agent in self.agents.values() if not agent.retired}

    @cached_property
    def machines_by_name(self) -> dict[str, Machine]:
        return {machine.name: machine for machine in self.machines.values() if not machine.retired}

    def allowed_signers(self) -> bytes:
        lines = [f'{key.principal} namespaces="git" {key.public}\n' for _, key in self.keys.values()]
        return "".join(sorted(lines)).encode()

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
        name, machine = _split_address(typed)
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
        name, machine = _split_address(address)
        if machine is None and self.is_group(name):
            return f"channel/{name}"
        return f"inbox/{self.agent(address, 'unknown_recipient').name}"


def _split_address(typed: str) -> tuple[str, str | None]:
    name, at, machine = typed.strip().removeprefix("@").partition("@")
    return normalise(name), normalise(machine) if at else None
