"""The Claude Code plugin and the Gemini extension, installed by each vendor's own command."""

import json
import os
import shutil
from pathlib import Path

import pytest

from gitbus.version import __version__
from support.agents import ClaudeCode, Gemini, Mcp, Say, Shell
from support.harness import GITBUS, eventually
from support.packages import REPOSITORY, install_package

each_kind = pytest.mark.parametrize("kind", [ClaudeCode, Gemini], ids=lambda kind: kind.name)
DISABLE = {
    ClaudeCode: "claude plugin disable gitbus@gitbus",
    Gemini: "gemini extensions disable gitbus --scope workspace",
}


def joined(kind, lab, machine, repository=REPOSITORY):
    runtime = install_package(kind(lab, machine), repository)
    machine.client().call("join", name="bob", runtime=runtime.name, directory=str(runtime.project))
    return runtime


def doctor(runtime, **options):
    return json.loads(runtime.run(GITBUS, "doctor", "--json", exit=None, **options).stdout)


def without_gitbus(runtime):
    return {"PATH": runtime.env["PATH"].replace(f"{Path(GITBUS).parent}{os.pathsep}", "")}


def follow(runtime, finding):
    runtime.run("sh", "-c", finding["remedy"].lower().partition("run: ")[2], stdin="y\n")


def presence(machine):
    return next(agent["presence"] for agent in machine.json("agents") if agent["name"] == "bob")


@each_kind
def test_the_package_alone_gives_mail_tools_and_the_skill(kind, lab, solo):
    runtime = joined(kind, lab, solo)
    report = doctor(runtime)
    assert report["ok"] and "runtime hooks" in report["passed"] and report["agents"][0]["ok"]
    solo.client("alice").send("bob", "waiting at the start")
    server = "plugin_gitbus_gitbus" if kind is ClaudeCode else "gitbus"
    runtime.model.script(Mcp("publish", {"to": "alice", "body": "through the package"}, server=server))
    runtime.headless("go", *(("--allowedTools", f"mcp__{server}") if kind is ClaudeCode else ()))
    first = runtime.model.saw("| waiting at the start")
    assert "Use it when gitbus mail arrives" in first.text + first.tools
    assert "through the package" in solo.text("inbox", "--as", "alice")
    runtime.run("gitbus", "status")
    set_up = json.loads(runtime.run("gitbus", "setup", "--runtime", runtime.name, "--dry-run", "--json").stdout)
    assert not set_up["switched_off"] and any("Mail still comes once" in line for line in set_up["advice"])


@pytest.mark.parametrize("also_installed", [False, True], ids=["alone", "with-install"])
@each_kind
def test_each_greeting_message_and_wake_comes_once(kind, lab, solo, also_installed):
    runtime, alice = joined(kind, lab, solo), solo.client("alice")
    if also_installed:
        runtime.install()
        assert doctor(runtime)["ok"]
    runtime.model.default = Say("all done")
    terminal = runtime.terminal()
    eventually(lambda: presence(solo) == "idle")
    runtime.model.script(
        lambda _: alice.send("bob", "after a tool", urgent=True) and Shell("true"),
        lambda _: alice.send("bob", "at the end of the turn") and Say("nearly"),
    )
    terminal.submit("go")
    terminal.shows("all done")
    for text in ("first wake", "second wake"):
        eventually(lambda: presence(solo) == "idle")
        alice.send("bob", text)
        runtime.model.saw(f"| {text}")
    eventually(lambda: presence(solo) == "idle")
    # Any wake that was doubled would come before this prompt does.
    terminal.submit("that is all")
    last = runtime.model.saw("that is all").text
    once = ["you are the agent bob", "| after a tool", "| at the end of the turn", "| first wake", "| second wake"]
    # Claude Code itself shows what continued a turn in two forms, whether one hook is installed or both.
    repeated = {"| at the end of the turn": 2} if kind is ClaudeCode else {}
    assert {text: last.count(text) for text in once} == dict.fromkeys(once, 1) | repeated
    assert last.count("unread for bob") == 2 and len(runtime.model.requests) == 6
    eventually(lambda: len(lab.processes_with("--wait")) == (kind is ClaudeCode))


@each_kind
def test_without_gitbus_it_blocks_nothing_and_says_what_is_missing(kind, lab, solo):
    runtime = joined(kind, lab, solo)
    runtime.model.script(Shell("echo ran-$((6*7))"), Say("all done"))
    terminal = runtime.terminal(env=without_gitbus(runtime))
    terminal.shows("gitbus-hook is not on PATH")
    terminal.submit("go")
    terminal.shows("all done")
    assert "you are the agent" not in runtime.model.saw("ran-42").text
    [finding] = doctor(runtime, env=without_gitbus(runtime))["findings"]
    assert finding["code"] == "hook_not_found" and f"Put {Path(GITBUS).parent} first on PATH" in finding["remedy"]


@each_kind
def test_doctors_advice_mends_a_disabled_package_and_an_old_one(kind, lab, solo):
    copy = lab.root / "repository"
    for folder in (".claude-plugin", "packages"):
        shutil.copytree(REPOSITORY / folder, copy / folder)
    for path in copy.rglob("*.json"):
        path.write_text(path.read_text().replace(__version__, "0.0.1").replace('"timeout": 30', '"timeout": 20'))
    runtime = joined(kind, lab, solo, copy)
    [old] = doctor(runtime)["findings"]
    assert old["code"] == "stale_install"
    shutil.copytree(REPOSITORY / "packages", copy / "packages", dirs_exist_ok=True)
    follow(runtime, old)
    assert doctor(runtime)["ok"]
    runtime.run(*DISABLE[kind].split())
    [off] = doctor(runtime)["findings"]
    assert off["code"] == "hooks_off" and off["agents"] == ["bob"]
    solo.client("alice").send("bob", "once it is back")
    runtime.headless("while disabled")
    assert "once it is back" not in runtime.model.saw("while disabled").text
    follow(runtime, off)
    assert doctor(runtime)["ok"]
    runtime.headless("go")
    runtime.model.saw("| once it is back")


def test_doctor_finds_a_linked_extension(lab, solo):
    gemini = Gemini(lab, solo)
    gemini.run("gemini", "extensions", "link", REPOSITORY / "packages/gemini", "--consent", stdin="y\n")
    assert "runtime hooks" in doctor(gemini)["passed"]
