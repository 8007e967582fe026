title: Claude Code
binaries: [claude]
session:
  variables: [CLAUDE_CODE_SESSION_ID]
hooks:
  events:
    SessionStart: start
    UserPromptSubmit: prompt
    PostToolUse: tool
    PostToolUseFailure: tool
    Stop: stop
    SessionEnd: end
  subagent_field: agent_id
  # It drops the ninth in a row, and other hooks may have used some.
  most_continuations: 6
wake:
  adapter: waiter
  # A waiter would hang `claude -p`.
  attended_variable: CLAUDE_CODE_SESSION_ATTENDED
sandbox: true
acp: [claude-agent-acp]
headless: [claude, -p]
