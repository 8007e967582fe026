"""The settings of a runtime that switch gitbus's hooks or MCP server off. Its manifest lists them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gitbus.api.errors import Error
from gitbus.api.health import Finding, finding
from gitbus_registry.runtimes import Manifest
from gitbus_registry.runtimes.switches import PACKAGE, Rule

from . import layers, trust
from .layers import Layer, shown, words
from .locating import top_and_main
from .packages import installed_parts

_STOPPED = {"hooks": "does not run gitbus's hooks", "mcp": "withholds gitbus's MCP tools"}


def findings(manifest: Manifest, directory: Path) -> list[Finding]:
    """What is switched off for a session that starts in `directory`. Trust still to be given is `trust.awaited`."""
    directory = directory.resolve()
    found: list[Finding] = []
    with noting_errors(found):
        is_trusted = trust.of_folder(manifest, directory)
        for rule in manifest.switches.rules:
            with noting_errors(found):
                if _is_bypassed(manifest, rule, directory):
                    continue
                read = layers.read(rule.files, directory)
                # A project's settings count once it is trusted, and until then they switch nothing on again.
                if is_trusted is not False:
                    found += _broken(manifest, rule, read, directory)
                if not is_trusted:
                    found += _broken(manifest, rule, [layer for layer in read if not layer.is_projects], directory)
        found += trust.refused(manifest, directory)
    return list({problem["message"]: problem for problem in found}.values())


@contextmanager
def noting_errors(found: list[Finding]) -> Iterator[None]:
    """Catch an Error, such as that of a file that cannot be parsed, and add it to `found` as a finding."""
    try:
        yield
    except Error as error:
        message = error.message.removesuffix(" No file was changed.")
        found.append(finding(error.code, message, "Correct or remove that file."))


def _is_bypassed(manifest: Manifest, rule: Rule, directory: Path) -> bool:
    """Whether the session also finds that part of gitbus where the setting does not reach."""
    if not (rule.scope or rule.spares_package):
        return False
    scopes = {held.scope for held in installed_parts(manifest, rule.stops, directory)}
    if rule.scope == PACKAGE:
        return scopes != {PACKAGE}
    return bool(scopes - {rule.scope}) if rule.scope else PACKAGE in scopes


def _broken(manifest: Manifest, rule: Rule, read: list[Layer], directory: Path) -> Iterator[Finding]:
    """Yield a finding for each setting in these layers that switches gitbus off by this rule.

    An `is` rule matches the whole value, and a `has` rule any one entry. A `lacks` rule is for an allow-list, and
    applies when no entry matches.
    """

    def off(layer: Layer, key: str, cause: str, remedy: str) -> Finding:
        message = f"{manifest.title} {_STOPPED[rule.stops]}: in {layer.source}, {key} {cause}."
        return finding(f"{rule.stops}_off", message, remedy)

    main = str(top_and_main(directory)[1])
    given = [
        (layer, key.replace("$main", json.dumps(main, ensure_ascii=False)), value)
        for layer in read
        for key in rule.keys
        if (value := layer.get([main if name == "$main" else name for name in key.split(".")])) is not None
    ]
    counted = given if rule.merged else given[-1:]
    if rule.test == "lacks":
        entries = [entry for *_, value in counted for entry in _entries(value)]
        is_allowed = any(rule.pattern.fullmatch(words(entry)) for entry in entries)
        if counted and not is_allowed and (entries or not rule.empty_allows):
            yield off(*counted[-1][:2], "leaves gitbus out", "Add gitbus to it, or remove that setting.")
        return
    for layer, key, value in counted:
        if rule.test == "has":
            for entry in _entries(value):
                if rule.pattern.fullmatch(words(entry)):
                    yield off(layer, key, f"has {shown(entry)}", "Remove that entry.")
        elif rule.pattern.fullmatch(words(value)):
            remedy = f"Set it to {shown(not value)}." if isinstance(value, bool) else "Remove that setting."
            yield off(layer, key, f"is {shown(value)}", remedy)


def _entries(value: Any) -> list[Any]:
    """A list's items, or a mapping's keys."""
    return list(value) if isinstance(value, list | dict) else []
