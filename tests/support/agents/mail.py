"""Sending mail to a real runtime, and seeing when it reaches the model."""

import re

from .runtimes import RUNTIMES

SKILL = re.compile("Exchange mail with other coding agents|gitbus/SKILL.md")  # Codex lists only its name and file


def as_bob(name, lab, machine, *flags):
    runtime = RUNTIMES[name](lab, machine).install(*flags)
    runtime.run("gitbus", "join", "bob", "--runtime", name)
    return runtime


def arrives_in(runtime, text):
    """The positions of the requests that bring this text anew."""
    return [at for at, request in enumerate(runtime.model.requests) if text in request.news]


def sending(alice, step, *mail):
    def send_then(_):
        for body, urgent in mail:
            alice.send("bob", body, urgent=urgent)
        return step

    return send_then
