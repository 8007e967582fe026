title: Gemini CLI
binaries: [gemini]
hooks:
  events:
    SessionStart: start
    BeforeAgent: prompt
    AfterTool: tool
    AfterAgent: stop
    SessionEnd: end
  # Under ACP the hook runs at session start, but its text never reaches the model.
  start_is_lost_with: [--acp, --experimental-acp]
wake:
  empty_prompt: Type your message
acp: [gemini, --acp]
headless: [gemini]
