"""doctor: what works, what does not, and what could not be checked."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from gitbus.api.errors import Error
from gitbus.api.health import Check, Doctor, Finding, finding
from gitbus.api.protocol import Json
from gitbus.api.sessions import Agents, AgentView

from . import output
from .options import command, session

if TYPE_CHECKING:
    from gitbus.install.agents import Verdict

_HOOKS = "runtime hooks"


@command(caller="ignored")
def doctor() -> None:
    """Test the committer, disk, keys, remote, hooks and more.

    Run it when mail does not arrive. (The committer is gitbus's background process.) Each agent is checked from its own
    directory, and what cannot be seen is listed as not checked. Exits 6 if it finds a problem.

    \b
    Examples:
      gitbus doctor
    """
    from gitbus.install import agents, checks

    bus = session()
    results, roster = _ask_committer()
    results.append({"check": "installed copies", "findings": checks.stale_copies(bus.core.connection.greeting)})
    manifests, problems, unseen_here = checks.installed(Path(bus.core.caller.cwd or "/"))
    verdicts = agents.verdicts(roster, bus.home) if roster else []
    problems += [problem for verdict in verdicts for problem in verdict.findings]
    hooks: Check = {"check": _HOOKS, "findings": list({problem["message"]: problem for problem in problems}.values())}
    manifests += [verdict.manifest for verdict in verdicts if verdict.manifest]
    if not manifests and not problems:
        hooks["not_checked"] = "none are installed here. See: gitbus setup --help"
    elif unseen_here and not problems:
        hooks["not_checked"] = "some are installed, but may not run here"
    results.append(hooks)
    for verdict in verdicts:
        verdict.findings += [p for c in results if c.get("agent") == verdict.agent["name"] for p in c["findings"]]

    findings = [_reported(check, problem, verdicts) for check in results for problem in check["findings"]]
    unseen = {check["check"]: check["not_checked"] for check in results if "not_checked" in check}
    passed = [check["check"] for check in results if not check["findings"] and "not_checked" not in check]
    unseen |= {f"agent {v.agent['name']}": v.not_checked for v in verdicts if v.not_checked}
    said = tuple(problem["message"] for problem in findings)
    unseen |= {what: why for what, why in unseen_here.items() if not why.startswith(said)}
    if manifests:
        unseen["how sessions start"] = _unseen_at_start()
    suggestions = [check["suggestion"] for check in results if "suggestion" in check]
    report = {
        "ok": not findings,
        "checks": [check["check"] for check in results],
        "passed": passed,
        "not_checked": [{"check": check, "reason": reason} for check, reason in unseen.items()],
        "agents": list(map(_agent, verdicts)),
        "findings": findings,
        "suggestions": suggestions,
    }
    lines = [f"ok: {', '.join(passed)}"] if passed else []
    lines += [f"not checked: {check} ({reason})" for check, reason in unseen.items()]
    lines += [f"tip: {suggestion}" for suggestion in suggestions]
    output.result(report, "\n".join([*lines, *map(_agent_line, verdicts), *map(_finding_line, findings)]))
    output.exit_for_attention_if(findings)


def _ask_committer() -> tuple[list[Check], list[AgentView]]:
    try:
        return [{"check": "committer", "findings": []}, *session().call(Doctor())], session().call(Agents())
    except Error as error:
        failure = finding(error.code, error.message, "To watch it start: gitbus daemon run")
        rest: Check = {"check": "the bus and its agents", "findings": [], "not_checked": "the committer did not answer"}
        return [{"check": "committer", "findings": [failure]}, rest], []


def _unseen_at_start() -> str:
    variable = next(filter(os.environ.get, ("GITBUS_HOME", "GITBUS_BUS")), None)
    same = f", and whether they have the {variable} that is set here" if variable else ""
    return f"their flags, profiles, questions at start and policies from a server{same}"


def _reported(check: Check, problem: Finding, verdicts: "list[Verdict]") -> Json:
    hit = [v.agent["name"] for v in verdicts if any(own["message"] == problem["message"] for own in v.findings)]
    return {"check": check["check"], **problem, **({"agents": hit} if hit else {})}


def _agent(verdict: "Verdict") -> Json:
    agent = verdict.agent
    about = {"name": agent["name"], "runtime": agent["runtime"], "dir": agent["dir"], "last_hook": agent["last_hook"]}
    return {**about, "ok": False if verdict.findings else None if verdict.not_checked else True}


def _agent_line(verdict: "Verdict") -> str:
    agent = verdict.agent
    state = "needs attention" if verdict.findings else "not checked" if verdict.not_checked else "ok"
    ran = f"Its hook last ran at {agent['last_hook']}." if agent["last_hook"] else "No run of its hook is on record."
    return f"{agent['name']} ({agent['runtime']}): {state}. {ran}"


def _finding_line(problem: Json) -> str:
    who = f"{', '.join(problem['agents'])}: " if "agents" in problem else ""
    return f"! {who}{problem['message']} {problem['remedy']}"
