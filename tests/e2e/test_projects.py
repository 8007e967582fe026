"""`gitbus setup`, and finding a project's bus."""

import json
import pty
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gitbus
from gitbus import projects
from gitbus.home import Home
from support.harness import GITBUS, git
from support.installing import install, snapshot, write
from support.projects import checkout, user, worktree  # noqa: F401

CLAUDE = ("--runtime", "claude-code")


def settings(user):
    """All in the user's home but the buses."""
    return {path: found for path, found in snapshot(user.home).items() if not path.startswith(".local/share")}


def answering(answers, *words, cwd):
    """Run a command with a terminal as its stdin."""
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs) as terminal:
        keyboard.write(answers)
        return subprocess.run([GITBUS, *words], stdin=terminal, cwd=cwd, capture_output=True, text=True)


def test_each_project_has_its_bus_and_undo_restores_the_settings(user, scratch, monkeypatch):
    shop, blog = checkout(scratch / "shop"), checkout(scratch / "blog")
    write(user.home / ".claude/settings.json", '\ufeff{\r\n  "permissions": {"allow": ["mcp__gitbus"]}\r\n}\r\n')
    (user.home / ".local").mkdir()
    before = settings(user)
    (deep := worktree(shop, scratch / "early") / "src/deep").mkdir(parents=True)
    done = user.json("setup", "--yes", *CLAUDE, "--runtime", "codex", cwd=deep)
    assert (done["project"], done["name"], done["human"], done["created"]) == (str(shop), "default", "ada", True)
    assert any("trust the hooks" in line for line in done["approve"]["codex"])
    assert not user.json("setup", *CLAUDE, cwd=shop)["changed"]
    [human] = user.json("agents", cwd=shop)
    assert (human["name"], human["human"], human["dir"]) == ("ada", True, None)
    assert "(bus" not in user.text("send", "ada", "one bus", "--as", "ada", cwd=deep)

    assert "gitbus setup --bus NAME" in user.text("setup", "--dry-run", *CLAUDE, cwd=blog)
    user.run("setup", "--yes", "--bus", "Blog", *CLAUDE, cwd=blog)
    late = worktree(blog, scratch / "late")
    assert user.text("send", "ada", "for the blog", "--as", "ada", cwd=late).endswith("(bus blog)")
    for directory, mail in [(deep, "one bus"), (late, "for the blog")]:
        monkeypatch.chdir(directory)
        with gitbus.Client("ada") as client:
            assert [message.body for message in client.log()] == [mail]
    listed = [(bus["name"], bus["projects"], bus["in_use"]) for bus in user.json("bus", "list", cwd=late)]
    assert listed == [("blog", [str(blog)], True), ("default", [str(shop)], False)]
    assert not any(git(tree, "status", "--porcelain", "--ignored") for tree in (shop, blog, deep, late))

    assert "settings stay" in user.text("setup", "--undo", "--yes", cwd=deep)
    assert "gitbus-hook" in (user.home / ".codex/hooks.json").read_text()
    assert user.json("agents", cwd=shop) == []
    assert f"stay in {Home().path}" in user.text("setup", "--undo", "--yes", cwd=late)
    assert settings(user) == before
    assert [m["body"] for m in user.json("log", env={"GITBUS_BUS": "blog"})] == ["for the blog"]


def test_setup_asks_twice_and_needs_a_terminal_for_that(user, scratch):
    shop, before = checkout(scratch / "shop"), snapshot(user.home)
    assert user.refused("setup", *CLAUDE, cwd=shop)["code"] == "no_terminal"
    assert any("gitbus-hook" in file["diff"] for file in user.json("setup", "--dry-run", *CLAUDE, cwd=shop)["files"])
    declined = answering(b"n\n", "setup", *CLAUDE, cwd=shop)
    assert declined.returncode == 3 and ".claude/settings.json" in declined.stderr
    assert "create bus default in " in declined.stderr
    assert snapshot(user.home) == before
    assert "Allow the gitbus tools" in answering(b"y\nn\n", "setup", *CLAUDE, cwd=shop).stdout
    assert "permissions" not in json.loads((path := user.home / ".claude/settings.json").read_text())
    assert "needs your approval" not in answering(b"y\n", "setup", *CLAUDE, cwd=shop).stdout
    assert "mcp__gitbus" in json.loads(path.read_text())["permissions"]["allow"]


@pytest.mark.parametrize("runtime", ["claude-code", "codex"])
def test_undo_leaves_an_earlier_installation_as_it_was(user, scratch, monkeypatch, runtime):
    shop = checkout(scratch / "shop")
    with monkeypatch.context() as earlier:
        earlier.setenv("GITBUS_HOME", str(scratch / "named-by-install"))
        install(runtime, shop, "user")
    before = {path: found for path, found in settings(user).items() if not path.startswith(".local")}
    user.run("setup", "--yes", "--runtime", runtime, cwd=shop)
    assert "named-by-install" not in str(
        [found for path, found in settings(user).items() if path.startswith(".c") and "gitbus/setup" not in path]
    )
    user.run("setup", "--undo", "--yes", cwd=shop)
    assert {path: found for path, found in settings(user).items() if not path.startswith(".local")} == before


def test_bad_input_changes_nothing(user, scratch):
    shop = checkout(scratch / "shop")
    write(user.home / ".codex/config.toml", "[broken")
    before = settings(user)
    for directory, flags, code in [
        (scratch, CLAUDE, "not_a_checkout"),
        (checkout(scratch / "a\tb"), CLAUDE, "bad_path"),
        (checkout(scratch / "a\nb"), CLAUDE, "bad_path"),
        (shop, ("--bus", "../up"), "bad_name"),
        (shop, (*CLAUDE, "--runtime", "codex"), "bad_config"),
    ]:
        assert user.refused("setup", "--yes", *flags, cwd=directory)["code"] == code
    assert settings(user) == before


def test_setups_at_once_share_a_new_bus_and_keep_the_list(user, scratch):
    own = "\ufeff# mine\r\n~/old\t~/old-bus\r\n"
    write(path := Path(projects.list_path()), own)
    checkouts = [checkout(scratch / name) for name in ("one", "two")]
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda cwd: user.json("setup", "--yes", *CLAUDE, cwd=cwd), checkouts))
    assert sorted(report["created"] for report in reports) == [False, True]
    assert set(projects.listed()) == {str(user.home / "old"), *map(str, checkouts)}
    for directory in checkouts:
        user.run("setup", "--undo", "--yes", cwd=directory)
    assert path.read_bytes() == own.encode()


def test_a_second_bus_is_connected_by_name_and_a_taken_name_gets_a_number(user, scratch, world):
    server = world.first("server", "zoe-o-hara")
    user.run("init")
    assert "gitbus setup --bus team" in user.text("connect", server.text("invite"), "--bus", "team")
    shop = checkout(scratch / "shop")
    assert user.refused("setup", "--bus", "team", "--remote", "/elsewhere", cwd=shop)["code"] == "other_remote"
    for _ in range(2):
        flags = ("--yes", "--bus", "team", "--remote", world.hub, *CLAUDE)
        done = user.json("setup", *flags, cwd=shop, env={"LOGNAME": "Zoë O'Hara"})
        assert (done["human"], done["bus"]) == ("zoe-o-hara-2", server.json("status")["bus"])


def test_a_revoked_machine_returns_as_it_is_advised_to(user, scratch, world):
    server = world.first("server", "alice")
    moved, undone = checkout(scratch / "moved"), checkout(scratch / "undone")
    user.run("connect", server.text("invite"), "--machine", "mini")
    for project in (moved, undone):
        user.run("setup", "--yes", *CLAUDE, cwd=project)
    server.run("sync")
    server.run("revoke", "mini")

    advice = "gitbus connect TOKEN --bus NAME"
    assert advice in user.run("sync", exit=6).stderr.decode()
    assert advice in user.text("status", exit=6)
    assert advice in user.refused("setup", "--yes", *CLAUDE, cwd=moved)["message"]
    assert "gitbus setup --bus two" in user.text("connect", server.text("invite"), "--machine", "mini", "--bus", "two")
    user.run("setup", "--yes", "--bus", "two", *CLAUDE, cwd=moved)
    assert user.json("send", "alice", "I am back", "--wait", "synced", "--as", "ada", cwd=moved)
    assert "no longer set up" in user.text("setup", "--undo", "--yes", cwd=undone)


def test_help_fits_a_screen_and_lists_the_rest_on_request(user):
    short, full = user.text("--help", env={"COLUMNS": "80"}), user.text("help", "--all")
    assert len(short.splitlines()) < 24 and "setup" in short and "help --all" in short
    assert "reindex" in full and "reindex" not in short
    assert user.text("help", "bus", "list") == user.text("bus", "list", "--help")
    assert b"Did you mean send?" in user.run("help", "sned", exit=2).stderr


def test_setup_names_a_setting_that_switches_hooks_off(user, scratch):
    write(user.home / ".claude/settings.json", '{"disableAllHooks": true}')
    assert "disableAllHooks" in user.text("setup", "--yes", *CLAUDE, cwd=checkout(scratch / "shop"))
