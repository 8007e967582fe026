"""Messages as plain text. Mail is someone else's, so it reaches a terminal or a prompt only through `safe`."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from re import Match

    from gitbus.api.knowledge import PinView
    from gitbus.api.views import Headed, MessageView, RecipientView

NOT_OPENED = "(Sealed, and cannot be opened here.)"
# The flags of England, Scotland and Wales are spelled in tag characters. Any other run of those can smuggle text.
_FLAGS = "|".join(
    "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in f"gb{land}\x7f") for land in ("eng", "sct", "wls")
)
_CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\U000e0000-\U000e007f]"
# A screen draws nothing for these, while a model reads them.
_INVISIBLE = (
    "[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180e\u200b\u200e\u200f\u2060-\u206f\u3164\ufe00-\ufe0d\ufeff\uffa0"
    "\ufff0-\ufffc\ud800-\udfff\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
# Emoji and some scripts need one or two of these in a row. ASCII needs none.
_JOINER = "[\u180b-\u180d\u180f\u200c\u200d\ufe0e\ufe0f]"
_NEEDLESS_JOINERS = f"{_JOINER}{{3,}}|(?<![^\x00-\x7f]){_JOINER}+(?![^\x00-\x7f])"
# What a person cannot see, as the group "unseen". A match without that group is a flag.
UNSEEN = f"{_FLAGS}|(?P<unseen>{_CONTROL}|{_INVISIBLE}|{_NEEDLESS_JOINERS})"


def safe(text: str) -> str:
    if text.replace("\n", "").replace("\t", "").isprintable():
        return text
    return _spell_out(f"{_FLAGS}|(?P<unseen>{_CONTROL})", text)


def visible(text: str) -> str:
    """For a person, who must see all that a model would read."""
    return _spell_out(UNSEEN, text)


def _spell_out(pattern: str, text: str) -> str:
    import re  # slow to import, and most mail does not need it

    return re.sub(pattern, spelled_out, text.replace("\r\n", "\n"))


def spelled_out(found: Match[str]) -> str:
    return ascii(found[0])[1:-1] if found["unseen"] else found[0]


def quoted(text: str) -> str:
    return "\n".join(f"  | {line}" for line in safe(text).rstrip("\n").split("\n"))


def short(message: Headed) -> str:
    return message["id"][:12]


def address(message: Headed) -> str:
    return f"#{message['to']}" if message["channel"].startswith("channel/") else message["to"]


def state(message: MessageView, recipient: RecipientView | None = None) -> str:
    """How far a message has got, or how far with one of its recipients."""
    progress = recipient or message
    if "reason" in progress:
        return f"undeliverable ({progress['reason']})"
    if message["held"]:
        return f"held for a human ({message['held']})"
    if progress["state"] == "delivered" and progress["notify"] == "failed":
        return "delivered, not yet surfaced"
    return progress["state"]


def outcome(message: MessageView) -> str:
    return f"{short(message)} to {address(message)}: {state(message)}"


def warning(message: MessageView) -> str | None:
    """Why a message that has just been sent may not be read."""
    unheard = f"nobody else is in {address(message)}, so this is in no inbox. See: gitbus channel list"
    return "\n".join(filter(None, (None if message["recipients"] else unheard, message.get("warning")))) or None


def origin(message: MessageView) -> str:
    """What imported mail says of itself. Only the importer vouches for that, and it can be any text."""
    claims = message["imported"]
    said = [f"{word} {v}" for word, v in (("from", claims["from"]), ("to", claims["to"]), ("at", claims["date"])) if v]
    return f"imported, said to be {' '.join(safe(' '.join(said)).split())}"


def body(message: Headed) -> str:
    """A message's text, or what stands in for it where it cannot be opened."""
    return NOT_OPENED if message["body"] is None else message["body"]


def has_own_subject(message: Headed) -> bool:
    start = message["subject"].removesuffix("...")
    return message["body"] is not None and not message["body"].removeprefix("\ufeff").lstrip().startswith(start)


def privacy(message: Headed) -> list[str]:
    """The words that say how a message is kept from readers."""
    sealed = "private" if message["private"] else "sealed" if message["sealed"] else None
    return [*filter(None, (sealed, message["redacted"] and f"redacted by {message['redacted']}"))]


def pinning(pin: PinView) -> str:
    copy = f". Its text is a copy, vouched for only by {pin['copied_by']}" if pin["copied_by"] else ""
    return f"pinned in {address(pin)} by {pin['pinned_by']}{copy}"


def dollars(amount: float | None) -> str:
    """An amount that is too small to show in cents does not pass for nothing."""
    return (
        "unknown"
        if amount is None
        else f"${amount:,.2f}"
        if amount >= 0.01 or not amount
        else f"${max(amount, 1e-4):.4f}"
    )


def is_blocked_task(message: MessageView) -> bool:
    return message.get("task_state") == "open" and message.get("task_ready") is False


def render(message: MessageView, with_state: bool = False) -> str:
    """The header is the only line that starts at the margin, so no body can pass for another message."""
    notes = [message["act"], message["created_at"], *privacy(message)]
    if message["urgent"]:
        notes.append("urgent")
    if with_state or message["held"]:
        notes.append(state(message))
    if "notice" in message:
        notes.append("a notice from gitbus")
    if message.get("task") == "new":
        notes.append(f"task, {'blocked' if is_blocked_task(message) else message.get('task_state', 'open')}")
    if message["in_reply_to"]:
        notes.append(f"re {message['in_reply_to'][:12]}")
    lines = [f"[{short(message)}] {message['from']} -> {address(message)} ({', '.join(notes)})"]
    if message.get("imported"):
        lines.append(f"  {origin(message)}")
    if "task_subject" in message:
        cost = f" (cost about {dollars(message['task_cost_usd'])})" if "task_cost_usd" in message else ""
        lines.append(f"  task: {safe(message['task_subject'])}{cost}")
    if has_own_subject(message):
        lines.append(f"  subject: {message['subject']}")
    lines.append(quoted(body(message)))
    lines += [f"  attached: {item['name']} ({item['size']} bytes)" for item in message["attachments"]]
    return "\n".join(lines)
