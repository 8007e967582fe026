"""This machine's copy of a bus: its repository, keys and index, and what is known of them in memory.

It is what batches, intake, the ledgers and recovery work on. `Bus` puts those together for the layers above.

`lock` guards the index and the refs, and is never held across the network. `state`, `branches` and
`behind` are replaced rather than changed, so they may be read without it.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

from gitbus.api.errors import Refused
from gitbus.format.branches import LEASES, REGISTRY, in_volume
from gitbus.format.objects import Signer
from gitbus.home import Home
from gitbus.store.clock import Clock
from gitbus.store.keys import Keys
from gitbus.store.repository import Repository
from gitbus.trust.judge import Judge
from gitbus.trust.ledger import Ledger
from gitbus_registry.entries import Agent, KeyHolder, Machine
from gitbus_registry.state import State

from .events import Events
from .index import Index
from .index.branches import Branch

HOW_TO_RETURN = "To return, get a new invite, and choose a new name for the bus: gitbus connect TOKEN --bus NAME"


class KeyChanging(Exception):
    """This key is about to end. Whatever it signed now would be disowned."""


class Replica:
    # These are set when the index is loaded.
    branches: Mapping[str, Branch]
    leases_tips: Mapping[str, str]  # of each volume's ledger, by branch
    closed_ledgers: frozenset[str]  # those that take no more path leases
    registry: Ledger
    registry_head: str
    state: State

    def __init__(self, home: Home, bus_id: str, index: Index) -> None:
        self.home = home
        self.id = bus_id
        self.machine_id = Path(home.machine_file).read_text().strip()
        self.repository = Repository(home.repository)
        self.repository.prepare_for_writing()
        self.keys = Keys(home.keys)
        self.index = index
        self.lock = index.lock
        self.events = Events()
        self.clock = 0  # the last `Clock` trailer, which orders messages
        self.time = Clock(home.file("clock.json"))
        self.ending_keys: set[str] = set()
        self.refused: tuple[str, ...] = ()  # messages that the remote refuses, on which no new mail builds
        self.behind: frozenset[str] = frozenset()  # branches that are not indexed up to their refs: see behind.py
        self.may_stay_behind = False  # whether loading the index leaves those to `recovery.finish`
        self.has_empty_tree = False
        self.is_narrow = False  # it has fetched only the registry and its own mail: see gitbus.sync.scope
        self.state_before_intake: State | None = None  # set while a fetch is being taken in

    @property
    def generation(self) -> str:
        """Changes whenever the index is rebuilt."""
        return self.index.generation

    @property
    def settled_state(self) -> State:
        """The latest registry state whose receipts have been taken in too.

        An agent may read its mail and then retire. If one fetch brings both, the mail must not seem unread in between.
        """
        return self.state_before_intake or self.state

    @property
    def machine(self) -> Machine:
        return self.state.machines[self.machine_id]

    @property
    def is_member(self) -> bool:
        return self.machine_id in self.state.machines and not self.machine.retired

    def require_member(self) -> None:
        if self.machine.retired:
            raise Refused("revoked", f"This machine has been revoked. {HOW_TO_RETURN}")

    def local_agents(self) -> list[Agent]:
        return self.state.agents_on(self.machine_id)

    def has_channel(self, channel: str) -> bool:
        """Whether a channel has a branch in any volume."""
        return any(in_volume(volume, channel) in self.branches for volume in self.state.kept_volumes)

    def signer(self, holder: KeyHolder) -> Signer:
        signer = self.keys.signer(holder)
        if signer.key.public in self.ending_keys:
            raise KeyChanging(holder.name)
        return signer

    @property
    def receipts_branch(self) -> str:
        return in_volume(self.state.volume, f"receipts/{self.machine.name}")

    @property
    def path_volume(self) -> int:
        """The volume whose ledger takes path leases. While a roll is under way, that is the next one."""
        kept = self.state.kept_volumes
        return next((volume for volume in kept if in_volume(volume, LEASES) not in self.closed_ledgers), kept.stop)

    @property
    def volumes(self) -> range:
        """Those that may have branches."""
        return range(self.state.dropped + 1, max(self.state.volume, self.path_volume) + 1)

    def ledger_tips(self) -> dict[str, str | None]:
        """Return the tip of the registry, and then of each volume's `leases`, oldest first."""
        ledgers = (in_volume(volume, LEASES) for volume in self.volumes)
        return {REGISTRY: self.registry.tip} | {ledger: self.leases_tips.get(ledger) for ledger in ledgers}

    def forget_branches(self, is_gone: Callable[[str], bool]) -> None:
        self.branches = {name: branch for name, branch in self.branches.items() if not is_gone(name)}
        self.leases_tips = {name: tip for name, tip in self.leases_tips.items() if not is_gone(name)}

    def judge(self) -> Judge:
        return Judge(self.repository, self.registry)
