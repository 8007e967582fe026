"""Killing a process leaves the page cache intact, so durability is checked in the system calls themselves."""

import os
import re
import subprocess

import pytest

from harness import GITBUS, eventually

CALLS = "trace=fsync,rename,renameat,renameat2,mkdir,mkdirat,sendto"


@pytest.mark.parametrize("copies", [1, 20], ids=["loose", "pack"])
def test_all_that_a_message_needs_is_flushed_before_its_answer(solo, scratch, copies):
    solo.stop()
    (attachment := scratch / "notes.txt").write_text("attached")
    trace = scratch / "trace"
    command = ["strace", "-f", "-y", "-z", "-s", "40", "-e", CALLS, "-o", trace, GITBUS, "daemon", "run"]
    with subprocess.Popen(command, env={**os.environ, **solo.env}):
        try:
            eventually(solo.pid)
            alice = solo.client("alice")
            alice.send_many([{"to": "bob", "body": "one"}] * copies)
            alice.send_many([{"to": "carol,all", "body": "two"}] * copies)
            alice.send("bob", "three", attach=[attachment])
        finally:
            solo.stop()

    flushed, unflushed_directories, answers, refs_moved = set(), set(), 0, 0
    for line in trace.read_text().splitlines():
        paths = [path for path in re.findall(r'"([^"]*)"', line) if path.startswith(str(solo.repository))]
        if found := re.search(r"fsync\(\d+<(.*?)>", line):
            flushed.add(found[1])
            unflushed_directories.discard(found[1])
        elif paths and "rename" in line:
            assert paths[0] in flushed, f"renamed before it was flushed: {line}"
            flushed.remove(paths[0])
            if "/refs/" in paths[1]:
                refs_moved += 1
                assert not [path for path in unflushed_directories if "/objects" in path], line
            unflushed_directories.add(os.path.dirname(paths[1]))
        elif paths and "mkdir" in line:
            unflushed_directories.add(os.path.dirname(paths[0]))
        elif r"{\"result\":[{\"id\"" in line:
            answers += 1
            assert refs_moved >= answers
            assert not unflushed_directories
    assert (answers, refs_moved) == (3, 4)
