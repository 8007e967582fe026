"""The `switches:` section of a manifest: the settings and the trust that decide whether a runtime loads gitbus.

docs/manifests.md lists the fields.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..documents import Fields
from .install import SCOPES, Place, json_object

ENVIRONMENT = "environment"
PACKAGE = "package"  # the scope of what a plugin or an extension holds
_SCOPES = (*SCOPES, PACKAGE)
_KINDS = ("hooks", "mcp")
_TESTS = ("is", "has", "lacks")

_Lists = Mapping[str, tuple[str, ...]]  # lists of files, by name


@dataclass(frozen=True)
class Setting:
    """A test of one of the runtime's settings."""

    files: tuple[str, ...]  # the weakest first
    keys: tuple[str, ...]  # spellings of one setting, the weakest first
    test: str  # one of _TESTS
    pattern: re.Pattern[str]


@dataclass(frozen=True)
class Rule(Setting):
    """A setting that switches gitbus's hooks or MCP server off when its test holds."""

    stops: str  # one of _KINDS
    merged: bool  # every file counts, not only the strongest that has the setting
    empty_allows: bool
    scope: str | None  # it stops only what is installed for this scope
    spares_package: bool


@dataclass(frozen=True)
class FolderTrust:
    """Where a runtime records the folders that its user trusts: as a list, or as a mapping to each one's answer."""

    place: Place
    field: str | None  # if each answer is a mapping, the field that holds it
    trusted: str  # the answer that means yes
    parent_trusted: str | None  # the one that means yes for the folder's parent
    covers_below: bool  # an answer holds for every folder below. Otherwise, for a checkout and its worktrees.
    binds_user: bool  # what is installed for the user needs the trust too
    remedy: str  # for a folder that was refused


@dataclass(frozen=True)
class HookTrust:
    """Where a runtime records each trusted hook's hash, by its file and position."""

    place: Place
    defaults: Mapping[str, Any]  # what it fills in before hashing
    defaults_at_end: Mapping[str, Any]


@dataclass(frozen=True)
class Switches:
    rules: tuple[Rule, ...] = ()
    read_above: tuple[str, ...] = ()  # the parts that it also finds in the folders above, up to the checkout's top
    folders: FolderTrust | None = None
    waived: tuple[Setting, ...] = ()  # under any of these, it trusts every folder
    hooks: HookTrust | None = None


def parse(section: Fields) -> Switches:
    files, trust = section.section("files"), section.section("trust")
    lists = {name: files.texts(name, str.isprintable, "paths") for name in list(files.rest)}
    lists[ENVIRONMENT] = (ENVIRONMENT,)
    return Switches(
        tuple(_rule(Fields(f"{section.source}: rules", rule), lists) for rule in section.items("rules")),
        section.texts("read_above", _KINDS.__contains__, " or ".join(_KINDS)),
        _folders(trust.section("folders")) if "folders" in trust.rest else None,
        tuple(_setting(Fields(f"{trust.source}: waived", each), lists, ("is",)) for each in trust.items("waived")),
        _hooks(trust.section("hooks")) if "hooks" in trust.rest else None,
    )


def _rule(fields: Fields, lists: _Lists) -> Rule:
    return Rule(
        stops=fields.text("stops", _KINDS.__contains__, " or ".join(_KINDS)),
        **vars(_setting(fields, lists, _TESTS)),
        merged=fields.flag("merged"),
        empty_allows=fields.flag("empty_allows"),
        scope=fields.optional("scope", _SCOPES.__contains__, " or ".join(_SCOPES)),
        spares_package=fields.flag("spares_package"),
    )


def _setting(fields: Fields, lists: _Lists, tests: tuple[str, ...]) -> Setting:
    names = fields.texts("in", lists.__contains__, f"these names: {', '.join(lists)}")
    if not names:
        raise fields.error("in", "a list with at least one name")
    test = next(filter(fields.rest.__contains__, tests), "is")
    what = "given, unless 'has' or 'lacks' is" if tests[1:] else "given"
    try:
        pattern = re.compile(fields.text(test, what=what), re.DOTALL)
    except (re.error, RecursionError, OverflowError) as error:
        raise fields.error(test, f"a regular expression ({error})") from None
    files = tuple(file for name in names for file in lists[name])
    return Setting(files, tuple(fields.text("key").split()), test, pattern)


def _folders(fields: Fields) -> FolderTrust:
    return FolderTrust(
        Place.of(fields.text("file", str.isprintable, "a path")),
        fields.optional("field"),
        fields.optional("trusted") or "true",
        fields.optional("parent_trusted"),
        fields.flag("covers_below"),
        fields.flag("binds_user"),
        fields.optional("remedy") or "Remove that folder from $file.",
    )


def _hooks(fields: Fields) -> HookTrust:
    place = Place.of(fields.text("file", str.isprintable, "a path"))
    return HookTrust(place, json_object(fields, "defaults"), json_object(fields, "defaults_at_end"))
