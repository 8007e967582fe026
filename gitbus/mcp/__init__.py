"""The MCP server. It acts as whichever agent is calling, and has only that agent's rights."""
