"""Who is on a bus, and who may change that."""

# Where several runtimes tell a hook which directory its session started in. A hook has no time to load a manifest.
PROJECT_VARIABLE = "CLAUDE_PROJECT_DIR"
