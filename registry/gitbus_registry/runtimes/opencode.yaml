title: OpenCode
binaries: [opencode, .opencode]
session:
  # Exported by the plugin, which also turns OpenCode's events into those below.
  variables: [OPENCODE_SESSION_ID]
hooks:
  events:
    SessionStart: start
    UserPromptSubmit: prompt
    PostToolUse: tool
    Stop: stop
    SessionEnd: end
  subagent_field: agent_id
  # `opencode run` exits without running a further turn, so mail handed over then would be lost.
  most_continuations: 0
wake:
  adapter: waiter
acp: [opencode, acp]
headless: [opencode, run]
