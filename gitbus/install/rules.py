"""The `switches:` section of a manifest: which settings turn gitbus off. docs/operations.md lists the fields."""

import re
from dataclasses import dataclass

from gitbus.api.errors import Refused
from gitbus_registry.documents import Fields
from gitbus_registry.errors import RegistryError
from gitbus_registry.runtimes import Manifest
from gitbus_registry.runtimes.install import SCOPES

ENVIRONMENT = "environment"
PACKAGE = "package"  # the scope of what a plugin or an extension holds
_SCOPES = (*SCOPES, PACKAGE)
_KINDS = ("hooks", "mcp")
_TESTS = ("is", "has", "lacks")
_TRUSTS = ("codex", "gemini")


@dataclass(frozen=True)
class Rule:
    stops: str  # one of _KINDS
    files: tuple[str, ...]  # the weakest first
    keys: tuple[str, ...]  # spellings of one setting, the weakest first
    test: str  # one of _TESTS
    pattern: re.Pattern[str]
    merged: bool  # every file counts, not only the strongest that has the setting
    empty_allows: bool
    scope: str | None  # it stops only what is installed for this scope
    spares_package: bool


@dataclass(frozen=True)
class Rules:
    rules: tuple[Rule, ...]
    trust: str | None  # whose way of recording trust it has
    read_above: tuple[str, ...]  # the parts that it also finds in the folders above, up to the top of the checkout


def of(manifest: Manifest) -> Rules:
    try:
        section = Fields(manifest.source, dict(manifest.document)).section("switches")
        files = section.section("files")
        lists = {name: files.texts(name, str.isprintable, "paths") for name in list(files.rest)}
        lists[ENVIRONMENT] = (ENVIRONMENT,)
        return Rules(
            tuple(_rule(Fields(f"{section.source}: rules", rule), lists) for rule in section.items("rules")),
            section.optional("trust", _TRUSTS.__contains__, " or ".join(_TRUSTS)),
            section.texts("read_above", _KINDS.__contains__, " or ".join(_KINDS)),
        )
    except RegistryError as error:
        raise Refused("bad_manifest", error.message) from None


def _rule(fields: Fields, lists: dict[str, tuple[str, ...]]) -> Rule:
    stops = fields.text("stops", _KINDS.__contains__, " or ".join(_KINDS))
    names = fields.texts("in", lists.__contains__, f"these names: {', '.join(lists)}")
    if not names:
        raise fields.error("in", "a list with at least one name")
    test = next(filter(fields.rest.__contains__, _TESTS), "is")
    try:
        pattern = re.compile(fields.text(test, what="given, unless 'has' or 'lacks' is"), re.DOTALL)
    except re.error as error:
        raise fields.error(test, f"a regular expression ({error})") from None
    files = tuple(file for name in names for file in lists[name])
    keys = tuple(fields.text("key").split())
    scope = fields.optional("scope", _SCOPES.__contains__, " or ".join(_SCOPES))
    merged, empty_allows, spares_package = map(fields.flag, ("merged", "empty_allows", "spares_package"))
    return Rule(stops, files, keys, test, pattern, merged, empty_allows, scope, spares_package)
