"""One class for each agent CLI: how to point it at the scripted model, and what its user would approve."""

import json
import re
import subprocess

import tomlkit

from support.harness import eventually, git

from .lab import PACKAGES
from .model import Mcp, Model, Shell, Tool


def merge_json(path, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({**(json.loads(path.read_text()) if path.exists() else {}), **fields}, indent=2))


class Runtime:
    """An agent CLI with a model and a trusted project of its own. `machine` gives it a bus.

    Unless `permissive`, its settings allow no tool that would not be allowed on a new computer.
    """

    def __init__(self, lab, machine=None, project=None, env=None, permissive=True):
        assert (PACKAGES / ".bin" / self.binary).exists(), (
            f"{self.binary} is missing. Run tests/support/agents/install."
        )
        self.lab, self.home, self.prefix = lab, lab.home, lab.prefix
        self.permissive = permissive
        self.project = project or lab.root / f"{self.name}-project"
        self.project.mkdir(exist_ok=True)
        git(self.project, "init", "--quiet")
        self.model = Model(lab.listener(), self._as_tool)
        lab.models.append(self.model)
        self.env = {**lab.env, **self.configure(), **(machine.env if machine else {}), **(env or {})}

    def run(self, *words, env=None, cwd=None, **options):
        """Any program, in the project and with this runtime's environment."""
        return self.lab.run(*words, env={**self.env, **(env or {})}, cwd=cwd or self.project, **options)

    def install(self, *flags):
        self.run("gitbus", "install", self.name, *flags)
        self.approve()
        return self

    def approve(self):
        """Give the trust that a user is asked for after hooks or an MCP server were added."""

    def headless(self, prompt, *flags, under=(), **options):
        """`under` is a launcher, such as `gitbus run NAME --`."""
        done = self.run(*under, self.binary, *self.headless_words(prompt, flags), **options)
        self.model.check()
        return done

    def terminal(self, *flags, under=(), env=None, cwd=None):
        words = [*under, self.binary, *self.terminal_flags, *flags]
        terminal = self.lab.terminal(*words, env={**self.env, **(env or {})}, cwd=cwd or self.project)
        self.open(terminal)
        return terminal

    def open(self, terminal):
        terminal.shows(self.ready_text)

    def _as_tool(self, step):
        if isinstance(step, Shell):
            return self.shell_tool(step.command)
        return self.mcp_tool(step) if isinstance(step, Mcp) else step


class ClaudeCode(Runtime):
    name, binary = "claude-code", "claude"
    terminal_flags, ready_text = ("--permission-mode", "manual"), "for shortcuts"

    def configure(self):
        merge_json(state := self.home / ".claude.json", hasCompletedOnboarding=True)
        trusted = {str(self.project): {"hasTrustDialogAccepted": True}}
        merge_json(state, projects=json.loads(state.read_text()).get("projects", {}) | trusted)
        if self.permissive:
            merge_json(self.home / ".claude/settings.json", permissions={"allow": ["Bash", "mcp__gitbus"]})
        quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
        # It would otherwise begin a turn without the tools of an MCP server that is slow to start.
        patient = dict.fromkeys(("CLAUDE_CODE_MCP_STARTUP_WAIT_MS", "MCP_CONNECT_TIMEOUT_MS", "MCP_TIMEOUT"), "90000")
        server = {"ANTHROPIC_BASE_URL": self.model.url, "ANTHROPIC_AUTH_TOKEN": "dummy"}
        return server | dict.fromkeys(quiet, "1") | patient

    def approve(self):
        merge_json(self.project / ".claude/settings.local.json", enabledMcpjsonServers=["gitbus"])

    def headless_words(self, prompt, flags):
        return ["-p", prompt, "--permission-mode", "manual", *flags]

    def shell_tool(self, command):
        return Tool("Bash", {"command": command})

    def mcp_tool(self, step):
        return Tool(f"mcp__{step.server}__{step.tool}", step.arguments)


class Codex(Runtime):
    """Its shell commands run in the workspace-write sandbox, with /tmp closed."""

    name, binary = "codex", "codex"
    terminal_flags, ready_text = (), "mock default"

    def configure(self):
        provider = {"name": "mock", "base_url": f"{self.model.url}/v1", "env_key": "MOCK_KEY", "wire_api": "responses"}
        self.set_config(
            model="mock",
            model_provider="mock",
            check_for_update_on_startup=False,
            sandbox_mode="workspace-write",
            sandbox_workspace_write={"exclude_slash_tmp": True},
            analytics={"enabled": False},
            model_providers={"mock": provider},
            projects={str(self.project): {"trust_level": "trusted"}},
        )
        return {"MOCK_KEY": "dummy"}

    def set_config(self, **fields):
        path = self.home / ".codex/config.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(
            tomlkit.dumps({**(tomlkit.parse(path.read_text()).unwrap() if path.exists() else {}), **fields})
        )

    def approve(self):
        hooks = self.ask_app_server("hooks/list", cwds=[str(self.project)])["data"][0]["hooks"]
        self.set_config(hooks={"state": {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in hooks}})

    def ask_app_server(self, method, **params):
        hello = {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}}
        lines = [hello, {"method": "initialized"}, {"id": 2, "method": method, "params": params}]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*self.prefix, "codex", "app-server"], env=self.env, cwd=self.project, **pipes) as server:
            print(*map(json.dumps, lines), sep="\n", file=server.stdin, flush=True)
            return next(answer for answer in map(json.loads, server.stdout) if answer.get("id") == 2)["result"]

    def headless_words(self, prompt, flags):
        return ["exec", *flags, prompt]

    def shell_tool(self, command):
        # A login shell would reset PATH.
        return Tool("exec_command", {"cmd": command, "login": False, "yield_time_ms": 30000})

    def mcp_tool(self, step):
        return Tool(step.tool, step.arguments, namespace=f"mcp__{step.server}")


class Gemini(Runtime):
    name, binary = "gemini", "gemini"
    terminal_flags, ready_text = ("-y",), "Type your message"

    def configure(self):
        merge_json(self.home / ".gemini/trustedFolders.json", **{str(self.project): "TRUST_FOLDER"})
        merge_json(
            self.home / ".gemini/settings.json",
            security={"auth": {"selectedType": "gemini-api-key"}},
            privacy={"usageStatisticsEnabled": False},
            general={"enableAutoUpdate": False},
            model={"name": "gemini-2.5-flash"},
        )
        return {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": self.model.url}

    def headless_words(self, prompt, flags):
        return ["-y", *flags, "-p", prompt]

    def shell_tool(self, command):
        return Tool("run_shell_command", {"command": command})

    def mcp_tool(self, step):
        return Tool(f"mcp_{step.server}_{step.tool}", step.arguments)


class OpenCode(Runtime):
    name, binary = "opencode", "opencode"
    terminal_flags, ready_text = (), "Ask anything"
    plugin_package = "@opencode-ai/plugin"

    def configure(self):
        options = {"baseURL": f"{self.model.url}/v1", "apiKey": "dummy"}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}
        settings = {"model": "mock/m", "provider": {"mock": provider}, "permission": {"external_directory": "allow"}}
        merge_json(self.home / f".config/{self.name}/{self.name}.json", **settings)
        # Before it loads a plugin, OpenCode fetches this package into each of its directories that lacks it.
        dependencies = {self.plugin_package: "*"}
        for folder in (self.home / f".config/{self.name}", self.project / f".{self.name}"):
            merge_json(folder / "package.json", dependencies=dependencies)
            merge_json(folder / "package-lock.json", packages={"": {"dependencies": dependencies}})
            if not (link := folder / "node_modules/@opencode-ai").exists():
                link.parent.mkdir()
                link.symlink_to(PACKAGES / "@opencode-ai")
        features = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE")
        return {f"{self.name.upper()}_DISABLE_{feature}": "1" for feature in features}

    def headless_words(self, prompt, flags):
        return ["run", *flags, prompt]

    def shell_tool(self, command):
        return Tool("bash", {"command": command, "description": "a step"})

    def mcp_tool(self, step):
        return Tool(f"{step.server}_{step.tool}", step.arguments)


class Kilo(OpenCode):
    """A fork of OpenCode, with the same settings under its own name."""

    name, binary = "kilo", "kilo"
    plugin_package = "@kilocode/plugin"

    def configure(self):
        variables = super().configure()
        merge_json(self.home / ".config/kilo/kilo.json", snapshot=False)  # on a busy machine it would ask
        return variables | {"KILO_TELEMETRY_LEVEL": "off"}


class Droid(Runtime):
    """Headless only: the rest needs a login."""

    name, binary = "droid", "droid"

    def configure(self):
        model = {"model": "mock", "displayName": "mock", "baseUrl": f"{self.model.url}/v1", "apiKey": "dummy"}
        models = [{**model, "provider": "generic-chat-completion-api"}]
        merge_json(self.home / ".factory/settings.json", cloudSessionSync=False, customModels=models)
        return {"FACTORY_DROID_AUTO_UPDATE_ENABLED": "false"}

    def headless_words(self, prompt, flags):
        return ["exec", "--auto", "high", "-m", "custom:mock-0", *flags, prompt]

    def shell_tool(self, command):
        return Tool("Execute", {"command": command, "summary": "a step", "riskLevel": "low", "riskLevelReason": "test"})

    def mcp_tool(self, step):
        return Tool(f"{step.server}___{step.tool}", step.arguments)


class Copilot(Runtime):
    name, binary = "copilot", "copilot"
    terminal_flags, ready_text = ("--allow-all",), "commands"

    def configure(self):
        merge_json(self.home / ".copilot/config.json", trustedFolders=[str(self.project)])
        server = {"COPILOT_PROVIDER_BASE_URL": f"{self.model.url}/v1", "COPILOT_MODEL": "mock"}
        return server | {"COPILOT_OFFLINE": "true", "COPILOT_AUTO_UPDATE": "false"}

    def headless_words(self, prompt, flags):
        return ["--allow-all", *flags, "-p", prompt]

    def shell_tool(self, command):
        return Tool("bash", {"command": command, "description": "a step"})

    def mcp_tool(self, step):
        return Tool(f"{step.server}-{step.tool}", step.arguments)


class Qwen(Runtime):
    name, binary = "qwen", "qwen"
    terminal_flags, ready_text = ("-y",), "Type your message"

    def configure(self):
        merge_json(
            self.home / ".qwen/settings.json",
            security={"auth": {"selectedType": "openai"}},
            privacy={"usageStatisticsEnabled": False},
            general={"enableAutoUpdate": False},
            # Each would send requests of its own, which would take the script's steps.
            memory={"enableManagedAutoMemory": False, "enableManagedAutoDream": False},
            ui={"enableFollowupSuggestions": False},
        )
        return {"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": f"{self.model.url}/v1", "OPENAI_MODEL": "mock"}

    def headless_words(self, prompt, flags):
        return ["-y", *flags, "-p", prompt]

    def shell_tool(self, command):
        return Tool("run_shell_command", {"command": command, "is_background": False})

    def mcp_tool(self, step):
        return Tool(f"mcp__{step.server}__{step.tool}", step.arguments)


class Pi(Runtime):
    name, binary = "pi", "pi"
    terminal_flags, ready_text = (), "mock"

    def configure(self):
        provider = {"baseUrl": f"{self.model.url}/v1", "api": "openai-completions", "apiKey": "dummy"}
        folder = self.home / ".pi/agent"
        merge_json(folder / "models.json", providers={"mock": {**provider, "models": [{"id": "mock"}]}})
        merge_json(folder / "settings.json", defaultProvider="mock", defaultModel="mock")
        merge_json(folder / "trust.json", **{str(self.project): True})
        return {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}

    def headless_words(self, prompt, flags):
        return [*flags, "-p", prompt]

    def shell_tool(self, command):
        return Tool("bash", {"command": command})

    def mcp_tool(self, step):
        return Tool(f"mcp__{step.server}__{step.tool}", step.arguments)


class Kimi(Runtime):
    name, binary = "kimi", "kimi"
    terminal_flags, ready_text = ("--auto",), "context:"

    def configure(self):
        model = {"NAME": "mock", "PROVIDER_TYPE": "openai", "BASE_URL": f"{self.model.url}/v1", "API_KEY": "dummy"}
        quiet = {"KIMI_DISABLE_TELEMETRY": "1", "KIMI_CODE_NO_AUTO_UPDATE": "1"}
        return {f"KIMI_MODEL_{name}": value for name, value in model.items()} | quiet

    def open(self, terminal):
        """It asks for trust in each new folder."""
        if "Trust this folder" in eventually(
            lambda: (re.search("Trust this folder|context:", terminal.screen()) or [""])[0], 90
        ):
            terminal.press("Enter")
        super().open(terminal)

    def headless_words(self, prompt, flags):
        return [*flags, "-p", prompt]

    def shell_tool(self, command):
        return Tool("Bash", {"command": command})

    def mcp_tool(self, step):
        return Tool(f"mcp__{step.server}__{step.tool}", step.arguments)


RUNTIMES = {
    runtime.name: runtime for runtime in (ClaudeCode, Codex, Gemini, OpenCode, Droid, Copilot, Qwen, Pi, Kilo, Kimi)
}
