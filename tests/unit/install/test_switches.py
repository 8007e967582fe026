"""Which of a runtime's settings switch gitbus off, and which layer wins."""

import json

import pytest

from gitbus.install import checks, manifest_of, switches, trust
from support.installing import install, project, write  # noqa: F401

CLAUDE, CODEX, GEMINI = ".claude/settings.json", ".codex/config.toml", ".gemini/settings.json"


def found(runtime, directory):
    return switches.findings(manifest_of(runtime), directory)


def codes(runtime, directory):
    return [finding["code"] for finding in found(runtime, directory)]


@pytest.mark.parametrize(
    ("runtime", "file", "off", "mended", "code"),
    [
        ("claude-code", CLAUDE, '\ufeff{\r\n"disableAllHooks": true}', '{"disableAllHooks": false}', "hooks_off"),
        ("claude-code", CLAUDE, '{"disabledMcpjsonServers": ["gitbus"]}', '{"disabledMcpjsonServers": []}', "mcp_off"),
        ("claude-code", CLAUDE, '{"permissions": {"deny": ["mcp__*"]}}', '{"permissions": {"deny": ["x"]}}', "mcp_off"),
        (
            "claude-code",
            CLAUDE,
            '{"allowedMcpServers": []}',
            '{"allowedMcpServers": [{"serverName": "gitbus"}]}',
            "mcp_off",
        ),
        ("codex", CODEX, "[features]\nhooks = false", "[features]\nhooks = true", "hooks_off"),
        ("codex", CODEX, "mcp_servers.gitbus.enabled = false", "mcp_servers.other.enabled = false", "mcp_off"),
        ("codex", CODEX, "mcp_servers.gitbus.enabled_tools = []", "", "mcp_off"),
        ("codex", CODEX, "features = [", "features = 3", "bad_config"),
        ("gemini", GEMINI, '{"hooksConfig": {"enabled": false}} // for now', "[]", "hooks_off"),
        ("gemini", GEMINI, '{"mcp": {"allowed": ["gitbus2"]}}', '{"mcp": {"allowed": []}}', "mcp_off"),
        ("opencode", "opencode.jsonc", '{"mcp": {"gitbus": {"enabled": false}}}', "{}", "mcp_off"),
        (
            "opencode",
            "opencode.json",
            '{"permission": {"*": "deny"}}',
            '{"permission": {"*": "deny", "gitbus_*": "allow"}}',
            "mcp_off",
        ),
        ("droid", ".factory/hooks.json", '{"hooksDisabled": true}', '{"hooksDisabled": false}', "hooks_off"),
        ("copilot", ".github/copilot/settings.json", '{"disableAllHooks": true}', "{}", "hooks_off"),
        ("qwen", ".qwen/settings.json", '{"disableAllHooks": true}', "{}", "hooks_off"),
        ("qwen", ".qwen/settings.json", '{"mcp": {"allowed": ["x"]}}', '{"mcp": {"allowed": ["git*"]}}', "mcp_off"),
        ("pi", ".pi/mcp.json", '{"mcpServers": {"gitbus": {"enabled": false}}}', "{}", "mcp_off"),
        ("kilo", "kilo.json", '{"mcp": {"gitbus": {"enabled": false}}}', "{}", "mcp_off"),
        ("kimi", ".kimi-code/mcp.json", '{"mcpServers": {"gitbus": {"enabled": false}}}', "{}", "mcp_off"),
    ],
)
def test_a_switch_is_found_and_its_file_named(project, runtime, file, off, mended, code):
    path = write(project / file, off)
    [finding] = found(runtime, project)
    assert finding["code"] == code and str(path) in finding["message"]
    write(path, mended)
    assert found(runtime, project) == []


def test_no_layer_of_claude_codes_undoes_another_and_some_switches_count_only_when_managed(scratch, project):
    managed = scratch / "managed"
    write(
        scratch / "home/.config/gitbus/runtimes/claude-code.yaml",
        f"switches: {{files: {{managed: [{managed}/*.json]}}}}",
    )
    write(scratch / "home" / CLAUDE, '{"disableAllHooks": true, "permissions": {"deny": ["mcp__gitbus__send"]}}')
    assert codes("claude-code", project) == ["hooks_off", "mcp_off"]
    write(project / CLAUDE, '{"disableAllHooks": false, "allowManagedHooksOnly": true, "permissions": {"deny": []}}')
    assert codes("claude-code", project) == ["hooks_off", "mcp_off"]
    write(scratch / "home" / CLAUDE, '{"permissions": {"deny": ["mcp__gitbus__send"]}}')
    assert codes("claude-code", project) == ["mcp_off"]
    write(managed / "10-hooks.json", '{"allowManagedHooksOnly": true}')
    assert codes("claude-code", project) == ["hooks_off", "mcp_off"]


def test_a_project_switches_nothing_on_again_until_it_is_trusted(scratch, project):
    config = write(scratch / "home" / CODEX, "features.hooks = false\n")
    write(project / CODEX, "features.hooks = true")
    assert codes("codex", project) == ["hooks_off"]
    write(config, f"{config.read_text()}[projects.'{project}']\ntrust_level = 'trusted'")
    assert codes("codex", project) == []


def test_a_switch_for_the_projects_server_spares_the_users(project):
    write(project / CLAUDE, '{"disabledMcpjsonServers": ["gitbus"]}')
    install("claude-code", project, "user")
    assert codes("claude-code", project) == []


def test_geminis_nearest_trusted_folder_decides(scratch, project):
    gemini, folders = manifest_of("gemini"), scratch / "home/.gemini/trustedFolders.json"
    assert [finding["code"] for finding in trust.awaited(gemini, project)] == ["not_trusted"]
    write(folders, json.dumps({str(scratch / "a"): "TRUST_PARENT"}))
    assert list(trust.awaited(gemini, project)) == codes("gemini", project) == []
    write(folders, json.dumps({str(scratch): "TRUST_FOLDER", str(project): "DO_NOT_TRUST"}))
    assert codes("gemini", project) == ["not_trusted"]


@pytest.mark.parametrize(
    "rule",
    [
        "x",
        "{stops: mcp, in: [nowhere], key: a, is: b}",
        "{stops: mcp, in: [own], key: a, is: (}",
        "{stops: mcp, in: [environment], key: a, is: 'a{99999999999999999999}'}",
    ],
)
def test_a_wrong_rule_names_its_manifest(scratch, project, rule):
    path = write(scratch / "home/.config/gitbus/runtimes/claude-code.yaml", f"switches: {{rules: [{rule}]}}")
    [finding] = checks.installed(project).findings
    assert finding["code"] == "bad_manifest" and str(path) in finding["message"]


@pytest.mark.parametrize(
    ("runtime", "file", "trusting"),
    [
        ("copilot", ".copilot/config.json", lambda folder: {"trustedFolders": [folder]}),
        ("pi", ".pi/agent/trust.json", lambda folder: {folder: True}),
        ("pi", ".pi/agent/settings.json", lambda _: {"defaultProjectTrust": "always"}),
        ("qwen", ".qwen/trustedFolders.json", lambda folder: {folder: "TRUST_FOLDER"}),
        ("qwen", ".qwen/settings.json", lambda _: {}),
    ],
)
def test_a_projects_install_awaits_trust_in_a_folder_above(scratch, project, runtime, file, trusting):
    write(scratch / "home/.qwen/settings.json", '{"security": {"folderTrust": {"enabled": true}}}')
    install(runtime, project)
    assert [finding["code"] for finding in trust.awaited(manifest_of(runtime), project)] == ["not_trusted"]
    write(scratch / "home" / file, json.dumps(trusting(str(project.parent))))
    assert list(trust.awaited(manifest_of(runtime), project)) == []
