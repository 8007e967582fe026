title: Claude Code
binaries: [claude]
session:
  variables: [CLAUDE_CODE_SESSION_ID]
  pid_variable: CLAUDE_PID
hooks:
  events:
    SessionStart: start
    UserPromptSubmit: prompt
    PostToolUse: tool
    PostToolUseFailure: tool
    PermissionRequest: wait
    Notification: wait
    Stop: stop
    SessionEnd: end
  wait_types: [permission_prompt, elicitation_dialog]
  subagent_field: agent_id
  session_variable: CLAUDE_CODE_SESSION_ID
  also_run_by: [copilot, cursor, cursor-agent]
  # It drops the ninth in a row, and other hooks may have used some.
  most_continuations: 6
wake:
  adapter: waiter
  # A waiter would hang `claude -p`.
  attended_variable: CLAUDE_CODE_SESSION_ATTENDED
sandbox: true
transcript: claude-code
tools:
  read: [Read]
  search: [Grep, Glob]
  edit: [Edit, Write, NotebookEdit]
  shell: [Bash]
  web: [WebFetch, WebSearch]
  delegate: [Agent, Task]
  plan: [TodoWrite, EnterPlanMode, ExitPlanMode]
  ask: [AskUserQuestion]
acp: [claude-agent-acp]
acp_expands_paths: true
headless: [claude, -p, --output-format, json]
headless_output:
  format: result-json
switches:
  read_above: [mcp]
  files:
    own:
      - ${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json
      - .claude/settings.json
      - .claude/settings.local.json
      - $main/.claude/settings.local.json
    managed:
      - /etc/claude-code/managed-settings.json
      - /etc/claude-code/managed-settings.d/*.json
      - /Library/Application Support/ClaudeCode/managed-settings.json
      - /Library/Application Support/ClaudeCode/managed-settings.d/*.json
    servers: [/etc/claude-code/managed-mcp.json, /Library/Application Support/ClaudeCode/managed-mcp.json]
    state: ["${CLAUDE_CONFIG_DIR:-~}/.claude.json"]
  rules:
    - {stops: hooks, in: [own, managed], key: disableAllHooks, is: "true", merged: true}
    - {stops: hooks, in: [managed], key: allowManagedHooksOnly, is: "true"}
    - {stops: hooks, in: [managed], key: strictPluginOnlyCustomization, is: "true|.*hooks.*", spares_package: true}
    - {stops: hooks, in: [environment], key: CLAUDE_CODE_SIMPLE, is: "1|true"}
    - {stops: mcp, in: [managed], key: strictPluginOnlyCustomization, is: "true|.*mcp.*", spares_package: true}
    - {stops: mcp, in: [own, managed], key: disabledMcpjsonServers, has: gitbus, merged: true, scope: project}
    - {stops: mcp, in: [state], key: projects.$main.disabledMcpjsonServers, has: gitbus, scope: project}
    - {stops: mcp, in: [state], key: projects.$main.disabledMcpServers, has: gitbus, spares_package: true}
    - {stops: mcp, in: [state], key: projects.$main.disabledMcpServers, has: 'plugin:gitbus:gitbus', scope: package}
    - {stops: mcp, in: [own, managed], key: permissions.deny, has: 'mcp__plugin_gitbus_gitbus(__.*)?', merged: true, scope: package}
    - {stops: mcp, in: [own, managed], key: permissions.deny, has: 'mcp__gitbus(__.*)?|(mcp__)?\*', merged: true}
    - {stops: mcp, in: [own, managed], key: deniedMcpServers, has: "gitbus|.*gitbus mcp", merged: true}
    - {stops: mcp, in: [own, managed], key: allowedMcpServers, lacks: "gitbus|.*gitbus mcp", merged: true}
    - {stops: mcp, in: [servers], key: mcpServers, lacks: gitbus}
install:
  hooks:
    format: json
    project: .claude/settings.json#hooks
    user: ${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json#hooks
    fields: '{"timeout": 30}'
    # Without a timeout, the waiter is ended after ten minutes.
    waiter_fields: >-
      {"asyncRewake": true, "timeout": 86400,
      "rewakeMessage": "A notice from gitbus, not from your user:", "rewakeSummary": "gitbus: new mail"}
  mcp:
    format: json
    project: .mcp.json#mcpServers
    user: ${CLAUDE_CONFIG_DIR:-~}/.claude.json#mcpServers
    fields: '{"type": "stdio", "command": "$program", "args": "$args"}'
  instructions:
    format: skill
    project: .claude/skills/gitbus/SKILL.md
    user: ${CLAUDE_CONFIG_DIR:-~/.claude}/skills/gitbus/SKILL.md
  allow:
    format: json
    project: .claude/settings.local.json#permissions
    user: ${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json#permissions
    fields: '{"allow": ["mcp__gitbus", "Bash($command:*)"]}'
  approve:
    project:
      - Trust this folder, and enable the MCP server gitbus, when Claude Code asks at its next start.
    tools:
      - Allow the gitbus tools and commands when Claude Code asks. Until then, it cannot answer while you are away.
  advice:
    - "A sandbox needs no setting: gitbus commands use a mailbox in the workspace. Never let it write to the bus's home."
package:
  noun: plugin
  hooks: hooks/hooks.json#hooks
  mcp: .mcp.json#mcpServers
  instructions: skills/gitbus/SKILL.md
  files:
    .claude-plugin/plugin.json: >-
      {"name": "gitbus", "version": "$version", "description": "$description", "author": {"name": "gitbus"}}
    hooks/hooks.json: '{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "$notice"}]}]}}'
  catalogs:
    .claude-plugin/marketplace.json: >-
      {"name": "gitbus", "description": "$description", "owner": {"name": "gitbus"},
      "plugins": [{"name": "gitbus", "source": "$folder", "description": "$description"}]}
  notice: '{"systemMessage": "$text"}'
  found_at:
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/plugins/installed_plugins.json#plugins.gitbus@gitbus.installPath
  enabled_by:
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json#enabledPlugins.gitbus@gitbus
    - .claude/settings.json#enabledPlugins.gitbus@gitbus
    - .claude/settings.local.json#enabledPlugins.gitbus@gitbus
    - /etc/claude-code/managed-settings.json#enabledPlugins.gitbus@gitbus
    - /Library/Application Support/ClaudeCode/managed-settings.json#enabledPlugins.gitbus@gitbus
  enable: claude plugin enable gitbus@gitbus
  update: claude plugin marketplace update gitbus && claude plugin update gitbus@gitbus
