"""The home's `unsent/` folder, which holds mail that a drop left out and that could not be sent again.

`status` reports each message there until a person deletes its folder.
"""

import shutil
from pathlib import Path

from gitbus.format.message import Message
from gitbus.log import contents
from gitbus.log.bus import Bus
from gitbus.store import durable

_FOLDER = "unsent"
_LONGEST_NAME_BYTES = 255


def save(bus: Bus, id: str, sender: str, message: Message, obstacle: str) -> Path:
    """Write a message's text and attachments durably to a folder of their own, and return it."""
    folder = Path(bus.home.file(_FOLDER), id)
    shutil.rmtree(folder, ignore_errors=True)  # an earlier try may have been cut off
    durable.make_directory(str(folder / "files"))
    heading = f"From: {sender}\nTo: {message.to}\nAct: {message.act}\nNot sent again, since: {obstacle}"
    durable.save(str(folder / "message.txt"), f"{heading}\nSubject: {message.subject}\n\n{message.body}".encode())
    for number, attachment in enumerate(message.attachments, 1):
        name = f"{number}-{attachment.name}".encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
        contents.save_attachment(bus, message, attachment, path := folder / "files" / name)
        durable.flush_paths([str(path), str(path.parent)])
    return folder


def folders(bus: Bus) -> list[Path]:
    return sorted(Path(bus.home.file(_FOLDER)).glob("*"))
