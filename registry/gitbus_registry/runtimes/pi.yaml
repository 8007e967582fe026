title: Pi
binaries: [pi]
session:
  variables: [PI_SESSION_ID]
hooks:
  # The plugin turns Pi's events into these.
  events:
    SessionStart: start
    UserPromptSubmit: prompt
    PostToolUse: tool
    PermissionRequest: wait
    Stop: stop
    Interrupt: stop
    SessionEnd: end
  dropped: [Interrupt]
wake:
  adapter: waiter
tools:
  read: [read, ls]
  search: [grep, find]
  edit: [edit, write]
  shell: [bash]
# It has no ACP mode, and asks for no permission.
headless: [pi, --print]
switches:
  files:
    settings: ["${PI_CODING_AGENT_DIR:-~/.pi/agent}/settings.json"]
    servers: ["${PI_CODING_AGENT_DIR:-~/.pi/agent}/mcp.json", .pi/mcp.json]
  rules:
    - {stops: mcp, in: [servers], key: mcpServers.gitbus.enabled, is: "false"}
  trust:
    folders:
      file: ${PI_CODING_AGENT_DIR:-~/.pi/agent}/trust.json
      trusted: "true"
      covers_below: true
      remedy: Start pi there, and use /trust.
    waived:
      - {in: [settings], key: defaultProjectTrust, is: always}
install:
  hooks:
    format: plugin
    plugin: pi.js
    project: .pi/extensions/gitbus.js
    user: ${PI_CODING_AGENT_DIR:-~/.pi/agent}/extensions/gitbus.js
  mcp:
    format: json
    project: .pi/mcp.json#mcpServers
    user: ${PI_CODING_AGENT_DIR:-~/.pi/agent}/mcp.json#mcpServers
    # Otherwise only a script could call the tools, and it might keep the mail that they return from the model.
    fields: '{"command": "$program", "args": "$args", "exposure": "direct"}'
  instructions:
    format: skill
    project: .pi/skills/gitbus/SKILL.md
    user: ${PI_CODING_AGENT_DIR:-~/.pi/agent}/skills/gitbus/SKILL.md
  approve:
    project:
      - Trust this folder when Pi asks. Until then, pi -p skips gitbus silently.
