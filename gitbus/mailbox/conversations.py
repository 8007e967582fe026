"""A conversation is a thread. A script may give one a name, which travels in the keys of its messages.

So any machine finds the name, from git alone and through the index of keys. Sealed mail carries such a key inside.
"""

import contextlib
import re
from urllib.parse import quote, unquote

from gitbus.api.errors import Refused
from gitbus.api.mail import MessageView
from gitbus.log import contents, index, views
from gitbus.log.bus import Bus

_MOST_NAME_CHARACTERS = 100
_NAMED = re.compile(r"conversation/([^/]+)/")
_ID = re.compile(r"[0-9a-f]{12,40}")


def name_of(bus: Bus, message: MessageView) -> str:
    """Return the name of a message's conversation, or its thread's id if it has none."""
    keys = [message["key"], index.messages.key_of(bus.index, message["thread"])]
    named = next(filter(None, (_NAMED.match(key or "") for key in keys)), None)
    return unquote(named[1]) if named else message["thread"]


def find(bus: Bus, conversation: str) -> tuple[str | None, str]:
    """Return a conversation's thread, or None if it has not begun, and the prefix for the keys of its messages."""
    if _ID.fullmatch(conversation):
        with contextlib.suppress(Refused):
            row = views.find(bus, conversation)
            return contents.outline(bus, row.id).thread or row.id, ""
    if len(name := quote(conversation, safe="", errors="replace")) > _MOST_NAME_CHARACTERS:
        raise Refused("bad_message", f"'conversation' is up to {_MOST_NAME_CHARACTERS} plain characters.")
    start = f"conversation/{name}/"
    first = index.messages.first_with_key_prefix(bus.index, start)
    return first and (contents.outline(bus, first).thread or first), start
