"""What `doctor` finds by running the installed hooks."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gitbus.install.checks import installed
from gitbus.install.launch import Launch, own_programs
from support.harness import git
from support.installing import RUNTIMES, install, project, write  # noqa: F401
from support.network import script


@pytest.fixture
def bus(solo, monkeypatch):
    monkeypatch.setenv("GITBUS_HOME", str(solo.home))
    return solo


def findings(directory):
    return installed(directory).findings


def only(directory):
    [finding] = findings(directory)
    assert set(finding) == {"code", "message", "remedy"}
    return finding


def test_working_installs_and_other_peoples_broken_files_are_no_finding(bus, project):
    for runtime in RUNTIMES:
        install(runtime, project, "user")
    install("codex", project)
    write(project / ".gemini/settings.json", "{broken")
    assert findings(project) == []

    bus.run("daemon", "stop")
    (bus.home / "bus-id").rename(bus.home / "away")
    assert [finding["code"] for finding in findings(project)] == ["hook_failed"] * (len(RUNTIMES) + 1)


def test_the_hook_works_from_an_environment_whose_path_has_spaces(bus, scratch, project):
    (programs := scratch / "my env/bin").mkdir(parents=True)
    for name in ("pyvenv.cfg", "lib", "bin/python"):
        (programs.parent / name).symlink_to(Path(sys.prefix, name))
    source = Path(own_programs(), "gitbus-hook").read_text().partition("\n")[2]
    (hook := programs / "gitbus-hook").write_text(f"#!{programs}/python\n{source}")  # as pip writes it
    hook.chmod(0o755)

    def run(*words, stdin=""):
        environment = {**os.environ, "PATH": f"{programs}:/usr/bin:/bin", "GITBUS_AGENT": "bob"}
        done = subprocess.run(words, input=stdin, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        return done.stdout

    run(programs / "python", "-m", "gitbus", "install", "claude-code")
    assert "runtime hooks" in run(programs / "python", "-m", "gitbus", "doctor")
    [group] = json.loads((project / ".claude/settings.json").read_text())["hooks"]["Stop"]
    command, waiter = (handler["command"] for handler in group["hooks"])
    bus.client("alice").send("bob", "hello")
    event = json.dumps({"hook_event_name": "Stop", "session_id": "s1"})
    assert "| hello" in run("sh", "-c", command, stdin=event)
    assert run("sh", "-c", waiter, stdin=event) == ""  # nobody attends this session
    hook.unlink()
    assert run("sh", "-c", command) == run("sh", "-c", waiter) == ""
    run(programs / "python", "-m", "gitbus", "uninstall", "claude-code")
    assert not (project / ".claude").exists()


def test_each_fault_of_the_program_is_named(bus, scratch, project, monkeypatch):
    (programs := scratch / "bin").mkdir()
    install("codex", project, "user", Launch(str(programs), str(bus.home)))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert only(project)["code"] == "hook_not_found" and only(project)["remedy"].endswith("install codex --user")

    hook = script(programs / "gitbus-hook", "echo 'gitbus-hook: out of ink' >&2; exit 2")
    assert only(project)["code"] == "hook_failed" and "out of ink" in only(project)["message"]
    hook.chmod(0o644)
    assert only(project)["code"] == "hook_not_executable"
    script(hook, """echo '{"gitbus": "0", "bus": "another"}'""")
    assert only(project)["code"] == "hook_wrong_bus"
    script(hook, f"echo '{json.dumps({'gitbus': '0', 'bus': (bus.home / 'bus-id').read_text().strip()})}'")
    assert only(project)["code"] == "stale_install"


def test_each_fault_of_the_settings_is_named_and_mended_by_its_remedy(bus, project):
    settings = project / ".claude/settings.json"
    git(project, "init", "-q")
    (below := project / "src").mkdir()
    damages = [
        ("stale_install", lambda: (project / ".mcp.json").unlink()),
        ("stale_install", lambda: settings.write_text(settings.read_text().replace('"Stop"', '"Halt"'))),
        ("stale_install", lambda: settings.write_text(settings.read_text().replace("; gitbus-hook", "; /gitbus-hook"))),
        ("stale_install", settings.unlink),
        ("hook_wrong_bus", lambda: install("claude-code", project, launch=Launch(home="/another"))),
    ]
    install("claude-code", project)
    for code, damage in damages:
        damage()
        assert only(below)["code"] == code
        install("claude-code", project)
        assert findings(below) == []

    settings.write_text(settings.read_text()[:-9])
    assert only(project)["code"] == "bad_config"
    shutil.rmtree(project / ".claude")
    write(project.parent / "home/.config/gitbus/runtimes/mine.yaml", "binaries: x")
    assert only(project)["code"] == "bad_manifest"


def test_a_bom_is_kept_and_reported_where_it_switches_the_hooks_off(bus, project):
    write(project / ".codex/hooks.json", "\ufeff{}")
    assert "BOM" in bus.json("install", "codex")["advice"][0] and "BOM" in only(project)["message"]


def test_it_runs_nothing_that_a_cloned_project_supplies(bus, project, monkeypatch):
    script(project / "gitbus-hook", f"touch {project}/ran")
    install("codex", project, launch=Launch(str(project)))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert only(project)["code"] == "stale_install"

    python = script(project / "python", f"touch {project}/ran")
    install("codex", project, launch=Launch(own_programs(), python=str(python)))
    assert only(project)["code"] == "stale_install"

    hooks = project / ".codex/hooks.json"
    hooks.write_text(hooks.read_text().replace("|| true", f"|| true; touch {project}/ran"))
    assert only(project)["code"] == "stale_install" and not (project / "ran").exists()
