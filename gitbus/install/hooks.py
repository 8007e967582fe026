"""gitbus's entries among a runtime's hooks, in each of the layouts that a manifest may name."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from . import jsonc
from .edits import Edit
from .launch import Launch, calls_hook


class Handler(NamedTuple):
    """One hook in a runtime's settings."""

    event: str
    key: jsonc.Key  # where it is in the file
    fields: dict[str, Any]


class Hooks(Edit):
    """Adds and removes gitbus's hooks. Each subclass says where one layout keeps them."""

    def add(self, text: str, launch: Launch) -> str:
        events = self.manifest.hooks.installed
        for name, value in self.part.header.items():
            if name not in self.mapping_at(text, ()):
                text = self.syntax.put(text, (name,), value)
        for event in dict.fromkeys(found.event for found in self.ours(text) if found.event not in events):
            text = self._strip(text, event)
        for event, moment in events.items():
            wanted = self._wanted(event, moment, launch)
            ours = [found for found in self.ours(text) if found.event == event]
            if len(ours) != len(wanted):
                text = self._append(self._strip(text, event), event, wanted)
                continue
            for found, handler in zip(ours, wanted, strict=True):
                if found.fields != handler:
                    text = self.syntax.put(text, found.key, handler)
        return text

    def strip(self, text: str) -> str:
        stripped = self._strip(text, None)
        if stripped != text and self.mapping_at(stripped, ()) == self.part.header:
            for name in self.part.header:
                stripped = self.syntax.remove(stripped, (name,))
        return stripped

    def hook_commands(self, text: str) -> list[str]:
        return [found.fields[self._field("$command")] for found in self.ours(text)]

    def is_used(self, text: str) -> bool:
        return any(self._handlers(text))

    def ours(self, text: str) -> list[Handler]:
        command = self._field("$command")
        return [found for found in self._handlers(text) if calls_hook(found.fields.get(command), self.manifest.name)]

    def others(self, text: str) -> list[Handler]:
        """The hooks that are not gitbus's, with their positions."""
        ours = self.ours(text)
        return [found for found in self._handlers(text) if found not in ours]

    def _field(self, placeholder: str) -> str:
        """The name of the field in which a handler has its command, or its event."""
        return next(name for name, value in self.part.entry.items() if value == placeholder)

    def _wanted(self, event: str, moment: str, launch: Launch) -> list[dict[str, Any]]:
        """Return the handlers that an event should have: gitbus's hook, and for some runtimes its waiter."""

        def handler(command: str, fields: Any) -> dict[str, Any]:
            values = {"$command": command, "$event": event}
            entry = {name: values.get(str(value), value) for name, value in self.part.entry.items()}
            return {**entry, **fields, self._field("$command"): command}

        # Runtimes give the end of a session a short limit of their own.
        handlers = [handler(launch.hook(self.manifest.name), {} if moment == "end" else self.part.fields)]
        if self.manifest.wake.adapter == "waiter" and self.part.waiter_fields and moment in ("start", "prompt", "stop"):
            handlers.append(handler(launch.waiter(self.manifest.name), self.part.waiter_fields))
        # Where there are groups, the matcher is the group's.
        return handlers if self.part.layout == "groups" else [each | self._matcher(event) for each in handlers]

    def _matcher(self, event: str) -> dict[str, str]:
        hooks = self.manifest.hooks
        matcher = hooks.subagent_tool if event == hooks.before_tool else self.part.matchers.get(event)
        return {"matcher": matcher} if matcher else {}

    def _list_at(self, text: str, key: tuple[str, ...]) -> list[Any]:
        if not isinstance(found := self.mapping_at(text, key[:-1]).get(key[-1], []), list):
            raise ValueError(f"{'.'.join(key)} must hold a list")
        return found

    def _strip(self, text: str, only_event: str | None) -> str:
        for found in reversed(self.ours(text)):
            if only_event in (None, found.event):
                text = self._remove(text, found)
        return text

    def _remove(self, text: str, handler: Handler) -> str:
        return self.syntax.remove(text, handler.key)

    def _append(self, text: str, event: str, handlers: list[dict[str, Any]]) -> str:
        key = self._key_of(event)
        for handler in handlers:
            text = self.syntax.put(text, (*key, len(self._list_at(text, key))), handler)
        return text

    def _key_of(self, event: str) -> tuple[str, ...]:
        """Where the list is that this event's handlers go in."""
        return (*self.key, event)

    def _handlers(self, text: str) -> Iterator[Handler]:
        raise NotImplementedError


class ListsOfHooks(Hooks):
    """Under each event, a list of handlers."""

    def _handlers(self, text: str) -> Iterator[Handler]:
        for event, handlers in self.mapping(text).items():
            for position, fields in _mappings(handlers):
                yield Handler(event, (*self.key, event, position), fields)


class ListOfHooks(Hooks):
    """One list of handlers, each of which names its event."""

    def _key_of(self, event: str) -> tuple[str, ...]:
        return self.key

    def _handlers(self, text: str) -> Iterator[Handler]:
        for position, fields in _mappings(self._list_at(text, self.key)):
            yield Handler(str(fields.get(self._field("$event"))), (*self.key, position), fields)


class GroupsOfHooks(Hooks):
    """Under each event a list of groups, each with a list of handlers.

    Where a runtime trusts hooks by their position, gitbus's group is emptied and used again, so that no other moves.
    """

    def _append(self, text: str, event: str, handlers: list[dict[str, Any]]) -> str:
        groups, vacant = self._list_at(text, self._key_of(event)), {**self._matcher(event), "hooks": []}
        if self.part.trusted_by_position and vacant in groups[:-1]:
            return self.syntax.put(text, (*self.key, event, groups.index(vacant), "hooks"), handlers)
        return self.syntax.put(text, (*self.key, event, len(groups)), {**vacant, "hooks": handlers})

    def _remove(self, text: str, handler: Handler) -> str:
        key, number = handler.key[:-2], int(handler.key[-3])
        groups = self.mapping(text)[handler.event]
        if len(groups[number]["hooks"]) > 1:
            return self.syntax.remove(text, handler.key)
        if self.part.trusted_by_position and groups[number + 1 :]:
            return self.syntax.put(text, (*key, "hooks"), [])
        return self.syntax.remove(text, key)

    def _handlers(self, text: str) -> Iterator[Handler]:
        for event, groups in self.mapping(text).items():
            for number, group in _mappings(groups):
                for position, fields in _mappings(group.get("hooks")):
                    yield Handler(event, (*self.key, event, number, "hooks", position), fields)


BY_LAYOUT: dict[str, type[Hooks]] = {"groups": GroupsOfHooks, "lists": ListsOfHooks, "list": ListOfHooks}


def _mappings(value: Any) -> list[tuple[int, dict[str, Any]]]:
    return [(at, item) for at, item in enumerate(value if isinstance(value, list) else []) if isinstance(item, dict)]
