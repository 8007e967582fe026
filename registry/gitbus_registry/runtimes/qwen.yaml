title: Qwen Code
binaries: [qwen]
session:
  variables: [QWEN_CODE_SESSION_ID]
  # Hooks are run by a child process, whose program has another name.
  pid_variable: QWEN_CODE_LAUNCHER_PID
hooks:
  events:
    SessionStart: start
    UserPromptSubmit: prompt
    PostToolUse: tool
    PostToolUseFailure: tool
    Notification: wait
    Stop: stop
    SessionEnd: end
  wait_types: [permission_prompt, elicitation_dialog]
  # UserPromptSubmit also fires after every tool call.
  prompt_field: submitted_prompt
  subagent_field: agent_id
  session_variable: QWEN_CODE_SESSION_ID
  # It ends the turn at the eighth in a row, and other hooks may have used some.
  most_continuations: 6
  cap_spans_tools: true
wake:
  # Its inbox for other sessions. With this token, it shows the line as from a process of its own, not from its user.
  adapter: socket
  socket_variable: QWEN_CODE_MESSAGING_SOCKET
  variables: [QWEN_CODE_MESSAGING_TOKEN]
  lines:
    - '{"msgV": 1, "type": "auth", "token": $QWEN_CODE_MESSAGING_TOKEN}'
    - '{"msgV": 1, "msgId": $id, "type": "user", "priority": "next", "message": {"role": "user", "content": $text}}'
  empty_prompt: Type your message
tools:
  read: [read_file, list_directory]
  search: [grep_search, glob]
  edit: [write_file, edit, notebook_edit]
  shell: [run_shell_command]
  web: [web_fetch, web_search]
  delegate: [agent]
  plan: [todo_write]
  ask: [ask_user_question]
acp: [qwen, --acp]
# In its usual mode a model of its own answers permission requests, and the worker never sees them.
acp_mode: default
headless: [qwen]
headless_output:
  denied: '^Warning: Tool "(\w+)" was not run: .* permission'
switches:
  files:
    settings:
      - /etc/qwen-code/system-defaults.json
      - ${QWEN_HOME:-~/.qwen}/settings.json
      - .qwen/settings.json
      - /etc/qwen-code/settings.json
      - /Library/Application Support/QwenCode/settings.json
    users: ["${QWEN_HOME:-~/.qwen}/settings.json", /etc/qwen-code/settings.json]
  rules:
    - {stops: hooks, in: [settings], key: disableAllHooks, is: "true"}
    - {stops: hooks, in: [environment], key: QWEN_CODE_SIMPLE QWEN_CODE_SAFE_MODE, is: "1|true", merged: true}
    - {stops: mcp, in: [settings], key: mcp.excluded, has: gitbus, merged: true}
    - {stops: mcp, in: [settings], key: mcp.allowed, lacks: 'gitbus|.*[*?].*'}
  trust:
    folders:
      file: ${QWEN_HOME:-~/.qwen}/trustedFolders.json
      trusted: TRUST_FOLDER
      parent_trusted: TRUST_PARENT
      covers_below: true
      remedy: Start qwen there, and use /trust.
    waived:
      - {in: [users], key: security.folderTrust.enabled, is: "false|null"}
install:
  hooks:
    format: jsonc
    project: .qwen/settings.json#hooks
    user: ${QWEN_HOME:-~/.qwen}/settings.json#hooks
    fields: '{"timeout": 30}'
  mcp:
    format: jsonc
    project: .qwen/settings.json#mcpServers
    user: ${QWEN_HOME:-~/.qwen}/settings.json#mcpServers
    fields: '{"command": "$program", "args": "$args"}'
  instructions:
    format: skill
    project: .qwen/skills/gitbus/SKILL.md
    user: ${QWEN_HOME:-~/.qwen}/skills/gitbus/SKILL.md
  allow:
    format: jsonc
    project: .qwen/settings.json#permissions
    user: ${QWEN_HOME:-~/.qwen}/settings.json#permissions
    fields: '{"allow": ["mcp__gitbus", "Bash($command *)"]}'
  approve:
    tools:
      - Allow the gitbus tools and commands when Qwen Code asks.
