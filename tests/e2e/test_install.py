"""`install` and `uninstall` touch only what is gitbus's."""

import json
import re
import shutil
import subprocess
import tomllib

import pytest

from gitbus.api.errors import Refused
from gitbus.install import jsonc
from gitbus.install.launch import Launch
from support.harness import Machine
from support.installing import FOR_THE_USER_ONLY, RUNTIMES, install, project, snapshot, uninstall, write  # noqa: F401
from support.network import script

THEIR_HOOK = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint"}]}
SETTINGS = json.dumps({"theme": "é", "hooks": {"Stop": [THEIR_HOOK]}}, indent=4, ensure_ascii=False) + "\n"
COMMENTED = '// mine\n{\n\t"theme": "a//b", // why\n\t/* "hooks": 1 */\n\t"mcp": {"x": {}}\n}'
CONFIG = '# mine\nmodel = "x"  # why\n\n[mcp_servers.other]\ncommand = "o"\n'
THEIRS = {
    "claude-code": {".claude/settings.json": SETTINGS, ".mcp.json": '{"mcpServers":{"x":{"command":"x"}}}'},
    "codex": {".codex/hooks.json": SETTINGS, ".codex/config.toml": CONFIG},
    "gemini": {".gemini/settings.json": COMMENTED},
    "opencode": {"opencode.jsonc": COMMENTED},
    "droid": {".factory/hooks.json": json.dumps({"Stop": [THEIR_HOOK]}), ".factory/mcp.json": "{}\n"},
    "copilot": {
        ".github/hooks/gitbus.json": json.dumps({"version": 1, "hooks": {"Stop": THEIR_HOOK["hooks"]}}, indent=2),
        ".github/mcp.json": "{}\n",
    },
    "qwen": {".qwen/settings.json": COMMENTED},
    "pi": {".pi/mcp.json": '{"mcpServers":{"x":{"command":"x"}}}'},
    "kilo": {"kilo.jsonc": COMMENTED},
    "kimi": {
        ".kimi-code/config.toml": '# mine\n[[hooks]]\nevent = "Stop"\ncommand = "lint"\n\n# a model\n[models.x]\n'
    },
}
SAVED_AS = {
    "plain": lambda name, text: text,
    "windows": lambda name, text: "\ufeff" + text.replace("\n", "\r\n"),
    "mixed": lambda name, text: text.replace("\n", "\r\n", 1).rstrip(),
    "blank": lambda name, text: "",
    "hollow": lambda name, text: "[mcp_servers]" if "toml" in name else '{"hooks": {"Stop": []}, "mcpServers": {}}',
}


@pytest.fixture
def cli(scratch, project):
    return Machine(scratch / "no-bus", "none")


@pytest.mark.parametrize("scope", ["project", "user"])
def test_nothing_is_left_where_there_was_nothing(scope, scratch, project):
    (project / ".claude").mkdir()
    (scratch / "home/.config").mkdir()
    before = snapshot(scratch)
    for runtime in RUNTIMES + FOR_THE_USER_ONLY * (scope == "user"):
        install(runtime, project, scope)
        installed = snapshot(scratch)
        assert sum(b"gitbus" in (content or b"") for _, content in installed.values()) >= 2
        install(runtime, project, scope)
        assert snapshot(scratch) == installed
        uninstall(runtime, project, scope)
        assert snapshot(scratch) == before


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("runtime", RUNTIMES + FOR_THE_USER_ONLY)
def test_settings_come_back_byte_for_byte(runtime, saved_as, scratch, project):
    scope, folder = ("user", scratch / "home") if runtime in FOR_THE_USER_ONLY else ("project", project)
    paths = [write(folder / name, SAVED_AS[saved_as](name, text)) for name, text in THEIRS[runtime].items()]
    paths[0].chmod(0o640)
    before = snapshot(scratch)
    install(runtime, project, scope)
    install(runtime, project, scope, Launch(home="/another bus"))

    for path in paths:
        mode, old = before[str(path.relative_to(scratch))]
        new = path.read_bytes()
        assert b"/another bus" in new and path.stat().st_mode == mode
        assert all(word in new for word in re.findall(rb"[^\s{}\[\],]+", old))
        assert saved_as != "windows" or b"\r" not in old or (new[:3], new.count(b"\n")) == (old[:3], new.count(b"\r"))
        assert (tomllib if path.suffix == ".toml" else jsonc).loads(new.decode("utf-8-sig"))
    uninstall(runtime, project, scope)
    assert snapshot(scratch) == before


def test_a_runtime_that_reads_no_projects_hooks_is_installed_for_the_user(cli, scratch, project):
    before = snapshot(scratch)
    done = cli.json("install", "kimi", "--allow")
    assert done["scope"] == "user" and "all your projects" in done["advice"][0] and not any(project.iterdir())
    assert "Approve for this session" in done["approve"][0]  # no setting can stand in for that
    hooks = tomllib.loads((scratch / "home/.kimi-code/config.toml").read_text())["hooks"]
    assert {key for hook in hooks for key in hook} == {"event", "command", "timeout"}  # it refuses any other
    cli.run("uninstall", "kimi")
    assert snapshot(scratch) == before


def test_what_the_user_changed_since_stays(project):
    install("claude-code", project)
    path = project / ".claude/settings.json"
    settings = {**json.loads(path.read_text()), "model": "big"}
    settings["hooks"]["Stop"][0]["hooks"].append(THEIR_HOOK["hooks"][0])
    settings["hooks"]["PostToolUse"].append(THEIR_HOOK)
    path.write_text(json.dumps(settings))

    install("claude-code", project, launch=Launch(home="/moved"))
    assert json.loads(path.read_text())["hooks"]["PostToolUse"][1] == THEIR_HOOK
    uninstall("claude-code", project)
    hooks = {"Stop": [{"hooks": THEIR_HOOK["hooks"]}], "PostToolUse": [THEIR_HOOK]}
    assert json.loads(path.read_text()) == {"hooks": hooks, "model": "big"}


def test_it_grants_no_trust_and_keeps_what_the_user_granted(scratch, project):
    for runtime in RUNTIMES:
        install(runtime, project)
        install(runtime, project, "user")
    settings = b"".join(content for name, (_, content) in snapshot(scratch).items() if name.endswith(("json", "toml")))
    assert settings and not re.search(
        rb"(?i)trust|approv|allow|enabled|permission(?!request)|writable|exclude", settings
    )

    config = project / ".codex/config.toml"
    config.write_text(config.read_text() + 'default_tools_approval_mode = "approve"\n')
    install("codex", project, launch=Launch())
    entry = tomllib.loads(config.read_text())["mcp_servers"]["gitbus"]
    assert (entry["command"], entry["args"], entry["default_tools_approval_mode"]) == ("gitbus", ["mcp"], "approve")


@pytest.mark.parametrize("was_there", [False, True])
def test_the_schema_that_opencode_adds_keeps_no_file_alive(was_there, scratch, project):
    config, schema = project / "opencode.json", '{\n  "$schema": "x"'
    if was_there:
        config.write_text(schema + "\n}")
    before = snapshot(scratch)
    install("opencode", project)
    if not was_there:
        config.write_text(config.read_text().replace("{", schema + ",", 1))
    uninstall("opencode", project)
    assert snapshot(scratch) == before


def test_links_stay_links(scratch, project):
    real = write(scratch / "dotfiles/settings.json", SETTINGS)
    (project / ".gemini").mkdir()
    (project / ".gemini/settings.json").symlink_to(real)
    before = snapshot(scratch)
    install("gemini", project)
    assert (project / ".gemini/settings.json").is_symlink() and "gitbus-hook gemini" in real.read_text()
    uninstall("gemini", project)
    assert snapshot(scratch) == before


def test_droid_keeps_hooks_that_a_new_file_would_switch_off(project):
    settings = write(project / ".factory/settings.json", SETTINGS)
    install("droid", project)
    assert not (project / ".factory/hooks.json").exists() and "gitbus-hook droid" in settings.read_text()


@pytest.mark.parametrize(
    ("runtime", "variable", "files"),
    [
        ("claude-code", "CLAUDE_CONFIG_DIR", {"settings.json", ".claude.json", "skills"}),
        ("codex", "CODEX_HOME", {"hooks.json", "config.toml", "skills"}),
        ("gemini", "GEMINI_CLI_HOME", {".gemini"}),
        ("opencode", "XDG_CONFIG_HOME", {"opencode"}),
    ],
)
def test_a_runtimes_own_variable_moves_its_files(runtime, variable, files, scratch, project, monkeypatch):
    monkeypatch.setenv(variable, str(scratch / "else where"))
    home = snapshot(scratch / "home")
    install(runtime, project, "user")
    assert {path.name for path in (scratch / "else where").iterdir()} == files
    assert snapshot(scratch / "home") == home and not snapshot(project)


@pytest.mark.parametrize(
    ("runtime", "name", "content", "cause"),
    [
        ("claude-code", ".mcp.json", '{\n"a": }', "line 2"),
        ("claude-code", ".mcp.json", "[]", "must hold a mapping"),
        ("claude-code", ".mcp.json", '{"mcpServers": {"gitbus": {"url": "http://gitbus/mcp"}}}', "something other"),
        ("claude-code", ".mcp.json", "{}".encode("utf-16"), "not UTF-8"),
        ("claude-code", ".claude/settings.json", '{"hooks": {"Stop": {}}}', "hooks.Stop must hold a list"),
        ("claude-code", ".claude/settings.json", '{"hooks": {}, "hooks": {}}', "twice"),
        ("claude-code", ".claude/skills/gitbus/SKILL.md", "my own", "did not write it"),
        ("claude-code", ".claude/skills", "a file", "Not a directory"),
        ("claude-code", ".mcp.json/file", "", "not an ordinary file"),
        ("codex", ".codex/hooks.json", "// Codex reads no comments\n{}", "line 1"),
        ("codex", ".codex/config.toml", "a = \n", "line 1"),
        ("codex", ".codex/config.toml", "mcp_servers = 3", "mcp_servers must hold a mapping"),
        pytest.param("gemini", ".gemini/settings.json", "[" * 100_000, "recursion", id="deep"),
    ],
)
def test_a_file_that_it_cannot_use_stops_it_before_any_write(runtime, name, content, cause, scratch, project):
    write(project / name, content)
    before = snapshot(scratch)
    with pytest.raises(Refused, match=cause) as refusal:
        install(runtime, project)
    assert name.split("/")[0] in refusal.value.message and snapshot(scratch) == before


def test_a_read_only_file_stops_it_too(scratch, project):
    write(project / ".mcp.json", "{}").chmod(0o444)
    before = snapshot(scratch)
    with pytest.raises(Refused, match="read-only"):
        install("claude-code", project)
    assert snapshot(scratch) == before


def test_the_commands_report_and_a_dry_run_writes_nothing(cli, scratch, project):
    write(project / ".codex/config.toml", CONFIG)
    before = snapshot(scratch)
    assert "\n+[mcp_servers.gitbus]\n" in cli.text("install", "codex", "--dry-run") and snapshot(scratch) == before

    report = cli.json("install", "Codex")
    assert [file["action"] for file in report["files"]] == ["create", "update", "create"]
    assert "trust the hooks" in report["approve"][0] and "Do not commit" in report["advice"][-1]
    installed = snapshot(scratch)
    assert not cli.json("install", "codex")["changed"]
    assert "\n-[mcp_servers.gitbus]\n" in cli.text("uninstall", "codex", "--dry-run") and snapshot(scratch) == installed
    assert "removed .codex/hooks.json" in cli.text("uninstall", "codex") and snapshot(scratch) == before
    assert "not installed" in cli.text("uninstall", "codex")

    assert "claude-code" in cli.refused("install", "claude")["message"]
    write(project / ".codex/config.toml", "[")
    assert {cli.refused(verb, "codex")["code"] for verb in ("install", "uninstall")} == {"bad_config"}


def test_an_ordinary_installation_writes_project_files_that_can_be_shared(scratch, project, monkeypatch):
    (programs := scratch / "home/.local/bin").mkdir(parents=True)
    (programs / "gitbus-hook").symlink_to(shutil.which("gitbus-hook"))
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.delenv("GITBUS_HOME")
    assert Launch.here("project") == Launch()
    install("claude-code", project)
    server = json.loads((project / ".mcp.json").read_text())["mcpServers"]["gitbus"]
    assert server == {"type": "stdio", "command": "gitbus", "args": ["mcp"]}
    hooks = json.loads((project / ".claude/settings.json").read_text())["hooks"]
    waiting = {event for event, [group] in hooks.items() if any(hook.get("asyncRewake") for hook in group["hooks"])}
    assert waiting == {"SessionStart", "UserPromptSubmit", "Stop"} and len(hooks) == 8


def test_the_commands_fall_back_on_their_paths_and_survive_the_loss_of_gitbus(scratch):
    (programs := scratch / 'it\'s $(a) "dir"').mkdir()
    launch = Launch(str(programs), str(programs / "bus; x"))
    assert Launch.of(launch.hook("codex")) == launch

    def run(*words, **env):
        done = subprocess.run(words, env={"PATH": "/usr/bin:/bin", **env}, capture_output=True, text=True)
        return done.returncode, (done.stdout + done.stderr).strip()

    assert run("sh", "-c", launch.hook("codex")) == run("sh", "-c", launch.waiter("codex")) == (0, "")
    for program in ("gitbus", "gitbus-hook"):
        script(programs / program, 'echo "$GITBUS_HOME" "$@"; exit 2')
    assert run("sh", "-c", launch.hook("codex")) == (0, f"{launch.home} codex")
    assert run("sh", "-c", launch.waiter("codex"), GITBUS_HOME="/own") == (2, "/own codex --wait")
    assert run(*launch.mcp()) == (2, f"{launch.home} mcp")
