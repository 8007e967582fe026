title: Codex
binaries: [codex]
session:
  variables: [CODEX_THREAD_ID]
  mcp_field: threadId
  # Terminals share this process, which keeps the environment of the first.
  shared_process: app-server
hooks:
  events:
    SessionStart: start
    UserPromptSubmit: prompt
    PostToolUse: tool
    Stop: stop
    SessionEnd: end
  subagent_field: agent_id
wake:
  adapter: codex
  variables: [CODEX_HOME]
sandbox: true
acp: [codex-acp]
headless: [codex, exec, --skip-git-repo-check, "-"]
