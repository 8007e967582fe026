"""Adding gitbus to runtimes' settings for the user, where every worktree gets it, and taking out what was added."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gitbus.install import Plan, manifest_of
from gitbus.install.launch import Launch
from gitbus_registry import runtimes
from gitbus_registry.runtimes import Manifest

from .record import Record


def chosen(names: Sequence[str]) -> list[Manifest]:
    """The runtimes named, or else those on PATH that can be installed for."""
    manifests = {manifest.name: manifest for manifest in map(manifest_of, names or runtimes.names())}.values()
    return [m for m in manifests if names or (m.program() and any(part.places["user"] for part in m.install.parts))]


def installing(manifest: Manifest, allow: bool) -> Plan:
    """Plan a runtime's install for the user, and write nothing."""
    # A home in the hook's command would choose the bus for every project.
    return _plan(manifest).install(Launch.here("user", bake_home=False), allow=allow)


def install(manifest: Manifest, allow: bool, record: Record) -> Plan:
    """Install for a runtime, and record what that adds. The record is saved first, so that a crash can be undone."""
    plan, before = installing(manifest, allow), _kinds(_plan(manifest).uninstall())
    if added := _kinds(plan) - before:
        record.parts[manifest.name] = sorted({*record.parts.get(manifest.name, ()), *added})
    if (launch := _installed_launch(manifest)) and launch.home:
        record.homes[manifest.name] = launch.home
    record.save()
    plan.carry_out()
    return plan


def removing(runtime: str, record: Record) -> Plan:
    """Plan to take out the kinds of setting that setup added.

    What was installed before setup stays. If its hooks named a home then, they name it again.
    """
    manifest, added = manifest_of(runtime), record.parts.get(runtime, [])
    plan = _plan(_with_only(manifest, added))
    if plan.manifest.install.parts:
        plan.uninstall()
    if runtime in record.homes and (launch := _installed_launch(manifest)):
        plan.manifest = _with_only(manifest, [*_kinds(_plan(manifest).uninstall()).difference(added)])
        plan.install(replace(launch, home=record.homes[runtime]))
    return plan


def _plan(manifest: Manifest) -> Plan:
    return Plan(manifest, "user", Path.home())


def _kinds(plan: Plan) -> set[str]:
    return {kind for file in plan.files.values() for kind in file.holds}


def _with_only(manifest: Manifest, kinds: Sequence[str]) -> Manifest:
    parts = tuple(part for part in manifest.install.parts if part.kind in kinds)
    return replace(manifest, install=replace(manifest.install, parts=parts))


def _installed_launch(manifest: Manifest) -> Launch | None:
    plan = _plan(manifest)
    places = [place for part in manifest.install.parts if part.kind == "hooks" for place in plan.places(part)]
    return next((Launch.of(command) for file, edit in places for command in edit.hook_commands(file.text or "")), None)
