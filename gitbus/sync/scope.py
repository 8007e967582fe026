"""How much of the remote a machine fetches.

A limited machine starts *narrow*: it fetches the registry, the redactions and its own agents' mail, so a CI job costs
the same however long the history is. What it sends to any other channel starts a history of its own, in its lane. Once
it needs more, it fetches everything, and does so from then on.
"""

from gitbus.format import branches
from gitbus.log import index
from gitbus.log.bus import Bus
from gitbus.store.repository import Repository
from gitbus_registry.names import name_of
from gitbus_registry.state import State

_SETTING = "gitbus.narrow"


def start_narrow(repository: Repository) -> None:
    repository.configure({_SETTING: "true"})


class Scope:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        bus.is_narrow = bus.repository.setting(_SETTING) == "true"
        self.wants_everything = False

    @property
    def needs_more(self) -> bool:
        """Whether this copy is still narrow, but its next fetch must bring everything."""
        return self._bus.is_narrow and self.wants_everything

    def globs(self) -> list[str] | None:
        """Return the patterns of the branches to fetch, or None for all.

        Git refuses to fetch a named branch that is missing, so each has a star, where it can match nothing else.
        """
        if not self._bus.is_narrow or self.wants_everything:
            return None
        lanes = [branches.lane("*", channel) for channel in self._own_channels()]
        own = [channel.replace("/", "*/") for channel in self._own_channels()]
        in_each = ["redactions/*", *own, *lanes, branches.lane(name_of(self._bus.machine_id), "*")]
        return [f"{branches.REGISTRY}*", *self._in_every_volume(in_each)]

    def unfetched(self) -> set[str]:
        """Return the local channels that the remote may have more of."""
        if not self._bus.is_narrow:
            return set()
        own = self._in_every_volume(self._own_channels())
        return {name for name in self._bus.branches if not branches.is_redactions(name)}.difference(own)

    def fetched_everything(self) -> None:
        if self._bus.is_narrow:
            self._bus.repository.configure({_SETTING: "false"})
            self._bus.is_narrow = False

    def reconsider(self, before: State) -> None:
        """After a fetch, find out whether what arrived can be understood without the other branches.

        A reply may await its cause. A task may have been claimed. A recipient that has left may have read its mail.
        """
        bus = self._bus
        if bus.is_narrow and not self.wants_everything:
            local = {agent.id for agent in bus.local_agents()}
            tasks = index.tasks.listed(bus.index, None, unfinished=True)
            recipients = (bus.state.agents[id] for id in index.unread.agents_with_mail(bus.index))
            self.wants_everything = (
                bool(index.commits.pending(bus.index))
                or any(task.submitter not in local for task in tasks)
                or any(
                    agent.retired or before.agents.get(agent.id, agent).machine != agent.machine for agent in recipients
                )
            )

    def _in_every_volume(self, names: list[str]) -> list[str]:
        return [branches.in_volume(volume, name) for volume in self._bus.state.kept_volumes for name in names]

    def _own_channels(self) -> list[str]:
        bus = self._bus
        agents = {agent.id: agent.name for agent in bus.local_agents()}
        groups = (name for name, channel in bus.state.channels.items() if not agents.keys().isdisjoint(channel.members))
        receipts = f"receipts/{name_of(bus.machine_id)}"
        return [receipts, *(f"inbox/{name}" for name in agents.values()), *(f"channel/{name}" for name in groups)]
