"""Reads and writes files for a confined caller, and only inside its *workspace*: its agent's own directories."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from gitbus.api.errors import Refused
from gitbus.api.mail import SAVED_MAIL
from gitbus.format.message import MAX_ATTACHMENTS, is_file_name
from gitbus.log.bus import Bus
from gitbus.store.folders import Folder, is_within
from gitbus_registry.entries import Agent

from .bindings import Sessions
from .identity import Identity

_CHUNK_BYTES = 1 << 20
_SCRATCH = "scratch-"


def directories(bus: Bus, sessions: Sessions, agent: Agent) -> list[str]:
    """Where an agent works: its --dir, and wherever its live sessions were started."""
    started_in = filter(is_project, (binding.directory for binding in sessions.live(agent.id)))
    return list(dict.fromkeys(filter(None, [bus.config.agent(agent.name).get("dir"), *started_in])))


def is_project(directory: str | None) -> bool:
    """False for the home directory and those above it, where a runtime runs when it has no project."""
    return bool(directory and not is_within(os.path.realpath(os.path.expanduser("~")), directory))


def clear_scratch(bus: Bus) -> None:
    """Remove the copies that a crash left."""
    for path in Path(bus.home.path).glob(f"{_SCRATCH}*"):
        shutil.rmtree(path, ignore_errors=True)


class Workspace:
    """The directories of a confined caller's agent, and its mailbox."""

    def __init__(self, bus: Bus, sessions: Sessions, identity: Identity) -> None:
        if identity.is_remote:
            raise Refused("not_allowed", "A token reaches no files on the server.")
        owner, cwd = identity.confinement and identity.confinement.owner, identity.caller.cwd
        self._bus = bus
        self._agent = agent = bus.state.agents[owner] if owner else identity.agent()
        otherwise = cwd if not owner and is_project(cwd) else None  # a runtime starts its MCP servers in its project
        roots = [*(directories(bus, sessions, agent) or (otherwise,)), bus.config.agent(agent.name).get("mailbox")]
        self.roots: list[str] = [root for root in roots if root]

    def holds(self, path: str) -> bool:
        """Whether a path is inside. The bus's home never is, even if the workspace surrounds it."""
        return any(is_within(path, root) for root in self.roots) and not is_within(path, self._bus.home.path)

    @contextlib.contextmanager
    def copies(self, paths: Sequence[str]) -> Iterator[list[str]]:
        """Private copies to attach, so that nothing can be swapped between the check and the read."""
        if len(paths) > MAX_ATTACHMENTS:
            raise Refused("too_large", f"A message takes up to {MAX_ATTACHMENTS} attachments. Put them in an archive.")
        if not paths:
            yield []
            return
        with self.scratch() as scratch:
            yield [self._copy(path, Path(scratch, str(number))) for number, path in enumerate(paths)]

    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=self._bus.home.path)

    def save(self, files: list[str], directory: str) -> list[str]:
        """Copy files into a directory here. Hidden names are refused, since sandboxes protect .git and the like."""
        target = self._resolve(directory)
        root = max((root for root in self.roots if is_within(target, root)), key=len)
        sources = {os.path.basename(file): Path(file) for file in files}
        if hidden := [part for part in (*PurePath(target).relative_to(root).parts, *sources) if part.startswith(".")]:
            raise Refused("not_allowed", f"From here gitbus writes to no hidden file or folder, such as {hidden[0]}.")
        try:
            with Folder.at(target, create_below=root) as folder:
                if target != root and (parent := PurePath(target).parent).name == SAVED_MAIL:
                    with Folder.at(str(parent)) as saved_mail:
                        saved_mail.keep_from_git()
                for name in filter(folder.stat, sources):
                    with folder.open(name) as present:
                        if present.read(sources[name].stat().st_size + 1) != sources[name].read_bytes():
                            raise Refused("exists", f"{target}/{name} exists and differs. Save to another directory.")
                for name, source in sources.items():
                    if not folder.stat(name):
                        folder.put(name, source.read_bytes())
        except OSError as error:
            raise Refused("not_saved", f"Cannot save to {directory}: {error.strerror}. Choose another.") from None
        return [os.path.join(directory, name) for name in sources]

    def _resolve(self, path: str) -> str:
        """The real path, which must be inside. Opening it later follows no link, so a swap in between fails."""
        with contextlib.suppress(ValueError):
            if self.roots and self.holds(real := os.path.realpath(os.path.join(self.roots[0], path))):
                return real
        name = self._agent.name
        remedy = f"Use a path in {self.roots[0]}" if self.roots else f"Give it one: gitbus join {name} --dir DIR"
        raise Refused("outside_workspace", f"{path[:300]!r} is outside the workspace of {name}. {remedy}")

    def _copy(self, path: str, into: Path) -> str:
        real, most = PurePath(self._resolve(path)), self._bus.state.policy["max-attachment"]
        if not is_file_name(name := os.path.basename(path)):
            raise Refused("bad_attachment", f"Cannot attach {path[:300]!r}: that is not a plain file name.")
        try:
            with Folder.at(str(real.parent)) as folder:
                source = folder.open(real.name)
        except OSError as error:
            raise Refused("bad_attachment", f"Cannot attach {path!r}: {error.strerror}. Attach a plain copy.") from None
        into.mkdir()
        with source, (into / name).open("wb") as copy:
            while (size := os.fstat(source.fileno()).st_size) <= most and (chunk := source.read(_CHUNK_BYTES)):
                copy.write(chunk)
        if size > most:
            raise Refused("too_large", f"{path} is over {most} bytes (policy max-attachment). Send a link instead.")
        return str(into / name)
