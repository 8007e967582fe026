title: Codex
binaries: [codex]
session:
  variables: [CODEX_THREAD_ID]
  mcp_field: threadId
  shared_process: app-server
  # Terminals share this one, which keeps the environment of the first and never says which terminal a session is in.
  daemon_process: --managed-daemon
  private_arguments: [--no-daemon]
hooks:
  events:
    SessionStart: start
    UserPromptSubmit: prompt
    PostToolUse: tool
    PermissionRequest: wait
    # Installed only for the tool that puts a question to the user.
    PreToolUse: wait
    Stop: stop
    SessionEnd: end
  subagent_field: agent_id
wake:
  adapter: codex
  variables: [CODEX_HOME]
  command: [$program, queue, --thread, $session, --message, $text]
sandbox: true
transcript: codex
tools:
  read: [view_image]
  edit: [apply_patch]
  shell: [Bash, exec_command, write_stdin]
  web: [web_search]
  delegate: [spawn_agent, wait_agent]
  plan: [update_plan]
  ask: [request_user_input]
acp: [codex-acp]
# In its usual mode a model of its own answers permission requests, and the worker never sees them.
acp_mode: workspace-write
headless: [codex, exec, --skip-git-repo-check, "-"]
headless_output:
  denied: '^(patch: declined\n.*)|^exec\n(.*)\n(?:.*\n)?.*approval request failed'
switches:
  trust:
    folders:
      file: ${CODEX_HOME:-~/.codex}/config.toml#projects
      field: trust_level
      trusted: trusted
      remedy: In $file, set trust_level = "trusted" for that project.
    hooks:
      file: ${CODEX_HOME:-~/.codex}/config.toml#hooks.state
      defaults: '{"async": false, "timeout": 600}'
      defaults_at_end: '{"async": false, "timeout": 1}'
  read_above: [hooks, mcp]
  files:
    config:
      - /etc/codex/config.toml
      - ${CODEX_HOME:-~/.codex}/config.toml
      - $above/.codex/config.toml
      - /etc/codex/managed_config.toml
    required: [/etc/codex/requirements.toml]
  rules:
    - {stops: hooks, in: [config, required], key: features.codex_hooks features.hooks, is: "false"}
    - {stops: hooks, in: [required], key: allow_managed_hooks_only, is: "true"}
    - {stops: mcp, in: [config], key: mcp_servers.gitbus.enabled, is: "false"}
    - {stops: mcp, in: [config], key: mcp_servers.gitbus.disabled_tools, has: .+}
    - {stops: mcp, in: [config], key: mcp_servers.gitbus.enabled_tools, is: ^$}
    - {stops: mcp, in: [required], key: mcp_servers, lacks: gitbus}
install:
  hooks:
    format: json
    # It warns when both files have hooks.
    project: [.codex/hooks.json#hooks, .codex/config.toml#hooks]
    user:
      - ${CODEX_HOME:-~/.codex}/hooks.json#hooks
      - ${CODEX_HOME:-~/.codex}/config.toml#hooks
    in_main_checkout: true
    trusted_by_position: true
    matchers: {PreToolUse: request_user_input}
    fields: '{"timeout": 30}'
    bom_breaks: true
  mcp:
    format: toml
    project: .codex/config.toml#mcp_servers
    user: ${CODEX_HOME:-~/.codex}/config.toml#mcp_servers
    # Codex gives a server only the variables listed. With `required`, it would not start once gitbus is removed.
    fields: >-
      {"command": "$program", "args": "$args",
      "env_vars": ["GITBUS_HOME", "GITBUS_BUS", "GITBUS_AGENT", "GITBUS_NO_DAEMON", "XDG_DATA_HOME", "XDG_CONFIG_HOME"]}
  instructions:
    format: skill
    project: .codex/skills/gitbus/SKILL.md
    user: ${CODEX_HOME:-~/.codex}/skills/gitbus/SKILL.md
  # No rule for shell commands: one would run them outside the sandbox, and inside it they need no approval.
  allow:
    format: toml
    project: .codex/config.toml#mcp_servers.gitbus
    user: ${CODEX_HOME:-~/.codex}/config.toml#mcp_servers.gitbus
    fields: '{"default_tools_approval_mode": "approve"}'
  approve:
    project:
      - Start codex here, trust the folder, then review and trust the hooks. Until then, codex exec skips them silently.
    user:
      - Start codex, then review and trust the hooks. Until then, codex exec skips them silently.
    tools:
      - Allow the gitbus tools when Codex asks.
  advice:
    - "workspace-write needs no setting: gitbus commands use a mailbox in the workspace. Never make the bus's home a writable root."
    - Codex runs no hook before its first prompt, so it cannot be woken until then.
