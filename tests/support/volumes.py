"""Dropping volumes in tests, and looking for what is left of one."""

import os
import subprocess
from pathlib import Path

from support.harness import git


def read_everything(machine, *agents):
    for name in agents:
        client = machine.client(name)
        if unread := [message.id for message in client.inbox()]:
            client.ack(*unread)


def branches_of(repository):
    return set(git(repository, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split())


def files_with(word, *folders):
    """The files that hold a word, and the repositories that have it in any object, reachable or not."""
    found = []
    for folder in folders:
        for path in (Path(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files):
            try:
                is_there = path.is_file() and word.encode() in path.read_bytes()
            except FileNotFoundError:  # something is still at work
                is_there = True
            if path.name == "objects":
                everything = ["git", f"--git-dir={path.parent}", "cat-file", "--batch-all-objects", "--batch"]
                done = subprocess.run(everything, capture_output=True)
                is_there = bool(done.returncode) or word.encode() in done.stdout
            found += [path] * is_there
    return found


def transcript(machine):
    """All that a machine shows, less what differs between machines."""
    shown = ("id", "channel", "from", "body", "thread", "state", "replaces", "task_state")
    return [{name: message.get(name) for name in shown} for message in machine.json("log", "--limit", 1000)]
