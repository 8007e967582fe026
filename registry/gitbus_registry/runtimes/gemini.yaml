title: Gemini CLI
binaries: [gemini]
hooks:
  events:
    SessionStart: start
    BeforeAgent: prompt
    AfterTool: tool
    Notification: wait
    AfterAgent: stop
    SessionEnd: end
  wait_types: [ToolPermission]
  session_variable: GEMINI_SESSION_ID
  # A subagent's AfterTool looks exactly like its parent's.
  subagent_tool: invoke_agent
  before_tool: BeforeTool
  # Under ACP, and after /clear, the hook runs at session start, but its text never reaches the model.
  start_is_lost_with: [--acp, --experimental-acp]
  start_is_lost_after: [clear]
wake:
  empty_prompt: Type your message
transcript: gemini
tools:
  read: [read_file, read_many_files, list_directory]
  search: [grep_search, glob]
  edit: [write_file, replace]
  shell: [run_shell_command]
  web: [web_fetch, google_web_search]
  delegate: [invoke_agent]
  plan: [write_todos]
  ask: [ask_user]
acp: [gemini, --acp]
headless: [gemini]
headless_output:
  # It withholds the tools that would need approval.
  denied: '^Error executing tool (run_shell_command|write_file|replace|web_fetch): Tool "\w+" not found'
switches:
  trust:
    folders:
      file: ${GEMINI_CLI_HOME:-~}/.gemini/trustedFolders.json
      trusted: TRUST_FOLDER
      parent_trusted: TRUST_PARENT
      covers_below: true
      # It starts no server in an untrusted folder.
      binds_user: true
      remedy: Start gemini there, and use /permissions trust.
    waived:
      - {in: [environment], key: GEMINI_CLI_TRUST_WORKSPACE, is: "true"}
      - {in: [users], key: security.folderTrust.enabled, is: "false"}
  files:
    settings:
      - ${GEMINI_CLI_SYSTEM_DEFAULTS_PATH:-/etc/gemini-cli/system-defaults.json}
      - /Library/Application Support/GeminiCli/system-defaults.json
      - ${GEMINI_CLI_HOME:-~}/.gemini/settings.json
      - .gemini/settings.json
      - ${GEMINI_CLI_SYSTEM_SETTINGS_PATH:-/etc/gemini-cli/settings.json}
      - /Library/Application Support/GeminiCli/settings.json
    users: ["${GEMINI_CLI_HOME:-~}/.gemini/settings.json", /etc/gemini-cli/settings.json]
    servers: ["${GEMINI_CLI_HOME:-~}/.gemini/mcp-server-enablement.json"]
  rules:
    - {stops: hooks, in: [settings], key: hooksConfig.enabled, is: "false"}
    - {stops: hooks, in: [settings], key: hooksConfig.disabled, has: .*gitbus-hook.*, merged: true}
    - {stops: mcp, in: [settings], key: mcp.excluded, has: gitbus, merged: true}
    - {stops: mcp, in: [settings], key: mcp.allowed, lacks: gitbus, empty_allows: true}
    - {stops: mcp, in: [settings], key: tools.exclude, has: mcp_gitbus_.*, merged: true}
    - {stops: mcp, in: [servers], key: gitbus.enabled, is: "false"}
install:
  hooks:
    format: jsonc
    project: .gemini/settings.json#hooks
    user: ${GEMINI_CLI_HOME:-~}/.gemini/settings.json#hooks
    fields: '{"timeout": 30000}'
  mcp:
    format: jsonc
    project: .gemini/settings.json#mcpServers
    user: ${GEMINI_CLI_HOME:-~}/.gemini/settings.json#mcpServers
    fields: '{"command": "$program", "args": "$args"}'
  instructions:
    format: skill
    project: .gemini/skills/gitbus/SKILL.md
    user: ${GEMINI_CLI_HOME:-~}/.gemini/skills/gitbus/SKILL.md
  # Not tools.allowed in settings.json: naming one shell command there denies all others.
  allow:
    format: toml
    user: ${GEMINI_CLI_HOME:-~}/.gemini/policies/gitbus.toml
    fields: >-
      {"rule": [{"mcpName": "gitbus", "toolName": "*", "decision": "allow", "priority": 1},
      {"toolName": "run_shell_command", "commandPrefix": ["$command"], "decision": "allow", "priority": 1}]}
  approve:
    project:
      - Trust this folder when Gemini CLI asks. With --skip-trust it loads neither hooks nor MCP servers from here.
    tools:
      - Allow the gitbus tools and commands when Gemini CLI asks. It reads no project's policies, so --allow needs --user.
package:
  noun: extension
  hooks: hooks/hooks.json#hooks
  mcp: gemini-extension.json#mcpServers
  instructions: skills/gitbus/SKILL.md
  files:
    gemini-extension.json: '{"name": "gitbus", "version": "$version", "description": "$description"}'
    hooks/hooks.json: '{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "$notice"}]}]}}'
  notice: '{"systemMessage": "$text"}'
  found_at:
    - ${GEMINI_CLI_HOME:-~}/.gemini/extensions/gitbus
    # `gemini extensions link` copies nothing.
    - ${GEMINI_CLI_HOME:-~}/.gemini/extensions/gitbus/.gemini-extension-install.json#source
  folder_rules: ${GEMINI_CLI_HOME:-~}/.gemini/extensions/extension-enablement.json#gitbus.overrides
  enable: gemini extensions enable gitbus --scope workspace
  update: gemini extensions update gitbus
