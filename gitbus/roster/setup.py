"""`init` and `connect`: the only two ways that a bus comes to exist on a machine."""

import os
import re
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from gitbus.api.errors import NotStored, Refused
from gitbus.api.protocol import Json
from gitbus.format import token as token_format
from gitbus.format.branches import REGISTRY
from gitbus.format.objects import Signer
from gitbus.format.token import Token
from gitbus.home import Home
from gitbus.log import index, views
from gitbus.log.bus import Bus
from gitbus.log.failures import as_error
from gitbus.mode import Mode
from gitbus.store import durable, repository
from gitbus.store.keys import Keys
from gitbus.store.repository import HEADS, Repository
from gitbus.sync import scope
from gitbus.sync.ledger_writer import LedgerWriter, Proposal, build_commit
from gitbus.sync.syncer import Syncer
from gitbus.sync.transport import urls
from gitbus.sync.transport.failures import Unreachable
from gitbus.sync.transport.remote import TRACKING, Remote
from gitbus.trust.ledger import Ledger
from gitbus_registry import changes, names
from gitbus_registry.entries import Invite, Machine
from gitbus_registry.policy import FORMAT, Policy
from gitbus_registry.state import State, principal

from . import remotes

EPHEMERAL_LIFE_S = 12 * 3600  # unless it is given
# Holds the id of the bus being joined, until this machine is known to be in it.
_UNFINISHED = "setup-unfinished"
# What is left of the history after this long is verified by the committer, while the machine is in use.
_INDEX_FOR_S = 5.0


def init(
    home: Home, machine: str | None, url: str | None, prefix: str, format: int = FORMAT, encrypt: bool = False
) -> Json:
    """Create a bus with this machine as its admin, and push it to `url` if that is given."""
    if prefix and not url:
        raise Refused("bad_prefix", "--prefix names a place on the remote, so it needs --remote.")
    if encrypt and format < 2:
        raise Refused("old_format", "Encryption needs format 2. Leave out --format.")
    with _setting_up(home, "") as store:
        name = names.normalise(machine) if machine else _host_name()
        keys = Keys(home.keys)
        first = changes.with_key(Machine(id=names.new_id(name), admin=True), keys.create().public)
        proposal = Proposal(
            f"Create the bus on {name}", changes.first_state(first, Policy(format=format, encrypts=encrypt)).files
        )
        new = build_commit(store, REGISTRY, proposal, keys.signer(first), [])
        store.write(new)
        store.set_ref(HEADS + REGISTRY, new[-1].id)
        durable.save(home.machine_file, first.id.encode())
        with closing(Bus(home, new[-1].id)) as bus, closing(Syncer(bus, Mode(is_daemon=False))) as syncer:
            try:
                if url:
                    remotes.attach(syncer, urls.checked_url(url, os.getcwd()), prefix, first_push=True)
            except NotStored:
                if syncer.remote:  # which may hold the bus, so it must live on here
                    _finish(home, bus.id)
                raise
            _finish(home, bus.id)
            return {**_summary(syncer), "format": format}


def connect(home: Home, typed: str, machine: str | None, url: str | None, lifetime_s: float | None) -> Json:
    """Admit this machine to the bus of a token.

    `lifetime_s` makes the machine ephemeral. `url` replaces the token's, to add credentials or change route.
    The result's "recovered" says that this call has used an admin invite.
    """
    token = token_format.decode(typed)
    remote_url, prefix = urls.checked_url(url or token.remote, os.getcwd()), urls.checked_prefix(token.prefix)
    if os.path.exists(home.bus_file) and home.bus_id() == token.bus:
        name = names.name_of(Path(home.machine_file).read_text())
        shown = urls.without_credentials(remote_url)
        return {
            "bus": token.bus,
            "machine": name,
            "home": home.path,
            "remote": shown,
            "indexing": False,
            "recovered": False,
        }
    with _setting_up(home, token.bus) as store:
        remote = Remote(store, remote_url, prefix)
        remote.save()
        if not os.path.exists(home.machine_file):  # otherwise this resumes a try whose outcome was unknown
            _fetch_registry(store, remote)
            name = names.normalise(machine) if machine else _host_name()
            durable.save(home.machine_file, names.new_id(name).encode())
            state = _verified_state(home, store, remote, token)
            invite = _invite(state, token)
            if invite.limited:
                scope.start_narrow(store)
            if not machine and (lifetime_s or name in state.machines_by_name):
                name = invite.name[:50] if lifetime_s and invite.name != names.UNNAMED_INVITE else name
                durable.save(home.machine_file, names.new_id(f"{name}-{os.urandom(3).hex()}").encode())
        # As a daemon would, it leaves most of a long history for later.
        with closing(Bus(home, token.bus)) as bus, closing(Syncer(bus, Mode(is_daemon=True))) as syncer:
            _admit(syncer, token, lifetime_s)
            _finish(home, token.bus)
            deadline = time.monotonic() + _INDEX_FOR_S
            while syncer.backlog.channels and time.monotonic() < deadline:
                syncer.catch_up(whole=False)
            return {**_summary(syncer), "indexing": bool(syncer.backlog.channels), "recovered": bus.machine.admin}


@contextmanager
def _setting_up(home: Home, bus_id: str) -> Iterator[Repository]:
    """Lock a home and yield its new repository.

    A refusal leaves nothing behind. An unknown outcome leaves what repeating the command needs.
    """
    marker, created = Path(home.file(_UNFINISHED)), not os.path.isdir(home.path)
    try:
        _refuse_if_occupied(home, marker)
        durable.make_directory(home.path)
        os.chmod(home.path, 0o700)
        lock = home.try_lock()
    except OSError as cause:
        raise Refused("bad_home", f"Cannot use {home.path}: {cause.strerror}. Set another GITBUS_HOME.") from None
    if lock is None:
        raise Refused("exists", f"Another gitbus command is setting up {home.path}.")
    resuming = bool(bus_id) and marker.exists() and marker.read_text() == bus_id and os.path.exists(home.machine_file)
    try:
        _refuse_if_occupied(home, marker)
        try:
            if not resuming:
                _clear(home)
                durable.save(str(marker), bus_id.encode())
                repository.create_bare(home.repository, {})
            store = Repository(home.repository)
            store.prepare_for_writing()
            yield store
        except Exception as cause:
            error = as_error(cause)
            in_doubt = isinstance(error, NotStored) or (resuming and error.code == "remote_unreachable")
            if not in_doubt and not os.path.exists(home.bus_file):
                _clear(home)
                for leftover in (str(marker), home.lock):
                    durable.remove(leftover)
                if created and not os.listdir(home.path):
                    os.rmdir(home.path)
            raise error from None
    finally:
        os.close(lock)


def _refuse_if_occupied(home: Home, marker: Path) -> None:
    if os.path.exists(home.bus_file):
        remedy = "For another, run: gitbus setup --bus NAME, or gitbus connect TOKEN --bus NAME"
        raise Refused("exists", f"{home.path} already holds a bus. {remedy}")
    if not marker.exists() and (taken := [path for path in (home.repository, home.keys) if os.path.lexists(path)]):
        raise Refused("exists", f"{taken[0]} is in the way. Move it, or set GITBUS_HOME to a new directory.")


def _clear(home: Home) -> None:
    for directory in (home.repository, home.keys):
        shutil.rmtree(directory, ignore_errors=True)
    index.delete_index(home.index)
    for file in (home.machine_file, home.file("sync.json"), home.file("clock.json")):
        durable.remove(file)


def _finish(home: Home, bus_id: str) -> None:
    durable.save(home.bus_file, f"{bus_id}\n".encode())
    durable.remove(home.file(_UNFINISHED))


def _fetch_registry(store: Repository, remote: Remote) -> None:
    try:
        remote.fetch_registry_to(TRACKING + REGISTRY)
    except Unreachable as error:
        raise error.as_error(remote.shown, "If this machine reaches it another way, add: --remote URL") from None
    store.set_ref(HEADS + REGISTRY, store.ref(TRACKING + REGISTRY) or "")


def _verified_state(home: Home, store: Repository, remote: Remote, token: Token) -> State:
    """The fetched registry's state. Opening the bus indexes the verdicts, so a long registry is judged only once."""
    try:
        with closing(Bus(home, token.bus)) as bus:
            return bus.state
    except Refused as error:
        if error.code != "bad_registry":
            raise
    tip = store.ref(HEADS + REGISTRY) or ""
    if Ledger(store, token.bus).examine(tip)[tip].heads:
        raise Refused("ledger_forked", "The registry has forked. An admin must first run: gitbus repair")
    raise Refused("other_bus", f"{remote.shown} does not hold the bus of this token. Ask for a new one.")


def _admit(syncer: Syncer, token: Token, lifetime_s: float | None) -> None:
    bus, name = syncer.bus, names.name_of(syncer.bus.machine_id)
    invite = _invite(bus.state, token)

    def add_machine(state: State) -> State:
        if bus.machine_id in state.machines:
            return state
        current = _invite(state, token)
        if current.retired:
            raise Refused("invite_revoked", "This invite has been revoked. Ask an admin for: gitbus invite")
        if current.expires and current.expires <= (now := views.iso_time(time.time())):
            when = f"This invite expired at {current.expires}, and this machine's clock says {now}."
            raise Refused("invite_expired", f"{when} If that is right, ask for: gitbus invite")
        if state.uses_left(current) < 1:
            raise Refused("invite_used", "This invite has been used up. Ask an admin for: gitbus invite")
        if name in state.machines_by_name:
            remedy = "Leave out --machine: each job gets a name." if lifetime_s else "Choose another with --machine."
            raise Refused("taken", f"There is a machine named {name} already. {remedy}")
        if current.admin and lifetime_s:
            raise Refused(
                "not_allowed", "This is an admin invite, and an admin cannot be ephemeral. Use another invite."
            )
        expires = views.iso_time(time.time() + lifetime_s) if lifetime_s else None
        machine = Machine(id=bus.machine_id, admin=current.admin, invite=current.id, expires=expires)
        return state.put(changes.with_key(machine, bus.keys.create().public))

    signer = Signer(invite.name, principal(invite), token.key)
    LedgerWriter(syncer).change_registry(f"Connect {name}", add_machine, signer)


def _invite(state: State, token: Token) -> Invite:
    invite = state.keys.get(token.key.public, (None,))[0]
    if not isinstance(invite, Invite):
        raise Refused("bad_token", "This bus does not know that invite. Ask an admin for: gitbus invite")
    return invite


def _host_name() -> str:
    return re.sub(r"[^a-z0-9]+", "-", socket.gethostname().lower().partition(".")[0])[:50].strip("-") or "machine"


def _summary(syncer: Syncer) -> Json:
    bus, remote = syncer.bus, syncer.remote
    return {"bus": bus.id, "machine": bus.machine.name, "home": bus.home.path, "remote": remote and remote.shown}
