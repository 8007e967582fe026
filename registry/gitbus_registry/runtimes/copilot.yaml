title: Copilot CLI
binaries: [copilot]
session:
  variables: [COPILOT_AGENT_SESSION_ID]
hooks:
  # With names in this case, it sends the usual fields.
  events:
    SessionStart: start
    UserPromptSubmit: prompt
    PostToolUse: tool
    Notification: wait
    Stop: stop
    SessionEnd: end
  input:
    # A subagent has a session id of its own, and Notification spells the field differently.
    session: parent_agent_id sessionId session_id
  output:
    start: '{"additionalContext": "$text"}'
    prompt: '{"additionalContext": "$text"}'
    tool: '{"additionalContext": "$text"}'
  wait_types: [permission_prompt, elicitation_dialog]
  subagent_field: agent_id
  # It drops the ninth in a row, and other hooks may have used some.
  most_continuations: 6
  cap_spans_tools: true
wake:
  # An extension could wake it, but those are loaded only with --experimental.
  adapter: terminal
tools:
  read: [Read]
  search: [Grep, Glob]
  edit: [Edit, Write]
  shell: [Bash, read_bash, stop_bash]
  web: [WebFetch, WebSearch]
  delegate: [Agent, read_agent, write_agent]
  plan: [TodoWrite]
  ask: [AskUserQuestion]
# It refuses a local MCP server from its client, so a task has the gitbus tools only if they are installed.
acp: [copilot, --acp]
headless: [copilot, --silent]
switches:
  read_above: [hooks, mcp]
  files:
    settings:
      - ${COPILOT_HOME:-~/.copilot}/settings.json
      - $above/.github/copilot/settings.json
      - $above/.github/copilot/settings.local.json
  rules:
    - {stops: hooks, in: [settings], key: disableAllHooks, is: "true"}
    - {stops: mcp, in: [settings], key: disabledMcpServers, has: gitbus, merged: true}
  trust:
    folders:
      file: ${COPILOT_HOME:-~/.copilot}/config.json#trustedFolders
      covers_below: true
    waived:
      - {in: [environment], key: COPILOT_ALLOW_ALL, is: "true"}
install:
  hooks:
    format: json
    layout: lists
    header: '{"version": 1}'
    project: .github/hooks/gitbus.json#hooks
    user: ${COPILOT_HOME:-~/.copilot}/hooks/gitbus.json#hooks
    fields: '{"timeoutSec": 30}'
  mcp:
    format: json
    project: .github/mcp.json#mcpServers
    user: ${COPILOT_HOME:-~/.copilot}/mcp-config.json#mcpServers
    fields: '{"type": "stdio", "command": "$program", "args": "$args", "tools": ["*"]}'
  instructions:
    format: skill
    project: .github/skills/gitbus/SKILL.md
    user: ${COPILOT_HOME:-~/.copilot}/skills/gitbus/SKILL.md
  approve:
    project:
      - Trust this folder when Copilot CLI asks, and have it remember that. Otherwise copilot -p skips the hooks silently.
    tools:
      - "Allow the gitbus tools when Copilot CLI asks, or start it with: copilot --allow-tool gitbus"
  advice:
    - Copilot CLI runs no hook before its first prompt, so it is not woken until then. It is woken by typing, in tmux or kitty.
