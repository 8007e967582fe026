"""Reading a plan: a YAML list of tasks that may name each other. It is checked whole, and each error gives its line."""

import graphlib
import hashlib
import json
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from gitbus.api.errors import Refused
from gitbus.api.tasks import MOST_PLAN_BYTES
from gitbus.format.schedule import MOST_PREREQUISITES, PRIORITIES, USUAL_PRIORITY
from gitbus_registry import documents
from gitbus_registry.documents import line_of
from gitbus_registry.errors import RegistryError
from gitbus_registry.names import suggestion

MOST_TASKS = 1000
_BAD = "bad_plan"
_REQUIRED = ("name", "to", "body")
_KEYS = (*_REQUIRED, "after", "priority", "runtime", "subject")
_NOTHING = ("", "~", "null")
_NAME = re.compile(r"[^,\x00-\x1f]{1,100}")
_ID = re.compile(r"[0-9a-fA-F]{4,40}")


class Step(NamedTuple):
    line: int
    name: str
    to: str
    body: str
    subject: str | None
    runtime: str | None
    priority: int
    after: dict[str, int]  # the line of each name or id


def parse(source: str, text: str) -> list[Step]:
    try:
        listed = documents.load_with_lines(source, text.encode(errors="surrogatepass"), MOST_PLAN_BYTES)
    except RegistryError as error:
        raise Refused(_BAD, error.message) from None
    if not (isinstance(listed, list) and listed):
        raise mistake(source, line_of(listed), 'A plan is a list of tasks, each starting with "- name:".')
    if listed[MOST_TASKS:]:
        raise mistake(source, line_of(listed[MOST_TASKS]), f"A plan has up to {MOST_TASKS:,} tasks.", "too_large")
    steps: dict[str, Step] = {}
    lines = text.removeprefix("\ufeff").split("\n")
    for entry in listed:
        step = _step(source, entry, max((earlier.line + 1 for earlier in list(steps.values())[-1:]), default=1))
        for said in (entry[key] for key in ("body", "subject") if key in entry):
            if re.match(r"\s+#\w", documents.what_follows(said, lines)):  # as in: body: Fix issue #12
                raise mistake(source, line_of(said), "YAML drops the text from # on. Put quotes around all of it.")
        if (first := steps.setdefault(step.name, step)) is not step:
            raise mistake(source, line_of(entry["name"]), f"The name {step.name!r} is taken, on line {first.line}.")
    return list(steps.values())


def in_order(source: str, steps: Sequence[Step]) -> list[Step]:
    """Return the steps with each after its prerequisites, and otherwise in the file's order."""
    by_name = {step.name: step for step in steps}
    earlier = {step.name: [name for name in step.after if name in by_name] for step in steps}
    places = {step.name: (number, 0) for number, step in enumerate(steps)}
    try:
        for name in graphlib.TopologicalSorter(earlier).static_order():
            places[name] = max([places[name], *((places[other][0], places[other][1] + 1) for other in earlier[name])])
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        shown = " after ".join(cycle[:10]) + " after ..." * bool(cycle[10:])
        raise mistake(source, by_name[cycle[0]].after[cycle[1]], f"These form a cycle: {shown}.") from None
    return sorted(steps, key=lambda step: places[step.name])


def keys(steps: Sequence[Step]) -> dict[str, str]:
    """Return each step's idempotency key. It comes from what the whole plan says, and not from how that is laid out."""
    said = sorted(
        (s.name, s.to.lower(), s.body.strip(), s.subject, s.runtime, s.priority, sorted(s.after)) for s in steps
    )
    whole = hashlib.sha256(json.dumps(said).encode()).hexdigest()[:24]
    return {name: f"plan/{whole}/{number}" for number, (name, *_) in enumerate(said)}


def could_be_id(typed: str) -> bool:
    return bool(_ID.fullmatch(typed))


def no_such_name(typed: str, names: Collection[str]) -> str:
    return f"No task in the plan is named {typed[:100]!r}.{suggestion(typed, names)}"


def mistake(source: str, line: int, problem: str, code: str = _BAD) -> Refused:
    # The problem comes last, since it may end in a command to copy.
    return Refused(code, f"Nothing was submitted. {source}, line {line}: {problem}", line=line)


def _step(source: str, entry: Any, earliest_line: int) -> Step:
    line = line_of(entry) if entry else earliest_line
    if not isinstance(entry, dict):
        raise mistake(source, line, "A task is a mapping, with name, to and body.")
    for key, value in entry.items():
        if key not in _KEYS:
            hint = suggestion(key.lower(), _KEYS) or f" Keys: {', '.join(_KEYS)}."
            raise mistake(source, line_of(key), f"No key {key[:40]!r}.{hint}")
        if not all(
            isinstance(item, str) for item in (value if key == "after" and isinstance(value, list) else [value])
        ):
            expected = "a list of names or ids" if key == "after" else "text"
            raise mistake(source, line_of(key), f"{key!r} must be {expected}.")
    given = {key: value for key, value in entry.items() if isinstance(value, list) or value.strip() not in _NOTHING}
    for key in (key for key in _REQUIRED if key not in given):
        raise mistake(
            source,
            line_of(entry[key]) if key in entry else line,
            f"This task has no {key!r}. Quote a value that starts with #.",
        )
    if not _NAME.fullmatch(name := given["name"].strip()):
        raise mistake(source, line_of(given["name"]), "A name is one line of up to 100 characters, with no comma.")
    if (priority := given.get("priority", str(USUAL_PRIORITY))) not in map(str, PRIORITIES):
        raise mistake(source, line_of(priority), f"A priority is from 0 (first) to {PRIORITIES[-1]}.")
    items = [given["after"]] if isinstance(given.get("after"), str) else given.get("after", [])
    after = {part.strip(): line_of(item) for item in items for part in item.split(",") if part.strip()}
    if len(after) > MOST_PREREQUISITES:
        raise mistake(source, line, f"A task has up to {MOST_PREREQUISITES:,} prerequisites.", "too_large")
    subject, runtime = (given[key].strip() if key in given else None for key in ("subject", "runtime"))
    return Step(line, name, given["to"].strip(), str(given["body"]), subject, runtime, int(priority), after)
