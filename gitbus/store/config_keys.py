"""The keys of config.yaml. Any other is ignored, so a misspelt one has to be pointed out."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from gitbus_registry.names import suggestion

PATH_KEYS = ("dir", "mailbox", "mount", "worktree", "automatic")
WORKER_KEYS = ("senders", "permissions", "verify", "verify_retries")
_TOP_KEYS = ("agents", "ring", "usage")
_AGENT_KEYS = (*PATH_KEYS, "budget", "launch", "notify", "worker")
_LAUNCH_KEYS = ("command", "dir")
# An adapter from another package takes whatever settings it likes.
_ADAPTER_KEYS = {
    "command": ("command",),
    "desktop": (),
    "kitty": ("pane", "socket"),
    "none": (),
    "program": (),
    "socket": (),
    "terminal": (),
    "tmux": ("pane", "socket"),
    "waiter": (),
}
_LONGEST_SHOWN = 40


class UnknownKey(NamedTuple):
    path: str
    hint: str


def unknown_keys(document: Mapping[str, Any], agents: Collection[str]) -> Iterator[UnknownKey]:
    """`document` has passed the checks of its values. `agents` are the names that the bus has ever had."""
    yield from _unknown("", document, _TOP_KEYS)
    for name, settings in (document.get("agents") or {}).items():
        if not settings:
            continue
        if name not in agents and "automatic" not in settings:  # those are written before their agent joins
            yield UnknownKey(f"agents.{name}", f"No agent has that name.{suggestion(name, agents)}")
        yield from _unknown(f"agents.{name}.", settings, _AGENT_KEYS)
        yield from _unknown(f"agents.{name}.launch.", settings.get("launch"), _LAUNCH_KEYS)
        yield from _unknown(f"agents.{name}.worker.", settings.get("worker"), WORKER_KEYS)
        if (notify := settings.get("notify")) and (own := _ADAPTER_KEYS.get(notify["adapter"])) is not None:
            yield from _unknown(f"agents.{name}.notify.", notify, ("adapter", "dir", *own))


def _unknown(prefix: str, section: object, known: Collection[str]) -> Iterator[UnknownKey]:
    for key in section if isinstance(section, dict) else ():
        if key not in known:
            shown = key[:_LONGEST_SHOWN]
            hint = suggestion(shown.lower(), known).strip() or f"The keys there are {', '.join(known)}."
            yield UnknownKey(prefix + shown, hint)
