"""A project and a home to install into, and a way to see all that changed in them."""

import os

import pytest

from gitbus.install import Plan, manifest_of
from gitbus.install.launch import Launch

RUNTIMES = ["claude-code", "codex", "gemini", "opencode", "droid", "copilot", "qwen", "pi", "kilo"]
# These read hooks from no project.
FOR_THE_USER_ONLY = ["kimi"]


@pytest.fixture
def project(scratch, monkeypatch):
    (project := scratch / "project").mkdir()
    monkeypatch.chdir(project)
    homes = ("CODEX_HOME", "GEMINI_CLI_HOME", "COPILOT_HOME", "QWEN_HOME", "KIMI_CODE_HOME")
    for variable in ("CLAUDE_CONFIG_DIR", "PI_CODING_AGENT_DIR", *homes):
        monkeypatch.delenv(variable, raising=False)
    return project


def install(runtime, project, scope="project", launch=None):
    Plan(manifest_of(runtime), scope, project).install(launch or Launch.here(scope)).carry_out()


def uninstall(runtime, project, scope="project"):
    Plan(manifest_of(runtime), scope, project).uninstall().carry_out()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def snapshot(root):
    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

    return {str(path.relative_to(root)): (path.lstat().st_mode, content(path)) for path in root.rglob("*")}
