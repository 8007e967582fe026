"""Reaching the committer from a sandbox, through request files. The bus's home is only read."""

import contextlib
import errno
import fcntl
import json
import os
import time

from gitbus.api import request_files
from gitbus.api.errors import NotStored, Refused
from gitbus.api.operation import Caller
from gitbus.api.protocol import Json
from gitbus.api.request_files import ANSWER, TAKEN, WAITING
from gitbus.home import Home

from .connection import Limits
from .waiting import IO

_ATTEMPTS = 5
# Whatever is removing the mailbox gets this long to finish, or it would trip over the next request.
_AFTER_VANISHING_S = 0.2
# The committer may notice a mailbox that was made again only at its next rescan.
_PICK_UP_TIMEOUT_S = 30.0
_LONGEST_PAUSE_S = 0.05
_OUTSIDE = "This sandbox keeps gitbus from the committer's socket"


class _Unwritable(Exception):
    pass


class FileTransport:
    """Writes a request into one of this machine's mailboxes, and polls for the answer beside it."""

    def __init__(self, home: Home, bus_id: str, io: IO) -> None:
        self._home = home
        self._io = io
        self._prefix = request_files.prefix(bus_id)
        self._agent: str | None = None  # who the committer has said that the caller is
        self.repeated = False  # an earlier try of the last request may have been served

    async def request(self, line: bytes, caller: Caller, limits: Limits) -> Json:
        """Try the likeliest mailbox first. If it is another agent's, the committer's refusal says whose to use."""
        self.repeated = False
        if not self._committer_is_running():
            raise self._no_committer()
        name = self._agent or (caller.name or caller.environment or "").lower().lstrip("@")
        boxes, tried, cause = self._boxes(name, caller.cwd or "/"), list[str](), ""
        while boxes:
            tried.append(path := boxes.pop(0)["path"])
            try:
                response = await self._deliver(path, line, limits)
            except _Unwritable as error:
                cause = cause or f" {error}"
                continue
            if response.get("error", {}).get("code") != "wrong_mailbox":
                return response
            name = self._agent = response["error"]["agent"]
            boxes, cause = [b for b in self._boxes(name, "/") if b["agent"] == name and b["path"] not in tried], ""
        raise Refused(
            "no_mailbox",
            f"{_OUTSIDE}, and {name or 'the caller'} has no mailbox that it can write to.{cause} Outside the sandbox, "
            f"run: gitbus join {name or 'NAME'} --runtime RUNTIME --dir WORKSPACE (or --mailbox DIR). "
            "In a read-only sandbox, use the gitbus MCP tools.",
        )

    def _boxes(self, name: str, cwd: str) -> list[Json]:
        """Every mailbox: that agent's first, then those nearest to the working directory."""
        try:
            with open(self._home.file(request_files.LIST), "rb") as file:
                boxes: list[Json] = json.load(file)
        except (OSError, ValueError):
            return []
        return sorted(boxes, key=lambda box: (box["agent"] != name, -len(os.path.commonpath([cwd, box["path"]]))))

    async def _deliver(self, mailbox: str, request: bytes, limits: Limits) -> Json:
        for attempt in range(_ATTEMPTS):
            if attempt:
                await self._io.sleep(_AFTER_VANISHING_S)
            name = f"{self._prefix}{time.time_ns():016x}{os.urandom(4).hex()}"
            stem = os.path.join(mailbox, request_files.DIRECTORY, name)
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(_remove, f"{stem}.tmp")
                try:
                    _make_folders(mailbox)
                    file = cleanup.enter_context(open(f"{stem}.tmp", "xb"))
                    fcntl.flock(file, fcntl.LOCK_EX)
                    file.write(request)
                    file.flush()
                    os.rename(file.name, stem + WAITING)
                except OSError as error:
                    if error.errno == errno.ENOENT and os.path.isdir(os.path.dirname(os.path.dirname(mailbox))):
                        continue  # its folders were removed as they were made
                    problem = f"Cannot write in {mailbox}: {error.strerror}."
                    if self.repeated or error.errno in (errno.ENOSPC, errno.EDQUOT):
                        raise NotStored("storage_failed", problem) from None
                    raise _Unwritable(problem) from None
                cleanup.callback(_remove, stem + ANSWER)
                cleanup.callback(_remove, stem + WAITING)
                if response := await self._answer(stem, limits):
                    return response
            self.repeated = True
        raise NotStored("no_answer", f"Requests keep vanishing from {mailbox}. See {self._home.log}")

    async def _answer(self, stem: str, limits: Limits) -> Json | None:
        """Wait for the answer. None if the request has vanished, as when `git clean` removes the mailbox."""
        started, pause = time.monotonic(), 0.001
        while True:
            running = self._committer_is_running()
            waiting = os.path.exists(stem + WAITING)
            pending = waiting or os.path.exists(stem + TAKEN)
            with contextlib.suppress(FileNotFoundError), open(stem + ANSWER, "rb") as file:
                response: Json = json.load(file)
                return response
            if not pending:
                return None
            if not running:
                if _remove(stem + WAITING) and not self.repeated:
                    raise self._no_committer()
                raise NotStored("no_answer", f"The committer stopped before it answered. {self._no_committer()}")
            if time.monotonic() - started > (_PICK_UP_TIMEOUT_S if waiting else limits.total_s):
                folder = os.path.dirname(stem)
                raise NotStored("no_answer", f"No answer in {folder}. Outside the sandbox: gitbus status")
            await self._io.sleep(pause)
            pause = min(1.2 * pause, _LONGEST_PAUSE_S)

    def _committer_is_running(self) -> bool:
        try:
            with open(self._home.lock, "rb") as lock:
                return request_files.is_locked(lock.fileno())
        except FileNotFoundError:
            return False
        except OSError:  # a sandbox may hide this too, and then only an answer tells
            return True

    def _no_committer(self) -> Refused:
        advice = "Outside the sandbox, run: gitbus daemon start"
        return Refused("no_committer", f"No committer is running, and none can start in this sandbox. {advice}")


def _make_folders(mailbox: str) -> None:
    """Make the mailbox again, as after `git clean`. The working directory around it is never made."""
    for folder in (os.path.dirname(mailbox), mailbox, os.path.join(mailbox, request_files.DIRECTORY)):
        if not os.path.isdir(folder):
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder, 0o700)


def _remove(path: str) -> bool:
    try:
        os.unlink(path)
    except OSError:
        return False
    return True
