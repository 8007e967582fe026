"""Runs a job's program until it has answered, has failed or must stop. Nothing of it is left running."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from tempfile import TemporaryFile
from typing import IO

from . import headless, lifeline, prompt
from .asking import Asker
from .job import FINISHED, Ending, Interruption, Job, tail

_START_S = 120.0  # to open a session, which may include downloading an adapter
_CANCEL_S = 5.0  # to end a turn when asked to
_DRAIN_S = 1.0  # for what is already in a pipe
_EXIT_S = 5.0  # between a program closing its output and its exit status, on a busy machine
_TICK_S = 0.05
_STDERR_BYTES = 2000  # that a failure quotes
_STDERR_SCANNED_BYTES = 64 * 1024

Process = asyncio.subprocess.Process


def run(job: Job, asker: Asker, timeout_s: float, spent_s: float, interruption: Interruption) -> Ending:
    """Run the job's program once. `spent_s` is how much of the time-out earlier runs have used."""
    job.prompted = False
    started = cache(time.monotonic)  # at the first look, when the program has been launched

    def reason_to_stop() -> Ending | None:
        elapsed = time.monotonic() - started()
        if not job.prompted and elapsed > (start_s := min(_START_S, timeout_s)):
            return Ending("timeout", f"did not open a session in {start_s:g} s.")
        if spent_s + elapsed > timeout_s:
            return Ending("timeout", f"timed out after {timeout_s:g} s.")
        return interruption()

    # Files, not pipes, which something left in the background could hold open.
    try:
        with TemporaryFile() as stderr:
            drive = partial(_acp, asker) if job.program.mode == "acp" else _headless
            ending = asyncio.run(drive(job, stderr, reason_to_stop))
            job.stderr = tail(_end_of(stderr), _STDERR_BYTES)
    except OSError as error:
        return Ending("error", f"could not be run: {error}")
    return ending


async def _acp(asker: Asker, job: Job, stderr: IO[bytes], reason_to_stop: Interruption) -> Ending:
    """Run one turn over ACP. If it must stop early, the runtime is first asked to cancel."""
    from .conversation import Conversation  # the SDK takes a second to import

    async with _started(job, subprocess.PIPE, stderr) as process:
        conversation = Conversation(job, asker, process)
        turn = asyncio.create_task(conversation.turn())
        try:
            if ending := await _until(lambda: turn.done() or process.returncode is not None, reason_to_stop):
                if job.prompted:
                    with suppress(OSError):
                        async with asyncio.timeout(_CANCEL_S):
                            await conversation.cancel()
                            await turn
                return ending
            with suppress(OSError):
                return await asyncio.wait_for(turn, _DRAIN_S)
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _EXIT_S)
            return _crash(process)
        finally:
            turn.cancel()
            with suppress(OSError):
                await asyncio.wait_for(conversation.close(), _DRAIN_S)


async def _headless(job: Job, stderr: IO[bytes], reason_to_stop: Interruption) -> Ending:
    """Run the headless command, with the prompt on its standard input."""
    with TemporaryFile() as stdout:
        async with _started(job, stdout, stderr) as process:
            assert process.stdin
            process.stdin.write(prompt.for_job(job).encode())
            process.stdin.close()
            job.prompted = True
            ending = await _until(lambda: process.returncode is not None, reason_to_stop)
        stdout.seek(0)
        stderr.seek(0)
        headless.read_output(job, stdout.read(), stderr.read())
    return ending or (_crash(process) if process.returncode else Ending(FINISHED))


async def _until(is_over: Callable[[], bool], reason_to_stop: Interruption) -> Ending | None:
    """Wait until `is_over`, and return None, or until there is a reason to stop, and return that."""
    while not is_over():
        if ending := reason_to_stop():
            return ending
        await asyncio.sleep(_TICK_S)
    return None


@asynccontextmanager
async def _started(job: Job, stdout: int | IO[bytes], stderr: IO[bytes]) -> AsyncIterator[Process]:
    """Start the job's program. `lifeline` ends it and its children after the block, or if the worker dies."""
    guard = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", lifeline.__file__), stdin=subprocess.PIPE, stdout=stderr, start_new_session=True
    )
    assert guard.stdin
    try:
        process = await asyncio.create_subprocess_exec(
            *job.program.words,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            cwd=job.directory,
            env=job.environment,
            start_new_session=True,
        )
        guard.stdin.write(b"%d\n" % process.pid)
        yield process
    finally:
        guard.stdin.close()
        await guard.wait()
    with suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), _DRAIN_S)


def _crash(process: Process) -> Ending:
    if (status := process.returncode) is None:
        return Ending("crash", "closed its output.")
    return Ending("crash", f"exited with status {status}." if status >= 0 else f"was killed by signal {-status}.")


def _end_of(file: IO[bytes]) -> bytes:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _STDERR_SCANNED_BYTES))
    return file.read(_STDERR_SCANNED_BYTES)
