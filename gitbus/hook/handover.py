"""Printing what the committer has for a session, and only then marking it read."""

import json
import os

from gitbus.api import protocol
from gitbus.api.mail import Ack
from gitbus.api.waking import Hook
from gitbus.client.blocking import Session


def hand_over(runtime: str, event: str, response: bytes | None) -> None:
    """`response` is the committer's answer, if it has been asked already."""
    session = Session()
    if response is None:
        found = session.call(Hook(runtime=runtime, event=event, environment=dict(os.environ)))
    elif "error" in (answer := json.loads(response)):
        raise protocol.error_from(answer)
    else:
        found = answer["result"]
    if not found:
        return
    printed = found["print"]
    with open(1, "wb", closefd=False) as stdout:
        stdout.write(f"{printed}\n".encode() if isinstance(printed, str) else protocol.to_line(printed))
    if found["read"]:
        session.core.caller.name = found["agent"]
        session.call(Ack(ids=found["read"]))
