"""Installs gitbus's plugin or extension from this repository, with the runtime's own commands."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


def install_package(runtime, repository=REPOSITORY):
    if runtime.name == "claude-code":
        runtime.run("claude", "plugin", "marketplace", "add", "./", cwd=repository)
        runtime.run("claude", "plugin", "install", "gitbus@gitbus")
    else:
        runtime.run("gemini", "extensions", "install", repository / "packages/gemini", "--consent", stdin="y\n")
    return runtime
