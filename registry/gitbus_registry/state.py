"""One state of the registry: the tree of one commit, parsed.

A state never changes. It may be inconsistent, which is for `rules` to say. Its tables are the same whichever other
state it was built from. Those of current entries are sorted. The others hold all that has ever been, so they are
persistent maps, which states share and which have no order.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from rpds import HashTrieMap

from . import documents, policy
from .entries import FOLDERS, Agent, Channel, Entry, Invite, Key, KeyHolder, Machine, parse_entry
from .errors import RegistryError
from .files import ALLOWED_SIGNERS, Files, archived_path, entry_path, folder_of, is_archived, signers_path
from .names import ALL, BUILT_IN_CHANNELS, HUMAN, name_of, normalise, split_address, suggestion
from .policy import Policy

_HOLDERS_FOLDERS = (Machine.folder, Agent.folder, Invite.folder)


def principal(holder: KeyHolder) -> str:
    """The e-mail address on a holder's commits, and its name in allowed_signers."""
    if isinstance(holder, Agent):
        return f"{holder.name}@{name_of(holder.machine)}"
    return f"gitbus@{holder.name if isinstance(holder, Machine) else holder.id}"


def _holds_an_entry(path: str) -> bool:
    return path.startswith(FOLDERS) or (is_archived(path) and path != signers_path(path))


class State:
    def __init__(self, files: Mapping[str, bytes], like: "State | None" = None) -> None:
        """Only the files that differ from those of `like` are parsed, and tables that they leave alone are shared."""
        self.given = Files.of(files)
        self.policy = policy.parse_policy(files.get(policy.PATH, b""))
        self.format = self.policy.format
        self.volume, self.dropped = self.policy.volume, self.policy.dropped
        self._fill_tables(like if like and not like.has_clash and like.format == self.format else None)
        if like and self.has_clash:  # which of two entries a table holds must not depend on `like`
            self._fill_tables(None)

    def _fill_tables(self, like: "State | None") -> None:
        """Set the tables, by applying to those of `like` the entries that differ. Without it, parse them all."""
        paths = [*filter(_holds_an_entry, self.given.changes_since(like.given if like else Files()))]
        gone = _rows(like.entries[entry_path(path)] for path in paths if like and path in like.given)
        new = _rows(parse_entry(path, self.given[path], self.format) for path in paths if path in self.given)
        self.has_clash: bool = False  # whether an entry, a key or a current name is there twice

        def table(name: str) -> Mapping[str, Any]:
            rows: HashTrieMap[str, Any] = getattr(like, name) if like else HashTrieMap()
            expected = len(rows) - len(gone[name]) + len(new[name])
            for key, _ in gone[name]:
                rows = rows.remove(key)
            rows = rows.update(dict(new[name])) if new[name] else rows
            self.has_clash |= len(rows) < expected
            return rows

        def sorted_table(name: str) -> dict[str, Any]:
            rows: dict[str, Any] = getattr(like, name, {})
            if not gone[name] and not new[name]:
                return rows
            rows, expected = rows.copy(), len(rows) - len(gone[name]) + len(new[name])
            for key, _ in gone[name]:
                del rows[key]
            rows.update(new[name])
            self.has_clash |= len(rows) < expected
            return {key: rows[key] for key in sorted(rows)}

        self.entries: Mapping[str, Entry] = table("entries")
        self.keys: Mapping[str, tuple[KeyHolder, Key]] = table("keys")
        self.machines: Mapping[str, Machine] = table("machines")
        self.agents: Mapping[str, Agent] = table("agents")
        self.invites: Mapping[str, Invite] = table("invites")
        self.machines_by_name: dict[str, Machine] = sorted_table("machines_by_name")
        self.agents_by_name: dict[str, Agent] = sorted_table("agents_by_name")
        self.current_invites: dict[str, Invite] = sorted_table("current_invites")
        self.channels: dict[str, Channel] = sorted_table("channels")
        self._admitted: Counter[str | None] = like._admitted if like else Counter()  # machines, by their invite
        if gone["machines"] or new["machines"]:
            self._admitted = self._admitted.copy()
            self._admitted.subtract(machine.invite for _, machine in gone["machines"])
            self._admitted.update(machine.invite for _, machine in new["machines"])

    @cached_property
    def files(self) -> Files:
        """All the files.

        `given` may lack the main allowed_signers, which a reader skips once it is known to be right.
        """
        given = self.given
        return (
            given if ALLOWED_SIGNERS in given else given.changed({ALLOWED_SIGNERS: self.signers_for(ALLOWED_SIGNERS)})
        )

    def read(self, path: str) -> bytes | None:
        """Return a file's contents, even if it is an entry that has moved to the archive."""
        return self.given.get(archived_path(path) if path in self.entries and path not in self.given else path)

    def put(self, *changed: Entry | Policy) -> "State":
        """Return the state with these entries added or replaced."""
        changes: dict[str, bytes | None] = {}
        for entry in changed:
            path = policy.PATH if isinstance(entry, Policy) else entry.path
            if entry != self.entries.get(path):
                changes[path] = documents.dump(entry.document())
                if path in self.entries and path not in self.given:
                    changes[archived_path(path)] = None
        state = State(self.given.changed(changes), like=self)
        # The upgrade itself moves nothing, since readers of format 1 must get far enough into it to see the number.
        for holder in state._listed_in(ALLOWED_SIGNERS) if self.format > 1 else ():
            if holder.retired:
                changes |= {archived_path(holder.path): state.given[holder.path], holder.path: None}
        state = State(self.given.changed(changes), like=state)
        lists = {path: state.signers_for(path) or None for path in {ALLOWED_SIGNERS, *map(signers_path, changes)}}
        return State(state.given.changed(lists), like=state)

    def holders(self) -> list[KeyHolder]:
        return [entry for _, entry in sorted(self.entries.items()) if isinstance(entry, KeyHolder)]

    def allowed_signers(self) -> bytes:
        """Return every key that there has ever been, as git wants them listed."""
        return b"".join(sorted([key.allowed_signer for _, key in self.keys.values()]))

    def signers_for(self, path: str) -> bytes:
        """Return what the allowed_signers at this path must hold."""
        if self.format == 1:
            return self.allowed_signers()
        return b"".join(sorted([key.allowed_signer for holder in self._listed_in(path) for key in holder.keys]))

    def _listed_in(self, signers: str) -> list[KeyHolder]:
        folders = [folder_of(signers)] if is_archived(signers) else _HOLDERS_FOLDERS
        entries = (self.entries[entry_path(p)] for folder in folders for p in self.given.inside(folder) if p != signers)
        return [entry for entry in entries if isinstance(entry, KeyHolder)]

    def invite_of(self, machine_id: str) -> Invite | None:
        """Return the invite that admitted a machine. That fixes the machine's limits for good."""
        return self.invites.get(self.machines[machine_id].invite or "")

    @cached_property
    def limited_machines(self) -> set[str]:
        """The ids of those that are current."""
        return {machine.id for machine in self.machines_by_name.values() if self.is_limited(machine.id)}

    @cached_property
    def former_machines(self) -> set[str]:
        """The names that machines have had, and none has now."""
        return {machine.name for machine in self.machines.values()} - self.machines_by_name.keys()

    @property
    def kept_volumes(self) -> range:
        return range(self.dropped + 1, self.volume + 1)

    def is_limited(self, machine_id: str) -> bool:
        return bool(self.format > 1 and (invite := self.invite_of(machine_id)) and invite.limited)

    def is_group(self, name: str) -> bool:
        return name in BUILT_IN_CHANNELS or name in self.channels

    def members(self, group: str) -> list[Agent]:
        if group == ALL:
            return [agent for agent in self.agents_by_name.values() if agent.machine not in self.limited_machines]
        if group == HUMAN:
            return [agent for agent in self.agents_by_name.values() if agent.human]
        listed = (self.agents[member] for member in self.channels[group].members)
        return [agent for agent in listed if not agent.retired]

    def agents_on(self, machine_id: str) -> list[Agent]:
        return [agent for agent in self.agents_by_name.values() if agent.machine == machine_id]

    def uses_left(self, invite: Invite) -> int:
        return invite.uses - self._admitted[invite.id]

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


def _rows(entries: Iterable[Entry]) -> dict[str, list[tuple[str, Any]]]:
    """What these entries put in each of a state's tables, which are named after their folders."""
    rows: dict[str, list[tuple[str, Any]]] = defaultdict(list)
    for entry in entries:
        rows["entries"].append((entry.path, entry))
        if isinstance(entry, Channel):
            rows["channels"].append((entry.name, entry))
            continue
        rows[entry.folder].append((entry.id, entry))
        rows["keys"] += [(key.public, (entry, key)) for key in entry.keys]
        if not entry.retired and isinstance(entry, Invite):
            rows["current_invites"].append((entry.id, entry))
        elif not entry.retired:
            rows[f"{entry.folder}_by_name"].append((entry.name, entry))
    return rows
