# A fork of OpenCode, which runs the same plugin.
title: Kilo
binaries: [kilo, .kilo]
session:
  # Exported by the plugin, which also turns Kilo's events into those below.
  variables: [KILO_SESSION_ID]
hooks:
  events:
    SessionStart: start
    UserPromptSubmit: prompt
    PostToolUse: tool
    PermissionRequest: wait
    Stop: stop
    SessionEnd: end
  subagent_field: agent_id
  # `kilo run` exits without running a further turn, so mail handed over then would be lost.
  most_continuations: 0
wake:
  adapter: waiter
tools:
  read: [read, list]
  search: [grep, glob]
  edit: [edit, write, apply_patch]
  shell: [bash]
  web: [webfetch, websearch]
  delegate: [task]
  plan: [todowrite]
  ask: [question]
acp: [kilo, acp]
headless: [kilo, run]
headless_output:
  denied: 'permission requested: (.*); auto-rejecting'
switches:
  read_above: [hooks, mcp]
  files:
    config:
      - ${XDG_CONFIG_HOME:-~/.config}/kilo/kilo.json
      - ${XDG_CONFIG_HOME:-~/.config}/kilo/kilo.jsonc
      - $above/kilo.json
      - $above/kilo.jsonc
      - $above/.kilo/kilo.json
      - $above/.kilo/kilo.jsonc
      - /etc/kilo/kilo.json
      - /Library/Application Support/kilo/kilo.json
  rules:
    - {stops: hooks, in: [environment], key: KILO_PURE, is: "1|true"}
    - {stops: hooks, in: [environment], key: KILO_DISABLE_PROJECT_CONFIG, is: "1|true", scope: project}
    - {stops: mcp, in: [config], key: mcp.gitbus.enabled, is: "false"}
    - {stops: mcp, in: [config], key: tools.gitbus* tools.gitbus_*, is: "false"}
    - {stops: mcp, in: [config], key: permission.* permission.gitbus* permission.gitbus_*, is: deny}
install:
  hooks:
    format: plugin
    plugin: opencode.js
    project: .kilo/plugins/gitbus.js
    user: ${XDG_CONFIG_HOME:-~/.config}/kilo/plugins/gitbus.js
  mcp:
    format: jsonc
    project: [kilo.json#mcp, kilo.jsonc#mcp]
    user:
      - ${XDG_CONFIG_HOME:-~/.config}/kilo/kilo.json#mcp
      - ${XDG_CONFIG_HOME:-~/.config}/kilo/kilo.jsonc#mcp
    fields: '{"type": "local", "command": "$words"}'
  instructions:
    format: skill
    project: .kilo/skills/gitbus/SKILL.md
    user: ${XDG_CONFIG_HOME:-~/.config}/kilo/skills/gitbus/SKILL.md
  # It asks only where its user has told it to.
  allow:
    format: jsonc
    project: [kilo.json#permission, kilo.jsonc#permission]
    user:
      - ${XDG_CONFIG_HOME:-~/.config}/kilo/kilo.json#permission
      - ${XDG_CONFIG_HOME:-~/.config}/kilo/kilo.jsonc#permission
    fields: '{"gitbus_*": "allow", "bash": {"$command *": "allow"}}'
  advice:
    - Kilo loads the plugin without asking. Its first start with any plugin needs the network.
