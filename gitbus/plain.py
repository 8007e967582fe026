"""Messages as plain text. Mail is someone else's, so it reaches a terminal or a prompt only through `safe`."""

import re

from gitbus.protocol import Json

_CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\U000e0000-\U000e007f]"


def safe(text: str) -> str:
    if text.replace("\n", "").isprintable():
        return text
    return re.sub(_CONTROL, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def short(message: Json) -> str:
    return str(message["id"][:12])


def address(message: Json) -> str:
    return f"#{message['to']}" if message["channel"].startswith("channel/") else str(message["to"])


def state(message: Json) -> str:
    if message["held"]:
        return f"held for a human ({message['held']})"
    if message["state"] == "delivered" and message["notify"] == "failed":
        return "delivered, not yet surfaced"
    return str(message["state"])


def origin(message: Json) -> str:
    """What imported mail says of itself. Only the importer vouches for that, and it can be any text."""
    claims = message["imported"]
    said = [f"{word} {claims[part]}" for part, word in (("from", "from"), ("to", "to"), ("date", "at")) if claims[part]]
    return f"imported, said to be {' '.join(safe(' '.join(said)).split())}"


def has_own_subject(message: Json) -> bool:
    return not message["body"].removeprefix("\ufeff").lstrip().startswith(message["subject"].removesuffix("..."))


def render(message: Json, with_state: bool = False, body: str | None = None) -> str:
    """The header is the only line that starts at the margin, so no body can pass for another message."""
    notes = [message["act"], message["created_at"]]
    notes += ["urgent"] * message["urgent"] + [state(message)] * (with_state or bool(message["held"]))
    notes += ["a notice from gitbus"] * ("notice" in message)
    notes += [f"task, {message.get('task_state', 'open')}"] * (message.get("task") == "new")
    if message["in_reply_to"]:
        notes.append(f"re {message['in_reply_to'][:12]}")
    lines = [f"[{short(message)}] {message['from']} -> {address(message)} ({', '.join(notes)})"]
    if message.get("imported"):
        lines.append(f"  {origin(message)}")
    if has_own_subject(message):
        lines.append(f"  subject: {message['subject']}")
    lines += [f"  | {line}" for line in safe(message["body"] if body is None else body).rstrip("\n").split("\n")]
    lines += [f"  attached: {item['name']} ({item['size']} bytes)" for item in message["attachments"]]
    return "\n".join(lines)
