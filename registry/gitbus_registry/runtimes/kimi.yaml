title: Kimi Code
# It renames its process to the second.
binaries: [kimi, kimi-code]
hooks:
  events:
    SessionStart: start
    UserPromptSubmit: prompt
    PostToolUse: tool
    PostToolUseFailure: tool
    PermissionRequest: wait
    Stop: stop
    Interrupt: stop
    StopFailure: stop
    SessionEnd: end
  dropped: [SessionStart, PostToolUse, PostToolUseFailure, Interrupt, StopFailure]
  output:
    prompt: '{"message": "$text"}'
    # The same as exit status 2, which the installed command must never pass on.
    stop: '{"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "$text"}}'
  # A subagent's Stop looks exactly like its parent's.
  subagent_events: [SubagentStart, SubagentStop]
  stops_once: true
wake:
  adapter: terminal
tools:
  read: [Read, ReadMediaFile]
  search: [Grep, Glob]
  edit: [Edit, Write]
  shell: [Bash]
  web: [FetchURL, WebSearch]
  delegate: [Agent, AgentSwarm]
  plan: [TodoList, EnterPlanMode, ExitPlanMode]
  ask: [AskUserQuestion]
# No headless command: `kimi -p` takes its prompt only as an argument, and approves every tool.
acp: [kimi, acp]
switches:
  files:
    servers: ["${KIMI_CODE_HOME:-~/.kimi-code}/mcp.json", .kimi-code/mcp.json]
  rules:
    - {stops: mcp, in: [servers], key: mcpServers.gitbus.enabled, is: "false"}
install:
  always_for_user: true
  hooks:
    format: json
    layout: list
    entry: '{"event": "$event", "command": "$command"}'
    user: ${KIMI_CODE_HOME:-~/.kimi-code}/config.toml#hooks
    fields: '{"timeout": 30}'
  mcp:
    format: json
    user: ${KIMI_CODE_HOME:-~/.kimi-code}/mcp.json#mcpServers
    fields: '{"command": "$program", "args": "$args"}'
  instructions:
    format: skill
    user: ${KIMI_CODE_HOME:-~/.kimi-code}/skills/gitbus/SKILL.md
  # Nothing for --allow: it accepts `permission.rules` in config.toml, but never applies them.
  approve:
    tools:
      - In each session, choose "Approve for this session" when Kimi Code asks about a gitbus tool. No setting allows them.
  advice:
    - Kimi Code reads hooks only from your own settings, so this applies to all your projects.
    - It is woken by typing, so run it in tmux or kitty.
    - If a Stop hook of yours can continue a turn, put gitbus's before it in config.toml. Only the first one is heard.
