title: Droid
binaries: [droid]
hooks:
  events:
    SessionStart: start
    UserPromptSubmit: prompt
    PostToolUse: tool
    Stop: stop
    SessionEnd: end
acp: [droid, exec, --output-format, acp]
headless: [droid, exec]
