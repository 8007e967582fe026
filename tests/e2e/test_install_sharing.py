"""Permissions, worktrees, and settings that gitbus shares with the user's hooks and with other runtimes."""

import json
import subprocess
import tomllib

import pytest

from gitbus.install import Plan, manifest_of
from gitbus.install.launch import Launch
from support.harness import git
from support.hooking import Session
from support.installing import RUNTIMES, install, project, snapshot, uninstall, write  # noqa: F401
from support.network import script

THEIRS = {"hooks": [{"type": "command", "command": "lint"}]}
TOML_HOOK = '# lint it\n[[hooks.Stop]]\n[[hooks.Stop.hooks]]\ntype = "command"\ncommand = "lint"\n'


def carried_out(plan):
    plan.carry_out()
    return plan


def allow(runtime, project, scope="user"):
    return carried_out(Plan(manifest_of(runtime), scope, project).install(Launch(), allow=True))


def remove(runtime, project):
    return carried_out(Plan(manifest_of(runtime), "project", project).uninstall())


@pytest.mark.parametrize("scope", ["project", "user"])
def test_permissions_outlast_a_plain_install_and_go_without_a_trace(scope, scratch, project):
    before = snapshot(scratch)
    for runtime in RUNTIMES:
        plan = allow(runtime, project, scope)
        can_allow = (runtime, scope) != ("gemini", "project") and runtime not in ("copilot", "pi")
        assert any("permissions" in file.holds for file in plan.files.values()) == can_allow
        assert any("gitbus tools" in line for line in plan.approvals(True)) == (not can_allow and runtime != "pi")
        installed = snapshot(scratch)
        install(runtime, project, scope, Launch())
        allow(runtime, project, scope)
        assert snapshot(scratch) == installed
    for runtime in RUNTIMES:
        uninstall(runtime, project, scope)
    assert snapshot(scratch) == before


@pytest.mark.parametrize("had", [[], ["mcp__gitbus", "Bash(ls)"]])
def test_only_safe_commands_are_allowed_and_the_users_own_rules_stay(had, scratch, project):
    path = write(scratch / "home/.claude/settings.json", json.dumps({"permissions": {"allow": had}, "hooks": {}}))
    before = snapshot(scratch)
    install("claude-code", project, "user")
    allow("claude-code", project)
    rules = json.loads(path.read_text())["permissions"]["allow"]
    assert rules.count("mcp__gitbus") == 1 and "Bash(gitbus reply:*)" in rules
    verbs = {rule.removesuffix(":*)").split()[1] for rule in rules if rule.startswith("Bash(gitbus")}
    assert not verbs & {"run", "join", "start", "install", "setup", "invite", "release", "worker", "bind", "daemon"}
    uninstall("claude-code", project, "user")
    assert snapshot(scratch) == before


def test_a_choice_of_the_users_is_kept_and_named(scratch, project):
    write(project / "opencode.json", '{"permission": {"bash": "ask"}}')
    [left] = allow("opencode", project, "project").approvals(True)
    permission = json.loads((project / "opencode.json").read_text())["permission"]
    assert "permission.bash" in left and permission == {"bash": "ask", "gitbus_*": "allow"}


def test_allowing_codex_later_parts_no_comment_from_its_table(project):
    install("codex", project, launch=Launch())
    config, later = project / ".codex/config.toml", "\n# My colours\n[tui]\na = 1\n"
    config.write_text(config.read_text() + later)
    allow("codex", project, "project")
    assert tomllib.loads(config.read_text())["mcp_servers"]["gitbus"]["default_tools_approval_mode"] == "approve"
    uninstall("codex", project)
    assert config.read_text() == later


def test_a_bus_named_in_the_environment_beats_the_home_in_a_hook(scratch):
    script(scratch / "gitbus-hook", 'echo "[$GITBUS_HOME]"')
    words = ["sh", "-c", Launch(str(scratch), "/baked").hook("codex")]
    assert subprocess.check_output(words, env={"PATH": "/usr/bin:/bin", "GITBUS_BUS": "other"}) == b"[]\n"
    assert Launch.of('[ -n "$GITBUS_HOME" ] || export GITBUS_HOME=/old; command -v gitbus-hook').home == "/old"
    assert Launch.here("user", bake_home=False).home is None


def test_a_codex_hook_after_ours_keeps_its_position(project):
    install("codex", project)
    path = project / ".codex/hooks.json"
    settings = json.loads(path.read_text())
    settings["hooks"]["Stop"].append(THEIRS)
    path.write_text(json.dumps(settings))
    assert not remove("codex", project).warnings
    assert json.loads(path.read_text()) == {"hooks": {"Stop": [{"hooks": []}, THEIRS]}}
    install("codex", project)
    assert json.loads(path.read_text()) == settings

    settings["hooks"]["Stop"][0]["hooks"] += THEIRS["hooks"]
    path.write_text(json.dumps(settings))
    assert "trust it again" in remove("codex", project).warnings[0]


def test_codex_hooks_go_where_the_users_are(scratch, project):
    config = write(project / ".codex/config.toml", f"{TOML_HOOK}\n# My colours\n[tui]\na = 1\n")
    before, original = snapshot(scratch), config.read_text()
    install("codex", project)
    install("codex", project, launch=Launch(home="/moved"))
    theirs, ours = tomllib.loads(config.read_text())["hooks"]["Stop"]
    assert theirs == THEIRS and "/moved" in ours["hooks"][0]["command"] and not (project / ".codex/hooks.json").exists()
    uninstall("codex", project)
    assert snapshot(scratch) == before

    install("codex", project)
    config.write_text(config.read_text() + TOML_HOOK)
    installed = tomllib.loads(config.read_text())
    uninstall("codex", project)
    assert tomllib.loads(config.read_text())["hooks"] == {"Stop": [THEIRS, {"hooks": []}, THEIRS]}
    install("codex", project)
    assert tomllib.loads(config.read_text()) == installed

    config.write_text(original)
    write(project / ".codex/hooks.json", "{}")
    assert "hooks in both" in allow("codex", project, "project").warnings[0]


def test_from_a_worktree_codex_hooks_go_to_the_main_checkout(scratch, project):
    git(project, "init", "--quiet")
    git(project, "-c", "user.name=t", "-c", "user.email=t@example.invalid", "commit", "--allow-empty", "-m", "first")
    git(project, "worktree", "add", worktree := scratch / "wt")
    before, hooks = snapshot(scratch), project / ".codex/hooks.json"
    install("codex", worktree)
    assert hooks.exists() and not (worktree / ".codex/hooks.json").exists()
    write(worktree / ".codex/hooks.json", hooks.read_text())  # where an earlier version put them
    uninstall("codex", worktree)
    assert snapshot(scratch) == before

    install("codex", project)
    install("codex", worktree)
    assert "the main checkout uses too" in remove("codex", worktree).warnings[0]
    assert hooks.exists() and not (worktree / ".codex").exists()


def test_a_skill_that_two_runtimes_share_stays_for_the_other(project):
    install("claude-code", project)
    (project / ".codex").mkdir()
    (project / ".codex/skills").symlink_to(project / ".claude/skills")
    install("codex", project)
    assert "Claude Code uses too" in remove("codex", project).warnings[0]
    assert (skill := project / ".claude/skills/gitbus/SKILL.md").exists()
    uninstall("claude-code", project)
    assert not skill.exists()


@pytest.mark.parametrize(
    ("runtime", "file", "text", "setting"),
    [
        ("claude-code", ".claude/settings.json", '{"disableAllHooks": true}', "disableAllHooks"),
        ("codex", ".codex/config.toml", "[features]\nhooks = false\n", "features.hooks"),
    ],
)
def test_install_names_a_setting_that_switches_hooks_off(runtime, file, text, setting, solo, scratch, project):
    assert solo.json("install", runtime)["switched_off"] == []
    path = write(scratch / "home" / file, text)
    for flags in ([], ["--dry-run"], ["--user"]):
        assert f"does not run gitbus's hooks: in {path}, {setting} is" in solo.text("install", runtime, *flags)
    assert [found["code"] for found in solo.json("install", runtime)["switched_off"]] == ["hooks_off"]


def test_codex_passes_the_choice_of_bus_to_the_server(project):
    install("codex", project)
    server = tomllib.loads((project / ".codex/config.toml").read_text())["mcp_servers"]["gitbus"]
    assert {"GITBUS_BUS", "GITBUS_HOME"} <= set(server["env_vars"])


def test_attachments_opened_as_the_hook_advises_cannot_be_staged(solo, scratch, project):
    git(project, "init", "--quiet")
    [sent] = solo.client("alice").send("bob", "Review", attach=[write(scratch / "change.diff", "+x")])
    text = Session(solo, "s1", GITBUS_AGENT="bob").fire("UserPromptSubmit")
    solo.text(*text.partition("Get its files: gitbus ")[2].partition(".")[0].split())
    assert (project / f"gitbus-mail/{sent.id[:12]}/change.diff").read_text() == "+x"
    solo.text("show", sent.id, "--save", "kept")
    assert git(project, "status", "--porcelain", "-uall") == "?? kept/change.diff"
