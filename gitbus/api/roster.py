"""Agents, channels, machines, keys and policy. A change waits for the remote, so each is slow."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

from .operation import Request
from .sessions import AgentView


class Join(Request[AgentView], name="join", repeatable=True, slow=True):
    """Register an agent here, or update it. What is not given stays. An empty command or `mailbox` removes it."""

    name: str | None = None  # without one, the caller's own agent, or a new one named after its directory
    runtime: str | None = None
    human: bool | None = None
    directory: str | None = None
    notify_command: str | None = None
    wake: str | None = None
    pane: dict[str, str] | None = None  # the `pane` and `socket` of the terminal that `wake` names, or else of tmux
    tmux: dict[str, str] | None = None  # what earlier clients send for `pane`
    mailbox: str | None = None
    launch_command: str | None = None
    budget: str | None = None  # dollars for a day. "none" removes it.


class Named(TypedDict):
    name: str


class Waiting(Named):
    """What awaited an agent when it was retired or moved."""

    unread: int
    open_requests: int


class Warned(TypedDict):
    warning: NotRequired[str]


class Departed(Named, Warned):
    waiting: list[Waiting]  # only the agents for which something did


class Retired(Departed):
    names: list[str]  # all of them. `name` is the first.


class Retire(Request[Retired], name="retire", repeatable=True, slow=True):
    """Retire one agent, or several in one change."""

    name: str
    others: Sequence[str] = ()


class Pruned(Named):
    reason: str
    unread: int


class Prune(Request[list[Pruned]], name="prune", repeatable=True, slow=True):
    """Retire this machine's agents whose directory is gone, or that have been stopped for `idle_s`.

    With `project`, a main checkout, retire that project's automatic agents instead.
    """

    idle_s: float | None = None
    project: str | None = None
    dry_run: bool = False


class Moved(Departed):
    machine: str


class Move(Request[Moved], name="move", repeatable=True, slow=True):
    name: str
    machine: str


class ChannelView(Named):
    members: list[str]


class ChannelChange(Request[ChannelView]):
    name: str
    members: Sequence[str]


class ChannelCreate(ChannelChange, name="channel_create", repeatable=True, slow=True):
    pass


class ChannelAdd(ChannelChange, name="channel_add", repeatable=True, slow=True):
    pass


class ChannelRemove(ChannelChange, name="channel_remove", repeatable=True, slow=True):
    pass


class ChannelList(Request[list[ChannelView]], name="channel_list", effect="read", confined=True):
    pass


PolicyView = TypedDict(
    "PolicyView",
    {
        "max-hops": int,
        "rate-per-minute": int,
        "wakes-per-hour": int,
        "max-attempts": int,
        "max-body": int,
        "max-attachment": int,
        "pushes-per-minute": int,
        "ring": str | None,
        "encryption": str,
    },
)


class PolicyShow(Request[PolicyView], name="policy_show", effect="read", confined=True):
    pass


class PolicySet(Request[PolicyView], name="policy_set", repeatable=True, slow=True):
    key: str
    value: str


class Upgraded(TypedDict):
    format: int
    upgraded: bool  # False if it had that format already
    stopped: list[str]  # the machines that stop until their gitbus is updated


class Upgrade(Request[Upgraded], name="upgrade", repeatable=True, slow=True):
    """Move the bus to the newest format. Without `force`, every machine must have said that it reads that."""

    force: bool = False


class InviteId(TypedDict):
    id: str


class InviteView(InviteId, Named):
    by: str
    uses_left: int
    expires: str | None
    admin: bool
    limited: bool
    to: list[str]


class NewInvite(InviteView):
    token: str


class Invite(Request[NewInvite], name="invite", slow=True):
    """Make a token that admits other machines. A repeat would leave a second invite that nobody knows of."""

    uses: int = 1
    expires_in: float | None = None
    url: str | None = None
    name: str | None = None
    admin: bool = False
    limited: bool = False
    to: Sequence[str] = ()  # the only addresses that its machines may send to. Any makes it limited.


class InviteList(Request[list[InviteView]], name="invite_list", effect="read"):
    pass


class InviteRevoke(Request[InviteId], name="invite_revoke", repeatable=True, slow=True):
    """End an invite. `id` may also be a unique prefix of its id, its name, or its token."""

    id: str


class ProgramView(Named):
    version: str | None
    runs_tasks: bool | None  # whether a worker could run it. None if its machine has not said.
    modes: list[str]  # acp, headless


class MachineView(Named, Warned):
    id: str
    admin: bool
    limited: bool
    local: bool
    expires: str | None
    runtimes: list[str]
    programs: list[ProgramView]  # more about each of those
    agents: list[str]


class Machines(Request[list[MachineView]], name="machines", effect="read", confined=True):
    pass


class Revoke(Request[Departed], name="revoke", repeatable=True, slow=True):
    machine: str


class Admin(Request[MachineView], name="admin", repeatable=True, slow=True):
    machine: str
    grant: bool


class NewKey(Named):
    public: str | None


class KeyRotate(Request[NewKey], name="key_rotate", slow=True):
    """Give this machine or one of its agents a new key. A repeat would end that key too."""

    name: str
    machine: bool = False


class RemoteView(TypedDict):
    remote: str
    prefix: str


class RemoteSet(Request[RemoteView], name="remote_set", repeatable=True, slow=True):
    url: str
    prefix: str = ""


class Repaired(TypedDict):
    repaired: bool
    retired: list[str]


class Repair(Request[Repaired], name="repair", repeatable=True, slow=True):
    """Join the sides of any ledger that the remote has forked."""
