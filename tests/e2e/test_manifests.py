"""Runtimes as data: the built-in manifests, a user's own, and `gitbus runtimes`."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gitbus_registry import runtimes
from gitbus_registry.errors import RegistryError
from support.harness import Machine
from support.installing import FOR_THE_USER_ONLY, RUNTIMES, install, project, snapshot, uninstall, write  # noqa: F401
from support.network import script

OWN = """\
binaries: [my-cli]  # a comment
colour: teal
hooks:
  events: {Begin: start, Done: stop}
install:
  hooks: {format: jsonc, project: ".my/config.json#agent.hooks", fields: '{"timeoutMs": 9000}'}
  mcp: {format: jsonc, project: ".my/config.json#servers", fields: '{"run": "$words"}'}
  instructions: {format: section, project: AGENTS.md}
"""


def manifest(name, text):
    return write(runtimes.user_directory() / f"{name}.yaml", text)


@pytest.mark.parametrize("text", [OWN, "\ufeff\r\n" + OWN.replace("\n", "\r\n")])
def test_a_new_runtime_needs_no_code(text, scratch, project):
    manifest("my-cli", text)
    notes = write(project / "AGENTS.md", "# Mine\n\nNo line end")
    before = snapshot(scratch)
    for _ in range(2):
        install("my-cli", project)

    config = json.loads((project / ".my/config.json").read_text())
    [[begin]] = (group["hooks"] for group in config["agent"]["hooks"]["Begin"])
    assert "gitbus-hook my-cli" in begin["command"] and begin["timeoutMs"] == 9000
    assert config["servers"]["gitbus"]["run"][-2:] == ["gitbus", "mcp"]
    assert notes.read_text().startswith("# Mine\n\nNo line end\n") and notes.read_text().count("gitbus whoami") == 1
    assert runtimes.load("my-cli").document["colour"] == "teal"
    uninstall("my-cli", project)
    assert snapshot(scratch) == before


def test_an_override_changes_only_what_it_gives(project):
    manifest("claude-code", "wake:\n  adapter: tmux\ninstall:\n  mcp:\n")
    install("claude-code", project)
    settings = (project / ".claude/settings.json").read_text()
    assert "gitbus-hook claude-code" in settings and "--wait" not in settings and not (project / ".mcp.json").exists()


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("binaries: codex", "'binaries'"),
        ("binaries: ['a; b']", "'binaries'"),
        ("hooks: {events: {Stop: halt}}", "hooks: events: 'Stop'"),
        ("hooks: {subagent_tool: run}", "hooks: 'before_tool'"),
        ("hooks: {subagent_events: [Begin]}", "hooks: 'subagent_events'"),
        ("hooks: {input: {sesion: id}}", "hooks: input: 'sesion'"),
        ("hooks: {input: {session: ' '}}", "hooks: input: 'session'"),
        ("hooks: {output: {end: $text}}", "hooks: output: 'end'"),
        ("""hooks: {output: {stop: '{"reason": "$txt"}'}}""", "hooks: output: 'stop'"),
        ("hooks: {output: {stop: 'Mail: $text'}}", "hooks: output: 'stop'"),
        ("hooks: {dropped: [SessionBegin]}", "hooks: 'dropped'"),
        ("switches: {trust: {folders: {file: }}}", "switches: trust: folders: 'file'"),
        ("install: {hooks: {layout: tree}}", "install: hooks: 'layout'"),
        ("install: {hooks: {layout: list}}", "install: hooks: 'entry'"),
        ("install: []", "install"),
        ("install: {hooks: {format: xml}}", "install: hooks: 'format'"),
        ("install: {hooks: {project: ../out.json}}", "install: hooks: 'project'"),
        ("install: {hooks: {project: ~/out.json}}", "install: hooks: 'project'"),
        ("install: {hooks: {user: here.json}}", "install: hooks: 'user'"),
        ("install: {hooks: {fields: {timeout: 3}}}", "install: hooks: 'fields'"),
        ("install: {hooks: {format: plugin, plugin: /my/own.js}}", "install: hooks: 'plugin'"),
        ("""install: {mcp: {fields: '{"command": "other"}'}}""", "install: mcp: 'fields'"),
        ("""install: {mcp: {fields: '{"command": "$words", "x": null}'}}""", "install: mcp: 'fields'"),
        ("a: [", "line 2"),
    ],
)
def test_a_bad_manifest_is_named_with_its_field(text, field):
    path = manifest("codex", text)
    with pytest.raises(RegistryError) as error:
        runtimes.load("codex")
    assert error.value.code == "bad_manifest" and str(path) in error.value.message and field in error.value.message


def test_runtimes_lists_the_good_ones_beside_a_bad_one_without_a_bus(scratch, project):
    cli, env = Machine(scratch / "no-bus", "none"), {"PATH": str(scratch)}
    script(scratch / "codex", "exit 1")
    install("gemini", project)
    install("codex", project, "user")
    listed = {runtime["name"]: runtime for runtime in cli.json("runtimes", env=env)}
    assert set(listed) == {*RUNTIMES, *FOR_THE_USER_ONLY}
    assert [name for name in listed if listed[name]["installed"]] == ["codex"]
    configured = {name: runtime["configured"] for name, runtime in listed.items() if runtime["configured"]}
    assert configured == {"codex": ["user"], "gemini": ["project"]}
    assert all({"hooks", "mcp", "instructions"} <= set(runtime["supports"]) for runtime in listed.values())

    manifest("mine", "binaries: 7")
    done = cli.run("runtimes", exit=6)
    assert b"mine.yaml: 'binaries'" in done.stderr and all(name.encode() in done.stdout for name in RUNTIMES)
    assert [runtime["name"] for runtime in cli.json("runtimes", exit=6) if "error" in runtime] == ["mine"]
    assert cli.refused("install", "mine")["code"] == "bad_manifest"
    manifest("mine", "binaries: [mine]")
    assert cli.refused("install", "mine")["code"] == "not_installable"


def test_the_wheel_ships_the_manifests_the_plugin_and_the_skill(scratch):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", scratch]
    subprocess.run(build, cwd=Path(__file__).parents[2], check=True)
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
        plugins = [f"plugins/{name}.js" for name in ("_prelude", "opencode", "pi")]
        data = {f"gitbus_registry/runtimes/{name}" for name in (*plugins, *(f"{r}.yaml" for r in runtimes.names()))}
        assert {*data, "gitbus/install/skill.md"} <= set(wheel.namelist())
